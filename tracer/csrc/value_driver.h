// The driver's functions that only --values and --timing call. They have kernels for
// NVIDIA GPUs alone.
#pragma once
#include "capture_mode.h"

typedef struct {
  Handle function;
  uint32_t grid[3], block[3], shared_bytes;
  void **arguments, **extra;
} KernelNodeParams;

#define VALUE_FUNCTIONS(X)                                                                    \
  X(cuCtxPushCurrent_v2, Handle)                                                              \
  X(cuCtxPopCurrent_v2, Handle *)                                                             \
  X(cuMemGetInfo_v2, size_t *, size_t *)                                                      \
  X(cuMemAlloc_v2, uint64_t *, size_t)                                                        \
  X(cuMemFree_v2, uint64_t)                                                                   \
  X(cuMemHostRegister_v2, void *, size_t, unsigned)                                           \
  X(cuMemHostGetDevicePointer_v2, uint64_t *, void *, unsigned)                               \
  X(cuGraphClone, Handle *, Handle)                                                           \
  X(cuGraphDestroy, Handle)                                                                   \
  X(cuGraphDestroyNode, Handle)                                                               \
  X(cuGraphAddKernelNode, Handle *, Handle, const Handle *, size_t, const KernelNodeParams *) \
  X(cuGraphAddChildGraphNode, Handle *, Handle, const Handle *, size_t, Handle)               \
  X(cuGraphAddDependencies, Handle, const Handle *, const Handle *, size_t)                   \
  X(cuGraphGetEdges_v2, Handle, Handle *, Handle *, uint64_t *, size_t *)                     \
  X(cuGraphRemoveDependencies_v2, Handle, const Handle *, const Handle *, const uint64_t *,   \
    size_t)                                                                                   \
  X(cuStreamWaitEvent, Handle, Handle, unsigned)                                              \
  X(cuGraphNodeFindInClone, Handle *, Handle, Handle)                                         \
  X(cuGraphInstantiateWithFlags, Handle *, Handle, uint64_t)                                  \
  X(cuGraphExecDestroy, Handle)

typedef struct {
  void *library;
#define MEMBER(name, ...) int (*name)(__VA_ARGS__);
  VALUE_FUNCTIONS(MEMBER)
#undef MEMBER
} ValueDriver;

extern ValueDriver driver;
// False, with a note under --values, if the runtime lacks something. It may call the dynamic
// linker.
bool load_value_driver(const Runtime *runtime);
bool has_spare_memory(uint64_t size);
// The recorder's own pages, which outlast the driver when the process ends. NULL if it fails.
void *pinned_memory(size_t size, uint64_t *device_address);
