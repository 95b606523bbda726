// Calls that a replay can easily make differently from the program. usage: hip_odd_calls CASE
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OK(call) \
  if (call) printf("line %d failed\n", __LINE__), exit(1)
// Releases differ in which of these they refuse.
#define TRY(call) (void)(call)

static hipStream_t stream;
static hipGraph_t graph;
static hipGraphExec_t exec;
static hipGraphNode_t node;
static char *device;

static void nothing(void *data) {}

static void launch(void) {
  OK(hipGraphInstantiate(&exec, graph, NULL, NULL, 0));
  OK(hipGraphLaunch(exec, stream));
  OK(hipStreamSynchronize(stream));
}

// `xsize` is the width of the data, and is less than the pitch.
static void pitched_copy(void) {
  static char host[4][3][64];
  memset(host, 7, sizeof host);
  hipMemcpy3DParms copy = {.srcPtr = {host, 64, 40, 3},
                           .dstPtr = {device, 128, 40, 3},
                           .extent = {40, 3, 4},
                           .kind = hipMemcpyHostToDevice};
  OK(hipMemcpy3D(&copy));
  copy.srcPtr = (hipPitchedPtr){device + 4096, 64, 40, 3}, copy.kind = hipMemcpyDeviceToDevice;
  OK(hipMemcpy(device + 4096, host, sizeof host, hipMemcpyHostToDevice));
  OK(hipGraphAddMemcpyNode(&node, graph, NULL, 0, &copy));
  launch();
}

static void blocking_fill(void) {
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  TRY(hipMemset(device, 1, 64));
  TRY(hipStreamEndCapture(stream, &graph));
}

static void pageable_source(void) {
  int input = 0, output = 0;
  OK(hipGraphAddMemcpyNode1D(&node, graph, NULL, 0, device, &input, 4, hipMemcpyHostToDevice));
  hipGraphNode_t upload = node;
  OK(hipGraphAddMemcpyNode1D(&node, graph, &upload, 1, &output, device, 4, hipMemcpyDeviceToHost));
  input = 42;
  launch();
  OK(output != 42);
}

// One graph allocates and fills, and another reads. Only the first launch of each has a snapshot.
static void graph_memory(void) {
  hipMemAllocNodeParams kept = {.poolProps = {.allocType = hipMemAllocationTypePinned,
                                              .location = {hipMemLocationTypeDevice, 0}},
                                .bytesize = 256};
  OK(hipGraphAddMemAllocNode(&node, graph, NULL, 0, &kept));
  hipGraphNode_t allocation = node;
  hipMemsetParams fill = {.dst = kept.dptr, .elementSize = 1, .width = 256, .height = 1, .value = 5};
  OK(hipGraphAddMemsetNode(&node, graph, &allocation, 1, &fill));
  launch();
  OK(hipFree(kept.dptr) || hipGraphLaunch(exec, stream) || hipStreamSynchronize(stream));
  OK(hipMemset(kept.dptr, 9, 128) || hipGraphCreate(&graph, 0));
  OK(hipGraphAddMemcpyNode1D(&node, graph, NULL, 0, device, kept.dptr, 256, hipMemcpyDefault));
  launch();
  OK(hipFree(kept.dptr));
}

// Each word holds its index.
static void large_copy(void) {
  enum { WORDS = (4 << 20) + 100, BYTES = 4 * WORDS };
  unsigned *host;
  OK(hipHostMalloc((void **)&host, BYTES, 0) || hipMalloc((void **)&device, BYTES));
  for (unsigned index = 0; index < WORDS; index++) host[index] = index;
  OK(hipGraphAddMemcpyNode1D(&node, graph, NULL, 0, device, host, BYTES, hipMemcpyHostToDevice));
  launch();
}

