// An open capture forbids some of the recorder's own calls, unless the thread is relaxed.
#pragma once
#include "call.h"

typedef struct {
  const Runtime *runtime;
  int mode;
} CaptureMode;

static inline CaptureMode relax_capture_mode(const Runtime *runtime) {
  CaptureMode before = {runtime, CUDA_CAPTURE_MODE_RELAXED};
  if (!ASK(runtime, exchange_capture_mode, &before.mode)) before.runtime = NULL;
  return before;
}

static inline void restore_capture_mode(CaptureMode *before) {
  if (before->runtime) QUERY(before->runtime, exchange_capture_mode, &before->mode);
}

// Until the end of the block.
#define WITH_RELAXED_CAPTURE_MODE(runtime) \
  __attribute__((cleanup(restore_capture_mode))) CaptureMode before = relax_capture_mode(runtime)
