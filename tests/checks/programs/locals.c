// Graphs that copy from or to a variable on the stack. It builds for the fake driver and the real.
// usage: locals CASE
#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define APART __attribute__((noinline))
#define CHECK(call) (failures += (call) != 0)

static int failures;
static CUcontext context;
static CUstream stream;
static CUdeviceptr device;
static CUgraph graph;
static CUgraphExec executable;

APART static void capture(float *value) {
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  CHECK(cuMemcpyHtoDAsync(device, value, sizeof *value, stream));  // captured
  CHECK(cuStreamEndCapture(stream, &graph));
  CUgraphExecUpdateResultInfo verdict;
  CHECK(executable ? cuGraphExecUpdate(executable, graph, &verdict)
                   : cuGraphInstantiateWithFlags(&executable, graph, 0));
}

APART static void *launch(void *unused) {
  CHECK(cuCtxSetCurrent(context));
  for (int round = 0; round < 3; round++) CHECK(cuGraphLaunch(executable, stream));  // launched
  CHECK(cuStreamSynchronize(stream));
  return NULL;
}

APART static void *build(void *unused) {
  float value = 1;
  CHECK(cuCtxSetCurrent(context));
  capture(&value);
  return NULL;
}

APART static void build_deep(void) {
  volatile char room[1 << 16];
  room[0] = 0, build(NULL), failures += room[0];
}

APART static void build_and_launch(void) {
  float value = 1;
  capture(&value), launch(NULL), failures += value != 1;
}

static void in_a_thread(void *(*work)(void *)) {
  pthread_t thread;
  pthread_create(&thread, NULL, work, NULL), pthread_join(thread, NULL);
}

int main(int count, char **arguments) {
  static float lasting;
  float own = 1;
  CHECK(cuInit(0)), CHECK(cuDevicePrimaryCtxRetain(&context, 0)), CHECK(cuCtxSetCurrent(context));
  CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)), CHECK(cuMemAlloc(&device, 4));
#define IS(name) !strcmp(arguments[1], name)
  if (IS("returned")) build(NULL), launch(NULL);
  if (IS("returned_from_deep")) build_deep(), launch(NULL);
  if (IS("returned_before_another_thread")) build(NULL), in_a_thread(launch);
  if (IS("healthy_main")) capture(&own), launch(NULL);
  if (IS("healthy_main_and_another_thread")) capture(&own), in_a_thread(launch);
  if (IS("healthy_still_running")) build_and_launch(), build_and_launch();
  if (IS("healthy_updated")) build(NULL), capture(&lasting), launch(NULL);
  if (IS("healthy_arguments")) capture((float *)arguments[0]), launch(NULL);
  return failures;
}
