// More buffers and more pages than the recorder hashes at once, of every odd size, reached through
// a table. Each launch changes the first and the last byte of each.
// build: nvcc -std=c++17 -g -arch=sm_90 many_buffers.cu
#include <cstdio>
#include <vector>

struct Buffer {
  unsigned char *bytes;
  size_t size;
};

__global__ void touch(const Buffer *buffers) {
  Buffer buffer = buffers[blockIdx.x];
  buffer.bytes[0] += 1 + blockIdx.x % 5;
  buffer.bytes[buffer.size - 1] += buffer.bytes[buffer.size / 2];
}

int main() {
  std::vector<Buffer> buffers(2500);
  for (size_t index = 0; index < buffers.size(); index++) {
    auto &[bytes, size] = buffers[index];
    size = index == 1200 ? (9ull << 29) + 4 : index % 4 ? 8 * index : 61 * index + index / 4 + 1;
    cudaMalloc(&bytes, size);
    cudaMemset(bytes, 1 + index % 200, size);
  }
  Buffer *table;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaMalloc(&table, buffers.size() * sizeof *table);
  cudaMemcpy(table, buffers.data(), buffers.size() * sizeof *table, cudaMemcpyHostToDevice);
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  touch<<<buffers.size(), 1, 0, stream>>>(table);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph);
  for (int launch = 0; launch < 2; launch++) cudaGraphLaunch(executable, stream);
  cudaError_t error = cudaDeviceSynchronize();
  puts(cudaGetErrorName(error));
  return error != cudaSuccess;
}
