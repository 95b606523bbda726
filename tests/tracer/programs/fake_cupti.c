// Just enough of CUPTI to test --timing on the fake driver, with the real header's records.
// Node i of a graph takes 1,000 * (i + 1) ns. Records wait in a buffer until they are flushed.
#include <cupti_activity.h>
#include <stdlib.h>
#include <time.h>

static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static CUgraphExec asked_about;
static uint32_t correlation;
static uint8_t *buffer;
static size_t size, used;

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc requests,
                                           CUpti_BuffersCallbackCompleteFunc completes) {
  return request = requests, complete = completes, CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphExecId(CUgraphExec executable, uint32_t *id) {
  return asked_about = executable, *id = 7, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  return getenv("FAKE_OTHER_PROFILER") ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED : 0;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  if (kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL || getenv("FAKE_OTHER_PROFILER")) return 0;
  size_t most_records, nodes = *(size_t *)asked_about;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  uint64_t time = now.tv_sec * 1000000000ull + now.tv_nsec;
  if (!buffer) request(&buffer, &size, &most_records);
  correlation++;
  for (size_t node = 0; node < nodes; node++, used += sizeof(CUpti_ActivityKernel10)) {
    uint64_t start = time;
    *(CUpti_ActivityKernel10 *)(buffer + used) = (CUpti_ActivityKernel10){
        .kind = kind, .start = start, .end = time += 1000 * (node + 1), .gridX = node + 1,
        .correlationId = correlation, .graphId = 7, .graphNodeId = 7ull << 32 | node};
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  if (buffer) complete(NULL, 0, buffer, size, used);
  return buffer = NULL, used = 0, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *records, size_t valid, CUpti_Activity **record) {
  uint8_t *next = *record ? (uint8_t *)*record + sizeof(CUpti_ActivityKernel10) : records;
  return *record = (CUpti_Activity *)next, next < records + valid ? 0 : CUPTI_ERROR_MAX_LIMIT_REACHED;
}
