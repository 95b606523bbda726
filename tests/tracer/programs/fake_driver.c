// Just enough of libcuda to test the recorder without a GPU. Device memory is host memory, and
// work runs at once. Like the real driver, it reuses the addresses of destroyed objects.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 4096 };

struct CUgraphNode_st {
  CUgraphNodeType type;
  CUgraph inner;
  CUfunction function;
  float *pointer, value;
  void *lent[2];
  size_t dependency_count;
  CUgraphNode dependencies[16];
};
struct CUgraph_st {
  size_t count;
  CUgraphNode nodes[MOST];
};
struct CUstream_st {
  CUgraph graph;
  CUgraphNode tip;
  int is_invalidated;
};
struct CUfunc_st {
  const char *name;
};

// Each takes a pointer and a float. `indirect` is given a pointer to the pointer. `copy` copies
// the first float to the second, and `fault` fails the device if the first is the value.
static struct CUfunc_st functions[] = {{"_Z3addPff"}, {"indirect"}, {"crash"}, {"idle"},
                                       {"copy"},     {"fault"}};
static CUresult sticky_error;
static float gain[2];
static __thread struct CUstream_st null_stream;

static CUstream stream_of(CUstream stream) { return (size_t)stream > 2 ? stream : &null_stream; }

CUresult cuInit(unsigned flags) { return getenv("FAKE_NO_DEVICE") ? CUDA_ERROR_NO_DEVICE : 0; }
CUresult cuDriverGetVersion(int *version) { return *version = 13000, 0; }
CUresult cuDeviceGetCount(int *count) { return *count = 1, 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice d) { return strcpy(name, "Fake GPU"), 0; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = 0, 0; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = (CUcontext)functions, 0; }
CUresult cuCtxSetCurrent(CUcontext context) { return 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice d) { return cuCtxGetCurrent(context); }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) { return 0; }
// No release of the real driver has this.
int cuFromTheFuture(void) { return 42; }

// One handle serves for every kernel in turn.
CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
  static struct CUfunc_st latest;
  return latest = *(CUfunction)kernel, *function = &latest, 0;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  return *address = (size_t)calloc(1, size), 0;
}
CUresult cuMemFree(CUdeviceptr address) { return free((void *)address), 0; }
CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
  return *address = calloc(1, size), 0;
}
CUresult cuMemHostRegister(void *address, size_t size, unsigned flags) { return 0; }
CUresult cuMemFreeHost(void *address) { return free(address), 0; }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
  return sticky_error ? sticky_error : (memcpy(to, (void *)from, size), 0);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  return *stream = calloc(1, sizeof **stream), 0;
}
CUresult cuStreamDestroy(CUstream stream) { return free(stream), 0; }
CUresult cuStreamSynchronize(CUstream stream) {
  if (!stream_of(stream)->graph) return sticky_error;
  return stream_of(stream)->is_invalidated = 1, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}
CUresult cuStreamSynchronize_ptsz(CUstream stream) { return 0; }
CUresult cuEventCreate(CUevent *event, unsigned flags) { return *event = malloc(1), 0; }
CUresult cuEventDestroy(CUevent event) { return free(event), 0; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return 0; }
CUresult cuEventQuery(CUevent event) { return sticky_error; }

CUresult cuModuleLoadData(CUmodule *module, const void *image) { return *module = malloc(1), 0; }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  for (*function = functions; *function < functions + sizeof functions / sizeof *functions; ++*function)
    if (!strcmp((*function)->name, name)) return 0;
  return CUDA_ERROR_NOT_FOUND;
}
CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
  if (strcmp(name, "gain")) return CUDA_ERROR_NOT_FOUND;
  return *address = (size_t)gain, *size = sizeof gain, 0;
}
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
  return *offset = 8 * index, *size = index ? 4 : 8, index < 2 ? 0 : CUDA_ERROR_INVALID_VALUE;
}

static void run(CUgraphNode node) {
  for (size_t index = 0; node->inner && index < node->inner->count; index++)
    run(node->inner->nodes[index]);
  if (node->function == &functions[0]) *node->pointer += node->value, gain[1]++;
  if (node->function == &functions[1]) **(float **)node->pointer += node->value;
  if (node->function == &functions[2]) raise(node->value);
  if (node->function == &functions[4]) node->pointer[1] = node->pointer[0];
  if (node->function == &functions[5] && *node->pointer == node->value)
    sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
}

static CUgraphNode add_node(CUgraph graph, const CUgraphNode *after, size_t count,
                            struct CUgraphNode_st like) {
  CUgraphNode node = graph->nodes[graph->count++] = malloc(sizeof *node);
  *node = like;
  for (node->dependency_count = 0; node->dependency_count < count; node->dependency_count++)
    node->dependencies[node->dependency_count] = after[node->dependency_count];
  return node;
}

