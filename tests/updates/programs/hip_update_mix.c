// Seeded random updates of graphs with child graphs, each between two launches. A replay of it
// shows which changes a release of HIP really applies. HIP 6 crashes on some of them, so record it on 7.2.
// usage: hip_update_mix KERNELS SEED COUNT
#include <hip/hip_runtime_api.h>
#include <stdlib.h>
#include <string.h>

enum Kind { KERNEL, FILL, DEVICE_COPY, HOST_COPY, PLANE_COPY, EMPTY, CHILD };
enum { MAX_NODES = 6 };

typedef struct Node {
  enum Kind kind;
  int id, value;
  unsigned after;  // a bit for each node that it depends on
  struct Plan *inner;
} Node;
typedef struct Plan {
  int size;
  Node nodes[MAX_NODES];
} Plan;

static hipFunction_t shift;
static char *x, *y, *pinned;
static int next_id;

static int pick(int count) { return random() % count; }

static Plan *any_plan(int depth) {
  Plan *plan = calloc(1, sizeof *plan);
  plan->size = 1 + pick(depth ? 3 : 4);
  for (int i = 0, is_chain = pick(2); i < plan->size; i++) {
    Node *node = &plan->nodes[i];
    node->kind = depth < 2 && !pick(3 + 3 * depth) ? CHILD : pick(3) ? pick(CHILD) : KERNEL;
    node->id = next_id++;
    node->after = !i ? 0 : is_chain ? 1 << (i - 1) : pick(1 << i);
    if (node->kind == CHILD) node->inner = any_plan(depth + 1);
  }
  return plan;
}

static void mutate(Plan *plan) {
  int i = pick(plan->size), choice = pick(16);
  Node *node = &plan->nodes[i];
  if (node->kind == CHILD) {
    mutate(node->inner);
  } else if (choice == 0) {
    node->kind = node->kind == KERNEL ? FILL : node->kind == FILL ? EMPTY : KERNEL;
  } else if (choice == 5 && node->kind == PLANE_COPY) {
    node->kind = DEVICE_COPY;
  } else if (choice == 1 && plan->size < MAX_NODES) {
    plan->nodes[plan->size++] = (Node){KERNEL, next_id++, 0, 1 << i};
  } else if (choice == 2 && plan->size > 1) {
    plan->size--;
  } else if (choice <= 4 && i) {
    node->after = 1 << pick(i);
  } else {
    node->value++;
  }
}

static hipGraphNode_t add(hipGraph_t graph, hipGraphNode_t *after, int count, const Node *node);

static hipGraph_t build(const Plan *plan, hipGraphNode_t *made) {
  hipGraph_t graph;
  hipGraphCreate(&graph, 0);
  for (int i = 0; i < plan->size; i++) {
    hipGraphNode_t after[MAX_NODES];
    int count = 0;
    for (int k = 0; k < i; k++)
      if (plan->nodes[i].after >> k & 1) after[count++] = made[k];
    made[i] = add(graph, count ? after : NULL, count, &plan->nodes[i]);
  }
  return graph;
}

// Each node works on memory of its own, so that a replay can tell the dispatches apart.
#define PARAMS_OF(node)                                                                       \
  char *target = x + 4096 * (node)->id, *source = (node)->kind == HOST_COPY ? pinned : y;     \
  size_t size = 64 + 16 * (node)->value;                                                      \
  hipMemcpyKind way = source == y ? hipMemcpyDeviceToDevice : hipMemcpyHostToDevice;          \
  void *arguments[] = {&target, (void *)&(node)->value};                                      \
  hipKernelNodeParams launch = {{32, 1, 1}, NULL, shift, {1, 1, 1}, arguments, 0};            \
  hipMemsetParams fill = {target, 1, 1, 0, 1 + (node)->value, 64};                            \
  hipMemcpy3DParms plane = {.srcPtr = {y, 512, 512, 4}, .dstPtr = {target, 512, 512, 4},      \
                            .extent = {size, 4, 1}, .kind = way}

static void update_node(hipGraphExec_t exec, hipGraphNode_t old, Node *node) {
  node->value++;
  if (node->kind == DEVICE_COPY && !pick(3)) node->kind = PLANE_COPY;
  PARAMS_OF(node);
  if (node->kind == KERNEL) hipGraphExecKernelNodeSetParams(exec, old, &launch);
  else if (node->kind == FILL) hipGraphExecMemsetNodeSetParams(exec, old, &fill);
  else if (node->kind == PLANE_COPY) hipGraphExecMemcpyNodeSetParams(exec, old, &plane);
  else hipGraphExecMemcpyNodeSetParams1D(exec, old, target, source, size, way);
}

static hipGraphNode_t add(hipGraph_t graph, hipGraphNode_t *after, int count, const Node *node) {
  hipGraphNode_t made, inner_nodes[MAX_NODES];
  PARAMS_OF(node);
  if (node->kind == KERNEL) {
    hipGraphAddKernelNode(&made, graph, after, count, &launch);
  } else if (node->kind == FILL) {
    hipGraphAddMemsetNode(&made, graph, after, count, &fill);
  } else if (node->kind == DEVICE_COPY || node->kind == HOST_COPY) {
    hipGraphAddMemcpyNode1D(&made, graph, after, count, target, source, size, way);
  } else if (node->kind == PLANE_COPY) {
    hipGraphAddMemcpyNode(&made, graph, after, count, &plane);
  } else if (node->kind == EMPTY) {
    hipGraphAddEmptyNode(&made, graph, after, count);
  } else {
    hipGraph_t inner = build(node->inner, inner_nodes);
    hipGraphAddChildGraphNode(&made, graph, after, count, inner);
    hipGraphDestroy(inner);
  }
  return made;
}

int main(int count, char **argv) {
  if (count != 4) return 64;
  hipModule_t module;
  hipStream_t stream;
  hipModuleLoad(&module, argv[1]);
  hipModuleGetFunction(&shift, module, "shift");
  hipStreamCreateWithFlags(&stream, hipStreamNonBlocking);
  hipMalloc((void **)&x, 1 << 20);
  hipMalloc((void **)&y, 1 << 20);
  hipHostMalloc((void **)&pinned, 1 << 20, 0);
  srandom(atoi(argv[2]));
  for (int left = atoi(argv[3]); left--;) {
    next_id = 0;
    Plan *plan = any_plan(0);
    hipGraphNode_t old_nodes[MAX_NODES], new_nodes[MAX_NODES], error_node;
    hipGraph_t old = build(plan, old_nodes);
    hipGraphExec_t exec;
    hipGraphExecUpdateResult result;
    hipGraphInstantiateWithFlags(&exec, old, 0);
    hipGraphLaunch(exec, stream);
    hipStreamSynchronize(stream);
    int i = pick(plan->size), only_child = plan->nodes[i].kind == CHILD && pick(2);
    if (plan->nodes[i].kind < EMPTY && !pick(5)) {
      update_node(exec, old_nodes[i], &plan->nodes[i]);
    } else {
      if (only_child) plan = plan->nodes[i].inner;
      for (int k = 1 + pick(2); k--;) mutate(plan);
      hipGraph_t new = build(plan, new_nodes);
      if (only_child) hipGraphExecChildGraphNodeSetParams(exec, old_nodes[i], new);
      else hipGraphExecUpdate(exec, new, &error_node, &result);
      hipGraphDestroy(new);
    }
    hipGraphLaunch(exec, stream);
    hipStreamSynchronize(stream);
    hipGraphExecDestroy(exec);
    hipGraphDestroy(old);
  }
}
