// Small driver-API programs, each about one thing that the recorder must see.
// usage: cases CASE [NUMBER]. Tests find lines by their comments.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static CUfunction add, indirect, crash;
static CUstream stream;
static CUdeviceptr x;
static int number;

static void launch(CUfunction function, CUstream on, CUdeviceptr pointer, float value) {
  void *arguments[] = {&pointer, &value};
  cuLaunchKernel(function, 2, 1, 1, 32, 1, 1, 0, on, arguments, NULL);  // the launch
}

static CUgraph capture(CUfunction function, CUdeviceptr pointer, int nodes) {
  CUgraph graph;
  cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  while (nodes--) launch(function, stream, pointer, 1.5);
  cuStreamEndCapture(stream, &graph);
  return graph;
}

static CUgraphExec instantiate(CUgraph graph) {
  CUgraphExec executable;
  cuGraphInstantiateWithFlags(&executable, graph, 0);
  return executable;
}

static void update(void) {
  CUgraph graph = capture(add, x, 2);
  CUgraphExec executable = instantiate(graph);
  cuGraphLaunch(executable, stream);
  cuGraphDestroy(graph);
  CUgraphExecUpdateResultInfo verdict;
  printf("update=%d ", cuGraphExecUpdate(executable, capture(add, x, 3), &verdict));
}

static void library_kernels(void) {
  CUfunction kernels[] = {add, add, crash, add}, function;
  for (int index = 0; index < 4; index++) {
    cuKernelGetFunction(&function, (CUkernel)kernels[index]);
    launch(function, stream, x, 0);
  }
}

// Each launch is given the time just before it.
static void clocked(void) {
  struct timespec now;
  for (int index = 0; index < 300; index++) {
    if (index % 2) usleep(1500);
    clock_gettime(CLOCK_MONOTONIC, &now);
    launch(crash, stream, now.tv_sec * 1000000000ull + now.tv_nsec, 0);
  }
}

static void invalidated(void) {
  CUgraph graph;
  cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  launch(add, stream, x, 1);
  cuMemcpyHtoDAsync(x, &number, 0, stream);
  cuStreamSynchronize(stream);
  launch(add, stream, x, 1);
  cuStreamEndCapture(stream, &graph);
  launch(add, stream, x, 1);
}

static void nested(void) {
  CUgraph outer, clone;
  CUgraphNode nodes[12], join;
  cuGraphCreate(&outer, 0);
  CUgraphNodeParams child = {.type = CU_GRAPH_NODE_TYPE_GRAPH, .graph.graph = capture(add, x, 2)};
  cuGraphAddNode(&nodes[0], outer, NULL, NULL, 0, &child);
  CUgraphNodeParams empty = {.type = CU_GRAPH_NODE_TYPE_EMPTY}, novel = {.type = 77};
  for (int index = 1; index < 12; index++)
    cuGraphAddNode(&nodes[index], outer, NULL, NULL, 0, &empty);
  cuGraphAddNode(&join, outer, nodes, NULL, 12, &empty);
  cuGraphClone(&clone, outer);
  cuGraphLaunch(instantiate(clone), stream);
  cuGraphAddNode(&join, outer, NULL, NULL, 0, &novel);
}

static void forms(void) {
  struct {
    CUdeviceptr pointer;
    float value, padding;
  } buffer = {x, 2, 99};
  size_t size = sizeof buffer;
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &buffer, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                   CU_LAUNCH_PARAM_END};
  CUlaunchAttribute attribute;
  memset(&attribute, 0xee, sizeof attribute);
  attribute.id = CU_LAUNCH_ATTRIBUTE_PRIORITY, attribute.value.priority = 5;
  cuLaunchKernelEx(&(CUlaunchConfig){3, 4, 5, 6, 7, 8, 9, NULL, &attribute, 1}, add, NULL, extra);
}

