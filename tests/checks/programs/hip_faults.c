// Mistakes with HIP graphs that need no kernel. usage: hip_faults CASE
// A case's first line says what `check` must report first, and `culprit` marks the lines to show.
#include <hip/hip_runtime_api.h>
#include <pthread.h>
#include <string.h>

static hipStream_t s, side;
static hipEvent_t event;
static void *x, *y;
static char *host;

static void begin(hipStreamCaptureMode mode) {
  hipStreamBeginCapture(s, mode);
  hipMemcpyAsync(y, x, 64, hipMemcpyDeviceToDevice, s);
}
static hipGraphExec_t end(void) {
  hipGraph_t graph = NULL;
  hipGraphExec_t exec = NULL;
  if (!hipStreamEndCapture(s, &graph)) hipGraphInstantiateWithFlags(&exec, graph, 0);
  return exec;
}
static hipGraphExec_t copying(void) {
  begin(hipStreamCaptureModeGlobal);
  return end();
}
static void on_other_thread(void *(*work)(void *)) {
  pthread_t thread;
  pthread_create(&thread, NULL, work, NULL);
  pthread_join(thread, NULL);
}
static void *synchronize(void *unused) { return hipDeviceSynchronize(), unused; }
static void *finish(void *unused) { return end(), unused; }

#define CASE(name) if (!strcmp(argv[1], #name))

int main(int count, char **argv) {
  if (count != 2) return 64;
  hipStreamCreateWithFlags(&s, hipStreamNonBlocking);
  hipStreamCreateWithFlags(&side, hipStreamNonBlocking);
  hipEventCreate(&event);
  hipMalloc(&x, 4096);
  hipMalloc(&y, 4096);
  hipHostMalloc((void **)&host, 4096, 0);

  CASE(malloc_during_capture) {  // error capture-invalidated
    begin(hipStreamCaptureModeGlobal);
    hipMalloc(&y, 64);  // culprit
    hipMemsetAsync(x, 1, 64, s);
    end();
  }
  CASE(other_thread_device_sync) {  // error capture-invalidated
    begin(hipStreamCaptureModeThreadLocal);
    on_other_thread(synchronize);
    end();
  }
  CASE(blocking_copy_during_capture) {  // error capture-invalidated
    begin(hipStreamCaptureModeGlobal);
    hipMemcpy(host, x, 64, hipMemcpyDeviceToHost);  // culprit
    end();
  }
  CASE(captured_event_queried) {  // error capture-invalidated
    begin(hipStreamCaptureModeGlobal);
    hipEventRecord(event, s);  // culprit
    hipEventQuery(event);      // culprit
    end();
  }
  CASE(end_on_other_thread) {  // error capture-wrong-thread
    begin(hipStreamCaptureModeGlobal);  // culprit
    on_other_thread(finish);
  }
  CASE(unjoined_side_stream) {  // error capture-unjoined
    begin(hipStreamCaptureModeGlobal);
    hipEventRecord(event, s);
    hipStreamWaitEvent(side, event, 0);  // culprit
    hipMemsetAsync(x, 1, 64, side);      // culprit
    end();
  }
  CASE(begin_twice) {  // error call-failed
    begin(hipStreamCaptureModeGlobal);
    hipStreamBeginCapture(s, hipStreamCaptureModeGlobal);  // culprit
    end();
  }
  CASE(begin_on_null_stream) {  // error call-failed
    hipStreamBeginCapture(NULL, hipStreamCaptureModeGlobal);  // culprit
  }
  CASE(end_without_begin) {  // error call-failed
    end();
  }
  CASE(alloc_node_relaunched_without_free) {  // error graph-memory
    void *p;
    begin(hipStreamCaptureModeGlobal);
    hipMallocAsync(&p, 4096, s);  // culprit
    hipGraphExec_t exec = end();
    hipGraphLaunch(exec, s);
    hipStreamSynchronize(s);
    hipGraphLaunch(exec, s);  // culprit
  }
  CASE(source_freed_and_reused) {  // error stale-pointer
    hipGraphExec_t exec = copying();
    hipFree(x);  // culprit
    hipMalloc(&x, 4096);
    hipGraphLaunch(exec, s);  // culprit
  }
  CASE(fill_escapes_capture) {  // error escaped-capture
    begin(hipStreamCaptureModeGlobal);
    hipMemsetAsync(x, 1, 64, side);  // culprit
    end();
  }
  CASE(upload_on_other_stream) {  // error unordered-launch
    hipGraphExec_t exec = copying();
    hipMemcpyAsync(x, host, 64, hipMemcpyHostToDevice, side);  // culprit
    hipGraphLaunch(exec, s);                                   // culprit
  }
  CASE(staging_overwritten) {  // error host-overwrite
    hipGraphExec_t exec = copying();
    for (int step = 0; step < 3; step++) {
      host[0] = (char)step;
      hipMemcpyAsync(x, host, 64, hipMemcpyDefault, s);  // culprit
      hipGraphLaunch(exec, s);
    }
  }
  CASE(healthy_upload_and_read_back) {
    hipGraphExec_t exec = copying();
    for (int step = 0; step < 3; step++) {
      host[0] = (char)step;
      hipMemcpyAsync(x, host, 64, hipMemcpyHostToDevice, side);
      hipEventRecord(event, side);
      hipStreamWaitEvent(s, event, 0);
      hipGraphLaunch(exec, s);
      hipMemcpyWithStream(host + 64, y, 64, hipMemcpyDeviceToHost, s);
    }
  }
  CASE(healthy_alloc_and_free_nodes) {
    void *p;
    begin(hipStreamCaptureModeGlobal);
    hipMallocAsync(&p, 4096, s);
    hipFreeAsync(p, s);
    hipGraphExec_t exec = end();
    for (int step = 0; step < 3; step++) hipGraphLaunch(exec, s);
  }
  return hipDeviceSynchronize() != hipSuccess;
}
