// Each way to build, change and launch a graph, for --values. With EAGER=1, the same work on streams.
//
// usage: [EAGER=1] probed_graphs CASE | --list
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <thread>

#define OK(call) \
  if (cudaError_t error = (call)) printf("%s: %s\n", #call, cudaGetErrorName(error)), exit(2)

constexpr int N = 256, STEPS = 6;
static const bool eager = getenv("EAGER") && !strcmp(getenv("EAGER"), "1");
static thread_local cudaStream_t stream;
static thread_local float *x, *y, *z;
static bool is_faulty;

__global__ void start(float *out) { out[threadIdx.x] = __sinf(threadIdx.x + 1); }
__global__ void mix(float *out, const float *in, float gain) {
  out[threadIdx.x] = __sinf(gain * in[threadIdx.x] + in[(threadIdx.x + 1) % N]);
}
__global__ void add(float *out, const float *a, const float *b) { out[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x]; }

static void run(float *out, const float *in, float gain) { mix<<<1, N, 0, stream>>>(out, in, gain); }
static void round_trip(float gain) { run(y, x, 1.5f), run(z, y, gain), run(x, z, 0.5f); }
static float gain_at(int step) { return step < 4 ? 2 : 3; }

static cudaGraph_t capture(std::function<void()> work) {
  cudaGraph_t graph;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  work();
  OK(cudaStreamEndCapture(stream, &graph));
  return graph;
}
static cudaGraphExec_t instantiate(cudaGraph_t graph) {
  cudaGraphExec_t exec;
  OK(cudaGraphInstantiate(&exec, graph, 0));
  return exec;
}
static cudaGraphNode_t second_node(cudaGraph_t graph) {
  cudaGraphNode_t nodes[3];
  size_t count = 3;
  OK(cudaGraphGetNodes(graph, nodes, &count));
  return nodes[1];
}
static void print_result() {
  float host[N], sum = 0;
  OK(cudaMemcpyAsync(host, x, sizeof host, cudaMemcpyDeviceToHost, stream));
  OK(cudaStreamSynchronize(stream));
  for (float value : host) sum += value;
  printf("checksum=%.9g\n", sum);
}

// `update` makes the executable graph do what `work` does in that step. The faulty twin omits it.
static void loop(std::function<void(int)> work, std::function<cudaGraph_t()> build,
                 std::function<void(cudaGraphExec_t, cudaGraph_t, int)> update) {
  cudaGraph_t graph = eager ? nullptr : build();
  cudaGraphExec_t exec = eager ? nullptr : instantiate(graph);
  for (int step = 1; step <= STEPS; step++) {
    if (eager) work(step);
    if (!eager && !is_faulty) update(exec, graph, step);
    if (!eager) OK(cudaGraphLaunch(exec, stream));
  }
  print_result();
}

static void with_whole_update(std::function<void(int)> work) {
  loop(work, [=] { return capture([=] { work(1); }); }, [=](cudaGraphExec_t exec, cudaGraph_t, int step) {
    cudaGraphExecUpdateResultInfo info;
    cudaGraph_t graph = capture([=] { work(step); });
    OK(cudaGraphExecUpdate(exec, graph, &info));
    OK(cudaGraphDestroy(graph));
  });
}
static void step_of(int step) { round_trip(gain_at(step)); }
static cudaGraph_t first_step() { return capture([] { step_of(1); }); }
static void set_gain(cudaGraphExec_t exec, cudaGraphNode_t node, int step) {
  float gain = gain_at(step);
  void *arguments[] = {&z, &y, &gain};
  cudaKernelNodeParams params = {(void *)mix, dim3(1), dim3(N), 0, arguments};
  OK(cudaGraphExecKernelNodeSetParams(exec, node, &params));
}

static void whole_update() { with_whole_update(step_of); }
static void node_update() {
  loop(step_of, first_step, [](cudaGraphExec_t exec, cudaGraph_t graph, int step) { set_gain(exec, second_node(graph), step); });
}
static void mixed_updates() {
  loop(step_of, first_step, [](cudaGraphExec_t exec, cudaGraph_t graph, int step) {
    cudaGraphExecUpdateResultInfo info;
    OK(cudaGraphExecUpdate(exec, first_step(), &info));
    set_gain(exec, second_node(graph), step);
  });
}
static void disabled_node() {
  auto work = [](int step) {
    run(y, x, 1.5f);
    if (step < 4) run(z, y, 2);
    run(x, z, 0.5f);
  };
  loop(work, first_step, [](cudaGraphExec_t exec, cudaGraph_t graph, int step) {
    OK(cudaGraphNodeSetEnabled(exec, second_node(graph), step < 4));
  });
}
static void child_graph() {
  static cudaGraphNode_t child;
  auto build = [] {
    cudaGraph_t graph;
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphAddChildGraphNode(&child, graph, nullptr, 0, first_step()));
    return graph;
  };
  loop(step_of, build, [](cudaGraphExec_t exec, cudaGraph_t, int step) {
    OK(cudaGraphExecChildGraphNodeSetParams(exec, child, capture([=] { step_of(step); })));
  });
}
static void two_branches() {
  cudaStream_t side;
  cudaEvent_t event;
  OK(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
  OK(cudaEventCreate(&event));
  with_whole_update([=](int step) {
    OK(cudaEventRecord(event, stream));
    OK(cudaStreamWaitEvent(side, event));
    run(y, x, 1.5f);
    mix<<<1, N, 0, side>>>(z, x, gain_at(step));
    OK(cudaEventRecord(event, side));
    OK(cudaStreamWaitEvent(stream, event));
    add<<<1, N, 0, stream>>>(x, y, z);
  });
}
static void allocation_nodes() {
  with_whole_update([](int step) {
    float *temporary;
    OK(cudaMallocAsync(&temporary, N * sizeof *x, stream));
    run(temporary, x, 1.5f), run(z, temporary, gain_at(step)), run(x, z, 0.5f);
    OK(cudaFreeAsync(temporary, stream));
  });
}
static void conditional() {
  static cudaGraph_t body;
  auto build = [] {
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphNodeParams params = {cudaGraphNodeTypeConditional};
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphConditionalHandleCreate(&params.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
    params.conditional.type = cudaGraphCondTypeIf, params.conditional.size = 1;
    OK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &params));
    body = params.conditional.phGraph_out[0];
    OK(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
    step_of(1);
    OK(cudaStreamEndCapture(stream, &body));
    return graph;
  };
  loop(step_of, build, [](cudaGraphExec_t exec, cudaGraph_t, int step) { set_gain(exec, second_node(body), step); });
}

static void set_up() {
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  for (float **buffer : {&x, &y, &z}) OK(cudaMalloc(buffer, N * sizeof *x));
  start<<<1, N, 0, stream>>>(x);
}
// The order of the two threads' calls differs from run to run.
static void two_threads() {
  std::thread other([] { set_up(), round_trip(1), whole_update(); });
  whole_update();
  other.join();
}

#define CASE(name) {#name, name}
static const struct {
  const char *name;
  void (*run)();
} cases[] = {CASE(whole_update), CASE(node_update),  CASE(mixed_updates),    CASE(disabled_node), CASE(child_graph),
             CASE(two_branches), CASE(conditional), CASE(allocation_nodes), CASE(two_threads)};

int main(int argc, char **argv) {
  const char *name = argc == 2 ? argv[1] : "";
  is_faulty = strncmp(name, "healthy_", 8);
  for (auto &each : cases) {
    if (!strcmp(name, "--list")) printf("%s\nhealthy_%s\n", each.name, each.name);
    if (!strcmp(is_faulty ? name : name + 8, each.name)) return set_up(), each.run(), 0;
  }
  return strcmp(name, "--list") ? 64 : 0;
}
