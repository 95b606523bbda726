// Addresses that a graph finds in device memory. Each graph is launched twice, and in between a
// buffer is replaced. The healthy twins store the new address.
// usage: stored_pointers [healthy_](global|linked|tma)
#include <cuda.h>

#include <cuda/barrier>
#include <string>

__device__ float* current[2];
struct Layer {
  int size;
  float** weights;
};

__global__ void from_global(float* out) { out[threadIdx.x] = current[1][threadIdx.x]; }
__global__ void from_linked(const Layer* layer, float* out) {
  out[threadIdx.x] = layer->weights[1][threadIdx.x % layer->size];
}
__global__ void from_tensor_map(const CUtensorMap* map, float* out) {
  namespace tma = cuda::device::experimental;
  __shared__ alignas(128) float tile[256];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> arrived;
  if (threadIdx.x == 0) {
    init(&arrived, 1);
    tma::fence_proxy_async_shared_cta();
    asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(map) : "memory");
    tma::cp_async_bulk_tensor_1d_global_to_shared(tile, map, 0, arrived);
    arrived.wait(cuda::device::barrier_arrive_tx(arrived, 1, sizeof tile));
  }
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x];
}

template <class T> T* buffer(int byte = 0) {
  T* made;
  cudaMalloc(&made, 1024);
  cudaMemset(made, byte, 1024);
  return made;
}

void store_tensor_map(CUtensorMap* stored, float* address) {
  decltype(&cuTensorMapEncodeTiled) encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, 0);
  CUtensorMap map;
  cuuint64_t size = 256, pitch = 0;
  cuuint32_t box = 256, stride = 1;
  encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 1, address, &size, &pitch, &box, &stride,
         CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
         CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  cudaMemcpy(stored, &map, sizeof map, cudaMemcpyHostToDevice);
}

int main(int count, char** words) {
  std::string name = count > 1 ? words[1] : "";
  auto has = [&](const char* part) { return name.find(part) != name.npos; };
  float *out = buffer<float>(), *weights[2] = {buffer<float>(0x3f), buffer<float>(0x40)};
  Layer layer = {256, buffer<float*>()}, *stored_layer = buffer<Layer>();
  CUtensorMap* map = buffer<CUtensorMap>();
  cudaMemcpy(stored_layer, &layer, sizeof layer, cudaMemcpyHostToDevice);
  auto store = [&] {
    if (has("global")) cudaMemcpyToSymbol(current, weights, sizeof weights);
    if (has("linked")) cudaMemcpy(layer.weights, weights, sizeof weights, cudaMemcpyHostToDevice);
    if (has("tma")) store_tensor_map(map, weights[1]);
  };
  store();

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  if (has("global")) from_global<<<1, 256, 0, stream>>>(out);
  if (has("linked")) from_linked<<<1, 256, 0, stream>>>(stored_layer, out);
  if (has("tma")) from_tensor_map<<<1, 256, 0, stream>>>(map, out);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph);
  cudaGraphLaunch(executable, stream);
  cudaStreamSynchronize(stream);

  float* replacement = buffer<float>(0x41);
  cudaFree(weights[1]);  // CAUSE
  weights[1] = replacement;
  if (has("healthy")) store();
  cudaGraphLaunch(executable, stream);
  return cudaStreamSynchronize(stream) != cudaSuccess;
}