static void bad_objects(void) {
  hipGraph_t other;
  hipEvent_t event;
  hipStream_t side;
  hipUserObject_t object;
  TRY(hipMalloc(NULL, 64));
  TRY(hipHostMalloc(NULL, 64, 0));
  TRY(hipMallocAsync(NULL, 64, stream));
  TRY(hipStreamCreate(NULL));
  TRY(hipStreamCreateWithFlags(&side, 77));
  TRY(hipEventCreate(NULL));
  TRY(hipEventCreateWithFlags(&event, 77));
  TRY(hipEventRecord(NULL, stream));
  TRY(hipStreamWaitEvent(stream, NULL, 0));
  TRY(hipGraphCreate(NULL, 0));
  TRY(hipGraphCreate(&other, 5));
  TRY(hipGraphClone(NULL, graph));
  TRY(hipGraphClone(&other, NULL));
  TRY(hipGraphDestroy(NULL));
  TRY(hipGraphDestroyNode(NULL));
  TRY(hipGraphInstantiate(NULL, graph, NULL, NULL, 0));
  TRY(hipGraphInstantiate(&exec, NULL, NULL, NULL, 0));
  TRY(hipGraphInstantiateWithFlags(NULL, graph, 0));
  TRY(hipGraphInstantiateWithFlags(&exec, graph, 1 << 20));
  TRY(hipGraphLaunch(NULL, stream));
  TRY(hipGraphUpload(NULL, stream));
  TRY(hipGraphExecDestroy(NULL));
  TRY(hipUserObjectCreate(NULL, device, nothing, 1, 1));
  TRY(hipUserObjectCreate(&object, device, NULL, 1, 1));
  TRY(hipUserObjectCreate(&object, device, nothing, 0, 1));
  TRY(hipStreamBeginCapture(NULL, hipStreamCaptureModeGlobal));
  TRY(hipStreamBeginCapture(stream, 9));
  TRY(hipThreadExchangeStreamCaptureMode(NULL));
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  TRY(hipStreamUpdateCaptureDependencies(stream, NULL, 1, 0));
  TRY(hipStreamEndCapture(stream, NULL));
  TRY(hipStreamEndCapture(stream, &other));
}

static void bad_transfers(void) {
  char host[64];
  TRY(hipMemcpy(NULL, host, 64, hipMemcpyHostToDevice));
  TRY(hipMemcpy(device, NULL, 64, hipMemcpyHostToDevice));
  TRY(hipMemcpy(device, host, 64, 17));
  TRY(hipMemcpyAsync(device, device + 64, 1 << 30, hipMemcpyDeviceToDevice, stream));
  TRY(hipMemcpy2D(device, 8, host, 8, 16, 2, hipMemcpyHostToDevice));
  TRY(hipMemcpy3D(NULL));
  TRY(hipMemset(NULL, 0, 64));
  TRY(hipMemset(device, 0, 1 << 30));
  TRY(hipMemsetAsync(host, 0, 64, stream));
  TRY(hipLaunchHostFunc(stream, NULL, NULL));
  TRY(hipFree(device + 8));
  TRY(hipHostRegister(NULL, 64, 0));
  TRY(hipGraphAddMemcpyNode1D(&node, graph, NULL, 0, NULL, host, 64, hipMemcpyHostToDevice));
  TRY(hipGraphAddMemcpyNode1D(&node, graph, NULL, 0, device, host, 0, hipMemcpyHostToDevice));
  TRY(hipGraphAddMemcpyNode1D(&node, graph, NULL, 0, device, host, 64, 17));
  TRY(hipGraphAddMemcpyNode1D(&node, graph, NULL, 0, device, host, 64, hipMemcpyDeviceToHost));
  TRY(hipGraphAddMemcpyNode1D(&node, graph, NULL, 0, device, device, 1 << 30, hipMemcpyDefault));
  TRY(hipGraphAddMemcpyNode(&node, graph, NULL, 0, NULL));
  TRY(hipGraphAddMemcpyNode(&node, graph, NULL, 0, &(hipMemcpy3DParms){0}));
}

