// A framework's library, linked to a HIP runtime of its own choosing.
#include <hip/hip_runtime_api.h>

// HIP refuses a stream that another copy of it made, so this fails if calls go to the wrong one.
int work(size_t size) {
  hipStream_t stream;
  hipGraph_t graph;
  void *address;
  unsigned flags;
  return hipMalloc(&address, size) || hipStreamCreate(&stream) ||
         hipStreamGetFlags(stream, &flags) || hipStreamBeginCapture(stream, 0) ||
         hipMemsetAsync(address, 0, size, stream) || hipStreamEndCapture(stream, &graph);
}
