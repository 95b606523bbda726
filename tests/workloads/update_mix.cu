// Seeded random updates that mix every kind of change: parameters, attributes, edge data, inner
// graphs, removed nodes and edges, clones, and per-node updates. A recording of it holds the driver's
// verdicts, and no kernel runs.
// usage: update_mix SEED COUNT
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>
__global__ void add(float* p, float v) { p[threadIdx.x] += v; }
char *d0, *d1, *pinned, *managed, pageable[1 << 16];
std::mt19937 rng;
int pick(int n) { return rng() % n; }
using Node = cudaGraphNode_t;
enum Kind { KERNEL, MEMSET, MEMCPY, EMPTY, CHILD, CONDITIONAL };

struct Spec {
  Kind kind;
  std::vector<int> deps;
  int knobs[8] = {};  // each kind reads these in its own way, and 0 is the plainest setting
  std::vector<Spec> inner;
};
using Plan = std::vector<Spec>;

Plan any_plan(int size, bool outer) {
  Plan plan;
  for (int i = 0; i < size; i++) {
    Spec s{Kind(pick(3) ? pick(3) : pick(outer ? 6 : 4))};
    for (int k = i && pick(6) ? 1 + (pick(3) == 0) + (pick(5) == 0) : 0; k--;)
      if (int d = pick(i); !std::count(s.deps.begin(), s.deps.end(), d)) s.deps.push_back(d);
    for (int& knob : s.knobs) knob = pick(3) ? 0 : pick(4);
    if (s.kind >= CHILD) s.inner = any_plan(1 + pick(3), false);
    plan.push_back(s);
  }
  return plan;
}

void mutate(Plan& plan) {
  int i = pick(plan.size());
  Spec& s = plan[i];
  if (s.kind >= CHILD && pick(3)) return mutate(s.inner);
  int choice = pick(16), other = i ? pick(i) : 0;
  if (choice == 0) s.kind = Kind(pick(4));
  else if (choice == 1) std::reverse(s.deps.begin(), s.deps.end());
  else if (choice == 2 && !s.deps.empty() && !std::count(s.deps.begin(), s.deps.end(), other)) s.deps[0] = other;
  else if (choice == 3 && !pick(3)) plan.push_back({KERNEL, {i}});
  else s.knobs[pick(8)] = pick(4);
}

cudaMemsetParams fill_of(const int* k) {
  char* places[] = {d0, d1, pinned, managed};
  return {places[k[0]], k[1] == 1 ? 2048u : 1024u, unsigned(k[2]), k[3] == 1 ? 1u : 4u,
          k[4] == 1 ? 128u : 64u, k[5] < 2 ? 1u : 2u * k[5]};
}

cudaMemcpy3DParms copy_of(const int* k) {
  char *sources[] = {d1, d1 + 4096, pinned, k[6] == 1 ? pageable : managed};
  char* destinations[] = {d0, d0 + 4096, pinned + (1 << 19), d0};
  bool from_host = k[0] == 2 || (k[0] == 3 && k[6] == 1), to_host = k[1] == 2;
  cudaMemcpy3DParms m{};
  m.srcPtr = make_cudaPitchedPtr(sources[k[0]], k[2] == 1 ? 2048 : 1024, 1024, 16);
  m.dstPtr = make_cudaPitchedPtr(destinations[k[1]], 1024, 1024, 16);
  m.extent = make_cudaExtent(k[3] == 1 ? 512 : 256, k[4] < 2 ? 1 : 2 * k[4], 1);
  m.kind = k[5] == 1 ? cudaMemcpyDefault : cudaMemcpyKind(2 * !from_host + !to_host);
  return m;
}

struct Launch {
  float v;
  void* arguments[2] = {&d0, &v};
  cudaKernelNodeParams params{(void*)add, dim3(4), dim3(32), 0, arguments, nullptr};
};

void set_attributes(Node n, const int* k) {
  cudaLaunchAttributeValue v{};
  if (k[1] == 1) v.cooperative = 1, cudaGraphKernelNodeSetAttribute(n, cudaLaunchAttributeCooperative, &v);
  if (k[2]) v = {}, v.priority = -k[2], cudaGraphKernelNodeSetAttribute(n, cudaLaunchAttributePriority, &v);
  if (k[3] == 1 && k[1] != 1)
    v = {}, v.clusterDim = {2, 1, 1}, cudaGraphKernelNodeSetAttribute(n, cudaLaunchAttributeClusterDimension, &v);
  if (k[4] == 1)
    v = {}, v.memSyncDomain = cudaLaunchMemSyncDomainRemote,
    cudaGraphKernelNodeSetAttribute(n, cudaLaunchAttributeMemSyncDomain, &v);
}

