// --timing measures a few launches of each executable graph. It has two ways to do so.
#pragma once
#include "exec_copies.h"
#include "pack.h"

// timing_twins.c: a twin with a kernel that reads the GPU's clock after each node. Launches that
// are not sampled pay nothing.
typedef struct {
  uint32_t first, capacity, count;  // its part of the timestamps
  Pack plan;  // a TimestampEdge for each pair in which one waits for the other
} TwinTimestamps;

// `format/journal/timestamps.py` reads these. The indices count from the twin's first timestamp.
typedef struct {
  Handle node;  // the kernel, copy or fill between the two, or 0
  uint32_t before, after;
} TimestampEdge;

// These need VALUES_LOCK. After a failure the executable graph has no copy.
bool build_timed_twin(const Runtime *runtime, Exec *exec, TwinTimestamps *timestamps);
// The pinned memory to which a twin copies its timestamps when it has run.
volatile uint64_t *published_timestamps(void);
void forget_timestamp_kernels(void);

// timing_cupti.c, for graphs that cannot have a twin. Once CUPTI is loaded it slows every graph
// launch of the process, by about 0.5 µs for each node.
enum CuptiRole { UNSEEN, SAMPLE, GUARD };
// It sees inside conditional nodes only if it was loaded before their instantiation.
void load_cupti(void);
// Whether CUPTI is on. If so, end_cupti_launch must follow on the same thread.
bool begin_cupti_launch(Call *call, enum CuptiRole role);
void end_cupti_launch(void);
