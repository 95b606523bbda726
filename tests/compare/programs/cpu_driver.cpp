// Enough of libcuda to run --values without a GPU, with the recorder's real fingerprint kernel.
// Device memory is host memory, and work runs at once.
#include "cpu_driver.h"

#include <sys/mman.h>

#include <cstdlib>
#include <set>

#include "fingerprint.cu"

struct CUgraphNode_st {
  CUgraphNodeType type;
  std::function<void()> run;
  std::vector<CUgraphNode> dependencies;
  CUgraphNode original;
  CUgraph graph;
};
struct CUgraph_st {
  std::vector<CUgraphNode> nodes;
};
struct CUstream_st {
  CUgraph graph;
  CUgraphNode tip;
};

static void run_probe(const void *probe, unsigned blocks) {
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
    run_block([=] { graphreel_fingerprint(*(const Probe *)probe); });
}
static CUfunc_st probe_kernel = {"graphreel_fingerprint", {sizeof(Probe)}, run_probe};

static size_t argument_offset(CUfunction function, size_t index) {
  if (!index) return 0;
  size_t end = argument_offset(function, index - 1) + function->argument_sizes[index - 1];
  size_t alignment = min<size_t>(function->argument_sizes[index], 8);
  return (end + alignment - 1) / alignment * alignment;
}

static std::function<void()> bound(CUfunction function, void **arguments, unsigned blocks) {
  std::vector<char> bytes(1024);
  for (size_t index = 0; index < function->argument_sizes.size(); index++)
    memcpy(&bytes[argument_offset(function, index)], arguments[index], function->argument_sizes[index]);
  return [=] { function->run(bytes.data(), blocks); };
}

static CUgraphNode add_node(CUgraph graph, CUgraphNode_st like) {
  like.graph = graph;
  return graph->nodes.emplace_back(new CUgraphNode_st(like));
}

static CUresult submit(CUstream stream, CUgraphNodeType type, std::function<void()> run) {
  if (!stream->graph) return run(), CUDA_SUCCESS;
  stream->tip = add_node(stream->graph, {type, run, {&stream->tip, &stream->tip + !!stream->tip}});
  return CUDA_SUCCESS;
}

static void run_once(CUgraphNode node, std::set<CUgraphNode> &done) {
  if (!done.insert(node).second) return;
  for (CUgraphNode earlier : node->dependencies) run_once(earlier, done);
  node->run();
}

