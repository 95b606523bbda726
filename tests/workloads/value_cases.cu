// Graphs whose values tell what their calls do not, and healthy ones that are hard to step through.
// usage: value_cases CASE [FACTOR] | --list. Each graph is launched twice.
#include <cooperative_groups.h>
#include <cuda_fp16.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#define AT (blockIdx.x * blockDim.x + threadIdx.x)
__global__ void fill(float* out, float v) { out[AT] = v + AT * 0.37f; }
__global__ void times(const float* in, float* out, float v) { out[AT] = in[AT] * v; }
__global__ void via_table(float** table) { table[1][AT] = table[0][AT] + 1; }
__global__ void sum_atomically(float* total, float v) { atomicAdd(total, v * __sinf(AT) + v); }
__global__ void add_atomically(float* totals, float v) { atomicAdd(totals + AT, v * AT); }
__global__ void count_atomically(int* total) { atomicAdd(total, 1); }
__global__ void causal(float* scores) { scores[AT] = AT % 32 > 7 ? -INFINITY : scores[AT]; }
__global__ void exponentiate(const float* in, float* out) { out[AT] = expf(in[AT] - 50); }
__global__ void narrow(const float* in, void* out) { ((__half*)out)[AT] = in[AT]; }
__global__ void ncclDevKernel_AllReduce(float* values) { values[AT] *= 8; }
__global__ void wait_for(volatile int* flag) {
  for (long long start = clock64(); !*flag && clock64() - start < 8e9;) {
  }
}
__global__ void raise_flag(int* flag) { *flag = 1; }
__global__ void count_down(cudaGraphConditionalHandle loop, float* left) {
  cudaGraphSetConditional(loop, (*left -= 1) > 0);
}
__global__ void decide(cudaGraphConditionalHandle loop, float* left) {
  *left = 5;
  cudaGraphSetConditional(loop, 1);
}
__global__ void across_grid(float* values) {
  float other = values[(AT + 64) % 128];
  cooperative_groups::this_grid().sync();
  values[AT] += other;
}
__global__ void cluster_size(float* out) { out[AT] = cooperative_groups::this_cluster().num_blocks(); }
__device__ unsigned char tally[1029], odd;
__global__ void to_globals(int v) { tally[1028 - AT] += v, odd = v; }

cudaStream_t s, side;
cudaEvent_t event;
float *x, *y, *z, factor = 3;
template <class T = float> T* buffer(size_t size = 4096) {
  T* made;
  cudaMalloc(&made, size);
  cudaMemset(made, 0, size);
  return made;
}
void begin() {
  cudaDeviceSynchronize();
  cudaStreamBeginCapture(s, cudaStreamCaptureModeRelaxed);
}
void order(cudaStream_t first, cudaStream_t then) {
  cudaEventRecord(event, first);
  cudaStreamWaitEvent(then, event);
}
void branches(void (*work)()) {
  begin();
  order(s, side);
  work();
  order(side, s);
}
cudaGraph_t end() {
  cudaGraph_t graph;
  cudaStreamEndCapture(s, &graph);
  return graph;
}
void append(cudaGraphNodeParams& node) {
  cudaStreamCaptureStatus status;
  cudaGraph_t graph;
  const cudaGraphNode_t* tips;
  size_t count;
  cudaGraphNode_t made;
  cudaStreamGetCaptureInfo(s, &status, nullptr, &graph, &tips, nullptr, &count);
  cudaGraphAddNode(&made, graph, tips, nullptr, count, &node);
  cudaStreamUpdateCaptureDependencies(s, &made, nullptr, 1, cudaStreamSetCaptureDependencies);
}

