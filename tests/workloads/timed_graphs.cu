// Graphs in which each kernel spins for as many microseconds as its argument says, so that a
// recording with --timing shows whether every time went to the right node.
#include <cstdio>
#include <cstdlib>
#include <vector>

#define OK(call) \
  if (cudaError_t error = (call)) printf("line %d: %s\n", __LINE__, cudaGetErrorName(error)), exit(1)

__device__ void wait(unsigned microseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < 1000ull * microseconds);
}

__global__ void spin(unsigned microseconds) { wait(microseconds); }

__global__ void spin_three_times(unsigned microseconds, cudaGraphConditionalHandle handle) {
  static __device__ unsigned turns;
  wait(microseconds);
  cudaGraphSetConditional(handle, ++turns % 3 != 0);
}

using Nodes = std::vector<cudaGraphNode_t>;
cudaStream_t stream;
char *buffer;

cudaGraph_t new_graph() {
  cudaGraph_t graph;
  OK(cudaGraphCreate(&graph, 0));
  return graph;
}

cudaGraphNode_t add_spin(cudaGraph_t graph, unsigned microseconds, Nodes after = {}) {
  void *arguments[] = {&microseconds};
  cudaKernelNodeParams parameters = {(void *)spin, 1, 1, 0, arguments};
  cudaGraphNode_t node;
  OK(cudaGraphAddKernelNode(&node, graph, after.data(), after.size(), &parameters));
  return node;
}

cudaGraphNode_t add_child(cudaGraph_t graph, cudaGraph_t child, Nodes after = {}) {
  cudaGraphNode_t node;
  OK(cudaGraphAddChildGraphNode(&node, graph, after.data(), after.size(), child));
  return node;
}

cudaGraph_t chain(std::vector<unsigned> times) {
  cudaGraph_t graph = new_graph();
  Nodes last;
  for (unsigned microseconds : times) last = {add_spin(graph, microseconds, last)};
  return graph;
}

void launch(cudaGraphExec_t executable, int times) {
  while (times--) OK(cudaGraphLaunch(executable, stream));
  OK(cudaStreamSynchronize(stream));
}

cudaGraphExec_t run(cudaGraph_t graph, int times = 10) {
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, graph));
  launch(executable, times);
  return executable;
}

cudaGraph_t captured_fork() {
  cudaStream_t side;
  cudaEvent_t event;
  cudaGraph_t graph;
  OK(cudaStreamCreate(&side));
  OK(cudaEventCreate(&event));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  spin<<<1, 1, 0, stream>>>(20);
  OK(cudaEventRecord(event, stream));
  OK(cudaStreamWaitEvent(side, event));
  spin<<<1, 1, 0, side>>>(200);
  OK(cudaMemsetAsync(buffer, 0, 1 << 20, stream));
  spin<<<1, 1, 0, stream>>>(60);
  OK(cudaMemcpyAsync(buffer, buffer + (1 << 20), 1 << 20, cudaMemcpyDefault, stream));
  OK(cudaEventRecord(event, side));
  OK(cudaStreamWaitEvent(stream, event));
  spin<<<1, 1, 0, stream>>>(40);
  OK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

// Its nodes run in another order than they were added in, and one was removed.
cudaGraph_t edited() {
  cudaGraph_t graph = new_graph();
  cudaGraphNode_t last = add_spin(graph, 20), removed = add_spin(graph, 40), empty;
  OK(cudaGraphAddEmptyNode(&empty, graph, nullptr, 0));
  cudaGraphNode_t middle = add_spin(graph, 60, {empty});
  OK(cudaGraphDestroyNode(removed));
  cudaGraphNode_t first = add_spin(graph, 80), from[] = {first, middle}, to[] = {empty, last};
  OK(cudaGraphAddDependencies(graph, from, to, nullptr, 2));
  return graph;
}

cudaGraph_t nested() {
  cudaGraph_t inner = chain({100}), graph = new_graph();
  add_spin(inner, 160, {add_child(inner, chain({120, 140}))});
  cudaGraphNode_t first = add_child(graph, inner, {add_spin(graph, 20)});
  cudaGraphNode_t second = add_child(graph, chain({180, 200}), {add_spin(graph, 40, {first})});
  add_child(graph, edited(), {add_spin(graph, 220, {second})});
  return graph;
}

cudaGraph_t conditional() {
  cudaGraph_t graph = new_graph();
  cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
  OK(cudaGraphConditionalHandleCreate(&parameters.conditional.handle, graph, 1,
                                      cudaGraphCondAssignDefault));
  parameters.conditional.size = 1;
  cudaGraphNode_t first = add_spin(graph, 20), node;
  OK(cudaGraphAddNode(&node, graph, &first, nullptr, 1, &parameters));
  cudaGraph_t body = parameters.conditional.phGraph_out[0];
  add_spin(body, 80, {add_spin(body, 60)});
  add_spin(graph, 40, {node});
  return graph;
}

cudaGraph_t loop() {
  cudaGraph_t graph = new_graph();
  cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
  OK(cudaGraphConditionalHandleCreate(&parameters.conditional.handle, graph, 1,
                                      cudaGraphCondAssignDefault));
  parameters.conditional.type = cudaGraphCondTypeWhile;
  parameters.conditional.size = 1;
  cudaGraphNode_t node;
  OK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &parameters));
  cudaGraph_t body = parameters.conditional.phGraph_out[0];
  unsigned microseconds = 40;
  void *arguments[] = {&microseconds, &parameters.conditional.handle};
  cudaKernelNodeParams kernel = {(void *)spin_three_times, 1, 1, 0, arguments};
  cudaGraphNode_t first = add_spin(body, 20);
  OK(cudaGraphAddKernelNode(&node, body, &first, 1, &kernel));
  return graph;
}

// Its child nodes run in the opposite order, and its last node was removed.
cudaGraph_t mixed() {
  cudaGraph_t graph = conditional();
  cudaGraphNode_t late = add_child(graph, chain({100, 120})), early = add_child(graph, chain({140}));
  OK(cudaGraphAddDependencies(graph, &early, &late, nullptr, 1));
  OK(cudaGraphDestroyNode(add_spin(graph, 160)));
  return graph;
}

int main() {
  OK(cudaStreamCreate(&stream));
  OK(cudaMalloc(&buffer, 2 << 20));
  run(captured_fork(), 20);
  run(edited());
  cudaGraph_t clone;
  OK(cudaGraphClone(&clone, edited()));
  add_child(clone, chain({120, 140}), {add_spin(clone, 100)});
  cudaGraphExec_t in_turns[] = {run(clone, 0), run(nested(), 0), run(conditional(), 0)};
  for (int turn = 0; turn < 70; turn++)
    for (cudaGraphExec_t executable : in_turns) OK(cudaGraphLaunch(executable, stream));
  run(mixed());
  run(loop());

  cudaGraphExec_t updated = run(chain({20, 40, 60}), 3);
  cudaGraphExecUpdateResultInfo result;
  OK(cudaGraphExecUpdate(updated, chain({120, 100, 80}), &result));
  launch(updated, 13);
  puts("done");
}