static void bad_nodes(void) {
  hipGraphNode_t made, error_node;
  hipGraphExecUpdateResult result;
  hipMemsetParams fill = {.dst = device, .elementSize = 1, .width = 64, .height = 1}, bad = fill;
  OK(hipGraphAddMemsetNode(&node, graph, NULL, 0, &fill));
  TRY(hipGraphAddEmptyNode(NULL, graph, NULL, 0));
  TRY(hipGraphAddEmptyNode(&made, NULL, NULL, 0));
  TRY(hipGraphAddEmptyNode(&made, graph, NULL, 1));
  TRY(hipGraphAddEmptyNode(&made, graph, (hipGraphNode_t[]){NULL}, 1));
  TRY(hipGraphAddEmptyNode(&made, graph, (hipGraphNode_t[]){node, node}, 2));
  TRY(hipGraphAddMemsetNode(NULL, graph, NULL, 0, &fill));
  TRY(hipGraphAddMemsetNode(&made, graph, NULL, 0, NULL));
  bad.elementSize = 3;
  TRY(hipGraphAddMemsetNode(&made, graph, NULL, 0, &bad));
  bad = fill, bad.dst = NULL;
  TRY(hipGraphAddMemsetNode(&made, graph, NULL, 0, &bad));
  bad = fill, bad.height = 0;
  TRY(hipGraphAddMemsetNode(&made, graph, NULL, 0, &bad));
  TRY(hipGraphAddKernelNode(&made, graph, NULL, 0, NULL));
  TRY(hipGraphAddKernelNode(&made, graph, NULL, 0, &(hipKernelNodeParams){0}));
  TRY(hipGraphAddHostNode(&made, graph, NULL, 0, NULL));
  TRY(hipGraphAddHostNode(&made, graph, NULL, 0, &(hipHostNodeParams){0}));
  TRY(hipGraphAddChildGraphNode(&made, graph, NULL, 0, NULL));
  TRY(hipGraphAddEventRecordNode(&made, graph, NULL, 0, NULL));
  TRY(hipGraphAddMemAllocNode(&made, graph, NULL, 0, NULL));
  TRY(hipGraphAddMemAllocNode(&made, graph, NULL, 0, &(hipMemAllocNodeParams){0}));
  TRY(hipGraphAddMemFreeNode(&made, graph, NULL, 0, NULL));
  TRY(hipGraphAddDependencies(graph, NULL, &node, 1));
  TRY(hipGraphAddDependencies(graph, &node, &node, 1));
  TRY(hipGraphRemoveDependencies(graph, &node, NULL, 1));
  TRY(hipGraphMemsetNodeSetParams(node, NULL));
  TRY(hipGraphMemsetNodeSetParams(NULL, &fill));
  launch();
  TRY(hipGraphExecMemsetNodeSetParams(exec, node, NULL));
  TRY(hipGraphExecMemsetNodeSetParams(NULL, node, &fill));
  TRY(hipGraphExecMemsetNodeSetParams(exec, node, &bad));
  TRY(hipGraphExecUpdate(exec, graph, NULL, &result));
  TRY(hipGraphExecUpdate(exec, graph, &error_node, NULL));
  TRY(hipGraphExecUpdate(exec, NULL, &error_node, &result));
  TRY(hipGraphNodeSetEnabled(exec, NULL, 0));
  OK(hipGraphLaunch(exec, stream));
}

int main(int count, char **words) {
  OK(hipStreamCreate(&stream) || hipGraphCreate(&graph, 0) || hipMalloc((void **)&device, 1 << 16));
#define CASE(name) \
  if (!strcmp(words[1], #name)) name()
  CASE(pitched_copy);
  CASE(blocking_fill);
  CASE(pageable_source);
  CASE(graph_memory);
  CASE(large_copy);
  CASE(bad_objects);
  CASE(bad_transfers);
  CASE(bad_nodes);
}
