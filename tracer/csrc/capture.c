// Ties captured calls to the nodes that they make, with queries that a capture allows.
#include "capture.h"

#include <stdlib.h>

#include "pack.h"
#include "python_agent.h"
#include "scopes.h"
#include "wrapper.h"

atomic_int open_captures;

typedef struct {
  int status;
  Handle graph, only_tip;
} CaptureState;

static CaptureState capture_state(const Call *call) {
  const Runtime *runtime = call->runtime;
  Handle stream = get(call, F_stream), graph = 0;
  const Handle *tips = NULL;
  const uint64_t *data;
  uint64_t id;
  size_t count = 0;
  int status = CUDA_CAPTURE_STATUS_NONE;
  // The default stream cannot capture, and asking it is an error while another stream does.
  if (stream == DEFAULT_STREAM) return (CaptureState){0};
  bool answered =
      runtime->capture_info_with_data
          ? ASK(runtime, capture_info_with_data, stream, &status, &id, &graph, &tips, &data, &count)
          : ASK(runtime, capture_info, stream, &status, &id, &graph, &tips, &count);
  if (!answered) return (CaptureState){0};
  if (status != CUDA_CAPTURE_STATUS_ACTIVE) return (CaptureState){status};
  return (CaptureState){status, graph, count == 1 && tips ? tips[0] : 0};
}

void capture_before(Call *call) {
  if (!atomic_load_explicit(&uses_gpu, memory_order_relaxed)) on_gpu_use();
  if (atomic_load_explicit(&graphreel_observing, memory_order_relaxed)) scope_before(call);
  if (!atomic_load_explicit(&open_captures, memory_order_relaxed)) return;
  CaptureState state = capture_state(call);
  set(call, F_capture, state.status);
  set(call, F_graph, state.graph);
  call->last_node = state.only_tip;
}

void capture_after(Call *call) {
  if (atomic_load_explicit(&graphreel_observing, memory_order_relaxed)) scope_after(call);
  bool may_have_joined = call->operation == OP_wait_event && !get(call, F_capture) && open_captures;
  if (may_have_joined && !call->result) set(call, F_graph, capture_state(call).graph);
}

static bool read_dependencies(const Runtime *runtime, Handle node, Handle *nodes, uint64_t *data,
                              size_t *count) {
  if (runtime->dependencies_with_data)
    return !runtime->dependencies_with_data(node, nodes, data, count);
  return ASK(runtime, dependencies, node, nodes, count);
}

static void record_dependencies(Call *call, Handle node) {
  enum { FEW = 8 };
  uint64_t few[2 * FEW] = {0}, *nodes = few, *data = few + FEW;
  size_t count = FEW;
  if (!read_dependencies(call->runtime, node, nodes, data, &count)) return;
  if (count >= FEW) {
    if (!read_dependencies(call->runtime, node, NULL, NULL, &count)) return;
    if (!(nodes = allocate(2 * count * sizeof *nodes))) return;
    data = nodes + count;
    read_dependencies(call->runtime, node, nodes, data, &count);
  }
  uint64_t any_data = 0;
  for (size_t index = 0; index < count; index++) any_data |= data[index];
  set_list(call, F_dependencies, nodes, count, sizeof *nodes);
  if (any_data) set_list(call, F_edge_data, data, count, sizeof *data);
  if (nodes != few) free(nodes);
}

void captured_node_after(Call *call) {
  if (call->result || get(call, F_capture) != CUDA_CAPTURE_STATUS_ACTIVE) return;
  if (has_field(call, F_external) && !get(call, F_external)) return;
  // An empty copy or fill succeeds without a node.
  Handle node = capture_state(call).only_tip;
  if (!node || node == call->last_node) return;
  set(call, F_node, node);
  record_dependencies(call, node);
}

void capture_begin_before(Call *call) {
  (void)call;
  // A snapshot may make a call that would break a capture, if it sees that none is open.
  lock(SNAPSHOT_LOCK);
  open_captures++;
  unlock(SNAPSHOT_LOCK);
}

void capture_begin_after(Call *call) {
  if (call->result)
    open_captures--;
  else
    set(call, F_graph, capture_state(call).graph);
  on_gpu_use();
  if (call->operation == OP_begin_recapture)
    note("the nodes that a recapture changes are not followed");
}

// After a failure HIP's streams may go on capturing, so there the capture still counts as open.
void capture_end_after(Call *call) {
  bool is_given_up = call->result == CUDA_RESULT_STREAM_CAPTURE_INVALIDATED ||
                     call->result == CUDA_RESULT_STREAM_CAPTURE_UNJOINED;
  bool has_ended = !call->result || (is_given_up && call->runtime->vendor == CUDA);
  if (has_ended && get(call, F_capture)) open_captures--;
  update_observing();
}
