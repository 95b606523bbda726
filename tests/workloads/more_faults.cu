// More mistakes with graphs, each beside a healthy look-alike. usage: more_faults CASE | --list
// Prints each call that failed, then the value that the program computed. A case's first line
// says what `check` must report first, and a `culprit` comment marks each line that it must show.
#include <cuda.h>
#include <signal.h>
#include <unistd.h>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <thread>
#define T(call)                                                                         \
  do {                                                                                  \
    if (cudaError_t e = (call)) printf("%.*s=%d ", (int)strcspn(#call, "("), #call, e); \
  } while (0)

struct Job {
  int count;
  const float* in;
  float* out;
  const float* spare;
};
__global__ void add(float* p, float v) { p[threadIdx.x] += v; }
__global__ void twice(const float* in, float* out) { out[threadIdx.x] = 2 * in[threadIdx.x]; }
__global__ void run_job(Job job) { job.out[threadIdx.x] = job.count * job.in[threadIdx.x]; }
__global__ void scatter(float* p, long long stride) { p[threadIdx.x * stride] = 1; }
__global__ void noise(float* p, unsigned long long seed, unsigned long long offset) {
  p[threadIdx.x] = (seed * 6364136223846793005ull + offset + threadIdx.x) % 97;
}
__global__ void stall(long long cycles) {
  for (long long t = clock64(); clock64() - t < cycles;) {
  }
}
// Gives up after about six seconds, so that the GPU is free whatever happens to the process.
__global__ void await_flag(volatile float* flag) {
  for (long long t = clock64(); !*flag && clock64() - t < 12000000000ll;) {
  }
}

const long long SLOW = 50000000;
const auto UP = cudaMemcpyHostToDevice, DOWN = cudaMemcpyDeviceToHost;
cudaStream_t s, side;
cudaEvent_t event;
float *x, *y, *z, *host;

float* buffer(float v = 0) {
  float* p;
  cudaMalloc(&p, 4096);
  cudaMemsetAsync(p, 0, 4096, s);
  add<<<1, 32, 0, s>>>(p, v);
  cudaStreamSynchronize(s);
  return p;
}
void begin(cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) { T(cudaStreamBeginCapture(s, mode)); }
cudaGraph_t end() {
  cudaGraph_t g = nullptr;
  T(cudaStreamEndCapture(s, &g));
  return g;
}
cudaGraphExec_t make(cudaGraph_t g, unsigned long long flags = 0) {
  cudaGraphExec_t exec = nullptr;
  if (g) T(cudaGraphInstantiateWithFlags(&exec, g, flags));
  return exec;
}
void go(cudaGraphExec_t exec) {
  if (!exec) return;
  T(cudaGraphLaunch(exec, s));
  T(cudaStreamSynchronize(s));
}
void show(float* p) {
  float v = -1;
  T(cudaDeviceSynchronize());
  T(cudaMemcpy(&v, p, 4, DOWN));
  printf("value=%g ", v);
}
cudaGraph_t doubling(float* in, float* out) {
  begin();
  twice<<<1, 32, 0, s>>>(in, out);
  return end();
}
cudaGraphNode_t first_node(cudaGraph_t g) {
  cudaGraphNode_t node;
  size_t one = 1;
  cudaGraphGetNodes(g, &node, &one);
  return node;
}
// Adds host[0] to y, after a delay that lets the host run ahead.
cudaGraphExec_t accumulating(float* source) {
  begin();
  stall<<<1, 1, 0, s>>>(SLOW);
  T(cudaMemcpyAsync(x, source, 128, UP, s));
  twice<<<1, 32, 0, s>>>(x, y);
  return make(end());
}
cudaGraphExec_t clearing(float* p) {
  begin();
  T(cudaMemsetAsync(p, 0, 128, s));
  add<<<1, 32, 0, s>>>(p, 3);
  return make(end());
}
void count_call(void* counter) { ++*(volatile int*)counter; }

std::map<std::string, void (*)()> cases;
#define CASE(name)                                        \
  void name();                                            \
  bool name##_listed = cases.emplace(#name, name).second; \
  void name()

CASE(upload_on_other_stream) {  // error unordered-launch
  auto exec = make(doubling(x, y));
  stall<<<1, 1, 0, side>>>(SLOW);
  T(cudaMemcpyAsync(x, host, 128, UP, side));  // culprit
  T(cudaGraphLaunch(exec, s));                 // culprit
  show(y);
}
CASE(event_recorded_too_early) {  // error unordered-launch
  auto exec = make(doubling(x, y));
  for (int i = 0; i < 5; i++) {
    T(cudaEventRecord(event, side));
    T(cudaMemcpyAsync(x, host, 128, UP, side));  // culprit
    T(cudaStreamWaitEvent(s, event));
    T(cudaGraphLaunch(exec, s));  // culprit
    T(cudaDeviceSynchronize());
  }
  show(y);
}
CASE(next_upload_overtakes_launch) {  // error unordered-launch
  auto exec = make(doubling(x, y));
  for (int i = 0; i < 5; i++) {
    T(cudaMemcpyAsync(x, host, 128, UP, side));  // culprit
    T(cudaEventRecord(event, side));
    T(cudaStreamWaitEvent(s, event));
    T(cudaGraphLaunch(exec, s));  // culprit
  }
  show(y);
}
CASE(fill_on_default_stream) {  // error unordered-launch
  auto exec = make(doubling(x, y));
  T(cudaMemset(x, 0, 128));     // culprit
  T(cudaGraphLaunch(exec, s));  // culprit
  show(y);
}
CASE(download_overtakes_launch) {  // error unordered-launch
  auto exec = clearing(y);
  T(cudaGraphLaunch(exec, s));        // culprit
  T(cudaMemcpy(host, y, 128, DOWN));  // culprit
  show(y);
}
CASE(two_graphs_share_output) {  // error unordered-launch
  auto first = clearing(y), second = make(doubling(y, z));
  T(cudaGraphLaunch(first, s));      // culprit
  T(cudaGraphLaunch(second, side));  // culprit
  show(z);
}
CASE(healthy_kernel_shares_input) {
  auto exec = make(doubling(x, y));
  twice<<<1, 32, 0, side>>>(x, z);  // culprit
  T(cudaGraphLaunch(exec, s));      // culprit
  show(y);
}
CASE(healthy_upload_ordered_by_events) {
  auto exec = make(doubling(x, y));
  for (int i = 0; i < 5; i++) {
    T(cudaMemcpyAsync(x, host, 128, UP, side));
    T(cudaEventRecord(event, side));
    T(cudaStreamWaitEvent(s, event));
    T(cudaGraphLaunch(exec, s));
    T(cudaEventRecord(event, s));
    T(cudaStreamWaitEvent(side, event));
  }
  show(y);
}
CASE(healthy_upload_polled) {
  auto exec = make(doubling(x, y));
  T(cudaMemcpyAsync(x, host, 128, UP, side));
  T(cudaEventRecord(event, side));
  while (cudaEventQuery(event) == cudaErrorNotReady) usleep(100);
  T(cudaGraphLaunch(exec, s));
  show(y);
}
CASE(healthy_default_stream_orders) {
  auto exec = make(doubling(x, y));
  cudaStream_t blocking;
  cudaStreamCreate(&blocking);
  T(cudaMemset(x, 0, 128));
  T(cudaGraphLaunch(exec, blocking));
  T(cudaMemcpy(x, host, 128, UP));
  show(y);
}
CASE(healthy_separate_halves) {
  auto low = make(doubling(x, y)), high = make(doubling(x + 512, y));
  for (int i = 0; i < 4; i++) {
    T(cudaGraphLaunch(i % 2 ? high : low, s));
    T(cudaMemcpyAsync(i % 2 ? x : x + 512, host, 128, UP, side));
    T(cudaDeviceSynchronize());
  }
  show(y);
}

CASE(staging_overwritten) {  // error host-overwrite
  auto exec = accumulating(host);
  for (int i = 0; i < 4; i++) {
    host[0] = i;
    T(cudaGraphLaunch(exec, s));  // culprit
  }
  show(y);
}
CASE(upload_source_overwritten) {  // error host-overwrite
  auto exec = make(doubling(x, y));
  for (int i = 0; i < 4; i++) {
    host[0] = i;
    stall<<<1, 1, 0, s>>>(SLOW);
    T(cudaMemcpyAsync(x, host, 128, UP, s));  // culprit
    T(cudaGraphLaunch(exec, s));
  }
  show(y);
}
CASE(healthy_staging_waited) {
  auto exec = make(doubling(x, y));
  for (int i = 0; i < 4; i++) {
    T(cudaEventSynchronize(event));
    host[0] = i;
    T(cudaMemcpyAsync(x, host, 128, UP, s));
    T(cudaEventRecord(event, s));
    T(cudaGraphLaunch(exec, s));
  }
  show(y);
}
CASE(healthy_staging_unchanged) {
  auto exec = accumulating(host);
  for (int i = 0; i < 4; i++) T(cudaGraphLaunch(exec, s));
  show(y);
}
CASE(healthy_staging_read_back) {
  auto exec = accumulating(host);
  for (int i = 0; i < 4; i++) {
    T(cudaGraphLaunch(exec, s));
    float result;
    T(cudaMemcpyAsync(&result, y, 4, DOWN, s));  // To pageable memory, so it waits.
    host[0] = result;
  }
  show(y);
}

CASE(block_too_large) {  // error call-failed
  cudaGraph_t g = doubling(x, y);
  float v = 1;
  void* arguments[] = {&y, &v};
  cudaKernelNodeParams k{(void*)add, dim3(1), dim3(2048), 0, arguments, nullptr};
  cudaGraphNode_t node, before = first_node(g);
  T(cudaGraphAddKernelNode(&node, g, &before, 1, &k));  // culprit
  cudaGetLastError();
  go(make(g));
  show(y);
}
CASE(dependency_from_other_graph) {  // error call-failed
  cudaGraph_t g = doubling(x, y), other = doubling(y, z);
  cudaGraphNode_t node, foreign = first_node(other);
  T(cudaGraphAddEmptyNode(&node, g, &foreign, 1));  // culprit
  go(make(g));
  show(y);
}
CASE(graph_has_cycle) {  // error call-failed
  cudaGraph_t g = doubling(x, y);
  cudaGraphNode_t first = first_node(g), second;
  T(cudaGraphAddEmptyNode(&second, g, &first, 1));
  T(cudaGraphAddDependencies(g, &second, &first, nullptr, 1));
  cudaGraphExec_t exec = nullptr;
  T(cudaGraphInstantiate(&exec, g));  // culprit
  T(cudaGraphLaunch(exec, s));
  show(y);
}
CASE(healthy_probe_then_fall_back) {
  static int calls;
  begin();
  twice<<<1, 32, 0, s>>>(x, y);
  T(cudaLaunchHostFunc(s, count_call, &calls));
  cudaGraph_t g = end();
  auto exec = make(g, cudaGraphInstantiateFlagDeviceLaunch);
  go(exec ? exec : make(g));
  show(y);
}

CASE(store_out_of_bounds) {  // error device-fault
  begin();
  twice<<<1, 32, 0, s>>>(x, y);
  scatter<<<1, 32, 0, s>>>(y, 1ll << 36);
  auto exec = make(end());
  T(cudaGraphLaunch(exec, s));  // culprit
  show(y);
}
CASE(null_argument) {  // error device-fault
  begin();
  twice<<<1, 32, 0, s>>>(x, y);
  twice<<<1, 32, 0, s>>>(y, nullptr);  // culprit
  add<<<1, 32, 0, s>>>(y, 1);
  go(make(end()));
  show(y);
}
CASE(healthy_store_in_bounds) {
  begin();
  twice<<<1, 32, 0, s>>>(x, y);
  scatter<<<1, 32, 0, s>>>(y, 32);
  go(make(end()));
  show(y);
}
CASE(host_node_crashes) {  // error crash
  begin();
  stall<<<1, 1, 0, s>>>(SLOW);
  T(cudaLaunchHostFunc(s, count_call, nullptr));  // culprit
  go(make(end()));
}
CASE(healthy_exit_code) {
  go(make(doubling(x, y)));
  exit(3);
}
CASE(flag_never_set) {  // error hang
  host[0] = 0;
  begin();
  await_flag<<<1, 1, 0, s>>>(host);  // culprit
  auto exec = make(end());
  alarm(3);  // In place of a watchdog, or of whoever loses patience.
  T(cudaGraphLaunch(exec, s));  // culprit
  T(cudaStreamSynchronize(s));  // culprit
}
CASE(healthy_flag_set) {
  host[0] = 0;
  begin();
  await_flag<<<1, 1, 0, s>>>(host);
  auto exec = make(end());
  T(cudaGraphLaunch(exec, s));
  host[0] = 1;
  T(cudaStreamSynchronize(s));
}
CASE(healthy_interrupted) {
  begin();
  stall<<<1, 1, 0, s>>>(SLOW);
  auto exec = make(end());
  signal(SIGINT, SIG_DFL);
  std::thread([] { usleep(400000), kill(getpid(), SIGINT); }).detach();
  for (int i = 0; i < 200; i++) go(exec);
}

CASE(pointer_in_struct_freed) {  // error stale-pointer
  begin();
  run_job<<<1, 32, 0, s>>>(Job{2, x + 64, y, nullptr});
  auto exec = make(end());
  go(exec);
  T(cudaFree(x));  // culprit
  buffer(50);
  go(exec);
  show(y);
}
CASE(healthy_leftover_in_struct) {
  Job job{2, x, y, z};
  T(cudaFree(z));
  begin();
  run_job<<<1, 32, 0, s>>>(job);
  auto exec = make(end());
  buffer(50);
  go(exec);
  show(y);
}
CASE(child_graph_pointer_freed) {  // error stale-pointer
  cudaGraph_t parent = doubling(y, z);
  cudaGraphNode_t node, before = first_node(parent);
  T(cudaGraphAddChildGraphNode(&node, parent, &before, 1, doubling(x, y)));
  auto exec = make(parent);
  T(cudaFree(x));  // culprit
  for (int i = 0; i < 3; i++) go(exec);
  show(y);
}
CASE(pool_memory_freed) {  // error stale-pointer
  float *p, *other;
  T(cudaMallocAsync(&p, 4096, s));
  auto exec = make(doubling(p, y));
  T(cudaGraphLaunch(exec, s));
  T(cudaFreeAsync(p, s));  // culprit
  T(cudaMallocAsync(&other, 4096, s));
  go(exec);
  show(y);
}
CASE(updated_to_pointer_then_freed) {  // error stale-pointer
  cudaGraph_t g = doubling(x, y);
  auto exec = make(g);
  void* arguments[] = {&z, &y};
  cudaKernelNodeParams k{(void*)twice, dim3(1), dim3(32), 0, arguments, nullptr};
  T(cudaGraphExecKernelNodeSetParams(exec, first_node(g), &k));
  go(exec);
  T(cudaFree(z));  // culprit
  go(exec);
  show(y);
}
CASE(healthy_node_updated_after_free) {
  cudaGraph_t g = doubling(x, y);
  auto exec = make(g);
  go(exec);
  T(cudaFree(x));
  void* arguments[] = {&z, &y};
  cudaKernelNodeParams k{(void*)twice, dim3(1), dim3(32), 0, arguments, nullptr};
  T(cudaGraphExecKernelNodeSetParams(exec, first_node(g), &k));
  go(exec);
  show(y);
}
CASE(healthy_graph_updated_after_free) {
  auto exec = make(doubling(x, y));
  go(exec);
  T(cudaFree(x));
  x = buffer(4);
  cudaGraphExecUpdateResultInfo info;
  T(cudaGraphExecUpdate(exec, doubling(x, y), &info));
  go(exec);
  show(y);
}
CASE(healthy_node_disabled_after_free) {
  begin();
  twice<<<1, 32, 0, s>>>(x, y);
  add<<<1, 32, 0, s>>>(y, 1);
  cudaGraph_t g = end();
  auto exec = make(g);
  go(exec);
  T(cudaFree(x));
  T(cudaGraphNodeSetEnabled(exec, first_node(g), 0));
  go(exec);
  show(y);
}

cudaGraph_t allocating(float** p, bool frees) {
  begin();
  T(cudaMallocAsync(p, 4096, s));
  twice<<<1, 32, 0, s>>>(x, *p);
  twice<<<1, 32, 0, s>>>(*p, y);
  if (frees) T(cudaFreeAsync(*p, s));
  return end();
}
CASE(used_after_free_node) {  // error graph-memory
  float* p;
  go(make(allocating(&p, true)));
  twice<<<1, 32, 0, s>>>(p, z);  // culprit
  show(z);
}
CASE(user_not_after_alloc_node) {  // error graph-memory
  float* p;
  cudaGraph_t g = allocating(&p, false);
  void* arguments[] = {&p, &z};
  cudaKernelNodeParams k{(void*)twice, dim3(1), dim3(32), 0, arguments, nullptr};
  cudaGraphNode_t node;
  T(cudaGraphAddKernelNode(&node, g, nullptr, 0, &k));  // culprit
  go(make(g));
  show(y);
}
CASE(user_launched_before_allocator) {  // error graph-memory
  float* p;
  auto producer = make(allocating(&p, false)), consumer = make(doubling(p, z));
  T(cudaGraphLaunch(consumer, s));  // culprit
  go(producer);
  show(z);
}
CASE(healthy_alloc_and_free_nodes) {
  float* p;
  auto exec = make(allocating(&p, true));
  for (int i = 0; i < 3; i++) go(exec);
  show(y);
}
CASE(healthy_auto_free) {
  float* p;
  auto exec = make(allocating(&p, false), cudaGraphInstantiateFlagAutoFreeOnLaunch);
  for (int i = 0; i < 3; i++) go(exec);
  show(p);
}
CASE(healthy_freed_between_launches) {
  float* p;
  auto producer = make(allocating(&p, false)), consumer = make(doubling(p, z));
  for (int i = 0; i < 3; i++) {
    go(producer);
    go(consumer);
    T(cudaFreeAsync(p, s));
  }
  show(z);
}

CASE(default_stream_during_capture) {  // error capture-invalidated
  cudaStreamCreate(&s);
  begin();
  add<<<1, 32, 0, s>>>(x, 1);
  T(cudaMemcpy(host, y, 4, DOWN));  // culprit
  add<<<1, 32, 0, s>>>(x, 1);
  end();
}
CASE(other_thread_allocates) {  // error capture-invalidated
  begin();
  add<<<1, 32, 0, s>>>(x, 1);
  std::thread([] { T(cudaMalloc(&z, 1 << 22)); }).join();  // culprit
  end();
}
CASE(captured_event_queried) {  // error capture-invalidated
  begin();
  add<<<1, 32, 0, s>>>(x, 1);
  T(cudaEventRecord(event, s));
  T(cudaEventQuery(event));  // culprit
  end();
}
CASE(bad_launch_in_capture) {  // error capture-invalidated
  begin();
  add<<<1, 32, 0, s>>>(x, 1);
  add<<<1, 2048, 0, s>>>(x, 1);  // culprit
  end();
}
CASE(work_after_join) {  // error capture-unjoined
  begin();
  T(cudaEventRecord(event, s));
  T(cudaStreamWaitEvent(side, event));
  add<<<1, 32, 0, side>>>(x, 1);
  T(cudaEventRecord(event, side));
  T(cudaStreamWaitEvent(s, event));
  add<<<1, 32, 0, side>>>(y, 1);  // culprit
  end();
}
CASE(healthy_relaxed_allocation) {
  begin(cudaStreamCaptureModeRelaxed);
  T(cudaMalloc(&z, 4096));
  twice<<<1, 32, 0, s>>>(x, z);
  go(make(end()));
  show(z);
}
CASE(fill_escapes_capture) {  // error escaped-capture
  begin();
  T(cudaMemsetAsync(y, 0, 128, side));  // culprit
  add<<<1, 32, 0, s>>>(y, 1);
  auto exec = make(end());
  T(cudaDeviceSynchronize());
  for (int i = 0; i < 3; i++) go(exec);
  show(y);
}
CASE(healthy_other_work_during_capture) {
  begin(cudaStreamCaptureModeThreadLocal);
  twice<<<1, 32, 0, s>>>(x, y);
  add<<<1, 32, 0, side>>>(z, 1);
  std::thread([] { twice<<<1, 32, 0, side>>>(x, z); }).join();
  auto exec = make(end());
  T(cudaDeviceSynchronize());
  go(exec);
  show(y);
}

CASE(step_count_frozen) {  // warning frozen-value
  for (int step = 1; step <= 3; step++) add<<<1, 32, 0, s>>>(x, 1.0f / step);
  begin();
  add<<<1, 32, 0, s>>>(x, 1.0f / 4);  // culprit
  auto exec = make(end());
  for (int step = 4; step <= 20; step++) go(exec);
  show(x);
}
CASE(healthy_step_count_updated) {
  for (int step = 1; step <= 3; step++) add<<<1, 32, 0, s>>>(x, 1.0f / step);
  cudaGraphExec_t exec = nullptr;
  for (int step = 4; step <= 20; step++) {
    begin();
    add<<<1, 32, 0, s>>>(x, 1.0f / step);
    cudaGraph_t g = end();
    cudaGraphExecUpdateResultInfo info;
    if (exec) T(cudaGraphExecUpdate(exec, g, &info));
    if (!exec) exec = make(g);
    go(exec);
  }
  show(x);
}
CASE(healthy_same_values_each_step) {
  auto step = [] {
    for (float v : {1, 2, 3}) add<<<1, 32, 0, s>>>(x, v);
  };
  for (int i = 0; i < 3; i++) step();
  begin();
  step();
  auto exec = make(end());
  for (int i = 0; i < 20; i++) go(exec);
  show(x);
}
CASE(healthy_random_offset) {
  for (int i = 0; i < 3; i++) noise<<<1, 32, 0, s>>>(x, 42, 4 * i);
  begin();
  noise<<<1, 32, 0, s>>>(x, 42, 12);
  auto exec = make(end());
  for (int i = 0; i < 20; i++) go(exec);
  show(x);
}

CASE(second_executable_of_allocating_graph) {  // error graph-memory
  float* p;
  cudaGraph_t g = allocating(&p, true);
  auto exec = make(g);  // culprit
  make(g);              // culprit
  go(exec);
}
CASE(healthy_temporaries_of_many_sizes) {
  for (int round = 0; round < 3; round++) {
    begin();
    float *kept, *p;
    T(cudaMallocAsync(&kept, 4096 << round, s));
    for (size_t size : {1 << 24, 4096, 1 << 22, 1 << 26, 512}) {
      T(cudaMallocAsync(&p, size, s));
      twice<<<1, 32, 0, s>>>(x, p + 64);
      twice<<<1, 32, 0, s>>>(p + 64, kept);
      T(cudaFreeAsync(p, s));
    }
    T(cudaFreeAsync(kept, s));
    cudaGraph_t g = end();
    auto exec = make(g);
    for (int i = 0; i < 3; i++) go(exec);
    T(cudaGraphExecDestroy(exec));
    T(cudaGraphDestroy(g));
    T(cudaMallocAsync(&p, 4096, s));
    go(make(doubling(p, y)));
    T(cudaFreeAsync(p, s));
  }
}
CASE(source_unregistered) {  // error stale-pointer
  float* source = (float*)aligned_alloc(4096, 4096);
  T(cudaHostRegister(source, 4096, 0));
  auto exec = accumulating(source);
  go(exec);
  T(cudaHostUnregister(source));  // culprit
  go(exec);
}
CASE(threads_share_output) {  // error unordered-launch
  auto exec = clearing(y);
  std::thread([=] { T(cudaGraphLaunch(exec, cudaStreamPerThread)); }).join();  // culprit
  T(cudaMemcpyAsync(z, y, 128, cudaMemcpyDefault, cudaStreamPerThread));       // culprit
  show(z);
}
CASE(healthy_event_nodes) {
  cudaEvent_t done;
  cudaEventCreate(&done);
  begin();
  T(cudaStreamWaitEvent(s, event, cudaEventWaitExternal));
  twice<<<1, 32, 0, s>>>(x, y);
  T(cudaEventRecordWithFlags(done, s, cudaEventRecordExternal));
  auto exec = make(end());
  for (int i = 0; i < 3; i++) {
    T(cudaMemcpyAsync(x, host, 128, UP, side));
    T(cudaEventRecord(event, side));
    T(cudaGraphLaunch(exec, s));
    T(cudaStreamWaitEvent(side, done));
  }
  show(y);
}
CASE(copy_node_too_long) {  // error call-failed
  cudaGraph_t g = doubling(x, y);
  cudaGraphNode_t node;
  T(cudaGraphAddMemcpyNode1D(&node, g, nullptr, 0, z, host, 1 << 24, UP));  // culprit
  go(make(g));
}
CASE(capture_ended_on_side_stream) {  // error capture-invalidated
  begin();
  T(cudaEventRecord(event, s));
  T(cudaStreamWaitEvent(side, event));
  add<<<1, 32, 0, side>>>(x, 1);
  cudaGraph_t g;
  T(cudaStreamEndCapture(side, &g));  // culprit
  end();
}
CASE(flag_polled_for_ever) {  // error hang
  host[0] = 0;
  begin();
  await_flag<<<1, 1, 0, s>>>(host);
  auto exec = make(end());
  alarm(3);
  T(cudaGraphLaunch(exec, s));                                    // culprit
  while (cudaStreamQuery(s) == cudaErrorNotReady) usleep(20000);  // culprit
}

CASE(pool_free_taken_for_a_wait) {  // error unordered-launch
  float* pooled;
  T(cudaMallocAsync(&pooled, 4096, side));
  T(cudaStreamSynchronize(side));
  auto exec = accumulating(host);
  T(cudaGraphLaunch(exec, s));  // culprit
  T(cudaFree(pooled));
  T(cudaMemsetAsync(y, 0, 128, side));  // culprit
  show(y);
}
CASE(healthy_plain_free_waits) {
  auto exec = accumulating(host);
  T(cudaGraphLaunch(exec, s));
  T(cudaFree(z));
  T(cudaMemsetAsync(y, 0, 128, side));
  show(y);
}
CASE(pool_memory_freed_under_launch) {  // error unordered-launch
  float* pooled;
  T(cudaMallocAsync(&pooled, 4096, s));
  T(cudaMemsetAsync(pooled, 0, 4096, s));
  auto exec = make(doubling(pooled, y));
  T(cudaGraphLaunch(exec, s));  // culprit
  T(cudaFree(pooled));          // culprit
  show(y);
}
__global__ void raise_flag(volatile float* flag) {
  __threadfence_system();
  *flag = 1;
}
CASE(healthy_host_polls_flag) {  // note unordered-launch
  begin();
  twice<<<1, 32, 0, s>>>(x, y);
  raise_flag<<<1, 1, 0, s>>>(host);
  auto exec = make(end());
  host[0] = 0;
  T(cudaGraphLaunch(exec, s));
  while (!*(volatile float*)host) usleep(100);
  T(cudaMemsetAsync(x, 0, 128, side));
  show(y);
}
CASE(kernel_writes_input_on_other_stream) {  // error unordered-launch
  auto exec = make(doubling(x, y));
  twice<<<1, 32, 0, side>>>(z, x);  // culprit
  T(cudaGraphLaunch(exec, s));      // culprit
  show(y);
}

CASE(one_of_two_branches_joined_by_hand) {  // error capture-unjoined
  cudaStream_t third;
  cudaStreamCaptureStatus status;
  const cudaGraphNode_t* tips;
  size_t count;
  T(cudaStreamCreateWithFlags(&third, cudaStreamNonBlocking));
  begin();
  T(cudaEventRecord(event, s));
  T(cudaStreamWaitEvent(side, event));
  T(cudaStreamWaitEvent(third, event));  // culprit
  add<<<1, 32, 0, side>>>(x, 1);
  add<<<1, 32, 0, third>>>(y, 1);  // culprit
  T(cudaStreamGetCaptureInfo(side, &status, nullptr, nullptr, &tips, nullptr, &count));
  T(cudaStreamUpdateCaptureDependencies(s, (cudaGraphNode_t*)tips, nullptr, count, 0));
  end();
}

__global__ void scale_operand(float* p, int factor) { p[threadIdx.x] *= factor; }
__global__ void attend(const float* keys, float* out) { atomicAdd(out, keys[blockIdx.x]); }
CASE(operand_frozen) {  // warning frozen-value
  for (int step = 1; step <= 3; step++) scale_operand<<<1, 32, 0, s>>>(x, step);
  begin();
  scale_operand<<<1, 32, 0, s>>>(x, 4);  // culprit
  auto exec = make(end());
  for (int step = 4; step <= 8; step++) go(exec);
  show(x);
}
CASE(grid_frozen) {  // warning frozen-value
  for (int length = 8; length <= 10; length++) attend<<<length, 1, 0, s>>>(x, y);
  begin();
  attend<<<11, 1, 0, s>>>(x, y);  // culprit
  auto exec = make(end());
  for (int length = 11; length <= 30; length++) go(exec);
  show(y);
}
CASE(healthy_sizes_warmed_up_in_order) {
  for (int size = 8; size <= 32; size += 8) attend<<<size, 1, 0, s>>>(x, y);
  begin();
  attend<<<32, 1, 0, s>>>(x, y);
  auto exec = make(end());
  for (int step = 0; step < 20; step++) go(exec);
  show(y);
}

// A range of addresses whose pages can be given up, as in an inference server's sleep mode.
struct Pages {
  CUdeviceptr base;
  size_t size = 2 << 20;
  CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE}};
  CUmemGenericAllocationHandle handle;
  Pages() {
    cuMemAddressReserve(&base, size, 0, 0, 0);
    wake();
  }
  float* at(int index) { return (float*)base + index; }
  void map() {
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    cuMemMap(base, size, 0, handle, 0);
    cuMemSetAccess(base, size, &access, 1);
  }
  void unmap() { cudaDeviceSynchronize(), cuMemUnmap(base, size); }
  void wake() { cuMemCreate(&handle, size, &kind, 0), map(); }
  void sleep() { unmap(), cuMemRelease(handle); }
  void upload(int index) { T(cudaMemcpyAsync(at(index), host, 128, UP, s)); }
};
CASE(one_of_two_tables_restored) {  // error uninitialized
  Pages tables;
  tables.upload(0), tables.upload(1024);
  begin();
  twice<<<1, 32, 0, s>>>(tables.at(0), y);
  twice<<<1, 32, 0, s>>>(tables.at(1024), z);  // culprit
  auto exec = make(end());
  go(exec);
  tables.sleep();  // culprit
  tables.wake();
  tables.upload(0);
  go(exec);  // culprit
  show(z);
}
CASE(healthy_other_range_freed_during_sleep) {
  Pages table, other;
  table.upload(0);
  auto exec = make(doubling(table.at(0), y));
  go(exec);
  table.sleep();
  other.sleep();
  cuMemAddressFree(other.base, other.size);
  table.wake();
  table.upload(0);
  go(exec);
  show(y);
}
CASE(healthy_same_pages_mapped_again) {
  Pages table;
  table.upload(0);
  auto exec = make(doubling(table.at(0), y));
  go(exec);
  table.unmap();
  table.map();
  go(exec);
  show(y);
}
CASE(healthy_table_recomputed_after_waking) {
  Pages table;
  table.upload(0);
  auto exec = make(doubling(table.at(0), y));
  go(exec);
  table.sleep();
  table.wake();
  twice<<<1, 32, 0, s>>>(x, table.at(0));
  go(exec);
  show(y);
}
CASE(healthy_scratch_lost_in_sleep) {
  Pages scratch;
  begin();
  twice<<<1, 32, 0, s>>>(x, scratch.at(0));
  twice<<<1, 32, 0, s>>>(scratch.at(0), y);
  auto exec = make(end());
  go(exec);
  scratch.sleep();
  scratch.wake();
  go(exec);
  show(y);
}
CASE(result_read_before_first_launch) {  // error uninitialized
  float* result;
  T(cudaMalloc(&result, 128));
  auto exec = clearing(result);
  show(result);  // culprit
  go(exec);
}
CASE(healthy_old_result_read_before_first_launch) {
  auto exec = clearing(y);
  show(y);
  go(exec);
}

