#include "value_batches.h"

#include "call.h"
#include "value_driver.h"

// Only one lane at a time has a batch, so that a call needs to look in one place.
static Lane *_Atomic batching_lane;
static const Runtime *batching_runtime;

void flush_lane(const Runtime *runtime, Lane *lane) {
  if (!lane->deferred_count) return;
  if (!probe_after(lane, (Probe){.ticket = lane->ticket}, lane->deferred, lane->deferred_count,
                   launch_probe, (void *)runtime))
    lane->ticket -= lane->deferred_count;
  lane->deferred_count = 0;
  batching_lane = NULL;
}

static bool overlap(const Buffer *one, const Buffer *other) {
  return one->address < other->address + other->size && other->address < one->address + one->size;
}

void flush_if_overwritten(const Runtime *runtime, Lane *lane, const Buffer *buffers, size_t count) {
  bool must_flush = lane->deferred_count + count > BUFFERS_PER_PROBE;
  for (const Buffer *buffer = buffers; buffer < buffers + count; buffer++)
    for (size_t index = 0; index < lane->deferred_count; index++)
      must_flush |= overlap(buffer, &lane->deferred[index]) || buffer->flags & IS_CUT;
  if (must_flush) flush_lane(runtime, lane);
}

bool defer_probe(const Runtime *runtime, Lane *lane, const Buffer *buffers, size_t count) {
  Lane *none = NULL;
  batching_runtime = runtime;
  // No other thread could launch on this thread's own default stream.
  if (lane->thread || count > BUFFERS_PER_PROBE || needs_shadow(buffers, count)) return false;
  if (batching_lane != lane && !atomic_compare_exchange_strong(&batching_lane, &none, lane))
    return false;
  memcpy(lane->deferred + lane->deferred_count, buffers, count * sizeof *buffers);
  lane->deferred_count += count, lane->ticket += count;
  return true;
}

void flush_other_stream(Handle stream) {
  Lane *lane = batching_lane;
  if (!lane) return;
  Handle context = current_context(batching_runtime);
  if ((lane->stream == stream && lane->context == context) || !retake_lane(lane)) return;
  bool is_pushed = lane->context != context && !driver.cuCtxPushCurrent_v2(lane->context);
  flush_lane(batching_runtime, lane);
  if (is_pushed) driver.cuCtxPopCurrent_v2(&context);
  release_lane(lane);
}
