// A HIP program that updates graphs as some cases of update_cases.cu do, and prints each verdict.
// It instantiates anew after a refusal, as a careful program would.
// usage: hip_update KERNELS, a code object of two_vendors_kernels.cu
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) \
  if (call) exit(fprintf(stderr, "line %d failed\n", __LINE__) > 0)

typedef hipGraphNode_t Node;

static hipFunction_t scale;
static hipStream_t stream;
static hipGraph_t graph;
static float *left, *right, factor;

static Node kernel(int count, const Node *after) {
  Node node;
  void *arguments[] = {&left, &factor};
  hipKernelNodeParams launch = {{32, 1, 1}, NULL, scale, {1, 1, 1}, arguments};
  CHECK(hipGraphAddKernelNode(&node, graph, after, count, &launch));
  return node;
}

static Node fill(const Node *after, float *values, size_t height) {
  Node node;
  hipMemsetParams rows = {.dst = values, .elementSize = 4, .width = 64, .height = height, .pitch = 1024};
  CHECK(hipGraphAddMemsetNode(&node, graph, after, after != NULL, &rows));
  return node;
}

static void kernel_scalar(int is_new) {
  void *arguments[] = {&left, &factor};
  CHECK(hipGraphDestroy(graph));
  CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  CHECK(hipModuleLaunchKernel(scale, 1, 1, 1, 32, 1, 1, 0, stream, arguments, NULL));
  CHECK(hipStreamEndCapture(stream, &graph));
}

static void chain_node_added(int is_new) {
  Node first = kernel(0, NULL), second = kernel(1, &first);
  if (is_new) kernel(1, &second);
}

static void join_order_swapped_mixed_types(int is_new) {
  Node root = kernel(0, NULL), a = kernel(1, &root), b = fill(&root, right, 1);
  kernel(2, is_new ? (Node[]){b, a} : (Node[]){a, b});
}

static void branches_created_in_other_order(int is_new) {
  Node root = kernel(0, NULL), a, b;
  if (is_new) b = fill(&root, right, 1), a = kernel(1, &root);
  else a = kernel(1, &root), b = fill(&root, right, 1);
  kernel(2, (Node[]){a, b});
}

static void memset_2d_pointer(int is_new) { fill(NULL, is_new ? right : left, 4); }

static void try_update(const char *name, void (*build)(int)) {
  hipGraphExec_t executable = NULL;
  for (int is_new = 0; is_new < 2; is_new++) {
    factor = is_new ? 0.25f : 0.5f;
    CHECK(hipGraphCreate(&graph, 0));
    build(is_new);
    if (executable) {
      hipGraphExecUpdateResult verdict;
      hipError_t refused = hipGraphExecUpdate(executable, graph, &(Node){0}, &verdict);
      printf("%s %d\n", name, verdict);
      if (refused) CHECK(hipGraphExecDestroy(executable));
      if (refused) executable = NULL;
    }
    if (!executable) CHECK(hipGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK(hipGraphLaunch(executable, stream));
    CHECK(hipStreamSynchronize(stream));
    CHECK(hipGraphDestroy(graph));
  }
  CHECK(hipGraphExecDestroy(executable));
}

int main(int argc, char **argv) {
  hipModule_t module;
  CHECK(hipModuleLoad(&module, argv[1]));
  CHECK(hipModuleGetFunction(&scale, module, "scale"));
  CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  CHECK(hipMalloc((void **)&left, 1 << 16));
  CHECK(hipMalloc((void **)&right, 1 << 16));
#define CASE(name) try_update(#name, name)
  CASE(kernel_scalar);
  CASE(chain_node_added);
  CASE(join_order_swapped_mixed_types);
  CASE(branches_created_in_other_order);
  CASE(memset_2d_pointer);
  return 0;
}
