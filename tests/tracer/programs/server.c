// A server that builds a graph, serves for long, and in the end frees a buffer that the graph uses.
// usage: server WORK STEPS [STEPS_A_SECOND [THREADS]]
// With 0 steps it serves until its input ends. It prints how many calls it made.
#include <cuda.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static CUfunction idle;
static CUgraphExec served;
static CUdeviceptr buffer;
static long steps, rate;
static void (*work)(long step);
static atomic_long all_calls;
static __thread long calls;
static __thread CUstream stream;

#define CALL(call) (calls++, (call) ? abort() : (void)0)

static void launch(CUdeviceptr pointer, float value) {
  void *arguments[] = {&pointer, &value};
  CALL(cuLaunchKernel(idle, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
}

static CUgraph capture(CUdeviceptr pointer, float value) {
  CUgraph graph;
  CALL(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  launch(pointer, value), launch(0, 0);
  CALL(cuStreamEndCapture(stream, &graph));
  return graph;
}

static void launches(long step) {
  CALL(cuGraphLaunch(served, stream));
  launch(0, step);
  CALL(cuStreamSynchronize(stream));
}

static void *briefly(void *unused) {
  CUdeviceptr scratch;
  CALL(cuMemAlloc(&scratch, 32)), CALL(cuMemFree(scratch));
  return all_calls += calls, NULL;
}

// Everything here outlives its step for a while, or replaces what an earlier step did.
static void churn(long step) {
  static __thread CUdeviceptr scratch;
  static __thread CUgraphExec updated, edited;
  static __thread CUgraphNode node;
  CUevent event;
  CUgraph graph;
  pthread_t helper;
  if (scratch) CALL(cuMemFree(scratch));
  CALL(cuMemAlloc(&scratch, 64));
  float value = step;
  void *arguments[] = {&scratch, &value};
  if (step % 1000 == 0) {
    if (edited) CALL(cuGraphExecDestroy(edited));
    CUgraphNodeParams kernel = {CU_GRAPH_NODE_TYPE_KERNEL,
                                .kernel = {idle, 1, 1, 1, 1, 1, 1, 0, arguments}};
    static __thread CUgraph original;
    if (original) CALL(cuGraphDestroy(original));
    CALL(cuGraphCreate(&original, 0));
    CALL(cuGraphAddNode(&node, original, NULL, NULL, 0, &kernel));
    CALL(cuGraphInstantiateWithFlags(&edited, original, 0));
    pthread_create(&helper, NULL, briefly, NULL), pthread_join(helper, NULL);
  }
  CUDA_KERNEL_NODE_PARAMS parameters = {idle, 1, 1, 1, 1, 1, 1, 0, arguments};
  CALL(cuGraphExecKernelNodeSetParams(edited, node, &parameters));
  CALL(cuGraphLaunch(edited, stream));
  graph = capture(scratch, step);
  CUgraphExecUpdateResultInfo verdict;
  CALL(updated ? cuGraphExecUpdate(updated, graph, &verdict)
               : cuGraphInstantiateWithFlags(&updated, graph, 0));
  CALL(cuGraphDestroy(graph));
  CALL(cuGraphLaunch(updated, stream));
  CALL(cuEventCreate(&event, 0)), CALL(cuEventRecord(event, stream)), CALL(cuEventDestroy(event));
  launches(step);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static void *serve(void *unused) {
  CALL(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  double since = now();
  for (long step = 0; !steps || step < steps; step++) {
    work(step);
    if (step % 100) continue;
    if (!steps && poll(&(struct pollfd){0, POLLIN}, 1, 0)) break;
    double left = rate ? since + 100.0 / rate - now() : 0;
    if (left > 0) usleep(left * 1e6);
    since = now();
  }
  return all_calls += calls, NULL;
}

int main(int count, char **arguments) {
  CUmodule module;
  pthread_t started[64];
  int threads = count > 4 ? atoi(arguments[4]) : 1;
  steps = atol(arguments[2]), rate = count > 3 ? atol(arguments[3]) : 0;
  work = !strcmp(arguments[1], "churn") ? churn : launches;
  CALL(cuInit(0)), CALL(cuModuleLoadData(&module, ""));
  CALL(cuModuleGetFunction(&idle, module, "idle"));
  CALL(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  CALL(cuMemAlloc(&buffer, 4096));  // allocated
  CUgraph graph = capture(buffer, 1);
  CALL(cuGraphInstantiateWithFlags(&served, graph, 0));
  CALL(cuGraphDestroy(graph));
  for (int index = 0; index < threads; index++) pthread_create(&started[index], NULL, serve, NULL);
  for (int index = 0; index < threads; index++) pthread_join(started[index], NULL);
  CALL(cuMemFree(buffer));              // freed
  CALL(cuGraphLaunch(served, stream));  // launched
  printf("%ld\n", all_calls + calls);
  return 0;
}
