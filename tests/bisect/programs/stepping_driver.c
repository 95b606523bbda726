// The replay tests' fake driver, with graphs whose kernels compute, and with the scanner's kernel.
// A module "has" each kernel whose name its text holds. One that holds "wide" takes 64-bit counts.
#define _GNU_SOURCE
#include <cuda.h>
#undef cuGraphAddKernelNode
#define cuModuleGetFunction plain_function
#define cuGraphCreate plain_create
#define cuGraphAddKernelNode plain_add
#define cuGraphInstantiateWithFlags plain_instantiate
#define cuGraphLaunch plain_launch
#include "../../replay/programs/replay_driver.c"
#undef cuModuleGetFunction
#undef cuGraphCreate
#undef cuGraphAddKernelNode
#undef cuGraphInstantiateWithFlags
#undef cuGraphLaunch
#include <math.h>
#include <sys/uio.h>

typedef struct {
  char name[64];
  const char *layout;  // A letter for each argument: pointer, float, int or long.
} Kernel;
typedef struct {
  Kernel *kernel;
  float *pointers[3], value;
  int count;
  CUDA_MEMCPY3D copy;
  CUDA_MEMSET_NODE_PARAMS fill;
} Node;
typedef struct {
  int count;
  Node nodes[8];
} Graph;

CUresult cuModuleGetFunction(CUfunction *made, CUmodule module, const char *name) {
  if (!strstr(module->text, name)) return CUDA_ERROR_NOT_FOUND;
  if (getenv("FAKE_NO_PTX") && !strcmp(name, "scan")) return CUDA_ERROR_NOT_FOUND;
  Kernel *kernel = calloc(1, sizeof *kernel);
  snprintf(kernel->name, sizeof kernel->name, "%s", name);
  kernel->layout = strstr(name, "square") ? (strstr(module->text, "wide") ? "ppl" : "ppi")
                   : !strcmp(name, "offset") ? "pfpi"
                   : *name == '_'            ? "pppi"
                                             : "pppfi";
  return *made = (CUfunction)kernel, 0;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
  const char *layout = ((Kernel *)function)->layout;
  if (index >= strlen(layout)) return CUDA_ERROR_INVALID_VALUE;
  *offset = *size = 0;
  for (size_t place = 0; place <= index; place++) {
    *offset += *size;
    *size = strchr("pl", layout[place]) ? 8 : 4;
    *offset = (*offset + *size - 1) / *size * *size;
  }
  return 0;
}

CUresult cuMemFree(CUdeviceptr address) { return 0; }

static int is_mapped(void *address) {
  char byte;
  struct iovec to = {&byte, 1}, from = {address, 1};
  return !address || process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1;
}

static void compute(Node *node) {
  static int calls;
  const char *name = node->kernel->name;
  float *in = node->pointers[0], *other = node->pointers[1], *out = node->pointers[2];
  float value = node->value;
  if (!is_mapped(in) || !is_mapped(other) || !is_mapped(out)) fault = CUDA_ERROR_ILLEGAL_ADDRESS;
  if (strstr(name, "spin") && !*in) pause();
  if (strstr(name, "indirect")) in = *(float **)in ?: out;
  if (!is_mapped(in)) fault = CUDA_ERROR_ILLEGAL_ADDRESS;
  if (strstr(name, "scatter")) out = *(float **)out;
  if (strstr(name, "noisy")) value = nextafterf(value, ++calls % 2 ? 0 : 1e9);
  if (strstr(name, "asserts") && !*in) fault = CUDA_ERROR_ASSERT;
  for (int i = 0; i < node->count && !fault; i++) {
    if (strstr(name, "weigh")) out[i] = in[i] * other[i];
    else if (strstr(name, "square")) other[i] = in[i] * in[i];
    else if (strstr(name, "offset")) other[i] = in[i] + value;
    else if (strstr(name, "subtract")) out[i] = in[i] - other[i];
    else if (strstr(name, "fill")) out[i] = value;
    else if (strstr(name, "accumulate")) out[i] += in[i] * value;
    else if (strstr(name, "total")) for (int j = out[i] = 0; j < node->count; j++) out[i] += in[j];
    else if (strstr(name, "hide")) out[i] = i % 4 ? in[i] : -INFINITY;
    else if (strstr(name, "exponent")) out[i] = expf(in[i]);
    else if (strstr(name, "logarithm")) out[i] = logf(in[i]);
    else if (strstr(name, "address")) ((float **)out)[i] = in + i;
    else out[i] = in[i] * value;
  }
}