static CUresult submit(CUstream stream, struct CUgraphNode_st work) {
  stream = stream_of(stream);
  if (stream->is_invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  if (stream->graph)
    stream->tip = add_node(stream->graph, &stream->tip, stream->tip != NULL, work);
  else
    run(&work);
  return 0;
}

static struct CUgraphNode_st kernel_node(CUfunction function, void **parameters, void **extra) {
  char *pointer = parameters ? parameters[0] : extra[1],
       *value = parameters ? parameters[1] : pointer + 8;
  return (struct CUgraphNode_st){
      .function = function, .pointer = *(float **)pointer, .value = *(float *)value};
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream,
                        void **parameters, void **extra) {
  return submit(stream, kernel_node(function, parameters, extra));
}
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
  return submit(config->hStream, kernel_node(function, parameters, extra));
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
  if (!stream_of(stream)->graph) memcpy((void *)to, from, size);
  return size ? submit(stream, (struct CUgraphNode_st){CU_GRAPH_NODE_TYPE_MEMCPY}) : 0;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
  return *graph = malloc(sizeof **graph), (*graph)->count = 0;
}
CUresult cuGraphDestroy(CUgraph graph) {
  while (graph->count) free(graph->nodes[--graph->count]);
  return free(graph), 0;
}
CUresult cuGraphClone(CUgraph *clone, CUgraph graph) {
  cuGraphCreate(clone, 0);
  for (size_t index = 0; index < graph->count; index++) {
    CUgraphNode node = add_node(*clone, NULL, 0, *graph->nodes[index]);
    if (node->inner) cuGraphClone(&node->inner, node->inner);
  }
  return 0;
}
CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                        const CUgraphEdgeData *data, size_t count, CUgraphNodeParams *parameters) {
  struct CUgraphNode_st like = {parameters->type};
  if (like.type == CU_GRAPH_NODE_TYPE_GRAPH) cuGraphClone(&like.inner, parameters->graph.graph);
  if (like.type == CU_GRAPH_NODE_TYPE_KERNEL)
    like = kernel_node(parameters->kernel.func, parameters->kernel.kernelParams, NULL);
  return *node = add_node(graph, after, count, like), 0;
}
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  if (nodes) memcpy(nodes, graph->nodes, graph->count * sizeof *nodes);
  return *count = graph->count, 0;
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
  return *type = node->type, 0;
}
// Like the real one, it lends the node's own storage.
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *parameters) {
  if (!node->function) return CUDA_ERROR_INVALID_VALUE;
  node->lent[0] = &node->pointer, node->lent[1] = &node->value;
  *parameters = (CUDA_KERNEL_NODE_PARAMS){node->function, 1, 1, 1, 1, 1, 1, 0, node->lent};
  return 0;
}
CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *parameters) {
  struct CUgraphNode_st like = kernel_node(parameters->func, parameters->kernelParams, NULL);
  return node->function = like.function, node->pointer = like.pointer, node->value = like.value, 0;
}
CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph) {
  return *graph = node->inner, 0;
}
CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *after, CUgraphEdgeData *data,
                                    size_t *count) {
  for (size_t index = 0; after && index < *count && index < node->dependency_count; index++)
    after[index] = node->dependencies[index];
  return *count = node->dependency_count, 0;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return cuGraphCreate(&stream_of(stream)->graph, 0);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  struct CUstream_st ended = *stream_of(stream);
  *stream_of(stream) = (struct CUstream_st){0};
  *graph = ended.is_invalidated ? NULL : ended.graph;
  return ended.is_invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : 0;
}
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *graph, const CUgraphNode **tips,
                                const CUgraphEdgeData **data, size_t *count) {
  stream = stream_of(stream);
  *status = (stream->graph != NULL) + stream->is_invalidated;
  return *graph = stream->graph, *tips = &stream->tip, *count = stream->tip != NULL, 0;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
  return cuGraphClone((CUgraph *)executable, graph);
}
CUresult cuGraphExecDestroy(CUgraphExec executable) { return cuGraphDestroy((CUgraph)executable); }
CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph,
                           CUgraphExecUpdateResultInfo *verdict) {
  CUgraph held = (CUgraph)executable;
  *verdict = (CUgraphExecUpdateResultInfo){0};
  if (held->count != graph->count) {
    *verdict = (CUgraphExecUpdateResultInfo){CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED,
                                             graph->nodes[graph->count - 1]};
    return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
  }
  for (size_t index = 0; index < graph->count; index++) *held->nodes[index] = *graph->nodes[index];
  return 0;
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *parameters) {
  return 0;
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return run(&(struct CUgraphNode_st){.inner = (CUgraph)executable}), 0;
}

// Like the real one, it returns the addresses of its own exports without asking the dynamic linker.
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
  *function = !strcmp(name, "cuMemAlloc")         ? (void *)cuMemAlloc
              : !strcmp(name, "cuGetProcAddress") ? (void *)cuGetProcAddress
              : !strcmp(name, "cuFromTheFuture")  ? (void *)cuFromTheFuture
              : !strcmp(name, "cuStreamSynchronize")
                  ? (flags & 2 ? cuStreamSynchronize_ptsz : cuStreamSynchronize)
                  : NULL;
  return *function ? 0 : CUDA_ERROR_NOT_FOUND;
}
