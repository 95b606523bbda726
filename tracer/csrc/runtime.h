// The runtime's functions that the recorder calls for itself. Any of them can be NULL.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum Vendor { CUDA, HIP, VENDOR_COUNT, NO_VENDOR };

typedef uint64_t Handle;

// X(member, CUDA's symbol, HIP's symbol, parameters)
#define RUNTIME_FUNCTIONS(X)                                                                     \
  X(peek_last_error, NULL, "hipPeekAtLastError", void)                                           \
  X(take_last_error, NULL, "hipGetLastError", void)                                              \
  X(version, "cuDriverGetVersion", "hipRuntimeGetVersion", int *)                                \
  X(device_count, "cuDeviceGetCount", "hipGetDeviceCount", int *)                                \
  X(device_name, "cuDeviceGetName", "hipDeviceGetName", char *, int, int)                        \
  X(device_memory, "cuDeviceTotalMem_v2", "hipDeviceTotalMem", size_t *, int)                    \
  X(device_attribute, "cuDeviceGetAttribute", NULL, int *, int, int)                             \
  X(device_properties, NULL, "hipGetDevicePropertiesR0600", void *, int)                         \
  X(current_device, "cuCtxGetDevice", "hipGetDevice", int *)                                     \
  X(current_context, "cuCtxGetCurrent", NULL, Handle *)                                          \
  X(capture_info, "cuStreamGetCaptureInfo_v2", "hipStreamGetCaptureInfo_v2", Handle, int *,      \
    uint64_t *, Handle *, const Handle **, size_t *)                                             \
  X(capture_info_with_data, "cuStreamGetCaptureInfo_v3", NULL, Handle, int *, uint64_t *,        \
    Handle *, const Handle **, const uint64_t **, size_t *)                                      \
  X(dependencies, "cuGraphNodeGetDependencies", "hipGraphNodeGetDependencies", Handle, Handle *, \
    size_t *)                                                                                    \
  X(dependencies_with_data, "cuGraphNodeGetDependencies_v2", NULL, Handle, Handle *, uint64_t *, \
    size_t *)                                                                                    \
  X(graph_nodes, "cuGraphGetNodes", "hipGraphGetNodes", Handle, Handle *, size_t *)              \
  X(node_type, "cuGraphNodeGetType", "hipGraphNodeGetType", Handle, int *)                       \
  X(child_graph, "cuGraphChildGraphNodeGetGraph", "hipGraphChildGraphNodeGetGraph", Handle,      \
    Handle *)                                                                                    \
  X(kernel_node, "cuGraphKernelNodeGetParams_v2", "hipGraphKernelNodeGetParams", Handle, void *) \
  X(function_name, "cuFuncGetName", NULL, const char **, Handle)                                 \
  X(function_module, "cuFuncGetModule", NULL, Handle *, Handle)                                  \
  X(function_parameter, "cuFuncGetParamInfo", NULL, Handle, size_t, size_t *, size_t *)          \
  X(kernel_name, "cuKernelGetName", NULL, const char **, Handle)                                 \
  X(kernel_library, "cuKernelGetLibrary", NULL, Handle *, Handle)                                \
  X(kernel_parameter, "cuKernelGetParamInfo", NULL, Handle, size_t, size_t *, size_t *)          \
  X(module_global, "cuModuleGetGlobal_v2", "hipModuleGetGlobal", uint64_t *, size_t *, Handle,   \
    const char *)                                                                                \
  X(library_global, "cuLibraryGetGlobal", NULL, uint64_t *, size_t *, Handle, const char *)      \
  X(library_managed, "cuLibraryGetManaged", NULL, uint64_t *, size_t *, Handle, const char *)    \
  X(symbol_address, NULL, "hipGetSymbolAddress", uint64_t *, uint64_t)                           \
  X(address_range, "cuMemGetAddressRange_v2", "hipMemGetAddressRange", uint64_t *, size_t *,     \
    uint64_t)                                                                                    \
  X(texture_resource, "cuTexObjectGetResourceDesc", NULL, void *, Handle)                        \
  X(texture_sampling, "cuTexObjectGetTextureDesc", NULL, void *, Handle)                         \
  X(texture_view, "cuTexObjectGetResourceViewDesc", NULL, void *, Handle)                        \
  X(surface_resource, "cuSurfObjectGetResourceDesc", NULL, void *, Handle)                       \
  X(array_descriptor, "cuArray3DGetDescriptor_v2", NULL, void *, Handle)                         \
  X(copy_3d, "cuMemcpy3DAsync_v2", NULL, const void *, Handle)                                   \
  X(exchange_capture_mode, "cuThreadExchangeStreamCaptureMode",                                  \
    "hipThreadExchangeStreamCaptureMode", int *)                                                 \
  X(create_stream, "cuStreamCreate", "hipStreamCreateWithFlags", Handle *, unsigned)             \
  X(destroy_stream, "cuStreamDestroy_v2", "hipStreamDestroy", Handle)                            \
  X(synchronize_stream, "cuStreamSynchronize", "hipStreamSynchronize", Handle)                   \
  X(create_event, "cuEventCreate", "hipEventCreateWithFlags", Handle *, unsigned)                \
  X(record_event, "cuEventRecord", "hipEventRecord", Handle, Handle)                             \
  X(record_context_event, "cuCtxRecordEvent", NULL, Handle, Handle)                              \
  X(query_event, "cuEventQuery", "hipEventQuery", Handle)                                        \
  X(destroy_event, "cuEventDestroy_v2", "hipEventDestroy", Handle)                               \
  X(download, "cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync", void *, uint64_t, size_t, Handle)    \
  X(upload, "cuMemcpyHtoDAsync_v2", NULL, uint64_t, const void *, size_t, Handle)                \
  X(fill, "cuMemsetD8Async", NULL, uint64_t, unsigned char, size_t, Handle)                      \
  X(memory_info, "cuMemGetInfo_v2", NULL, size_t *, size_t *)                                    \
  X(allocate_device, "cuMemAlloc_v2", NULL, uint64_t *, size_t)                                  \
  X(free_device, "cuMemFree_v2", NULL, uint64_t)                                                 \
  X(allocate_pinned, "cuMemHostAlloc", NULL, void **, size_t, unsigned)                          \
  X(free_pinned, "cuMemFreeHost", NULL, void *)                                                  \
  X(load_module, "cuModuleLoadData", NULL, Handle *, const void *)                               \
  X(module_function, "cuModuleGetFunction", NULL, Handle *, Handle, const char *)                \
  X(launch, "cuLaunchKernel", NULL, Handle, unsigned, unsigned, unsigned, unsigned, unsigned,    \
    unsigned, unsigned, Handle, void **, void **)

