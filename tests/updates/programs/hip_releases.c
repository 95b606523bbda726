// Updates that the releases of HIP treat in different ways, one for each executable graph.
// HIP 6 crashes on some, so record it on 7.2.
// usage: hip_releases KERNELS
#include "hip_graphs.h"

static hipGraph_t old, new;
static hipGraphNode_t node, other;
static hipGraphExec_t exec;

static hipMemcpy3DParms plane(void) {
  return (hipMemcpy3DParms){.srcPtr = {x, 256, 256, 4}, .dstPtr = {y, 256, 256, 4},
                            .extent = {128, 4, 1}, .kind = hipMemcpyDeviceToDevice};
}
static void copy_1d(hipGraph_t graph) {
  hipGraphAddMemcpyNode1D(&node, graph, NULL, 0, y, x, 64, hipMemcpyDeviceToDevice);
}
static void update_child(void) { update(exec = make(around(old, &node)), around(new, &other)); }

static void child_kernel(void) { kernel(old, NULL, 1), kernel(new, NULL, 2), update_child(); }
static void child_memset(void) { fill(old, NULL, 1, 1), fill(new, NULL, 2, 1), update_child(); }
static void child_unchanged(void) { kernel(old, NULL, 1), kernel(new, NULL, 1), update_child(); }
static void child_with_branches(void) {
  kernel(old, NULL, 1), kernel(old, NULL, 2), kernel(new, NULL, 3), kernel(new, NULL, 4);
  update_child();
}
static void child_beside_branches(void) {
  kernel(old, NULL, 1), kernel(new, NULL, 2);
  old = around(old, &node), new = around(new, &other);
  kernel(old, NULL, 3), kernel(new, NULL, 3);
  update(exec = make(old), new);
}
static void child_set_params(void) {
  kernel(old, NULL, 1), kernel(new, NULL, 2);
  exec = make(around(old, &node));
  hipGraphExecChildGraphNodeSetParams(exec, node, new);
}
static void child_with_2d_memset(void) { fill(old, NULL, 1, 4), fill(new, NULL, 1, 4), update_child(); }
static void copy_2d_to_1d(void) {
  hipMemcpy3DParms params = plane();
  hipGraphAddMemcpyNode(&node, old, NULL, 0, &params), copy_1d(new);
  update(exec = make(old), new);
}
static void copy_1d_set_as_2d(void) {
  hipMemcpy3DParms params = plane();
  copy_1d(old), exec = make(old);
  hipGraphExecMemcpyNodeSetParams(exec, node, &params);
}
static void child_changes_kind(void) { kernel(old, NULL, 1), fill(new, NULL, 1, 1), update_child(); }
static void child_gains_node(void) {
  kernel(old, NULL, 1), kernel(new, kernel(new, NULL, 1), 2), update_child();
}
static void set_as_other_kind(void) {
  void *arguments[] = {&x, &(int){1}};
  hipKernelNodeParams params = {{32, 1, 1}, NULL, shift, {1, 1, 1}, arguments, 0};
  node = fill(old, NULL, 1, 1), exec = make(old);
  hipGraphExecKernelNodeSetParams(exec, node, &params);
}
static void driver_copy(void) {
  HIP_MEMCPY3D params = {.srcMemoryType = hipMemoryTypeDevice, .srcDevice = x, .WidthInBytes = 64,
                         .dstMemoryType = hipMemoryTypeDevice, .dstDevice = y, .Height = 1, .Depth = 1};
  hipCtx_t context;
  hipDevicePrimaryCtxRetain(&context, 0);
  hipDrvGraphAddMemcpyNode(&node, old, NULL, 0, &params, context);
  hipDrvGraphAddMemcpyNode(&node, new, NULL, 0, &params, context);
  update(exec = make(old), new);
}

int main(int count, char **argv) {
  if (count != 2) return 64;
  set_up(argv[1]);
#define CASE(name) old = empty(), new = empty(), name(), go(exec)
  CASE(child_kernel);
  CASE(child_memset);
  CASE(child_unchanged);
  CASE(child_with_branches);
  CASE(child_beside_branches);
  CASE(child_set_params);
  CASE(child_with_2d_memset);
  CASE(copy_2d_to_1d);
  CASE(copy_1d_set_as_2d);
  CASE(child_changes_kind);
  CASE(child_gains_node);
  CASE(set_as_other_kind);
  CASE(driver_copy);  // Every release crashes here.
}
