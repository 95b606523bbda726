// --values: takes a fingerprint, on the GPU, of what each kernel, copy and fill writes.
#include "pack.h"
#include "value_batches.h"
#include "value_buffers.h"
#include "value_driver.h"
#include "value_graphs.h"
#include "value_lanes.h"
#include "wrapper.h"

// Eager work, between the two hooks of its call.
static __thread struct {
  Lane *lane;
  size_t count;
  Buffer *buffers;
  bool are_all_writes;
  Handle twin;
} pending;

static bool writes_memory(const Call *call) {
  return call->kernel || has_field(call, F_destination);
}

static bool is_eager_work(const Call *call) {
  return writes_memory(call) && has_field(call, F_stream) && !get(call, F_capture);
}

static bool changes_memory_map(const Call *call) {
  return has_field(call, F_address) && !has_field(call, F_value);
}

// Every new node counts, since it may have the handle of one that is gone.
static bool sets_node_of_graph(const Call *call) {
  if (!get(call, F_node) || call->operation == OP_get_kernel_node) return false;
  return has_field(call, F_dependencies) || (writes_memory(call) && !has_field(call, F_executable));
}

static bool may_have_waited(const Call *call) {
  enum Operation operation = call->operation;
  return operation == OP_synchronize_stream || operation == OP_synchronize_event ||
         operation == OP_synchronize_device || operation == OP_memcpy;
}

static void take_fingerprints(const Call *call) {
  Lane *lane = pending.lane;
  uint64_t id = journal_slot_id(&call->thread->cursor, call->slot);
  for (size_t index = 0; index < pending.count; index++) pending.buffers[index].call = id;
  if (pending.are_all_writes && defer_probe(call->runtime, lane, pending.buffers, pending.count))
    return;
  flush_lane(call->runtime, lane);
  Probe probe = {.ticket = lane->ticket + pending.count};
  if (probe_after(lane, probe, pending.buffers, pending.count, launch_probe, call->runtime))
    lane->ticket = probe.ticket;
}

static void end_eager_work(void) {
  release_lane(pending.lane);
  pending.lane = NULL;
}

static void begin_eager_work(const Call *call) {
  static Buffer found[MOST_BUFFERS], of_lanes[MOST_LANES][MOST_BUFFERS];
  lock(VALUES_LOCK);
  size_t count = pending.count = find_buffers(call, found);
  Buffer buffers[count + 1];
  memcpy(buffers, found, count * sizeof *buffers);
  unlock(VALUES_LOCK);
  pending.are_all_writes = count && knows_all_writes() && !(buffers->flags & IS_DOWNLOADED);
  flush_other_stream(pending.are_all_writes ? get(call, F_stream) : 0);
  if (!count) return;
  pending.lane = take_lane(call->runtime, get(call, F_stream), count, needs_shadow(buffers, count));
  if (!pending.lane) return;
  pending.buffers = memcpy(of_lanes[pending.lane->index], buffers, count * sizeof *buffers);
  flush_if_overwritten(call->runtime, pending.lane, buffers, count);
  // A download's comes first, so that it is complete when the program has the data.
  if (buffers->flags & IS_DOWNLOADED)
    take_fingerprints(call), end_eager_work();
  else if (!probe_before(pending.lane, buffers, count, launch_probe, call->runtime))
    end_eager_work();
}

static void with_lock(void (*function)(const Call *), const Call *call) {
  lock(VALUES_LOCK);
  function(call);
  unlock(VALUES_LOCK);
}

static void forget_contexts(const Call *call) {
  drop_all_twins(), forget_lanes(), note_memory_change(call);
}

void values_before(Call *call) {
  // Libraries do this between their kernels, where it need not end a batch of probes.
  if (call->operation == OP_set_kernel_attribute) return;
  WITHOUT_CANCELLATION;
  pending.twin = 0;
  announce_values();
  if (!load_value_driver(call->runtime)) return;
  enum Operation operation = call->operation;
  if (is_eager_work(call)) return begin_eager_work(call);
  flush_other_stream(0);
  if (operation == OP_launch_graph && !get(call, F_capture)) {
    pending.twin = begin_twin_launch(call);
  } else if (operations[operation].allocates || operation == OP_create_physical) {
    make_room_for(call->runtime, get(call, F_size) ?: get(call, F_width) * get(call, F_height));
  } else if (changes_memory_map(call)) {
    with_lock(note_memory_change, call);
    wait_for_taken_lanes();
  } else if (operation == OP_destroy_executable) {
    with_lock(follow_executable, call);
  } else if (operation == OP_reset_device || operation == OP_destroy_context) {
    with_lock(forget_contexts, call);
  }
}

uint64_t values_exec_to_launch(uint64_t exec) { return pending.twin ?: exec; }

void values_node_updated(Call *call, uint64_t parameters) {
  if (!call->result && load_value_driver(call->runtime)) follow_node_update(call, parameters);
}

static void follow_block(const Call *call) {
  if (call->operation == OP_allocate_block)
    add_block(get(call, F_address), get(call, F_size));
  else
    remove_block(get(call, F_address));
}

void values_after(Call *call) {
  enum Operation operation = call->operation;
  if (operation == OP_allocate_block || operation == OP_free_block)
    return with_lock(follow_block, call);
  if (operation == OP_set_kernel_attribute) return;
  WITHOUT_CANCELLATION;
  if (!call->runtime || call->thread != current_thread || !load_value_driver(call->runtime)) return;
  if (pending.lane) {
    if (!call->result) take_fingerprints(call);
    return end_eager_work();
  }
  if (operation == OP_launch_graph && !get(call, F_capture)) return end_twin_launch(call);
  // The program may crash on what it has waited for.
  if (may_have_waited(call)) collect_fingerprints();
  if (changes_memory_map(call)) with_lock(note_memory_change, call);
  if (call->result) return;
  if (has_field(call, F_copied_nodes)) with_lock(remember_copied_nodes, call);
  if (operation == OP_instantiate || operation == OP_update_graph || operation == OP_enable_node)
    with_lock(follow_executable, call);
  else if (sets_node_of_graph(call))
    with_lock(remember_node, call);
}
