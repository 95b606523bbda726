//: Result
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#define API(name) hip##name
using Result = hipError_t;
using Event = hipEvent_t;
using Graph = hipGraph_t;
using Node = hipGraphNode_t;
static const Result OK = hipSuccess, NOT_READY = hipErrorNotReady;
static const char *result_name(Result result) {
  return (int)result < 0 ? "an error that HIP does not have" : hipGetErrorName(result);
}

//: start enter_thread
static void enter_thread() { SET_UP(hipSetDevice(0)); }
static void start() {
  SET_UP(hipInit(0));
  enter_thread();
}

//: load_kernels
static hipModule_t load_kernels(const char *source) {
  hiprtcProgram program;
  size_t size;
  if (hiprtcCreateProgram(&program, source, "kernels.hip", 0, nullptr, nullptr) ||
      hiprtcCompileProgram(program, 0, nullptr) || hiprtcGetCodeSize(program, &size))
    puts("cannot set up: hiprtc did not compile the kernels"), exit(2);
  char *code = (char *)malloc(size);
  hiprtcGetCode(program, code);
  hipModule_t module;
  SET_UP(hipModuleLoadData(&module, code));
  return module;
}

//: device_memory
static Value device_memory(size_t size) {
  void *address;
  SET_UP(hipMalloc(&address, size));
  SET_UP(hipMemset(address, 0, size));
  return address;
}

//: capture_of
struct Capture { Graph graph; Node last; };
static Capture capture_of(hipStream_t stream) {
  hipStreamCaptureStatus status;
  unsigned long long id;
  Graph graph = nullptr;
  const Node *nodes = nullptr;
  size_t count = 0;
  (void)hipStreamGetCaptureInfo_v2(stream, &status, &id, &graph, &nodes, &count);
  return {graph, count ? nodes[0] : nullptr};
}