static void found_at_run_time(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  typeof(cuGetProcAddress) *find = dlsym(driver, "cuGetProcAddress_v2");
  typeof(cuMemAlloc) *allocate = dlsym(driver, "cuMemAlloc_v2");
  typeof(cuStreamSynchronize) *synchronize;
  int (*novel)(void) = dlsym(driver, "cuFromTheFuture");
  CUdeviceptr address;
  allocate(&address, 111);
  printf("novel=%d ", novel());
  find("cuGetProcAddress", (void **)&find, 13000, 0, NULL);
  find("cuMemAlloc", (void **)&allocate, 13000, 0, NULL);
  allocate(&address, 222);
  find("cuStreamSynchronize", (void **)&synchronize, 13000,
       CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL);
  synchronize(NULL);
  find("cuFromTheFuture", (void **)&novel, 13000, 0, NULL);
  printf("novel=%d absent=%d ", novel(), !dlsym(RTLD_DEFAULT, "hipMalloc") && dlerror());
}

static void call_sites(void) {
  for (int round = 0; round < 3; round++) {
    launch(add, stream, x, 1);  // first site
    launch(add, stream, x, 2);  // second site
  }
}

static void keeps_errno(void) {
  errno = EDOM;
  for (int step = 0; step < 2000; step++) launch(add, stream, x, 1);
  printf("errno=%d ", errno);
}

static void *capture_many(void *unused) {
  CUstream own;
  CUgraph graph;
  cuStreamCreate(&own, 0);
  for (int step = 0; step < number; step++) {
    cuStreamBeginCapture(own, CU_STREAM_CAPTURE_MODE_RELAXED);
    for (int node = 0; node < 3; node++) launch(add, own, x, node);
    cuStreamEndCapture(own, &graph);
    cuGraphDestroy(graph);
  }
  return cuStreamDestroy(own), NULL;
}

static void threads(void) {
  pthread_t started[8];
  for (int index = 0; index < 8; index++) pthread_create(&started[index], NULL, capture_many, NULL);
  for (int index = 0; index < 8; index++) pthread_join(started[index], NULL);
}

static void dies(void) {
  cuGraphLaunch(instantiate(capture(add, x, 1)), stream);
  launch(crash, stream, x, number);
}

static void forks(void) {
  if (!fork()) update(), _exit(7);
  wait(NULL);
}

static void pinned(void) {
  float *host;
  CUgraph graph;
  cuMemHostAlloc((void **)&host, 64, 0);
  cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  cuMemcpyHtoDAsync(x, host, 8, stream);
  cuStreamEndCapture(stream, &graph);
  CUgraphExec executable = instantiate(graph);
  for (int step = 0; step < 3; step++) *host = step % 2, cuGraphLaunch(executable, stream);
  cuMemcpyHtoDAsync(x, host, 8, stream);
  cuMemFreeHost(host);
  cuGraphLaunch(executable, stream);
}

static void memory(void) {
  enum { SIZE = 3 << 16 };
  CUdeviceptr table, target, unrelated;
  cuMemAlloc(&table, 16), cuMemAlloc(&target, SIZE + 5), cuMemAlloc(&unrelated, SIZE);
  *(CUdeviceptr *)table = target;
  memset((char *)target + 4, 7, SIZE + 1), memset((void *)unrelated, 9, SIZE);
  CUgraphExec first = instantiate(capture(indirect, table, 2)),
              second = instantiate(capture(add, x, 1));
  for (int step = 0; step < 5; step++) cuGraphLaunch(first, stream), cuGraphLaunch(second, stream);
}

int main(int count, char **arguments) {
  CUmodule module;
  number = count > 2 ? atoi(arguments[2]) : 0;
  if (cuInit(0)) return 3;
  cuModuleLoadData(&module, "// secret code\n.visible .global .align 4 .f32 gain[2];\n");
  cuModuleGetFunction(&add, module, "_Z3addPff");
  cuModuleGetFunction(&indirect, module, "indirect");
  cuModuleGetFunction(&crash, module, "crash");
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  cuMemAlloc(&x, 256);
#define CASE(name) \
  if (!strcmp(arguments[1], #name)) name();
  CASE(update)
  CASE(library_kernels)
  CASE(clocked)
  CASE(invalidated)
  CASE(nested)
  CASE(forms)
  CASE(found_at_run_time)
  CASE(call_sites)
  CASE(keeps_errno)
  CASE(threads)
  CASE(dies)
  CASE(forks)
  CASE(pinned)
  CASE(memory)
  printf("x=%g\n", *(float *)x);
  return 0;
}
