// A fake driver that clones, edits and runs graphs on a clock of its own, to test --timing's twins.
// A timestamp takes 800 ns, and `spin` as many microseconds as its argument says.
#include <cuda.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 256, SPIN = 1, TAKE, PUBLISH };
struct CUgraphNode_st {
  CUgraphNode original, after[MOST];
  CUgraph graph, inner;
  uintptr_t function;
  uint64_t words[3], end;
};
struct CUgraph_st {
  int count;
  CUgraphNode nodes[MOST];
};
static uint64_t now = 1, timestamps[1 << 12], work_done;

#define EACH(node, list) \
  for (CUgraphNode *at = (list), node; at < (list) + MOST; at++) if ((node = *at))
#define SUCCEEDS(name) int name##_() __asm__(#name); int name##_() { return 0; }
SUCCEEDS(cuInit) SUCCEEDS(cuMemAlloc_v2) SUCCEEDS(cuMemFree_v2) SUCCEEDS(cuMemHostRegister_v2)
SUCCEEDS(cuGraphDestroy) SUCCEEDS(cuGraphExecDestroy) SUCCEEDS(cuEventRecord)
SUCCEEDS(cuStreamWaitEvent) SUCCEEDS(cuLaunchKernel) SUCCEEDS(cuThreadExchangeStreamCaptureMode)

uint64_t fake_work_done(void) { return work_done; }
CUresult cuDriverGetVersion(int *version) { return *version = 13000, 0; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = (CUcontext)&now, 0; }
CUresult cuMemGetInfo(size_t *available, size_t *total) { return *available = 1ull << 40, 0; }
CUresult cuCtxPushCurrent(CUcontext context) { return 0; }
CUresult cuCtxPopCurrent(CUcontext *context) { return 0; }
CUresult cuEventCreate(CUevent *event, unsigned flags) { return *event = malloc(1), 0; }
CUresult cuModuleLoadData(CUmodule *module, const void *image) { return *module = malloc(1), 0; }
CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned flags) {
  return *address = (CUdeviceptr)host, 0;
}
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  return *function = (CUfunction)(uintptr_t)(*name == 's' ? SPIN : *name == 't' ? TAKE : PUBLISH), 0;
}
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
  return *offset = 0, *size = 4, index ? CUDA_ERROR_INVALID_VALUE : 0;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) { return *graph = calloc(1, sizeof **graph), 0; }

static CUgraphNode add(CUgraph graph, const CUgraphNode *after, size_t count) {
  CUgraphNode node = graph->nodes[graph->count++] = calloc(1, sizeof *node);
  if (count) memcpy(node->after, after, count * sizeof *after);
  return node->graph = graph, node;
}

CUresult cuGraphNodeFindInClone(CUgraphNode *found, CUgraphNode original, CUgraph graph) {
  EACH(node, graph->nodes) if (node->original == original) return *found = node, 0;
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphClone(CUgraph *clone, CUgraph graph) {
  cuGraphCreate(clone, 0);
  EACH(node, graph->nodes) {
    CUgraphNode copy = add(*clone, NULL, 0);
    *copy = *node, copy->original = node, copy->graph = *clone;
    if (node->inner) cuGraphClone(&copy->inner, node->inner);
  }
  EACH(node, (*clone)->nodes) EACH(earlier, node->after) cuGraphNodeFindInClone(at, earlier, *clone);
  return 0;
}

static void set_kernel(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *kernel) {
  node->function = (uintptr_t)kernel->func;
  for (int index = 0; index < (node->function == PUBLISH ? 3 : 1); index++)
    memcpy(&node->words[index], kernel->kernelParams[index], node->function == PUBLISH && !index ? 8 : 4);
}

int add_kernel(CUgraphNode *, CUgraph, const CUgraphNode *, size_t, const CUDA_KERNEL_NODE_PARAMS *)
    __asm__("cuGraphAddKernelNode");
int add_kernel(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
               const CUDA_KERNEL_NODE_PARAMS *kernel) {
  return set_kernel(*node = add(graph, after, count), kernel), 0;
}
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *kernel) {
  return add_kernel(node, graph, after, count, kernel);
}
CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *kernel) {
  return set_kernel(node, kernel), 0;
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *kernel) {
  return cuGraphNodeFindInClone(&node, node, (CUgraph)executable), set_kernel(node, kernel), 0;
}
CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                  size_t count, CUgraph inner) {
  return cuGraphClone(&(*node = add(graph, after, count))->inner, inner);
}
CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *inner) { return *inner = node->inner, 0; }
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
  return *type = node->inner ? CU_GRAPH_NODE_TYPE_GRAPH : CU_GRAPH_NODE_TYPE_KERNEL, 0;
}
CUresult cuGraphDestroyNode(CUgraphNode gone) {
  EACH(node, gone->graph->nodes) if (node == gone) *at = NULL;
  return 0;
}

static CUresult list(CUgraphNode *all, CUgraphNode *nodes, size_t *count) {
  *count = 0;
  EACH(node, all) nodes ? nodes[(*count)++] = node : (void *)++*count;
  return 0;
}
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  return list(graph->nodes, nodes, count);
}
CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *nodes, CUgraphEdgeData *data,
                                    size_t *count) {
  return list(node->after, nodes, count);
}
CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data,
                         size_t *count) {
  *count = 0;
  EACH(node, graph->nodes) EACH(earlier, node->after) {
    if (from) from[*count] = earlier, to[*count] = node;
    ++*count;
  }
  return 0;
}
CUresult cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *data, size_t count) {
  while (count--) EACH(earlier, to[count]->after) if (earlier == from[count]) *at = NULL;
  return 0;
}
int add_edge(CUgraph, const CUgraphNode *, const CUgraphNode *) __asm__("cuGraphAddDependencies");
int add_edge(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to) {
  CUgraphNode *at = (*to)->after;
  while (*at) at++;
  return *at = *from, 0;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  return cuGraphClone((CUgraph *)executable, graph);
}

static uint64_t run_graph(CUgraph graph, uint64_t start);

static uint64_t run(CUgraphNode node, uint64_t time) {
  if (node->end) return node->end;
  uint64_t start = time, *words = node->words, end;
  EACH(earlier, node->after) if ((end = run(earlier, time)) > start) start = end;
  if (node->inner) return node->end = run_graph(node->inner, start);
  if (node->function == SPIN) return work_done += words[0], node->end = start + 1000 * words[0];
  if (node->function == TAKE) timestamps[words[0]] = start;
  else memcpy((uint64_t *)words[0] + words[1], timestamps + words[1], 8 * (words[2] - words[1]));
  return node->end = start + 800;
}

static uint64_t run_graph(CUgraph graph, uint64_t start) {
  uint64_t last = start;
  EACH(node, graph->nodes) node->end = 0;
  EACH(node, graph->nodes) if (run(node, start) > last) last = node->end;
  return last;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return now = run_graph((CUgraph)executable, now), 0;
}
