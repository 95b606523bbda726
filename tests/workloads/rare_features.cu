// Healthy graphs that use the less common parts of CUDA. Each prints a checksum.
// usage: rare_features CASE
// build: nvcc -std=c++17 -g -arch=sm_90 -rdc=true rare_features.cu -lcuda -lcudadevrt
#include <cuda.h>

#include <cstdio>
#include <cstring>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#define AT (blockIdx.x * blockDim.x + threadIdx.x)
constexpr int N = 4096;
__constant__ float table[16];
__managed__ float managed_gain = 2;
__device__ float *heap_block;
__device__ float twice(float v) { return 2 * v; }
__device__ float (*chosen)(float) = twice;
struct Shape {
  __device__ virtual float of(float v) { return v + 3; }
};
struct Large {
  float values[2000];
  float *out;
};

__global__ void fill(float *out) { out[AT] = (AT * 37 % 101) * 0.5f; }
__global__ void add(const float *in, float *out, float v) { out[AT] += in[AT] + v; }
__global__ void from_table(float *out) { out[AT] += table[AT % 16]; }
__global__ void from_managed(float *out) { out[AT] += managed_gain; }
__global__ void fetch(cudaTextureObject_t t, float *out) { out[AT] += tex1Dfetch<float>(t, AT); }
__global__ void sample(cudaTextureObject_t t, float *out) {
  out[AT] += tex2D<float>(t, AT % 64, AT / 64);
}
__global__ void paint(cudaSurfaceObject_t s, const float *in) {
  surf2Dwrite(in[AT], s, AT % 64 * 4, AT / 64);
}
__global__ void speak(float *out) {
  if (!AT) printf("said %d\n", 7);
  out[AT] += 1;
}
__global__ void parent(const float *in, float *out) { add<<<16, 256>>>(in, out, 1); }
__global__ void take_heap() {
  heap_block = (float *)malloc(4 * N);
  for (int i = 0; i < N; i++) heap_block[i] = i;
}
__global__ void from_heap(float *out) { out[AT] += heap_block[AT]; }
__global__ void own_heap(float *out) {
  float *p = (float *)malloc(4);
  *p = AT;
  out[AT] += *p;
  free(p);
}
__global__ void indirect(float *out) { out[AT] += chosen(AT); }
__global__ void make_shape(Shape *s) { new (s) Shape; }
__global__ void use_shape(Shape *s, float *out) { out[AT] += s->of(AT); }
__global__ void large(const __grid_constant__ Large l) { l.out[AT] += l.values[AT % 2000]; }
__global__ void launch_it(cudaGraphExec_t g) { cudaGraphLaunch(g, cudaStreamGraphFireAndForget); }
__global__ void dependent(const float *in, float *out) {
  cudaGridDependencySynchronize();
  out[AT] += in[AT];
}
__global__ void roomy(float *out) {
  extern __shared__ float room[];
  room[30000 + threadIdx.x] = AT;
  __syncthreads();
  out[AT] += room[30255 - threadIdx.x];
}
__global__ void pick(cudaGraphConditionalHandle h, unsigned v) { cudaGraphSetConditional(h, v); }
__global__ void tile(const __grid_constant__ CUtensorMap map, float *out) {
  __shared__ alignas(128) float box[256];
  box[threadIdx.x] = AT;
  asm volatile("fence.proxy.async.shared::cta;");
  __syncthreads();
  if (threadIdx.x) return;
  asm volatile(
      "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {%1}], [%2];"
      "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(&map),
      "r"(blockIdx.x * 256), "r"((unsigned)__cvta_generic_to_shared(box))
      : "memory");
}

cudaStream_t s;
float *x, *y;
#define GRID <<<16, 256, 0, s>>>

