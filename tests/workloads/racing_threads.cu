// Two threads each capture and launch a graph of the same kernels, on inputs of their own.
// usage: racing_threads FIRST [FACTOR]. FIRST is the thread that gets ahead, and FACTOR is thread 1's.
#include <chrono>
#include <cstdlib>
#include <thread>

__global__ void fill(float* out, float start) { out[threadIdx.x] = start + threadIdx.x; }
__global__ void times(const float* in, float* out, float v) { out[threadIdx.x] = in[threadIdx.x] * v; }

void work(int thread, bool is_first, float factor) {
  cudaFree(nullptr);
  std::this_thread::sleep_for(std::chrono::milliseconds(is_first ? 0 : 500));
  float *in, *out;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaMalloc(&in, 1024), cudaMalloc(&out, 1024);
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  fill<<<1, 256, 0, stream>>>(in, 1 + 1000 * thread);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
  times<<<1, 256, 0, stream>>>(in, out, factor);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph);
  cudaGraphLaunch(executable, stream);
  cudaStreamSynchronize(stream);
}

int main(int count, char** words) {
  int first = atoi(words[1]);
  std::thread one(work, 0, first == 0, 3), other(work, 1, first == 1, count > 2 ? atof(words[2]) : 3);
  one.join(), other.join();
}
