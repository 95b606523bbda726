// Graphs that go wrong late, or only seem to, with no framework to say what the buffers hold.
// usage: trigger_cases CASE. A case that goes wrong does so in launch 70 of 150.
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <climits>
#include <cstdio>
#include <string>

enum { COUNT = 4096, BAD_LAUNCH = 70, LAUNCHES = 150 };

__device__ int launches;
__constant__ float gain[4] = {1, 1, 1, 1};

__global__ void count_launch() { launches++; }

template <class T>
__global__ void accumulate(T *state, const float *weights, const float *divisor) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  state[index] += T((weights[index] * gain[0] * *divisor) / *divisor);  // 0/0
}

template <class T>
__global__ void overwrite(T *output, const float *divisor) {
  output[blockIdx.x * blockDim.x + threadIdx.x] = *divisor / *divisor;
}

__global__ void spoil(float *result) { result[threadIdx.x] = sqrtf(BAD_LAUNCH - 0.5f - launches); }

__global__ void grow(float *state) { state[threadIdx.x] *= launches > BAD_LAUNCH - 4 ? 1e10f : 1; }

__global__ void mask(float *scores, float *nearest) {
  scores[threadIdx.x] = threadIdx.x > launches % 97 && launches > 5 ? -INFINITY : 0.5f;
  nearest[threadIdx.x] = threadIdx.x > launches % 89 ? INFINITY : 2;
}

__global__ void integers(int *distances, unsigned long long *random, double *values) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  distances[index] = (index + launches) % 3 ? INT_MAX : index % 2 ? index + 1 : -1;
  random[index] = (random[index] + index) * 6364136223846793005ull + 1442695040888963407ull;
  values[index] = sin(double(index + launches));
}

__global__ void gather(float *state, const float *weights, const long *row) {
  state[threadIdx.x] += weights[*row + threadIdx.x];  // the wild read
}

__global__ void through_table(float **table, const float *divisor) {
  table[0][threadIdx.x] += *divisor / *divisor;
}

template <class T>
static T *zeros(size_t count) {
  T *address;
  cudaMalloc(&address, count * sizeof(T));
  cudaMemset(address, 0, count * sizeof(T));
  return address;
}

template <class T>
static void upload(T *address, T value, cudaStream_t stream) {
  cudaMemcpyAsync(address, &value, sizeof value, cudaMemcpyHostToDevice, stream);
}

int main(int count, char **arguments) {
  std::string name = count > 1 ? arguments[1] : "";
  auto has = [&](const char *word) { return name.find(word) != name.npos; };
  // Large weights are not copied before each launch.
  size_t weight_count = has("large") ? 1 << 27 : COUNT;
  float *weights = zeros<float>(weight_count), *divisor = zeros<float>(1);
  float *state = zeros<float>(COUNT), **table = zeros<float *>(1);
  long *row = zeros<long>(1);
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  upload(table, state, stream);
  if (has("grow"))
    for (int index = 0; index < 8; index++) upload(state + index, has("negative") ? -1.f : 1.f, stream);
  double *doubles = zeros<double>(1 << 20);
  int *ints = zeros<int>(1 << 20);
  auto *random = zeros<unsigned long long>(1 << 20);

  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  count_launch<<<1, 1, 0, stream>>>();
  if (has("f64")) accumulate<<<COUNT / 256, 256, 0, stream>>>(doubles, weights, divisor);
  if (has("f16")) accumulate<<<COUNT / 256, 256, 0, stream>>>((half *)state, weights, divisor);
  if (has("f32")) accumulate<<<COUNT / 256, 256, 0, stream>>>(state, weights, divisor);
  if (has("passing")) overwrite<<<1, 256, 0, stream>>>((float *)ints, divisor);
  if (has("grow")) grow<<<1, 256, 0, stream>>>(state);
  if (has("mask")) mask<<<1, 256, 0, stream>>>(state, (float *)ints);
  if (has("integers")) integers<<<4096, 256, 0, stream>>>(ints, random, doubles);
  if (has("fault")) gather<<<1, 256, 0, stream>>>(state, weights, row);
  if (has("table")) through_table<<<1, 256, 0, stream>>>(table, divisor);
  if (float *result; has("allocates") && !cudaMallocAsync(&result, 1024, stream))
    spoil<<<1, 256, 0, stream>>>(result);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph, has("allocates") ? cudaGraphInstantiateFlagAutoFreeOnLaunch : 0);

  for (int launch = 1; launch <= LAUNCHES; launch++) {
    upload(divisor, launch == BAD_LAUNCH ? 0.f : launch, stream);
    upload(row, launch == BAD_LAUNCH ? 1l << 40 : launch, stream);
    if (launch % 30 == 0) upload(weights + 100, float(launch), stream);
    cudaGraphLaunch(executable, stream);
    float first;
    if (has("downloaded")) cudaMemcpyAsync(&first, ints, 4, cudaMemcpyDeviceToHost, stream);
  }
  printf("%s\n", cudaGetErrorName(cudaStreamSynchronize(stream)));
}
