// Healthy graphs that use memory other than plain allocations.
// build: nvcc -std=c++17 -g -arch=sm_90 restore_cases.cu     usage: restore_cases CASE
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <vector>

#define CHECK(call) \
  if (cudaError_t error = (call)) printf("line %d: error %d\n", __LINE__, error), exit(1)

constexpr int N = 256, BYTES = N * sizeof(float);
static cudaStream_t stream;

__global__ void fill(float *out, float first) { out[threadIdx.x] = first + threadIdx.x; }
__global__ void twice(const float *in, float *out) { out[threadIdx.x] = 2 * in[threadIdx.x]; }
__global__ void fetch(cudaTextureObject_t texture, float *out) {
  out[threadIdx.x] = tex1Dfetch<float>(texture, threadIdx.x);
}
__global__ void sample(cudaTextureObject_t texture, float *out) {
  out[threadIdx.x] = tex2D<float>(texture, threadIdx.x % 16 + 0.25f, threadIdx.x / 16 + 0.75f);
}
__global__ void brighten(cudaSurfaceObject_t surface) {
  int x = threadIdx.x % 16 * sizeof(float), y = threadIdx.x / 16;
  surf2Dwrite(surf2Dread<float>(surface, x, y) + 1, surface, x, y);
}
__global__ void sum(float *total) {
  atomicAdd(total, 1.0f / (1 + blockIdx.x * blockDim.x + threadIdx.x));
}
__global__ void make_on_heap(float **slot) {
  *slot = (float *)malloc(BYTES);
  **slot = 5;
}
__global__ void read_from_heap(float **slot, float *out) { *out = **slot; }

static float *device_floats(float first = 0) {
  float *memory;
  CHECK(cudaMalloc(&memory, BYTES));
  fill<<<1, N, 0, stream>>>(memory, first);
  return memory;
}

static cudaGraphExec_t capture(std::function<void()> work, unsigned long long flags = 0) {
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&exec, graph, flags));
  return exec;
}

static void launch(cudaGraphExec_t exec) {
  CHECK(cudaGraphLaunch(exec, stream));
  CHECK(cudaStreamSynchronize(stream));
}

static void pageable() {
  std::vector<float> input(N, 3);
  float output[N], *in = device_floats(), *out = device_floats();
  auto exec = capture([&] {
    CHECK(cudaMemcpyAsync(in, input.data(), BYTES, cudaMemcpyDefault, stream));
    twice<<<1, N, 0, stream>>>(in, out);
    CHECK(cudaMemcpyAsync(output, out, BYTES, cudaMemcpyDeviceToHost, stream));
  });
  for (input[7] = 1; input[7] < 4; input[7]++) launch(exec);
}

static void host_function() {
  static float result, *out = device_floats(4);
  launch(capture([&] {
    CHECK(cudaMemcpyAsync(&result, out, sizeof result, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaLaunchHostFunc(stream, [](void *) { result = -result; }, nullptr));
  }));
}

// One graph allocates, one reads and one frees. Only the first launch of each gets a snapshot.
static void graph_memory() {
  float *kept, *out = device_floats();
  auto make = capture([&] {
    CHECK(cudaMallocAsync(&kept, BYTES, stream));
    fill<<<1, N, 0, stream>>>(kept, 1);
  });
  auto use = capture([&] { twice<<<1, N, 0, stream>>>(kept, out); });
  auto release = capture([&] {
    twice<<<1, N, 0, stream>>>(kept, out);
    CHECK(cudaFreeAsync(kept, stream));
  });
  launch(make);
  CHECK(cudaFree(kept));
  launch(make);
  fill<<<1, N, 0, stream>>>(kept, 100);
  launch(use), launch(release), launch(make), launch(release);
}

static cudaTextureObject_t texture_of(cudaResourceDesc resource, cudaTextureFilterMode filter) {
  cudaTextureDesc sampling = {.filterMode = filter};
  cudaTextureObject_t texture;
  CHECK(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  printf("texture %llu\n", texture);
  return texture;
}

static cudaResourceDesc linear_resource(float first) {
  cudaResourceDesc resource = {cudaResourceTypeLinear};
  resource.res.linear = {device_floats(first), cudaCreateChannelDesc<float>(), BYTES};
  return resource;
}

// The program destroys some objects, so that the handles which it uses are not the first ones.
static void linear_texture() {
  float *out = device_floats();
  std::vector<cudaTextureObject_t> textures;
  for (int n = 0; n < 5; n++) textures.push_back(texture_of(linear_resource(n), cudaFilterModePoint));
  for (int n : {2, 0, 1}) CHECK(cudaDestroyTextureObject(textures[n]));
  launch(capture([&] { fetch<<<1, N, 0, stream>>>(textures[4], out); }));
  auto later = texture_of(linear_resource(50), cudaFilterModePoint);
  launch(capture([&] { fetch<<<1, N, 0, stream>>>(later, out); }));
}

static void array_texture() {
  float *out = device_floats(9);
  auto format = cudaCreateChannelDesc<float>();
  cudaResourceDesc resource = {cudaResourceTypeArray};
  cudaArray_t &array = resource.res.array.array;
  CHECK(cudaMallocArray(&array, &format, 16, 16, cudaArraySurfaceLoadStore));
  CHECK(cudaMemcpy2DToArray(array, 0, 0, out, 64, 64, 16, cudaMemcpyDeviceToDevice));
  cudaSurfaceObject_t surface;
  CHECK(cudaCreateSurfaceObject(&surface, &resource));
  printf("surface %llu\n", surface);
  auto texture = texture_of(resource, cudaFilterModeLinear);
  auto exec = capture([&] {
    brighten<<<1, N, 0, stream>>>(surface);
    sample<<<1, N, 0, stream>>>(texture, out);
  });
  launch(exec), launch(exec);
  // A texture object can outlive its array.
  CHECK(cudaFreeArray(array));
  launch(capture([&] { fill<<<1, N, 0, stream>>>(out, 1); }));
}

static void atomic_sum() {
  float *total = device_floats();
  launch(capture([&] { sum<<<4096, N, 0, stream>>>(total); }));
}

static void kernel_heap() {
  float **slot = (float **)device_floats(), *out = device_floats();
  make_on_heap<<<1, 1, 0, stream>>>(slot);
  launch(capture([&] { read_from_heap<<<1, 1, 0, stream>>>(slot, out); }));
}

int main(int count, char **words) {
  std::map<std::string, void (*)()> cases = {
      {"pageable", pageable},           {"host_function", host_function},
      {"graph_memory", graph_memory},   {"linear_texture", linear_texture},
      {"array_texture", array_texture}, {"atomic_sum", atomic_sum},
      {"kernel_heap", kernel_heap},
  };
  if (count != 2 || !cases.count(words[1])) return puts("usage: restore_cases CASE"), 2;
  CHECK(cudaStreamCreate(&stream));
  cases[words[1]]();
}
