// Just enough of libcuda to take a replay with memory through cuda-python without a GPU.
// Device memory is host memory, graphs hold only kernels, and work runs at once.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct CUmod_st {
  char *text;
  struct { float gain; void *self; } table;  // a device global, with a word that the loader sets
};
// A stand-in has a log, and a recorded kernel has none.
struct CUfunc_st {
  CUmodule module;
  char name[32];
  uint64_t *log;
  unsigned number;
};
struct CUgraphNode_st {
  CUDA_KERNEL_NODE_PARAMS shape;
  struct { float *pointer, value; } arguments;
};
struct CUgraph_st {
  size_t count;
  struct CUgraphNode_st nodes[16];
};
static CUresult fault;

CUresult cuInit(unsigned flags) { return getenv("FAKE_NO_DEVICE") ? CUDA_ERROR_NO_DEVICE : 0; }
CUresult cuDriverGetVersion(int *version) { return *version = 13000, 0; }
CUresult cuDeviceGetCount(int *count) { return *count = 1, 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice d) { return strcpy(name, "Fake GPU"), 0; }
CUresult cuDeviceTotalMem(size_t *size, CUdevice device) { return *size = 1 << 30, 0; }
CUresult cuMemGetInfo(size_t *left, size_t *all) { return *left = *all = 1 << 30, 0; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 227 << 10 : 0;
  return *value += 9 * (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR), 0;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *made, CUdevice d) { return *made = malloc(1), 0; }
CUresult cuCtxSetCurrent(CUcontext context) { return 0; }
CUresult cuCtxSynchronize(void) { return fault; }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) { return 0; }
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { return *stream = malloc(1), 0; }
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *graph, const CUgraphNode **tips,
                                const CUgraphEdgeData **data, size_t *count) {
  return *status = 0;
}

static void *map(void *address, size_t size, int access, int flags) {
  return mmap(address, size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}
CUresult cuMemAlloc(CUdeviceptr *made, size_t size) { return *made = (size_t)map(0, size, 3, 0), 0; }
CUresult cuMemHostAlloc(void **made, size_t size, unsigned f) { return *made = map(0, size, 3, 0), 0; }
CUresult cuMemHostRegister(void *address, size_t size, unsigned flags) { return 0; }
CUresult cuMemAllocAsync(CUdeviceptr *made, size_t size, CUstream stream) { return 801; }
CUresult cuMemAddressReserve(CUdeviceptr *made, size_t size, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags) {
  return *made = (size_t)map(getenv("FAKE_ADDRESSES_TAKEN") ? 0 : (void *)wanted, size, 0, 0), 0;
}
CUresult cuMemCreate(CUmemGenericAllocationHandle *made, size_t size,
                     const CUmemAllocationProp *wish, unsigned long long flags) {
  return *made = 1, wish->type != 1 || wish->location.type != 1 || size % (2 << 20);
}
CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle h,
                  unsigned long long flags) {
  return h != 1;
}
CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *rules, size_t n) {
  return rules->location.type != 1 || mprotect((void *)address, size, rules->flags);
}
static CUresult transfer(void *to, const void *from, size_t size) {
  FILE *log = getenv("FAKE_TRANSFER_LOG") ? fopen(getenv("FAKE_TRANSFER_LOG"), "a") : NULL;
  if (log) fprintf(log, "%zu\n", size), fclose(log);
  return memcpy(to, from, size), fault;
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
  return transfer((void *)to, from, size);
}
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
  return transfer(to, (void *)from, size);
}
CUresult cuMemsetD8(CUdeviceptr to, unsigned char byte, size_t size) {
  return memset((void *)to, byte, size), fault;
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
  return cuMemcpyHtoD(to, from, size);
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
  return cuMemcpyDtoH(to, from, size);
}
CUresult cuStreamSynchronize(CUstream stream) { return fault; }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  if (!strcmp(image, "for another GPU")) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  *module = calloc(1, sizeof **module);
  return (*module)->text = strdup(image), (*module)->table.self = *module, 0;
}
CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
  return *address = (size_t)&module->table, *size = sizeof module->table, 0;
}
CUresult cuModuleGetFunction(CUfunction *made, CUmodule module, const char *name) {
  CUfunction function = *made = calloc(1, sizeof **made);
  function->module = module;
  snprintf(function->name, sizeof function->name, " %s(", name);
  const char *entry = strstr(module->text, function->name);
  if (entry) {
    function->log = (void *)atol(strstr(entry, "mov.u64 %log,") + 13);
    function->number = atoi(strstr(strstr(entry, "atom."), "mov.u32 %r0,") + 12);
  }
  return 0;
}

static void write_back(CUgraphNode node) {
  uint64_t *log = node->shape.func->log, at = *log;
  if (at > 1 << 20) return;
  unsigned *entry = (void *)((char *)log + at);
  *log += 48, entry[0] = node->shape.func->number;
  memcpy(entry + 1, &node->shape.gridDimX, 28);
  memcpy(entry + 8, &node->arguments, 12);
  if (getenv("FAKE_FULL_LOG")) *log += 16 << 20;
}

static void run(CUgraphNode node) {
  CUfunction function = node->shape.func;
  float *pointer = node->arguments.pointer, value = node->arguments.value;
  if (function->log) write_back(node);
  else if (!strcmp(function->name, " add(")) *pointer += value;
  else if (!strcmp(function->name, " indirect(")) **(float **)pointer += value;
  else if (!strcmp(function->name, " add_next(")) pointer[0] += pointer[1];
  else if (!strcmp(function->name, " fault(")) fault = CUDA_ERROR_ILLEGAL_ADDRESS;
  else if (!strcmp(function->name, " spin(")) pause();
  else *pointer *= ((CUmodule)function->module->table.self)->table.gain;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
  return *graph = calloc(1, sizeof **graph), 0;
}
CUresult cuGraphAddKernelNode(CUgraphNode *made, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *given) {
  CUgraphNode node = *made = &graph->nodes[graph->count++ % 16];
  node->shape = *given;
  memcpy(&node->arguments.pointer, given->kernelParams[0], 8);
  return memcpy(&node->arguments.value, given->kernelParams[1], 4), 0;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *made, CUgraph graph, unsigned long long flags) {
  return *made = memcpy(malloc(sizeof *graph), graph, sizeof *graph), 0;
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  CUgraph graph = (CUgraph)executable;
  for (size_t index = 0; index < graph->count; index++) run(&graph->nodes[index]);
  return 0;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
  char newer[128];
  Dl_info self;
  dladdr(map, &self);
  void *library = dlopen(self.dli_fname, RTLD_NOW);
  snprintf(newer, sizeof newer, "%s_v2", name);
  return *function = dlsym(library, newer) ?: dlsym(library, name), 0;
}