#define OK(...) { __VA_ARGS__; return CUDA_SUCCESS; }
#undef cuGraphAddKernelNode
#undef cuGraphAddDependencies
extern "C" {
CUresult cuInit(unsigned) OK()
CUresult cuDriverGetVersion(int *version) OK(*version = 13000)
CUresult cuDeviceGetCount(int *count) OK(*count = 1)
CUresult cuDeviceGetName(char *name, int, CUdevice) OK(strcpy(name, "Fake GPU"))
CUresult cuCtxGetDevice(CUdevice *device) OK(*device = 0)
CUresult cuCtxGetCurrent(CUcontext *context) OK(*context = (CUcontext)&probe_kernel)
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *) OK()
CUresult cuMemGetInfo(size_t *available, size_t *total) OK(*total = 8ull << 30, *available = getenv("FULL_GPU") ? 1 << 20 : *total)
CUresult cuMemAlloc(CUdeviceptr *address, size_t size) OK(*address = (size_t)mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
CUresult cuMemFree(CUdeviceptr) OK()
CUresult cuMemHostRegister(void *, size_t, unsigned) OK()
CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned) OK(*address = (size_t)host)
CUresult cuStreamCreate(CUstream *stream, unsigned) OK(*stream = new CUstream_st{})
CUresult cuStreamSynchronize(CUstream) OK()
CUresult cuModuleLoadData(CUmodule *module, const void *) OK(*module = (CUmodule)malloc(1))
CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *) OK(*function = &probe_kernel)
CUresult cuFuncGetName(const char **name, CUfunction function) OK(*name = function->name)
CUresult cuFuncGetModule(CUmodule *module, CUfunction) OK(*module = nullptr)

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
  if (index >= function->argument_sizes.size()) return CUDA_ERROR_INVALID_VALUE;
  OK(*offset = argument_offset(function, index), *size = function->argument_sizes[index])
}
CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void **arguments, void **) {
  return submit(stream, CU_GRAPH_NODE_TYPE_KERNEL, bound(function, arguments, blocks));
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
  return submit(stream, CU_GRAPH_NODE_TYPE_MEMCPY, [=] { memcpy((void *)to, from, size); });
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
  return submit(stream, CU_GRAPH_NODE_TYPE_MEMCPY, [=] { memcpy(to, (void *)from, size); });
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return submit(stream, CU_GRAPH_NODE_TYPE_MEMCPY, [=] { memcpy((void *)to, (void *)from, size); });
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
  return submit(stream, CU_GRAPH_NODE_TYPE_MEMSET, [=] { memset((void *)to, value, size); });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) OK(stream->graph = new CUgraph_st)
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) OK(*graph = std::exchange(*stream, {}).graph)
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *,
                                CUgraph *graph, const CUgraphNode **tips, const CUgraphEdgeData **,
                                size_t *count) {
  *status = CUstreamCaptureStatus(stream->graph != nullptr);
  OK(*graph = stream->graph, *tips = &stream->tip, *count = !!stream->tip)
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  if (nodes) std::ranges::copy(graph->nodes, nodes);
  OK(*count = graph->nodes.size())
}
CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *earlier, CUgraphEdgeData *, size_t *count) {
  if (earlier) std::ranges::copy(node->dependencies, earlier);
  OK(*count = node->dependencies.size())
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) OK(*type = node->type)
CUresult cuGraphNodeFindInClone(CUgraphNode *copy, CUgraphNode node, CUgraph clone) OK(*copy = *std::ranges::find(clone->nodes, node, &CUgraphNode_st::original))
CUresult cuGraphClone(CUgraph *clone, CUgraph graph) {
  *clone = new CUgraph_st;
  for (CUgraphNode node : graph->nodes) add_node(*clone, *node)->original = node;
  for (CUgraphNode node : (*clone)->nodes)
    for (CUgraphNode &earlier : node->dependencies) cuGraphNodeFindInClone(&earlier, earlier, *clone);
  return CUDA_SUCCESS;
}
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS_v1 *params) {
  auto run = bound(params->func, params->kernelParams, params->gridDimX);
  OK(*node = add_node(graph, {CU_GRAPH_NODE_TYPE_KERNEL, run, {after, after + count}}))
}
CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode *from, const CUgraphNode *to, size_t) OK((*to)->dependencies.push_back(*from))
CUresult cuGraphDestroy(CUgraph) OK()
CUresult cuGraphExecDestroy(CUgraphExec) OK()
CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long) {
  return cuGraphClone((CUgraph *)exec, graph);
}
CUresult cuGraphLaunch(CUgraphExec exec, CUstream) {
  std::set<CUgraphNode> done;
  OK(for (CUgraphNode node : ((CUgraph)exec)->nodes) run_once(node, done))
}

// The recorder looks these up, but the tests' graphs need none of them.
#define UNSUPPORTED(name) \
  CUresult unsupported_##name() __asm__(#name); \
  CUresult unsupported_##name() { return CUDA_ERROR_NOT_SUPPORTED; }
UNSUPPORTED(cuCtxPushCurrent_v2)
UNSUPPORTED(cuCtxPopCurrent_v2)
UNSUPPORTED(cuGraphAddChildGraphNode)
UNSUPPORTED(cuGraphDestroyNode)
UNSUPPORTED(cuGraphGetEdges_v2)
UNSUPPORTED(cuGraphRemoveDependencies_v2)
UNSUPPORTED(cuStreamWaitEvent)
}
