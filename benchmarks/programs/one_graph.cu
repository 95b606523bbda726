// Launches one graph that can reach buffers of random words, and changes none of them.
// usage: one_graph LAUNCHES [MIB [BUFFERS]]
// Prints the seconds of the first launch, of the fastest later one, and of reading the buffers.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

using Word = unsigned long long;
__device__ Word sink;

struct Buffers {
  ulonglong2* starts[256];
};

__global__ void scramble(Word* words, size_t count, size_t first) {
  for (size_t at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x) {
    Word word = (first + at + 1) * 0x9e3779b97f4a7c15;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    words[at] = word ^ word >> 31;
  }
}

__global__ void add_up(const __grid_constant__ Buffers buffers, size_t count) {
  const ulonglong2* pairs = buffers.starts[blockIdx.y];
  Word sum = 0;
#pragma unroll 4
  for (size_t at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x)
    sum += __ldg(pairs + at).x ^ __ldg(pairs + at).y;
  if (sum == 1) sink = sum;
}

template <class Work>
double seconds(cudaStream_t stream, Work work) {
  auto start = std::chrono::steady_clock::now();
  work();
  cudaStreamSynchronize(stream);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

int main(int count, char** arguments) {
  unsigned pieces = count > 3 ? atoi(arguments[3]) : 1;
  size_t size = ((count > 2 ? atol(arguments[2]) : 1) << 20) / pieces;
  long launches = atol(arguments[1]);
  Buffers buffers = {};
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamCreate(&stream);
  for (unsigned piece = 0; piece < pieces; piece++) {
    cudaMalloc(&buffers.starts[piece], size);
    scramble<<<8192, 256, 0, stream>>>((Word*)buffers.starts[piece], size / 8, piece * size);
  }
  double reading = 1e9, later = 1e9;
  auto read = [&] { add_up<<<{8192 / pieces, pieces}, 256, 0, stream>>>(buffers, size / 16); };
  for (int round = 0; round < 7; round++) reading = std::min(reading, seconds(stream, read));

  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  add_up<<<1, 1, 0, stream>>>(buffers, 1);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph);
  auto launch = [&] { cudaGraphLaunch(executable, stream); };
  double first = seconds(stream, launch);
  long made = 1;
  for (; made < std::min(launches, 8L); made++) later = std::min(later, seconds(stream, launch));
  for (; made < launches; made++) launch();
  cudaError_t error = cudaStreamSynchronize(stream);
  if (!error) error = cudaGetLastError();
  printf("first %.9f later %.9f reading %.9f (%s)\n", first, later, reading, cudaGetErrorName(error));
  return error != cudaSuccess;
}