static Node *add(CUgraphNode *made, CUgraph graph) {
  return (Node *)(*made = (CUgraphNode)&((Graph *)graph)->nodes[((Graph *)graph)->count++ % 8]);
}
CUresult cuGraphCreate(CUgraph *made, unsigned flags) { return *made = calloc(1, sizeof(Graph)), 0; }
CUresult cuGraphAddKernelNode_v2(CUgraphNode *made, CUgraph graph, const CUgraphNode *after,
                                 size_t count, const CUDA_KERNEL_NODE_PARAMS *given) {
  Node *node = add(made, graph);
  node->kernel = (Kernel *)given->func;
  float **pointer = node->pointers;
  for (int place = 0; node->kernel->layout[place]; place++) {
    char type = node->kernel->layout[place];
    void *to = type == 'p' ? (void *)pointer++ : type == 'f' ? (void *)&node->value : &node->count;
    memcpy(to, given->kernelParams[place], type == 'p' ? 8 : 4);
  }
  return 0;
}
CUresult cuGraphAddMemcpyNode(CUgraphNode *made, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_MEMCPY3D *given, CUcontext context) {
  return add(made, graph)->copy = *given, 0;
}
CUresult cuGraphAddMemsetNode(CUgraphNode *made, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_MEMSET_NODE_PARAMS *given, CUcontext context) {
  return add(made, graph)->fill = *given, 0;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *made, CUgraph graph, unsigned long long flags) {
  return *made = memcpy(malloc(sizeof(Graph)), graph, sizeof(Graph)), 0;
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  for (int index = 0; index < ((Graph *)executable)->count && !fault; index++) {
    Node *node = &((Graph *)executable)->nodes[index];
    CUDA_MEMCPY3D *copy = &node->copy;
    CUDA_MEMSET_NODE_PARAMS *fill = &node->fill;
    if (node->kernel) compute(node);
    if (copy->WidthInBytes)
      memcpy(copy->dstHost ?: (void *)copy->dstDevice, copy->srcHost ?: (void *)copy->srcDevice,
             copy->WidthInBytes);
    for (size_t i = 0; i < fill->width; i++)
      memcpy((char *)fill->dst + i * fill->elementSize, &fill->value, fill->elementSize);
  }
  return 0;
}

// Does what scan.ptx does, last page first, since a GPU keeps no order.
CUresult cuLaunchKernel(CUfunction function, unsigned pages, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream, void **given,
                        void **extra) {
  uint64_t **table = given[0], **hashes = given[1], **counter = given[2];
  uint64_t base = *(uint64_t *)given[3], room = *(uint64_t *)given[4];
  for (uint64_t first = *(uint64_t *)given[7], page = first + pages; page-- > first && !fault;)
    for (uint64_t at = 0, size = (*table)[2 * page + 1]; at < size; at += 1024) {
      uint64_t words[128] = {0}, hash = 1, number = page * 64 + at / 1024;
      memcpy(words, (char *)(*table)[2 * page] + at, size - at < 1024 ? size - at : 1024);
      for (int i = 0; i < 128; i++) hash = (hash ^ words[i]) * 0xd6e8feb86659fd93, hash ^= hash >> 32;
      if (hash == (*hashes)[number]) continue;
      if (room) {
        uint64_t slot = (**counter)++ - base;
        if (slot >= room) continue;
        (*(uint32_t **)given[5])[slot] = number;
        memcpy(*(char **)given[6] + 1024 * slot, words, 1024);
      }
      (*hashes)[number] = hash;
    }
  return 0;
}