CASE(captured_graphs_never_destroyed) {  // warning graph-leak
  auto exec = make(doubling(x, y));
  cudaGraphExecUpdateResultInfo info;
  for (int step = 0; step < 50; step++) {
    T(cudaGraphExecUpdate(exec, doubling(step % 2 ? x : z, y), &info));  // culprit
    go(exec);
  }
}
CASE(pool_for_each_request) {  // warning graph-leak
  cudaMemPoolProps properties = {cudaMemAllocationTypePinned, {}, {cudaMemLocationTypeDevice}};
  auto exec = make(doubling(x, y));
  for (int request = 0; request < 20; request++) {
    cudaMemPool_t pool;
    float* scratch;
    T(cudaMemPoolCreate(&pool, &properties));  // culprit
    T(cudaMallocFromPoolAsync(&scratch, 4096, pool, s));
    go(exec);
    T(cudaFreeAsync(scratch, s));
  }
}
cudaGraphExec_t for_size(int size) {
  begin();
  attend<<<size, 1, 0, s>>>(x, y);
  cudaGraph_t g = end();
  auto exec = make(g);
  T(cudaGraphDestroy(g));
  return exec;
}
CASE(healthy_graph_for_each_size) {
  cudaGraphExec_t execs[48];
  for (int size = 1; size <= 48; size++) go(execs[size - 1] = for_size(size));
  go(execs[7]);
}
CASE(healthy_sizes_captured_on_demand) {
  std::map<int, cudaGraphExec_t> execs;
  for (int request = 0; request < 100; request++) {
    int size = 1 + request * request % 79;
    if (!execs.count(size)) execs[size] = for_size(size);
    go(execs[size]);
  }
}
CASE(healthy_cache_of_bounded_size) {
  cudaGraphExec_t execs[40] = {};
  for (int request = 0; request < 70; request++) {
    if (execs[request % 40]) T(cudaGraphExecDestroy(execs[request % 40]));
    go(execs[request % 40] = for_size(4));
  }
}
CASE(healthy_graph_allocations_kept_and_used) {
  float* caches[12];
  for (float*& cache : caches) {
    cudaGraph_t g = allocating(&cache, false);
    auto exec = make(g);
    go(exec);
    T(cudaGraphExecDestroy(exec));
    T(cudaGraphDestroy(g));
  }
  for (float* cache : caches) twice<<<1, 32, 0, s>>>(cache, y);
  show(y);
}

