// Small HIP programs, each about one thing that the recorder must see.
// usage: hip_cases CASE CODE, where CODE holds hip_kernels.hip in some form.
#define _GNU_SOURCE
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// What hipcc's generated code and AMD's C++ headers declare.
void **__hipRegisterFatBinary(const void *);
void __hipUnregisterFatBinary(void **);
void __hipRegisterFunction(void **, const void *, const char *, const char *, int, void *, void *,
                           void *, void *, void *);
void __hipRegisterVar(void **, void *, const char *, const char *, int, size_t, int, int);
typedef hipError_t ByItems(hipFunction_t, unsigned, unsigned, unsigned, unsigned, unsigned,
                           unsigned, size_t, hipStream_t, void **, void **, hipEvent_t, hipEvent_t,
                           unsigned);
ByItems hipExtModuleLaunchKernel, hipHccModuleLaunchKernel;
#define MANGLED \
  "ModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_"
ByItems mangled_ext __asm__("_Z24hipExt" MANGLED "j"), mangled_hcc __asm__("_Z24hipHcc" MANGLED);

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define CHECK(call) \
  if (call) exit(fprintf(stderr, "line %d failed\n", __LINE__) > 0)

static char **given;
static hipStream_t stream;
static float *x, step = 1.5;
static void *add_arguments[] = {&x, &step};
static hipModule_t module;
static char add_stub, mixed_stub, nothing_stub, varies_stub;
static float gain[2];
static const dim3 GRID = {2, 1, 1}, BLOCK = {32, 1, 1};

static char *read_code(void) {
  enum { MOST = 1 << 20 };
  char *code = calloc(1, MOST);
  FILE *file = fopen(given[0], "rb");
  CHECK(!fread(code, 1, MOST, file) || fclose(file));
  return code;
}

static hipFunction_t function(const char *name) {
  hipFunction_t found;
  if (!module) CHECK(hipModuleLoad(&module, given[0]));
  CHECK(hipModuleGetFunction(&found, module, name));
  return found;
}

static void **register_code(void) {
  struct {
    unsigned magic, version;
    const void *code, *unused;
  } wrapper = {0x48495046, 1, read_code()};
  void **handle = __hipRegisterFatBinary(&wrapper);
#define REGISTER(name) __hipRegisterFunction(handle, &name##_stub, #name, #name, -1, 0, 0, 0, 0, 0)
  REGISTER(add), REGISTER(mixed), REGISTER(nothing), REGISTER(varies);
  __hipRegisterVar(handle, gain, "gain", "gain", 0, sizeof gain, 0, 0);
  return handle;
}

static hipError_t launch(hipFunction_t kernel, void **arguments, hipStream_t on) {
  return hipModuleLaunchKernel(kernel, 2, 1, 1, 32, 1, 1, 0, on, arguments, NULL);
}

static struct {
  char tag;
  double value;
} pair = {7, 2.5};
static void *mixed_arguments[] = {&(char){5}, &pair, &(short){-2}, &x};
static void *varies_arguments[] = {&(long){9}, &(long){10}};

static void launch_each(void) {
  CHECK(launch(function("add"), add_arguments, stream));
  CHECK(launch(function("mixed"), mixed_arguments, stream));
  CHECK(launch(function("nothing"), NULL, stream));
  CHECK(launch(function("varies"), varies_arguments, stream));
}

static void from_file(void) { launch_each(); }

static void from_memory(void) {
  char *code = read_code();
  CHECK(hipModuleLoadData(&module, code));
  function("add");
  memset(code, 0, 64);
  launch_each();
  CHECK(hipModuleUnload(module));
}

// The results are printed, since this release of HIP refuses some forms of fat binary.
static void registered(void) {
  void **handle = register_code();
  printf("%d ", hipLaunchKernel(&add_stub, GRID, BLOCK, add_arguments, 0, stream));
  printf("%d ", hipLaunchKernel(&mixed_stub, GRID, BLOCK, mixed_arguments, 0, stream));
  printf("%d ", hipLaunchKernel(&nothing_stub, GRID, BLOCK, NULL, 0, stream));
  printf("%d ", hipLaunchKernel(&varies_stub, GRID, BLOCK, varies_arguments, 0, stream));
  __hipUnregisterFatBinary(handle);
}

static void launch_forms(void) {
  register_code();
  hipFunction_t add = function("add"), by_symbol;
  struct __attribute__((packed)) {
    float *values, step;
  } buffer = {x, step};
  size_t size = sizeof buffer;
  void *extra[] = {(void *)1, &buffer, (void *)2, &size, (void *)3};
  ByItems *by_items[] = {hipExtModuleLaunchKernel, hipHccModuleLaunchKernel, mangled_ext,
                         mangled_hcc};
  for (int index = 0; index < 4; index++)
    CHECK(by_items[index](add, 64, 1, 1, 32, 1, 1, 0, stream, NULL, extra, NULL, NULL, 0));
  CHECK(hipExtLaunchKernel(&add_stub, GRID, BLOCK, add_arguments, 0, stream, NULL, NULL, 0));
  CHECK(hipLaunchKernel_spt(&add_stub, GRID, BLOCK, add_arguments, 0, NULL));
  CHECK(hipConfigureCall(GRID, BLOCK, 0, stream));
  CHECK(hipSetupArgument(&buffer, size, 0));
  CHECK(hipLaunchByPtr(&add_stub));
  CHECK(hipGetFuncBySymbol(&by_symbol, &add_stub));
  CHECK(launch(by_symbol, add_arguments, stream));
}

