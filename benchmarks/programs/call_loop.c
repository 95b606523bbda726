// Prints the processor time of one kind of call, made from eight frames deep, and the kernel's
// part of it, in nanoseconds.
// usage: call_loop THREADS CALLS KIND
#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

enum Kind { GRAPH_LAUNCH, SET_NODE, LAUNCH, CAPTURED_LAUNCH, COPY, KINDS };
enum { FRAMES = 8, NODES = 1000, MOST_THREADS = 64 };

static CUfunction idle;
static enum Kind kind;
static int calls;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static void make_calls(void) {
  CUstream stream;
  CUgraph graph;
  CUgraphExec executable;
  CUdeviceptr pointer;
  float value, *pinned;
  void *arguments[] = {&pointer, &value};
  CUDA_KERNEL_NODE_PARAMS node = {idle, 1, 1, 1, 32, 1, 1, 0, arguments};
  cuStreamCreate(&stream, 0), cuMemAlloc(&pointer, 64), cuMemHostAlloc((void **)&pinned, 64, 0);
  cuGraphCreate(&graph, 0), cuGraphInstantiateWithFlags(&executable, graph, 0);
  for (int done = 0; done < calls; done += NODES) {
    if (kind == CAPTURED_LAUNCH) cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    for (value = 0; value < NODES; value++) {
      if (kind == GRAPH_LAUNCH)
        cuGraphLaunch(executable, stream);
      else if (kind == SET_NODE)
        cuGraphExecKernelNodeSetParams(executable, (CUgraphNode)graph, &node);
      else if (kind == COPY)
        cuMemcpyHtoDAsync(pointer, pinned, 64, stream);
      else
        cuLaunchKernel(idle, 1, 1, 1, 32, 1, 1, 0, stream, arguments, NULL);
    }
    if (kind == CAPTURED_LAUNCH) cuStreamEndCapture(stream, &graph), cuGraphDestroy(graph);
  }
}

__attribute__((noinline, optimize("O0"))) static void *descend(void *frames) {
  return frames ? descend((char *)frames - 1) : (make_calls(), NULL);
}

static void set_up(int count) {
  CUmodule module;
  calls = count;
  cuInit(0), cuModuleLoadData(&module, ""), cuModuleGetFunction(&idle, module, "idle");
  // A real driver takes longer than this to start, and meanwhile the recorder sets its clock.
  nanosleep(&(struct timespec){0, 25000000}, NULL);
}

// For a Python caller, whose frames are then the calls' stack.
void time_each_kind(int count) {
  set_up(count);
  for (kind = 0; kind < KINDS; kind++) {
    double start = now();
    make_calls();
    printf("%.1f ", (now() - start) / calls);
  }
}

int main(int count, char **arguments) {
  int threads = atoi(arguments[1]);
  pthread_t started[MOST_THREADS];
  set_up(atoi(arguments[2]));
  kind = atoi(arguments[3]);
  double start = now();
  for (int index = 0; index < threads; index++)
    pthread_create(&started[index], NULL, descend, (void *)(FRAMES - 3));
  for (int index = 0; index < threads; index++) pthread_join(started[index], NULL);
  double spent = now() - start;
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  double in_kernel = usage.ru_stime.tv_sec * 1e9 + usage.ru_stime.tv_usec * 1e3;
  printf("%.1f %.1f", spent / threads / calls, in_kernel / threads / calls);
  return 0;
}
