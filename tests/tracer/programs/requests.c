// Answers requests with a graph that adds to the number that was uploaded.
// usage: requests COUNT HOW, where HOW is `pageable`, `pinned`, or one of these departures from
// `pinned`: `large` uploads, an `eager` kernel before the download, an `update` to other memory,
// or a kernel that reads pinned memory `direct`ly.
#include <cuda.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **arguments) {
  CUmodule module;
  CUfunction indirect;
  CUstream stream;
  CUgraph graph;
  CUgraphNode node;
  CUgraphExec executable;
  CUdeviceptr data, tables[2];
  const char *how = arguments[2];
  size_t size = strcmp(how, "large") ? 8 : 1 << 16;
  float value = 0.5, *host = calloc(1, size);
  cuInit(0), cuModuleLoadData(&module, "code"), cuModuleGetFunction(&indirect, module, "indirect");
  cuStreamCreate(&stream, 0), cuMemAlloc(&data, size);
  if (strcmp(how, "pageable")) cuMemHostAlloc((void **)&host, size, 0);
  for (int index = 0; index < 2; index++)
    cuMemAlloc(&tables[index], 8), cuMemcpyHtoDAsync(tables[index], &data, 8, stream);
  if (!strcmp(how, "direct")) cuMemHostAlloc((void **)tables, 8, 0), *(CUdeviceptr *)*tables = data;
  void *given[] = {&tables[0], &value};
  CUgraphNodeParams kernel = {CU_GRAPH_NODE_TYPE_KERNEL,
                              .kernel = {indirect, 1, 1, 1, 1, 1, 1, 0, given}};
  cuGraphCreate(&graph, 0), cuGraphAddNode(&node, graph, NULL, NULL, 0, &kernel);
  cuGraphInstantiateWithFlags(&executable, graph, 0);
  for (int request = 0; request < atoi(arguments[1]); request++) {
    *host = request;
    cuMemcpyHtoDAsync(data, host, size, stream);
    cuGraphLaunch(executable, stream);
    if (!strcmp(how, "eager")) cuLaunchKernel(indirect, 1, 1, 1, 1, 1, 1, 0, stream, given, NULL);
    cuMemcpyDtoHAsync(host, data, 4, stream);
    cuStreamSynchronize(stream);
    if (!strcmp(how, "update") && !request) {
      CUDA_KERNEL_NODE_PARAMS other = {
          indirect, 1, 1, 1, 1, 1, 1, 0, (void *[]){&tables[1], &value}};
      cuGraphExecKernelNodeSetParams(executable, node, &other);
    }
  }
  return 0;
}
