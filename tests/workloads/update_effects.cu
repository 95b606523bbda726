// Updates whose effect only a launch shows. Every node has a constant of its own.
// usage: update_effects. Each case instantiates a graph, launches it, offers an update, and
// launches again. It prints the update's return code.
#include <cstdio>
#include <vector>
__global__ void add(float* p, float v) { atomicAdd(p, v); }
float* data;
cudaStream_t stream;
using Node = cudaGraphNode_t;

struct Graph {
  cudaGraph_t handle;
  Graph() { cudaGraphCreate(&handle, 0); }
  Node kernel(float v, std::vector<Node> after = {}) {
    Node node;
    void* arguments[] = {&data, &v};
    cudaKernelNodeParams p{(void*)add, dim3(1), dim3(32), 0, arguments, nullptr};
    cudaGraphAddKernelNode(&node, handle, after.data(), after.size(), &p);
    return node;
  }
  Node fill(unsigned value, std::vector<Node> after = {}) {
    Node node;
    cudaMemsetParams p{data + 64, 0, value, 4, 64, 1};
    cudaGraphAddMemsetNode(&node, handle, after.data(), after.size(), &p);
    return node;
  }
  void child(const Graph& inner) {
    Node node;
    cudaGraphAddChildGraphNode(&node, handle, nullptr, 0, inner.handle);
  }
};

void run(const char* name, const Graph& before, const Graph& after) {
  cudaGraphExec_t executable;
  cudaGraphExecUpdateResultInfo info;
  cudaGraphInstantiate(&executable, before.handle, 0);
  cudaGraphLaunch(executable, stream);
  printf("%s\t%d\n", name, cudaGraphExecUpdate(executable, after.handle, &info));
  cudaGetLastError();
  cudaGraphLaunch(executable, stream);
  cudaStreamSynchronize(stream);
  cudaGraphExecDestroy(executable);
}

void new_constants() {
  Graph before, after;
  before.kernel(2, {before.kernel(1)});
  after.kernel(4, {after.kernel(3)});
  run("new_constants", before, after);
}

void child_argument() {
  Graph before, after, old_child, new_child;
  old_child.kernel(11);
  new_child.kernel(12);
  before.child(old_child);
  after.child(new_child);
  run("child_argument", before, after);
}

void refused_midway() {
  Graph before, after;
  before.kernel(22, {before.kernel(21)});
  after.fill(24, {after.kernel(23)});
  run("refused_midway", before, after);
}

void other_root() {
  Graph before, after;
  before.kernel(31);
  before.kernel(33, {before.kernel(32)});
  Node first = after.kernel(34);
  after.kernel(35);
  after.kernel(36, {first});
  run("other_root", before, after);
}

int main() {
  cudaMalloc(&data, 4096);
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  new_constants();
  child_argument();
  refused_midway();
  other_root();
}
