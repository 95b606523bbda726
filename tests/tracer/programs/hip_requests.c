// Answers requests with a graph that copies them, and waits for each answer in another way.
#include <hip/hip_runtime_api.h>

int main(void) {
  hipStream_t stream;
  hipEvent_t done;
  hipGraph_t graph;
  hipGraphExec_t executable;
  int *in, *out, *pinned, pageable;
  hipStreamCreate(&stream), hipEventCreate(&done);
  hipMalloc((void **)&in, 4), hipMalloc((void **)&out, 4), hipHostMalloc((void **)&pinned, 12, 0);
  hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal);
  hipMemcpyAsync(out, in, 4, hipMemcpyDeviceToDevice, stream);
  hipMemcpyAsync(in, pinned, 4, hipMemcpyHostToDevice, stream);
  hipMemcpyAsync(pinned + 1, in, 4, hipMemcpyDeviceToHost, stream);
  hipStreamEndCapture(stream, &graph);
  hipGraphInstantiateWithFlags(&executable, graph, 0);
  for (int request = 1; request <= 6; request++) {
    *pinned = 100 * request;
    hipMemcpy(in, &request, 4, hipMemcpyDefault);
    hipGraphLaunch(executable, stream);
    hipMemcpyAsync(pinned + 2, out, 4, hipMemcpyDefault, stream);
    if (request % 3 == 0) hipStreamSynchronize(stream);
    if (request % 3 == 1) hipDeviceSynchronize();
    if (request % 3 == 2) hipEventRecord(done, stream), hipEventSynchronize(done);
    hipMemcpy(&pageable, out, 4, hipMemcpyDefault);
    if (pageable != request || pinned[1] != *pinned || pinned[2] != request) return 1;
  }
  return 0;
}
