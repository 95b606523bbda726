// One source for both vendors: captures a step with a fork, updates the graph and launches it.
// usage: two_vendors KERNELS [scalar | edge | launch], where the word plants a difference in step 2
//   nvcc -g two_vendors.c -lcuda; nvcc -cubin -arch=sm_90 two_vendors_kernels.cu
//   gcc -g -D__HIP_PLATFORM_AMD__ two_vendors.c -lamdhip64
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#define GPU(name) hip##name
#define TYPE(hip, cuda) hip
#define hipLaunch hipModuleLaunchKernel
#define hipMemAlloc hipMalloc
#define hipNewStream hipStreamCreateWithFlags
#define hipNewEvent hipEventCreateWithFlags
#define UPDATE(...) hipGraphExecUpdate(__VA_ARGS__, &(hipGraphNode_t){0}, &(hipGraphExecUpdateResult){0})
#define START() hipInit(0)
#else
#include <cuda.h>
#define GPU(name) cu##name
#define TYPE(hip, cuda) cuda
#define cuLaunch cuLaunchKernel
#define cuNewStream cuStreamCreate
#define cuNewEvent cuEventCreate
#define UPDATE(...) cuGraphExecUpdate(__VA_ARGS__, &(CUgraphExecUpdateResultInfo){0})
static CUcontext context;
#define START() (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
#endif

#define CHECK(call) \
  if (call) exit(fprintf(stderr, "line %d failed\n", __LINE__) > 0)

int main(int argc, char **argv) {
  const char *planted = argc > 2 ? argv[2] : "";
  TYPE(hipModule_t, CUmodule) module;
  TYPE(hipFunction_t, CUfunction) scale, shift;
  TYPE(hipStream_t, CUstream) stream, side;
  TYPE(hipEvent_t, CUevent) forked, joined;
  TYPE(hipGraph_t, CUgraph) graph;
  TYPE(hipGraphExec_t, CUgraphExec) executable = NULL;
  TYPE(hipDeviceptr_t, CUdeviceptr) left, right;
  CHECK(START());
  CHECK(GPU(ModuleLoad)(&module, argv[1]));
  CHECK(GPU(ModuleGetFunction)(&scale, module, "scale"));
  CHECK(GPU(ModuleGetFunction)(&shift, module, "shift"));
  CHECK(GPU(NewStream)(&stream, 1));
  CHECK(GPU(NewStream)(&side, 1));
  CHECK(GPU(NewEvent)(&forked, 2));
  CHECK(GPU(NewEvent)(&joined, 2));
  CHECK(GPU(MemAlloc)(&left, 4096));
  CHECK(GPU(MemAlloc)(&right, 4096));

  for (int step = 0; step < 4; step++) {
    const char *difference = step == 2 ? planted : "";
    float factor = strcmp(difference, "scalar") ? 0.5f : 0.25f;
    void *halve[] = {&left, &factor}, *on_left[] = {&left, &step}, *on_right[] = {&right, &step};
    CHECK(GPU(StreamBeginCapture)(stream, 0));
    CHECK(GPU(MemsetD32Async)(left, step, 32, stream));
    CHECK(GPU(EventRecord)(forked, stream));
    CHECK(GPU(StreamWaitEvent)(side, forked, 0));
    CHECK(GPU(Launch)(shift, 1, 1, 1, 32, 1, 1, 0, stream, on_left, NULL));
    CHECK(GPU(Launch)(shift, 1, 1, 1, 32, 1, 1, 0, strcmp(difference, "edge") ? side : stream, on_right, NULL));
    CHECK(GPU(EventRecord)(joined, side));
    CHECK(GPU(StreamWaitEvent)(stream, joined, 0));
    CHECK(GPU(Launch)(scale, 1, 1, 1, 32, 1, 1, 0, stream, halve, NULL));
    CHECK(GPU(StreamEndCapture)(stream, &graph));
    if (!executable || UPDATE(executable, graph)) {
      if (executable) CHECK(GPU(GraphExecDestroy)(executable));
      CHECK(GPU(GraphInstantiateWithFlags)(&executable, graph, 0));
    }
    CHECK(GPU(GraphDestroy)(graph));
    if (strcmp(difference, "launch")) CHECK(GPU(GraphLaunch)(executable, stream));
    CHECK(GPU(StreamSynchronize)(stream));
  }
  return 0;
}