typedef struct {
  enum Vendor vendor;
  const char *path;
  atomic_uint described;  // 1 + the fork generation whose journal describes it
#define MEMBER(member, cuda, hip, ...) int (*member)(__VA_ARGS__);
  RUNTIME_FUNCTIONS(MEMBER)
#undef MEMBER
  const char *(*name_of)(Handle function);
} Runtime;

// last_error.c
typedef struct {
  int error, *address;
} LastError;
LastError save_last_error(const Runtime *runtime);
void restore_last_error(const Runtime *runtime, LastError saved, bool own_call_failed);

// Calls one of them without leaving a sign, and gives its result, or -1 if it does not exist.
#define QUERY(runtime, function, ...)                                                   \
  ({                                                                                    \
    const Runtime *asked = (runtime);                                                   \
    LastError saved = asked->peek_last_error ? save_last_error(asked) : (LastError){0}; \
    int answer = asked->function ? asked->function(__VA_ARGS__) : -1;                   \
    if (asked->peek_last_error) restore_last_error(asked, saved, answer > 0);           \
    answer;                                                                             \
  })
// Whether it exists and succeeded.
#define ASK(...) (!QUERY(__VA_ARGS__))

// The runtime that `real` belongs to, or NULL for NO_VENDOR.
Runtime *runtime_of(enum Vendor vendor, void *real);
// Defines its version and devices, once. It must be initialised.
void describe_runtime(Runtime *runtime);
enum { ARCHITECTURE_SIZE = 256 };
void find_architecture(const Runtime *runtime, int device, char name[ARCHITECTURE_SIZE]);
int major_release(const Runtime *runtime);
int current_device(const Runtime *runtime);
// HIP has no contexts, so each copy of the runtime counts as one.
Handle current_context(const Runtime *runtime);
// The graph's nodes, to be freed by the caller.
Handle *list_nodes(const Runtime *runtime, Handle graph, size_t *count);
// The graph that a child node holds, or 0 for any other node.
Handle graph_inside(const Runtime *runtime, Handle node);
