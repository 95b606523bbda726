#include "value_graphs.h"

#include <stdlib.h>

#include "pack.h"
#include "snapshot.h"
#include "value_buffers.h"
#include "value_driver.h"

static __thread Lane *launching_lane;

typedef struct {
  uint64_t readable_hash;
  size_t buffers;
  bool needs_shadow;
} Needs;

static void add_needs(const GraphCopy *copy, Needs *needs) {
  for (const NodeCopy *node = copy->nodes; node < copy->nodes + copy->count; node++) {
    if (node->child) add_needs(node->child, needs);
    if (!node->work) continue;
    needs->buffers += node->work->count;
    needs->needs_shadow |= needs_shadow(node->work->buffers, node->work->count);
    for (size_t index = 0; index < node->work->count; index++)
      needs->readable_hash =
          mix(needs->readable_hash + 1 + is_readable(&node->work->buffers[index]));
  }
}

// The twin is one chain, so that each change of memory has one possible writer.
typedef struct {
  Handle graph, last;
  Pack *calls;  // that of each node, in order
} Chain;

static bool add_probe_node(const Lane *lane, Probe *probe, unsigned blocks, void *state) {
  Chain *chain = state;
  Handle last = chain->last;
  KernelNodeParams params = {
      lane->kernel, {blocks, 1, 1}, {PROBE_THREADS, 1, 1}, 0, (void *[]){probe}};
  return !driver.cuGraphAddKernelNode(&chain->last, chain->graph, &last, !!last, &params);
}

static void append(Chain *chain, Handle node) {
  // This fails if the edge is there already.
  if (chain->last) driver.cuGraphAddDependencies(chain->graph, &chain->last, &node, 1);
  chain->last = node;
}

static bool append_with_probes(const Lane *lane, Chain *chain, Handle node, const Work *work) {
  static Buffer buffers[MOST_BUFFERS];
  size_t count = 0;
  for (size_t index = 0; index < work->count; index++)
    if (is_readable(&work->buffers[index])) buffers[count++] = work->buffers[index];
  Probe probe = {.node_index = chain->calls->size / sizeof work->call};
  pack_raw(chain->calls, &work->call, sizeof work->call);
  if (!probe_before(lane, buffers, count, add_probe_node, chain)) return false;
  append(chain, node);
  return probe_after(lane, probe, buffers, count, add_probe_node, chain);
}

// Returns a new graph, or 0.
static Handle add_probes(const Lane *lane, const GraphCopy *copy, Pack *calls) {
  Chain chain = {.calls = calls};
  if (driver.cuGraphClone(&chain.graph, copy->graph)) return 0;
  bool is_whole = true;
  for (const NodeCopy *each = copy->nodes; is_whole && each < copy->nodes + copy->count; each++) {
    Handle node;
    if (!(is_whole = !driver.cuGraphNodeFindInClone(&node, each->copy, chain.graph))) break;
    if (each->is_disabled) {
      is_whole = !driver.cuGraphDestroyNode(node);
    } else if (each->child) {
      Handle inner = add_probes(lane, each->child, calls);
      is_whole = inner && !driver.cuGraphDestroyNode(node) &&
                 !driver.cuGraphAddChildGraphNode(&node, chain.graph, NULL, 0, inner);
      if (inner) driver.cuGraphDestroy(inner);
      if (is_whole) append(&chain, node);
    } else if (each->work) {
      is_whole = append_with_probes(lane, &chain, node, each->work);
    } else {
      append(&chain, node);
    }
  }
  return is_whole ? chain.graph : (driver.cuGraphDestroy(chain.graph), 0);
}

static void build_twin(const Runtime *runtime, Exec *exec, Lane *lane, Needs needs) {
  enum { BYTES_PER_BUFFER = 16 << 10 };  // of the GPU's memory: more than its probe nodes take
  static uint64_t last_plan;
  WITH_RELAXED_CAPTURE_MODE(runtime);
  drop_twin(exec);
  if (!has_spare_memory(needs.buffers * BYTES_PER_BUFFER))
    return drop_copy(exec, "the GPU had less than 512 MiB of free memory");
  Pack calls = {0};
  Handle graph = add_probes(lane, exec->copy, &calls);
  if (graph && !driver.cuGraphInstantiateWithFlags(&exec->twin, graph, exec->flags)) {
    exec->lane = lane, exec->shadow = lane->shadow, exec->readable_hash = needs.readable_hash;
    Pack pack = pack_definition("probed_graph", 2);
    pack_number(&pack, exec->plan = ++last_plan);
    pack_bytes(&pack, calls.bytes, calls.size);
    pack_finish(&pack);
  } else {
    exec->twin = 0;
    drop_copy(exec, "the driver refused it with the nodes that take fingerprints");
  }
  if (graph) driver.cuGraphDestroy(graph);
  free(calls.bytes);
}

// Needs VALUES_LOCK. NULL unless this launch is to have fingerprints.
static Exec *chosen_exec(const Call *call) {
  static uint64_t all_launches;
  Exec *exec = followed_exec(get(call, F_executable));
  if (!exec || !is_selected(exec->number, ++exec->launches, ++all_launches, true)) return NULL;
  if (!exec->copy) note("--values cannot look inside an executable graph: %s", exec->problem);
  return exec->copy ? exec : NULL;
}

static bool mark_launch(const Call *call, const Lane *lane, uint64_t ticket) {
  Probe probe = {journal_slot_id(&call->thread->cursor, call->slot), ticket, lane->device_ring,
                 .lane = lane->index, .phase = MARK_LAUNCH};
  return launch_probe(lane, &probe, 1, call->runtime);
}

Handle begin_twin_launch(const Call *call) {
  Needs needs = {0};
  lock(VALUES_LOCK);
  Exec *exec = chosen_exec(call);
  if (exec) refresh_regions(call->runtime), add_needs(exec->copy, &needs);
  unlock(VALUES_LOCK);
  Lane *lane =
      exec ? take_lane(call->runtime, get(call, F_stream), needs.buffers + 1, needs.needs_shadow)
           : NULL;
  if (!lane) return 0;
  // The driver orders the launches of one executable graph, but not those of two twins.
  if (exec->lane && exec->lane != lane) wait_for_lane(exec->lane);
  lock(VALUES_LOCK);
  refresh_regions(call->runtime);
  if (!exec->twin || exec->lane != lane || exec->shadow != lane->shadow ||
      exec->readable_hash != needs.readable_hash)
    build_twin(call->runtime, exec, lane, needs);
  if (!exec->twin) note("--values cannot look inside an executable graph: %s", exec->problem);
  unlock(VALUES_LOCK);
  if (!exec->twin || !mark_launch(call, lane, 0)) return release_lane(lane), 0;
  Pack pack = pack_definition("probed_launch", 2);
  pack_number(&pack, journal_slot_id(&call->thread->cursor, call->slot));
  pack_number(&pack, exec->plan);
  pack_finish(&pack);
  lane->ticket += needs.buffers + 1;
  launching_lane = lane;
  return exec->twin;
}

void end_twin_launch(const Call *call) {
  Lane *lane = launching_lane;
  if (!lane) return;
  if (!mark_launch(call, lane, lane->ticket)) lane->ring->finished_ticket = lane->ticket;
  release_lane(lane);
  launching_lane = NULL;
}
