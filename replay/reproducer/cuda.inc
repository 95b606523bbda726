//: Result
#include <cuda.h>
#define API(name) cu##name
using Result = CUresult;
using Event = CUevent;
using Graph = CUgraph;
using Node = CUgraphNode;
static const Result OK = CUDA_SUCCESS, NOT_READY = CUDA_ERROR_NOT_READY;
static const char *result_name(Result result) {
  const char *name;
  return cuGetErrorName(result, &name) ? "an error that CUDA does not have" : name;
}

//: start enter_thread context
static CUcontext context;
static void enter_thread() { SET_UP(cuCtxSetCurrent(context)); }
static void start() {
  SET_UP(cuInit(0));
  SET_UP(cuDevicePrimaryCtxRetain(&context, 0));
  enter_thread();
}

//: load_kernels
static CUmodule load_kernels(const char *entries) {
  int major;
  SET_UP(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  char *ptx = (char *)malloc(strlen(entries) + 100);
  int target = major >= 9 ? 90 : major >= 7 ? 70 : 50;
  sprintf(ptx, ".version 8.1\n.target sm_%d\n.address_size 64\n%s", target, entries);
  CUmodule module;
  SET_UP(cuModuleLoadData(&module, ptx));
  return module;
}

//: device_memory
static Value device_memory(size_t size) {
  CUdeviceptr address;
  SET_UP(cuMemAlloc(&address, size));
  SET_UP(cuMemsetD8(address, 0, size));
  return address;
}

//: capture_of
struct Capture { Graph graph; Node last; };
static Capture capture_of(CUstream stream) {
  CUstreamCaptureStatus status;
  Graph graph = nullptr;
  const Node *nodes = nullptr;
  const CUgraphEdgeData *edge_data;
  size_t count = 0;
  cuStreamGetCaptureInfo_v3(stream, &status, nullptr, &graph, &nodes, &edge_data, &count);
  return {graph, count ? nodes[0] : nullptr};
}
