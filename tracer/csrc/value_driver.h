// The driver's functions that only --values calls. It has a kernel for NVIDIA GPUs alone.
#pragma once
#include "capture_mode.h"

typedef struct {
  Handle function;
  uint32_t grid[3], block[3], shared_bytes;
  void **arguments, **extra;
} KernelNodeParams;

#define VALUE_FUNCTIONS(X)                                                                    \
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
// False, with a note, if the runtime lacks something. It may call the dynamic linker.
bool load_value_driver(const Runtime *runtime);
