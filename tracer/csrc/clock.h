// Nanoseconds of the monotonic clock, to within a microsecond, from the processor's counter.
// Reading that directly takes half as long as clock_gettime.
#pragma once
#include <stdatomic.h>
#include <stdint.h>

#include "cpu.h"

// The time is ticks × scale + offset. The scale is a little too low and the offset only ever
// rises, so that time never runs backwards, within a thread or between two.
typedef struct {
  _Alignas(64) _Atomic uint64_t scale, adjusted_at, valid_ticks;
  _Atomic int64_t offset;
} Clock;
extern Clock shared_clock;

uint64_t adjust_clock(void);
// In nanoseconds.
uint64_t unix_time(void);

static inline uint64_t scaled(uint64_t ticks) {
  return (unsigned __int128)ticks * shared_clock.scale >> 32;
}

static inline uint64_t time_at(uint64_t ticks) {
  if (ticks - shared_clock.adjusted_at >= shared_clock.valid_ticks) return adjust_clock();
  return scaled(ticks) + shared_clock.offset;
}

// It may be read before the instructions ahead of it have finished.
static inline uint64_t clock_early(void) { return time_at(read_cycle_counter()); }

static inline uint64_t clock_now(void) {
  instruction_fence();
  return clock_early();
}