static void own_exports(void) {
  register_code();
  CHECK(hipMemcpyToSymbolAsync(gain, &step, 4, 4, hipMemcpyHostToDevice, stream));
  CHECK(hipMemcpyFromSymbol(x, gain, 4, 4, hipMemcpyDeviceToDevice));
}

static hipGraph_t capture(hipFunction_t kernel, int nodes) {
  hipGraph_t graph;
  CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  while (nodes--) CHECK(launch(kernel, add_arguments, stream));
  CHECK(hipStreamEndCapture(stream, &graph));
  return graph;
}

static void run(hipGraph_t graph, hipStream_t on) {
  hipGraphExec_t executable;
  CHECK(hipGraphInstantiateWithFlags(&executable, graph, 0));
  CHECK(hipGraphLaunch(executable, on));
}

static void fork_and_join(void) {
  hipFunction_t add = function("add");
  hipStream_t side;
  hipEvent_t event;
  hipGraph_t graph;
  CHECK(hipStreamCreate(&side) || hipEventCreate(&event));
  CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  CHECK(hipMemsetAsync(x, 0, 64, stream));
  CHECK(hipEventRecord(event, stream) || hipStreamWaitEvent(side, event, 0));
  CHECK(launch(add, add_arguments, stream));
  CHECK(hipMemcpyAsync(x + 32, x + 48, 8, hipMemcpyDeviceToDevice, side));
  CHECK(hipEventRecord(event, side) || hipStreamWaitEvent(stream, event, 0));
  CHECK(launch(add, add_arguments, stream));
  CHECK(hipStreamEndCapture(stream, &graph));
  run(graph, stream);
}

static void per_thread(void) {
  hipGraph_t graph;
  CHECK(hipStreamBeginCapture_spt(NULL, hipStreamCaptureModeGlobal));
  CHECK(hipMemsetAsync_spt(x, 0, 4, NULL));
  CHECK(hipMemsetAsync(x, 0, 4, hipStreamPerThread));
  CHECK(hipStreamEndCapture_spt(NULL, &graph));
  CHECK(hipMemsetAsync(x, 0, 4, NULL));
}

static void nested(void) {
  hipGraph_t outer, clone;
  hipGraphNode_t first, second, late;
  CHECK(hipGraphCreate(&outer, 0));
  CHECK(hipGraphAddEmptyNode(&late, outer, NULL, 0));
  CHECK(hipGraphAddChildGraphNode(&first, outer, NULL, 0, capture(function("add"), 2)));
  CHECK(hipGraphAddEmptyNode(&second, outer, &first, 1));
  CHECK(hipGraphAddDependencies(outer, &second, &late, 1));
  CHECK(hipGraphClone(&clone, outer));
  CHECK(hipGraphNodeFindInClone(&late, late, clone));
  CHECK(hipGraphDestroyNode(late));
  run(clone, stream);
}

#define SHOW(call)                               \
  {                                              \
    int result = call, last = hipGetLastError(); \
    printf("%d/%d ", result, last);              \
  }
#define FAIL hipSetDevice(99)