std::map<std::string, void (*)()> cases = {
    {"race_through_table",
     [] {
       static float** table = buffer<float*>();
       float* pointers[] = {y, z};
       cudaMemcpy(table, pointers, sizeof pointers, cudaMemcpyHostToDevice);
       branches([] {
         fill<<<1, 32, 0, s>>>(y, 1);
         via_table<<<1, 32, 0, side>>>(table);
       });
     }},
    {"race_overwritten_later",
     [] {
       branches([] {
         fill<<<1, 32, 0, s>>>(y, 1);
         fill<<<1, 32, 0, side>>>(y + 16, 2);
       });
       cudaMemsetAsync(y, 0, 4096, s);
     }},
    {"atomics_in_one_kernel",
     [] {
       begin();
       fill<<<1, 32, 0, s>>>(z, 1);
       for (int i = 0; i < 4; i++) sum_atomically<<<4096, 256, 0, s>>>(y + i, 0.1f);
     }},
    {"atomics_in_two_branches",
     [] {
       branches([] {
         add_atomically<<<1, 256, 0, s>>>(x, 0.1f);
         add_atomically<<<1, 256, 0, side>>>(x, 0.7f);
       });
     }},
    {"overflow_after_mask",
     [] {
       begin();
       causal<<<1, 256, 0, s>>>(x);
       exponentiate<<<1, 256, 0, s>>>(x, y);
       narrow<<<1, 256, 0, s>>>(y, z);  // overflows
       times<<<1, 256, 0, s>>>(y, x, 2);
     }},
    {"waits_for_its_sibling",
     [] {
       branches([] {
         wait_for<<<1, 1, 0, s>>>((int*)y);
         raise_flag<<<1, 1, 0, side>>>((int*)y);
       });
     }},
    {"collective_output_lasts",
     [] {
       begin();
       times<<<1, 32, 0, s>>>(x, y, 2);
       ncclDevKernel_AllReduce<<<1, 32, 0, s>>>(y);
       times<<<1, 32, 0, s>>>(y, z, factor);
     }},
    {"healthy_halves_and_counters",
     [] {
       branches([] {
         for (int i = 0; i < 200; i++) {
           fill<<<1, 1, 0, i % 2 ? s : side>>>(y + i, i);
           count_atomically<<<1, 32, 0, i % 2 ? s : side>>>((int*)z);
         }
       });
     }},
    {"healthy_same_inputs",
     [] {
       begin();
       times<<<1, 32, 0, s>>>(x, y, factor);
       times<<<1, 32, 0, s>>>(y, z, 2);
     }},
    {"healthy_large_pinned_and_global",
     [] {
       float *large = buffer(100 << 20), *pinned;
       cudaMallocHost(&pinned, 4096);
       begin();
       fill<<<100 << 10, 256, 0, s>>>(large, 1);
       cudaMemcpyAsync(pinned, large + 7, 1001, cudaMemcpyDeviceToHost, s);
       times<<<1, 32, 0, s>>>(pinned, pinned + 512, 2);
       to_globals<<<1, 40, 0, s>>>(3);
     }},
    {"healthy_attributes",
     [] {
       begin();
       void* arguments[] = {&x};
       cudaLaunchCooperativeKernel((void*)across_grid, 4, 32, arguments, 0, s);
       cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
       cluster.val.clusterDim = {2, 1, 1};
       cudaLaunchConfig_t config = {4, 32, 0, s, &cluster, 1};
       cudaLaunchKernelEx(&config, cluster_size, y);
     }},
    {"healthy_child_and_graph_memory",
     [] {
       begin();
       times<<<1, 32, 0, s>>>(x, y, 2);
       times<<<1, 32, 0, s>>>(y, z, factor);
       cudaGraphNodeParams child = {cudaGraphNodeTypeGraph};
       child.graph.graph = end();
       begin();
       append(child);
       float* scratch;
       cudaMallocAsync(&scratch, 4096, s);
       times<<<1, 32, 0, s>>>(z, scratch, 5);
       times<<<1, 32, 0, s>>>(scratch, x, 0.5f);
       cudaFreeAsync(scratch, s);
     }},
    {"healthy_loop",
     [] {
       begin();
       fill<<<1, 32, 0, s>>>(z, 2);
       cudaStreamCaptureStatus status;
       cudaGraph_t graph;
       cudaStreamGetCaptureInfo(s, &status, nullptr, &graph);
       cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
       cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph);
       loop.conditional.type = cudaGraphCondTypeWhile, loop.conditional.size = 1;
       decide<<<1, 1, 0, s>>>(loop.conditional.handle, y);
       append(loop);
       cudaGraph_t body = loop.conditional.phGraph_out[0];
       cudaStreamBeginCaptureToGraph(side, body, nullptr, nullptr, 0, cudaStreamCaptureModeRelaxed);
       times<<<1, 32, 0, side>>>(z, z, factor);
       count_down<<<1, 1, 0, side>>>(loop.conditional.handle, y);
       cudaStreamEndCapture(side, &body);
       times<<<1, 32, 0, s>>>(z, x, 2);
     }},
};

int main(int count, char** words) {
  if (!strcmp(words[1], "--list")) {
    for (auto& each : cases) puts(each.first.c_str());
    return 0;
  }
  if (count > 2) factor = atof(words[2]);
  cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
  cudaEventCreate(&event);
  x = buffer(), y = buffer(), z = buffer();
  fill<<<1, 256>>>(x, 1);
  cases.at(words[1])();
  cudaGraphExec_t executable;
  cudaGraphInstantiate(&executable, end());
  for (int step = 0; step < 2; step++) cudaGraphLaunch(executable, s);
  cudaStreamSynchronize(s);
  return cudaGetLastError() != cudaSuccess;
}