cudaGraph_t add_if(cudaGraph_t g) {
  cudaGraphNode_t node;
  cudaGraphNodeParams params = {cudaGraphNodeTypeConditional};
  T(cudaGraphConditionalHandleCreate(&params.conditional.handle, g, 1, cudaGraphCondAssignDefault));
  params.conditional.size = 1;
  T(cudaGraphAddNode(&node, g, nullptr, nullptr, 0, &params));
  return params.conditional.phGraph_out[0];
}
CASE(host_node_in_conditional) {  // error call-failed
  cudaGraph_t g = doubling(x, y), body = add_if(g);
  T(cudaStreamBeginCaptureToGraph(s, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  add<<<1, 32, 0, s>>>(y, 1);
  T(cudaLaunchHostFunc(s, count_call, host));  // culprit
  end();
  make(g);
}
CASE(host_node_in_child_of_device_graph) {  // error call-failed
  cudaGraphNode_t child;
  begin();
  T(cudaLaunchHostFunc(s, count_call, host));  // culprit
  cudaGraph_t inner = end(), g = doubling(x, y);
  T(cudaGraphAddChildGraphNode(&child, g, nullptr, 0, inner));
  make(g, cudaGraphInstantiateFlagDeviceLaunch);
}
CASE(condition_without_node) {  // error call-failed
  cudaGraph_t g = doubling(x, y);
  cudaGraphConditionalHandle unused;
  T(cudaGraphConditionalHandleCreate(&unused, g));  // culprit
  make(g);
}

CASE(borrowed_pointer_replaced) {  // error borrowed-parameters
  cudaGraph_t g = doubling(x, y);
  auto exec = make(g);
  cudaKernelNodeParams params;
  cudaGraphExecUpdateResultInfo info;
  T(cudaGraphKernelNodeGetParams(first_node(g), &params));  // culprit
  *(float**)params.kernelParams[1] = z;
  T(cudaGraphExecUpdate(exec, g, &info));  // culprit
  go(exec);
  show(z);
}
CASE(healthy_borrowed_parameters_set_again) {
  cudaGraph_t g = doubling(x, y);
  auto exec = make(g);
  cudaKernelNodeParams params;
  cudaGraphExecUpdateResultInfo info;
  for (float* out : {z, y, z}) {
    T(cudaGraphKernelNodeGetParams(first_node(g), &params));
    void* arguments[] = {params.kernelParams[0], &out};
    params.kernelParams = arguments;
    T(cudaGraphKernelNodeSetParams(first_node(g), &params));
    T(cudaGraphExecUpdate(exec, g, &info));
    go(exec);
  }
  show(z);
}

int main(int count, char** argv) {
  if (count == 2 && !strcmp(argv[1], "--list")) {
    for (auto& c : cases) puts(c.first.c_str());
    return 0;
  }
  if (count != 2 || !cases.count(argv[1])) {
    fprintf(stderr, "usage: %s CASE | --list\n", argv[0]);
    return 64;
  }
  setvbuf(stdout, nullptr, _IONBF, 0);
  cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
  cudaEventCreate(&event);
  cudaMallocHost(&host, 4096);
  for (int i = 0; i < 1024; i++) host[i] = 5;
  x = buffer(1);
  y = buffer();
  z = buffer();
  printf("%s\t", argv[1]);
  cases[argv[1]]();
  puts("");
}