// Each mistake's result and last error, alone and after an error that the program has not read.
static void mistakes(void) {
  hipFunction_t add = function("add");
  hipGraph_t graph, clone;
  hipStream_t side;
  hipEvent_t event;
  hipGraphNode_t nodes[2];
  float *more;
  SHOW(FAIL)
  SHOW((FAIL, launch(add, add_arguments, stream)))
  SHOW(hipLaunchKernel(NULL, GRID, BLOCK, NULL, 0, stream))
  SHOW(hipMemcpyToSymbol(gain, &step, 4, 0, hipMemcpyHostToDevice))
  CHECK(hipGraphCreate(&graph, 0) || hipGraphAddEmptyNode(nodes, graph, NULL, 0));
  CHECK(hipGraphAddEmptyNode(nodes + 1, graph, nodes, 1));
  SHOW(hipGraphAddDependencies(graph, nodes + 1, nodes, 1))
  SHOW(hipGraphClone(&clone, graph))
  CHECK(hipStreamCreate(&side) || hipEventCreate(&event));

  CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  SHOW((FAIL, launch(add, add_arguments, stream)))
  SHOW((FAIL, hipMemsetAsync(x, 0, 4, stream)))
  SHOW((FAIL, hipMemcpyHtoDAsync(x, &step, 4, stream)))
  SHOW((FAIL, hipMemcpyDtoDAsync(x, x + 1, 4, stream)))
  SHOW((FAIL, hipEventRecord(event, stream)))
  SHOW((FAIL, hipStreamWaitEvent(side, event, 0)))
  SHOW(launch(add, add_arguments, side))
  SHOW(launch(add, add_arguments, stream))
  SHOW(hipStreamEndCapture(side, &graph))
  SHOW(hipStreamEndCapture(stream, &graph))
  SHOW(launch(add, add_arguments, stream))

  CHECK(hipStreamCreate(&stream) || hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  SHOW(hipMemsetAsync(x, 0, 4, NULL))
  SHOW(hipModuleLaunchKernel(add, 1, 1, 1, 9999, 1, 1, 0, stream, add_arguments, NULL))
  SHOW((FAIL, hipDeviceSynchronize()))
  SHOW(hipMalloc((void **)&more, 4))
  SHOW((FAIL, launch(add, add_arguments, stream)))
  SHOW((FAIL, hipMemcpyHtoDAsync(x, &step, 4, stream)))
  SHOW((FAIL, hipStreamSynchronize(stream)))
  SHOW(hipStreamEndCapture(stream, &graph))
  SHOW(hipStreamQuery(stream))
  fflush(stdout);
  _Exit(0);
}

// The second launch is on the default stream, and the third while another stream captures.
static void memory(void) {
  register_code();
  hipFunction_t add = function("add");
  hipGraph_t graph;
  hipStream_t other;
  float *target, *unrelated;
  CHECK(hipMalloc((void **)&target, 100) || hipMalloc((void **)&unrelated, 200));
  CHECK(hipMemcpyHtoD(x + 2, &target, sizeof target) || hipMemset(target, 3, 100));
  CHECK(hipMemcpyToSymbol(gain, &step, 4, 4, hipMemcpyHostToDevice));
  CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  CHECK(hipLaunchKernel(&add_stub, GRID, BLOCK, add_arguments, 0, stream));
  CHECK(hipMemsetD32Async(x, 0x40000000, 1, stream));
  CHECK(hipStreamEndCapture(stream, &graph));
  run(graph, stream);
  run(graph = capture(add, 1), NULL);
  hipGraphExec_t executable;
  CHECK(hipGraphInstantiateWithFlags(&executable, graph, 0));
  CHECK(hipStreamCreateWithFlags(&other, hipStreamNonBlocking));
  CHECK(hipStreamBeginCapture(other, hipStreamCaptureModeGlobal));
  SHOW(hipGraphLaunch(executable, stream))
  SHOW(hipStreamEndCapture(other, &graph))
}

static void rare_calls(void) {
  hipPitchedPtr volume = {x, 32, 32, 4};
  hipGraph_t graph;
  hipGraphNode_t node;
  hipCtx_t context;
  hipTextureObject_t texture;
  CHECK(hipMemset3DAsync(volume, 1, (hipExtent){8, 4, 2}, stream));
  printf("%d ", hipMalloc3D(&volume, (hipExtent){8, 4, 2}));
  printf("%d ", hipCreateTextureObject(&texture, NULL, NULL, NULL));
  printf("%d ", hipMemcpy2DToArrayAsync(NULL, 1, 2, x, 32, 8, 4, hipMemcpyDefault, stream));
  hipEvent_t event;
  CHECK(hipEventCreate(&event));
  CHECK(hipExtModuleLaunchKernel(function("nothing"), 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL, NULL,
                                 event, 0));
  CHECK(hipGraphCreate(&graph, 0) || hipDevicePrimaryCtxRetain(&context, 0));
  HIP_MEMSET_NODE_PARAMS fill = {.dst = x, .value = 7, .elementSize = 4, .width = 9, .height = 1};
  CHECK(hipDrvGraphAddMemsetNode(&node, graph, NULL, 0, &fill, context));
}

static void entry_points(void) {
  hipError_t (*allocate)(void **, size_t), (*wait)(hipStream_t);
  void *address;
  CHECK(hipGetProcAddress("hipMalloc", (void **)&allocate, 603, 0, NULL));
  CHECK(hipGetProcAddress("hipStreamSynchronize_spt", (void **)&wait, 603, 0, NULL));
  CHECK(allocate(&address, 111) || wait(NULL));
}

int main(int count, char **arguments) {
  given = arguments + 2;
  CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking) || hipMalloc((void **)&x, 256));
#define CASE(name) \
  if (!strcmp(arguments[1], #name)) name();
  CASE(from_file)
  CASE(from_memory)
  CASE(registered)
  CASE(launch_forms)
  CASE(own_exports)
  CASE(fork_and_join)
  CASE(per_thread)
  CASE(nested)
  CASE(mistakes)
  CASE(memory)
  CASE(rare_calls)
  CASE(entry_points)
  printf("x=%d\n", hipMemcpyDtoH(&step, x, 4) ? -1 : (int)step);
  return 0;
}
