// Writes through the argument pointers that a kernel node's getter lends. usage: borrowed CASE
#include <cuda.h>
#include <string.h>

#define IS(name) (!strcmp(argv[1], name))

int main(int argc, char **argv) {
  CUcontext context;
  CUmodule module;
  CUfunction add;
  CUstream stream;
  CUdeviceptr out;
  CUgraph graph, clone, outer;
  CUgraphExec first, second;
  CUgraphNode node, child;
  CUgraphExecUpdateResultInfo verdict;
  CUDA_KERNEL_NODE_PARAMS parameters;
  size_t count = 1;
  float two = 2, five = 5;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  cuModuleLoadData(&module, "");
  cuModuleGetFunction(&add, module, "_Z3addPff");
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  cuMemAlloc(&out, 64);
  cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&out, &two}, NULL);  // captured
  cuStreamEndCapture(stream, &graph);
  cuGraphInstantiateWithFlags(&first, graph, 0);

  CUgraph holder = graph;
  if (IS("in_child_graph")) {
    cuGraphCreate(&outer, 0);
    CUgraphNodeParams nested = {CU_GRAPH_NODE_TYPE_GRAPH, .graph = {graph}};
    cuGraphAddNode(&child, outer, NULL, NULL, 0, &nested);
    cuGraphChildGraphNodeGetGraph(child, &holder);
    graph = outer;
  }
  cuGraphGetNodes(holder, &node, &count);
  cuGraphKernelNodeGetParams(node, &parameters);  // lent
  if (IS("healthy_own_arguments"))
    parameters.kernelParams = (void *[]){&out, &five};
  else if (!IS("healthy_only_read"))
    *(float *)parameters.kernelParams[1] = five;
  if (IS("asked_twice")) cuGraphKernelNodeGetParams(node, &parameters);
  if (IS("healthy_set_afterwards")) cuGraphKernelNodeSetParams(node, &parameters);
  if (IS("for_one_executable") || IS("healthy_own_arguments") || IS("healthy_graph_not_used"))
    cuGraphExecKernelNodeSetParams(first, node, &parameters);
  if (IS("healthy_graph_not_used")) return cuGraphLaunch(first, stream);

  if (IS("cloned")) cuGraphClone(&clone, graph), graph = clone;
  if (IS("updated"))
    cuGraphExecUpdate(second = first, graph, &verdict);
  else
    cuGraphInstantiateWithFlags(&second, graph, 0);
  return cuGraphLaunch(second, stream);
}
