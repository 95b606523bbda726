// Short forms for building, updating and launching small HIP graphs.
#include <hip/hip_runtime_api.h>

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

static void set_up(const char *kernels) {
  hipModule_t module;
  hipModuleLoad(&module, kernels);
  hipModuleGetFunction(&shift, module, "shift");
  hipStreamCreateWithFlags(&s, hipStreamNonBlocking);
  hipMalloc(&x, 4096);
  hipMalloc(&y, 4096);
}
