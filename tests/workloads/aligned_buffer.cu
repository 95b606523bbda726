// A kernel whose argument is aligned to 64 bytes, as tensor maps are, launched with its arguments
// in one buffer. The driver reports such an argument at an offset other than 0.
// build: nvcc -std=c++17 -g -arch=sm_90 aligned_buffer.cu -lcuda
#include <cuda.h>

#include <cstdio>
#include <cstring>

struct alignas(64) Job {
  int *out;
  int values[30];
};
__global__ void store(const __grid_constant__ Job job, int scale) {
  job.out[threadIdx.x] = scale * job.values[threadIdx.x];
}

int main() {
  Job job;
  int scale = 3;
  for (int i = 0; i < 30; i++) job.values[i] = i + 1;
  cudaMalloc(&job.out, sizeof job.values);
  char arguments[256] = {};
  size_t size, offset, length;
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, arguments, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                   CU_LAUNCH_PARAM_END};
  cudaFunction_t function;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaGetFuncBySymbol(&function, (void *)store);
  cuFuncGetParamInfo(function, 0, &offset, &length);
  memcpy(arguments + offset, &job, sizeof job);
  memcpy(arguments + offset + sizeof job, &scale, sizeof scale);
  size = offset + sizeof job + sizeof scale;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  int launched = cuLaunchKernel(function, 1, 1, 1, 30, 1, 1, 0, stream, nullptr, extra);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph);
  cudaGraphLaunch(executable, stream);
  int last = 0;
  int copied = cudaMemcpy(&last, job.out + 29, sizeof last, cudaMemcpyDeviceToHost);
  printf("offset=%zu launched=%d copied=%d last=%d\n", offset, launched, copied, last);
  return last != 90;
}