cudaGraphExec_t captured(std::function<void()> work, unsigned long long flags = 0) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal);
  work();
  cudaStreamEndCapture(s, &graph);
  cudaGraphInstantiate(&executable, graph, flags);
  cudaGraphDestroy(graph);
  return executable;
}
void run(std::function<void()> work, unsigned long long flags = 0) {
  cudaGraphExec_t executable = captured(work, flags);
  for (int launch = 0; launch < 3; launch++) cudaGraphLaunch(executable, s);
}
cudaArray_t array_of_x() {
  cudaArray_t array;
  auto format = cudaCreateChannelDesc<float>();
  cudaMallocArray(&array, &format, 64, 64, cudaArraySurfaceLoadStore);
  cudaMemcpy2DToArray(array, 0, 0, x, 256, 256, 64, cudaMemcpyDeviceToDevice);
  return array;
}
cudaTextureObject_t texture_of(cudaResourceDesc resource) {
  cudaTextureDesc how = {};
  cudaTextureObject_t texture;
  cudaCreateTextureObject(&texture, &resource, &how, nullptr);
  return texture;
}

std::map<std::string, std::function<void()>> cases = {
    {"constant_memory",
     [] {
       float v[16] = {1, 2, 3, 4, 5};
       cudaMemcpyToSymbol(table, v, sizeof v);
       run([] { from_table GRID(y); });
     }},
    {"symbol_copy_node",
     [] {
       run([] {
         cudaMemcpyToSymbolAsync(table, x, 64, 0, cudaMemcpyDeviceToDevice, s);
         from_table GRID(y);
       });
     }},
    {"managed_variable",
     [] {
       managed_gain = 5;
       run([] { from_managed GRID(y); });
     }},
    {"managed_buffer",
     [] {
       float *m;
       cudaMallocManaged(&m, 4 * N);
       for (int i = 0; i < N; i++) m[i] = i;
       run([=] {
         add GRID(m, y, 1);
         add GRID(y, m, 0);
       });
     }},
    {"mapped_host",
     [] {
       float *h = (float *)aligned_alloc(4096, 4 * N), *d;
       for (int i = 0; i < N; i++) h[i] = i;
       cudaHostRegister(h, 4 * N, cudaHostRegisterMapped);
       cudaHostGetDevicePointer(&d, h, 0);
       run([=] {
         add GRID(d, y, 1);
         add GRID(y, d, 0);
       });
     }},
    {"pageable_copy",
     [] {
       static float h[N];
       for (int i = 0; i < N; i++) h[i] = i;
       run([] {
         cudaMemcpyAsync(x, h, 4 * N, cudaMemcpyHostToDevice, s);
         add GRID(x, y, 1);
       });
     }},
    {"host_function",
     [] {
       float *h;
       cudaMallocHost(&h, 4 * N);
       memset(h, 0, 4 * N);
       run([=] {
         cudaLaunchHostFunc(s, [](void *p) { ((float *)p)[3] += 2; }, h);
         cudaMemcpyAsync(x, h, 4 * N, cudaMemcpyHostToDevice, s);
         add GRID(x, y, 1);
       });
     }},
    {"linear_texture",
     [] {
       cudaResourceDesc r = {cudaResourceTypeLinear};
       r.res.linear = {x, cudaCreateChannelDesc<float>(), 4 * N};
       auto t = texture_of(r);
       run([=] { fetch GRID(t, y); });
     }},
    {"array_texture",
     [] {
       cudaResourceDesc r = {cudaResourceTypeArray, {array_of_x()}};
       auto t = texture_of(r);
       run([=] { sample GRID(t, y); });
     }},
    {"surface",
     [] {
       auto a = array_of_x();
       cudaResourceDesc r = {cudaResourceTypeArray, {a}};
       cudaSurfaceObject_t u;
       cudaCreateSurfaceObject(&u, &r);
       run([=] {
         paint GRID(u, x);
         cudaMemcpy2DFromArrayAsync(y, 256, a, 0, 0, 256, 64, cudaMemcpyDeviceToDevice, s);
       });
     }},
    {"array_copy",
     [] {
       auto a = array_of_x();
       run([=] {
         cudaMemcpy2DFromArrayAsync(y, 256, a, 0, 0, 256, 64, cudaMemcpyDeviceToDevice, s);
       });
     }},
    {"pitched",
     [] {
       float *p;
       size_t pitch;
       cudaMallocPitch(&p, &pitch, 200, 30);
       run([=] {
         cudaMemset2DAsync(p, pitch, 1, 200, 30, s);
         cudaMemcpy2DAsync(p + 3, pitch, x, 256, 100, 20, cudaMemcpyDefault, s);
         cudaMemcpy2DAsync(y, 200, p, pitch, 200, 30, cudaMemcpyDefault, s);
       });
     }},
    {"printing", [] { run([] { speak GRID(y); }); }},
    {"child_kernel", [] { run([] { parent<<<1, 1, 0, s>>>(x, y); }); }},
    {"heap_kept",
     [] {
       take_heap<<<1, 1, 0, s>>>();
       run([] { from_heap GRID(y); });
     }},
    {"heap_own", [] { run([] { own_heap GRID(y); }); }},
    {"function_pointer", [] { run([] { indirect GRID(y); }); }},
    {"virtual_call",
     [] {
       Shape *p;
       cudaMalloc(&p, sizeof *p);
       make_shape<<<1, 1, 0, s>>>(p);
       run([=] { use_shape GRID(p, y); });
     }},
    {"large_arguments",
     [] {
       static Large l;
       for (int i = 0; i < 2000; i++) l.values[i] = i;
       l.out = y;
       run([] { large GRID(l); });
     }},
    {"device_launch",
     [] {
       auto inner = captured([] { add GRID(x, y, 1); }, cudaGraphInstantiateFlagDeviceLaunch);
       cudaGraphUpload(inner, s);
       run([=] { launch_it<<<1, 1, 0, s>>>(inner); }, cudaGraphInstantiateFlagDeviceLaunch);
     }},
    {"dependent_launch",
     [] {
       run([] {
         add GRID(y, x, 1);
         cudaLaunchAttribute a = {cudaLaunchAttributeProgrammaticStreamSerialization};
         a.val.programmaticStreamSerializationAllowed = 1;
         cudaLaunchConfig_t c = {16, 256, 0, s, &a, 1};
         cudaLaunchKernelEx(&c, dependent, (const float *)x, y);
       });
     }},
    {"large_shared",
     [] {
       cudaFuncSetAttribute(roomy, cudaFuncAttributeMaxDynamicSharedMemorySize, 128 << 10);
       run([] { roomy<<<16, 256, 128 << 10, s>>>(y); });
     }},
    {"access_window",
     [] {
       cudaStreamAttrValue v = {};
       v.accessPolicyWindow = {x, 4 * N, 1, cudaAccessPropertyPersisting,
                               cudaAccessPropertyStreaming};
       cudaStreamSetAttribute(s, cudaStreamAttributeAccessPolicyWindow, &v);
       run([] { add GRID(x, y, 1); });
     }},
    {"tensor_map",
     [] {
       static CUtensorMap m;
       cuuint64_t size = N, stride = 0;
       cuuint32_t box = 256, step = 1;
       cuTensorMapEncodeTiled(&m, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 1, y, &size, &stride, &box,
                              &step, {}, {}, {}, {});
       run([] { tile GRID(m, nullptr); });
     }},
    {"write_value",
     [] {
       run([] {
         cuStreamWriteValue32(s, (CUdeviceptr)x, 0x40400000, 0);
         cuStreamWaitValue32(s, (CUdeviceptr)x, 0x40400000, CU_STREAM_WAIT_VALUE_EQ);
         add GRID(x, y, 1);
       });
     }},
    {"external_events",
     [] {
       cudaEvent_t a, b;
       cudaEventCreate(&a), cudaEventCreate(&b);
       cudaEventRecord(a, s);
       run([=] {
         cudaStreamWaitEvent(s, a, cudaEventWaitExternal);
         add GRID(x, y, 1);
         cudaEventRecordWithFlags(b, s, cudaEventRecordExternal);
       });
     }},
    {"cub",
     [] {
       void *t;
       size_t size = 1 << 20;
       cudaMalloc(&t, size);
       run([&] {
         cub::DeviceRadixSort::SortKeys(t, size, x, y, N, 0, 32, s);
         cub::DeviceScan::InclusiveSum(t, size, y, y, N, s);
       });
     }},
    {"graph_allocation_kept",
     [] {
       float *p;
       run(
           [&] {
             cudaMallocAsync(&p, 4 * N, s);
             fill GRID(p);
           },
           cudaGraphInstantiateFlagAutoFreeOnLaunch);
       run([=] { add GRID(p, y, 1); });
     }},
    {"own_pool",
     [] {
       cudaMemPool_t pool;
       cudaMemPoolProps how = {cudaMemAllocationTypePinned, {}, {cudaMemLocationTypeDevice}};
       cudaMemPoolCreate(&pool, &how);
       float *p;
       cudaMallocFromPoolAsync(&p, 4 * N, pool, s);
       fill GRID(p);
       run([=] { add GRID(p, y, 1); });
     }},
    {"per_thread_stream",
     [] {
       cudaStreamSynchronize(s);
       std::thread([] {
         auto old = s;
         s = cudaStreamPerThread;
         run([] { add GRID(x, y, 1); });
         cudaStreamSynchronize(s);
         s = old;
       }).join();
     }},
    {"switch_node",
     [] {
       run([] {
         cudaGraph_t g;
         cudaStreamCaptureStatus status;
         const cudaGraphNode_t *tips;
         size_t count;
         cudaGraphConditionalHandle h;
         cudaStreamGetCaptureInfo(s, &status, nullptr, &g);
         cudaGraphConditionalHandleCreate(&h, g);
         pick<<<1, 1, 0, s>>>(h, 2);
         cudaStreamGetCaptureInfo(s, &status, nullptr, &g, &tips, nullptr, &count);
         cudaGraphNodeParams p = {cudaGraphNodeTypeConditional};
         p.conditional = {h, cudaGraphCondTypeSwitch, 3};
         cudaGraphNode_t node;
         cudaGraphAddNode(&node, g, tips, nullptr, count, &p);
         cudaStreamUpdateCaptureDependencies(s, &node, nullptr, 1,
                                             cudaStreamSetCaptureDependencies);
         cudaStream_t t;
         cudaStreamCreateWithFlags(&t, cudaStreamNonBlocking);
         for (int i = 0; i < 3; i++) {
           cudaStreamBeginCaptureToGraph(t, p.conditional.phGraph_out[i], nullptr, nullptr, 0,
                                         cudaStreamCaptureModeRelaxed);
           add<<<16, 256, 0, t>>>(x, y, i);
           cudaStreamEndCapture(t, nullptr);
         }
         add GRID(x, y, 9);
       });
     }},
    {"green_context",
     [] {
       cudaDeviceSynchronize();
       CUdevResource all, part;
       CUdevResourceDesc d;
       CUgreenCtx g;
       unsigned one = 1;
       cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM);
       cuDevSmResourceSplitByCount(&part, &one, &all, nullptr, 0, 16);
       cuDevResourceGenerateDesc(&d, &part, 1);
       cuGreenCtxCreate(&g, d, 0, CU_GREEN_CTX_DEFAULT_STREAM);
       cuGreenCtxStreamCreate(&s, g, CU_STREAM_NON_BLOCKING, 0);
       run([] { add GRID(x, y, 1); });
     }},
    {"after_reset",
     [] {
       run([] { add GRID(x, y, 1); });
       cudaDeviceSynchronize();
       cudaDeviceReset();
       cudaStreamCreate(&s);
       cudaMalloc(&x, 4 * N), cudaMalloc(&y, 4 * N);
       fill GRID(x);
       fill GRID(y);
       run([] { add GRID(x, y, 2); });
     }},
};

int main(int, char **arguments) {
  cudaStreamCreate(&s);
  cudaMalloc(&x, 4 * N), cudaMalloc(&y, 4 * N);
  fill GRID(x);
  fill GRID(y);
  cudaStreamSynchronize(s);
  cases.at(arguments[1])();
  std::vector<float> values(N);
  cudaStreamSynchronize(s);
  cudaMemcpy(values.data(), y, 4 * N, cudaMemcpyDeviceToHost);
  double sum = 0;
  for (float value : values) sum += value;
  cudaError_t error = cudaGetLastError();
  printf("checksum=%.9g %s\n", sum, cudaGetErrorName(error));
  return error != cudaSuccess;
}