std::vector<Node> build(cudaGraph_t g, const Plan& plan) {
  std::vector<Node> nodes;
  for (auto& s : plan) {
    Node n = nullptr, extra = nullptr;
    Launch launch{float(s.knobs[0])};
    auto fill = fill_of(s.knobs);
    auto copy = copy_of(s.knobs);
    if (s.kind == KERNEL) cudaGraphAddKernelNode(&n, g, nullptr, 0, &launch.params), set_attributes(n, s.knobs);
    if (s.kind == MEMSET) cudaGraphAddMemsetNode(&n, g, nullptr, 0, &fill);
    if (s.kind == MEMCPY) cudaGraphAddMemcpyNode(&n, g, nullptr, 0, &copy);
    if (s.kind == CHILD) {
      cudaGraph_t inner;
      cudaGraphCreate(&inner, 0);
      build(inner, s.inner);
      cudaGraphAddChildGraphNode(&n, g, nullptr, 0, inner);
      cudaGraphDestroy(inner);
    }
    if (s.kind == CONDITIONAL) {
      cudaGraphNodeParams p{};
      p.type = cudaGraphNodeTypeConditional;
      cudaGraphConditionalHandleCreate(&p.conditional.handle, g, s.knobs[1], cudaGraphCondAssignDefault);
      p.conditional.type = s.knobs[0] == 1 ? cudaGraphCondTypeWhile : cudaGraphCondTypeIf;
      p.conditional.size = s.knobs[0] == 2 ? 2 : 1;
      if (!cudaGraphAddNode(&n, g, nullptr, nullptr, 0, &p)) build(p.conditional.phGraph_out[0], s.inner);
    }
    if (!n) cudaGraphAddEmptyNode(&n, g, nullptr, 0);
    // A first dependency that goes again shows whether the driver keeps the order of the rest.
    if (!pick(4)) cudaGraphAddEmptyNode(&extra, g, nullptr, 0), cudaGraphAddDependencies(g, &extra, &n, nullptr, 1);
    for (int d : s.deps) {
      cudaGraphEdgeData data{};
      if (s.kind == KERNEL && plan[d].kind == KERNEL && s.knobs[7] == 1)
        data.from_port = cudaGraphKernelNodePortProgrammatic, data.type = cudaGraphDependencyTypeProgrammatic;
      cudaGraphAddDependencies(g, &nodes[d], &n, &data, 1);
    }
    if (extra && pick(2)) cudaGraphRemoveDependencies(g, &extra, &n, nullptr, 1);
    if (extra) cudaGraphDestroyNode(extra);
    nodes.push_back(n);
  }
  return nodes;
}

void update_node(cudaGraphExec_t exec, Node n, Spec s) {
  s.knobs[pick(7)] = pick(4);
  Launch launch{float(s.knobs[0])};
  auto fill = fill_of(s.knobs);
  auto copy = copy_of(s.knobs);
  Kind kind = pick(12) ? s.kind : Kind(pick(4));
  if (kind == KERNEL) cudaGraphExecKernelNodeSetParams(exec, n, &launch.params);
  if (kind == MEMSET) cudaGraphExecMemsetNodeSetParams(exec, n, &fill);
  if (kind == MEMCPY) cudaGraphExecMemcpyNodeSetParams(exec, n, &copy);
  if (kind == CHILD) {
    cudaGraph_t inner;
    cudaGraphCreate(&inner, 0);
    mutate(s.inner);
    build(inner, s.inner);
    cudaGraphExecChildGraphNodeSetParams(exec, n, inner);
    cudaGraphDestroy(inner);
  } else if (kind >= EMPTY || !pick(3)) {
    cudaGraphNodeSetEnabled(exec, n, 0);
  }
}

int main(int argc, char** argv) {
  if (argc < 3) return puts("usage: update_mix SEED COUNT"), 2;
  rng.seed(atoi(argv[1]));
  cudaMalloc(&d0, 1 << 20);
  cudaMalloc(&d1, 1 << 20);
  cudaMallocHost(&pinned, 1 << 20);
  cudaMallocManaged(&managed, 1 << 20);
  int tried = 0, accepted = 0;
  for (int left = atoi(argv[2]); left--;) {
    Plan before = any_plan(1 + pick(pick(2) ? 2 : 7), true), after = before;
    for (int k = 1 + pick(6); k--;) mutate(after);
    cudaGraph_t a, b, clone = nullptr;
    cudaGraphCreate(&a, 0);
    cudaGraphCreate(&b, 0);
    auto old_nodes = build(a, before), new_nodes = build(b, after);
    cudaGraphExec_t exec;
    if (!cudaGraphInstantiate(&exec, a, pick(3) ? 0 : cudaGraphInstantiateFlagUseNodePriority)) {
      int i = pick(before.size());
      if (!pick(4)) update_node(exec, old_nodes[i], before[i]);
      cudaGraphExecUpdateResultInfo info;
      bool cloned = !pick(4) && !cudaGraphClone(&clone, b);
      tried++, accepted += !cudaGraphExecUpdate(exec, cloned ? clone : b, &info);
      if (!pick(2)) update_node(exec, pick(4) ? old_nodes[i] : new_nodes[i], before[i]);
      if (cloned) cudaGraphDestroy(clone);
      cudaGraphExecDestroy(exec);
    }
    cudaGraphDestroy(a);
    cudaGraphDestroy(b);
    cudaGetLastError();
  }
  printf("updates=%d accepted=%d\n", tried, accepted);
}
