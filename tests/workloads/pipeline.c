// One source for both vendors: with h = x * w, a graph computes h * h - (h + 0.5) in two branches.
// usage: pipeline KERNELS [weight | race], which changes 12 weights, or joins a branch too late
//   nvcc -g pipeline.c -lcuda; nvcc -cubin -arch=sm_90 pipeline_kernels.cu
//   gcc -g -D__HIP_PLATFORM_AMD__ pipeline.c -lamdhip64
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
#define START() hipInit(0)
#else
#include <cuda.h>
#define GPU(name) cu##name
#define TYPE(hip, cuda) cuda
#define cuLaunch cuLaunchKernel
#define cuNewStream cuStreamCreate
#define cuNewEvent cuEventCreate
static CUcontext context;
#define START() (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
#endif

#define CHECK(call) \
  if (call) exit(fprintf(stderr, "line %d failed\n", __LINE__) > 0)
#define RUN(kernel, on, ...) \
  CHECK(GPU(Launch)(kernel, 4, 1, 1, 256, 1, 1, 0, on, (void *[]){__VA_ARGS__}, NULL))

enum { N = 5000, BYTES = N * sizeof(float) };

int main(int argc, char **argv) {
  const char *planted = argc > 2 ? argv[2] : "";
  static float inputs[N], factors[N];
  for (int i = 0; i < N; i++) inputs[i] = (i % 97 - 48) / 7.0f, factors[i] = (i % 13 + 1) / 9.0f;
  for (int i = 4096; i < 4108 && !strcmp(planted, "weight"); i++) factors[i] *= 1.25f;
  float amount = 0.5f;
  int n = N;

  TYPE(hipModule_t, CUmodule) module;
  TYPE(hipFunction_t, CUfunction) weigh, square, offset, subtract;
  TYPE(hipStream_t, CUstream) stream, side;
  TYPE(hipEvent_t, CUevent) forked, joined;
  TYPE(hipGraph_t, CUgraph) graph;
  TYPE(hipGraphExec_t, CUgraphExec) executable;
  TYPE(hipDeviceptr_t, CUdeviceptr) unrelated, input, x, w, h, squares, sums, result;
  CHECK(START());
  CHECK(GPU(ModuleLoad)(&module, argv[1]));
  CHECK(GPU(ModuleGetFunction)(&weigh, module, "_Z5weighPKfS0_Pfi"));
  CHECK(GPU(ModuleGetFunction)(&square, module, "_Z6squarePKfPfi"));
  CHECK(GPU(ModuleGetFunction)(&offset, module, "offset"));
  CHECK(GPU(ModuleGetFunction)(&subtract, module, "_Z8subtractIfEvPKT_S2_PS0_i"));
  CHECK(GPU(NewStream)(&stream, 1));
  CHECK(GPU(NewStream)(&side, 1));
  CHECK(GPU(NewEvent)(&forked, 2));
  CHECK(GPU(NewEvent)(&joined, 2));
  CHECK(GPU(MemAlloc)(&unrelated, 512 * (1 + strlen(planted))));  // It moves all that follows.
  CHECK(GPU(MemAlloc)(&input, BYTES));
  CHECK(GPU(MemAlloc)(&x, BYTES));
  CHECK(GPU(MemAlloc)(&w, BYTES));  // weights
  CHECK(GPU(MemAlloc)(&h, BYTES));  // hidden
  CHECK(GPU(MemAlloc)(&squares, BYTES));
  CHECK(GPU(MemAlloc)(&sums, BYTES));
  CHECK(GPU(MemAlloc)(&result, BYTES));
  CHECK(GPU(MemcpyHtoDAsync)(input, inputs, BYTES, stream));
  CHECK(GPU(MemcpyHtoDAsync)(w, factors, BYTES, stream));

  CHECK(GPU(StreamBeginCapture)(stream, 0));
  CHECK(GPU(MemsetD32Async)(result, 0, N, stream));
  CHECK(GPU(MemcpyDtoDAsync)(x, input, BYTES, stream));
  RUN(weigh, stream, &x, &w, &h, &n);  // weigh
  CHECK(GPU(EventRecord)(forked, stream));
  CHECK(GPU(StreamWaitEvent)(side, forked, 0));
  RUN(square, stream, &h, &squares, &n);
  RUN(offset, side, &h, &amount, &sums, &n);  // offset
  CHECK(GPU(EventRecord)(joined, side));
  if (strcmp(planted, "race")) CHECK(GPU(StreamWaitEvent)(stream, joined, 0));
  RUN(subtract, stream, &squares, &sums, &result, &n);  // subtract
  CHECK(GPU(StreamWaitEvent)(stream, joined, 0));
  CHECK(GPU(StreamEndCapture)(stream, &graph));
  CHECK(GPU(GraphInstantiateWithFlags)(&executable, graph, 0));
  for (int step = 0; step < 2; step++) CHECK(GPU(GraphLaunch)(executable, stream));
  CHECK(GPU(StreamSynchronize)(stream));
  return 0;
}
