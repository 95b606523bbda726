// Launches a graph of three kernels 20 times. With an argument, its own profiler starts half way.
#include <cuda.h>
#include <cupti_activity.h>
#include <dlfcn.h>
#include <stdio.h>

static int buffers_received;
static void request(uint8_t **buffer, size_t *size, size_t *most_records) {}
static void complete(CUcontext c, uint32_t s, uint8_t *buffer, size_t size, size_t used) {
  buffers_received++;
}

int main(int count, char **arguments) {
  CUmodule module;
  CUfunction add;
  CUstream stream;
  CUdeviceptr x;
  CUgraph graph;
  CUgraphExec executable;
  float step = 1;
  cuInit(0);
  cuModuleLoadData(&module, "");
  cuModuleGetFunction(&add, module, "_Z3addPff");
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  cuMemAlloc(&x, 256);
  cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  for (int grid = 1; grid <= 3; grid++)
    cuLaunchKernel(add, grid, 1, 1, 1, 1, 1, 0, stream, (void *[]){&x, &step}, NULL);
  cuStreamEndCapture(stream, &graph);
  cuGraphInstantiateWithFlags(&executable, graph, 0);
  void *cupti = count > 1 ? dlopen(arguments[1], RTLD_NOW) : NULL;
#define CUPTI(name) ((__typeof__(name) *)dlsym(cupti, #name))
  for (int launch = 1; launch <= 20; launch++) {
    if (cupti && launch == 10) CUPTI(cuptiActivityRegisterCallbacks)(request, complete);
    cuGraphLaunch(executable, stream);
  }
  if (cupti) CUPTI(cuptiActivityFlushAll)(1);
  printf("x=%g buffers=%d\n", *(float *)x, buffers_received);
}
