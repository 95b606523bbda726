// Updates that HIP mishandles, and healthy look-alikes. usage: hip_updates KERNELS CASE
// A case's first line says what `check` must report first, and `culprit` marks the lines to show.
#include <hip/hip_runtime_api.h>
#include <string.h>

static hipStream_t s;
static hipFunction_t shift;
static void *x, *y;

static hipGraph_t empty(void) {
  hipGraph_t graph;
  return hipGraphCreate(&graph, 0), graph;
}
static hipGraphNode_t kernel(hipGraph_t graph, hipGraphNode_t after, int step) {
  hipGraphNode_t node;
  void *arguments[] = {&x, &step};
  hipKernelNodeParams params = {{32, 1, 1}, NULL, shift, {1, 1, 1}, arguments, 0};
  return hipGraphAddKernelNode(&node, graph, after ? &after : NULL, !!after, &params), node;
}
static hipGraphNode_t fill(hipGraph_t graph, hipGraphNode_t after, int value, size_t height) {
  hipGraphNode_t node;
  hipMemsetParams params = {y, 1, height, 256, value, 64};
  return hipGraphAddMemsetNode(&node, graph, after ? &after : NULL, !!after, &params), node;
}
static hipGraph_t around(hipGraph_t inner, hipGraphNode_t *child) {
  hipGraph_t graph = empty();
  return hipGraphAddChildGraphNode(child, graph, NULL, 0, inner), graph;
}
static hipGraph_t scratch(size_t size) {
  hipGraph_t graph = empty();
  hipGraphNode_t made, freed;
  hipMemAllocNodeParams params = {.bytesize = size};
  params.poolProps.allocType = hipMemAllocationTypePinned;
  params.poolProps.location.type = hipMemLocationTypeDevice;
  hipGraphAddMemAllocNode(&made, graph, NULL, 0, &params);
  return hipGraphAddMemFreeNode(&freed, graph, &made, 1, params.dptr), graph;
}
static hipGraphExec_t make(hipGraph_t graph) {
  hipGraphExec_t exec;
  return hipGraphInstantiateWithFlags(&exec, graph, 0), exec;
}
static int update(hipGraphExec_t exec, hipGraph_t graph) {
  hipGraphNode_t node;
  hipGraphExecUpdateResult result;
  return hipGraphExecUpdate(exec, graph, &node, &result) == hipSuccess;
}
static void go(hipGraphExec_t exec) { hipGraphLaunch(exec, s), hipStreamSynchronize(s); }

#define CASE(name) if (!strcmp(argv[2], #name))

int main(int count, char **argv) {
  if (count != 3) return 64;
  hipModule_t module;
  hipModuleLoad(&module, argv[1]);
  hipModuleGetFunction(&shift, module, "shift");
  hipStreamCreateWithFlags(&s, hipStreamNonBlocking);
  hipMalloc(&x, 4096);
  hipMalloc(&y, 4096);
  hipGraph_t old = empty(), new = empty();
  hipGraphNode_t child, other;
  hipGraphExec_t exec;

  CASE(child_kernel_changed) {  // error unapplied-update
    kernel(old, NULL, 1);
    kernel(new, NULL, 2);  // culprit
    exec = make(around(old, &child));
    update(exec, around(new, &other));  // culprit
    go(exec);                           // culprit
  }
  CASE(healthy_child_fill_changed) {
    fill(old, kernel(old, NULL, 1), 1, 1);
    fill(new, kernel(new, NULL, 1), 2, 1);
    exec = make(around(old, &child));
    update(exec, around(new, &other));
    go(exec);
  }
  CASE(healthy_child_with_branches) {
    kernel(old, NULL, 1), kernel(old, NULL, 1);
    kernel(new, NULL, 2), kernel(new, NULL, 2);
    exec = make(around(old, &child));
    update(exec, around(new, &other));
    go(exec);
  }
  CASE(healthy_child_node_updated) {
    kernel(old, NULL, 1);
    kernel(new, NULL, 2);
    exec = make(around(old, &child));
    update(exec, around(new, &other));
    hipGraphExecChildGraphNodeSetParams(exec, child, new);
    go(exec);
  }
  CASE(child_node_removed) {  // error unapplied-update
    fill(old, kernel(old, NULL, 1), 1, 1);
    kernel(new, NULL, 1);
    exec = make(around(old, &child));
    update(exec, around(new, &other));  // culprit
    go(exec);
  }
  CASE(fork_became_chain) {  // error unapplied-update
    other = kernel(old, NULL, 1), kernel(old, other, 2), kernel(old, other, 3);
    other = kernel(new, kernel(new, NULL, 1), 2);
    kernel(new, other, 3);  // culprit
    update(exec = make(old), new);
    go(exec);
  }
  CASE(healthy_chain_became_fork) {
    kernel(old, kernel(old, kernel(old, NULL, 1), 2), 3);
    other = kernel(new, NULL, 1), kernel(new, other, 2), kernel(new, other, 3);
    update(exec = make(old), new);
    go(exec);
  }
  CASE(allocation_grown) {  // error unapplied-update
    exec = make(scratch(4096));
    update(exec, scratch(1 << 20));  // culprit
    go(exec);
  }
  CASE(refusal_half_applied) {  // error unapplied-update
    kernel(old, kernel(old, NULL, 1), 1);
    other = kernel(new, NULL, 2);  // culprit
    fill(new, other, 1, 1);
    update(exec = make(old), new);  // culprit
    go(exec);
  }
  CASE(healthy_refusal_handled) {
    kernel(old, kernel(old, NULL, 1), 1);
    fill(new, kernel(new, NULL, 2), 1, 1);
    if (!update(exec = make(old), new)) exec = make(new);
    go(exec);
  }
  CASE(refusal_ignored) {  // error stale-exec
    kernel(old, NULL, 1);
    kernel(new, kernel(new, NULL, 1), 1);  // culprit
    update(exec = make(old), new);
    go(exec);  // culprit
  }
  CASE(healthy_equal_graph_refused) {
    fill(old, NULL, 1, 4);
    fill(new, NULL, 1, 4);
    update(exec = make(old), new);
    go(exec);
  }
  CASE(dependencies_in_other_order) {  // note portability
    hipGraphNode_t join, sides[] = {kernel(old, NULL, 1), fill(old, NULL, 1, 1), NULL};
    hipGraphAddEmptyNode(&join, old, sides, 2);
    sides[2] = kernel(new, NULL, 1), sides[1] = fill(new, NULL, 1, 1);
    hipGraphAddEmptyNode(&join, new, sides + 1, 2);  // culprit
    update(exec = make(old), new);                   // culprit
    go(exec);
  }
  CASE(capture_waits_for_outside_event) {  // note portability
    hipEvent_t event;
    hipEventCreate(&event);
    hipEventRecord(event, NULL);
    hipStreamBeginCapture(s, hipStreamCaptureModeGlobal);
    hipStreamWaitEvent(s, event, 0);  // culprit
    hipMemsetAsync(x, 1, 64, s);
    hipStreamEndCapture(s, &new);
    go(make(new));
  }
}
