#include "clock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "locks.h"

enum { CALIBRATION_NS = 20000000, STEADY_TICKS = 2000, VALID_TICKS = 1 << 21, MARGIN = 2048 };

Clock shared_clock;

typedef struct {
  uint64_t time, ticks;
  bool is_steady;  // the thread was not interrupted between the two
} Reading;

static Reading read_clock(clockid_t clock) {
  struct timespec now;
  uint64_t before = read_cycle_counter();
  clock_gettime(clock, &now);
  instruction_fence();
  uint64_t ticks = read_cycle_counter();
  return (Reading){now.tv_sec * 1000000000ull + now.tv_nsec, ticks, ticks - before < STEADY_TICKS};
}

// The kernel lists the counter only while it is steady, and agrees between processors.
static bool is_counter_reliable(void) {
  WITHOUT_CANCELLATION;
  const char *counter = CYCLE_COUNTER_NAME;
  if (!counter) return false;
  char names[256] = "";
  int error_number = errno;
  int file = open("/sys/devices/system/clocksource/clocksource0/available_clocksource",
                  O_RDONLY | O_CLOEXEC);
  bool is_listed = file >= 0 && read(file, names, sizeof names - 1) > 0 && strstr(names, counter);
  if (file >= 0) close(file);
  errno = error_number;
  return is_listed;
}

static void raise_offset(Reading now) {
  int64_t wanted = now.time - scaled(now.ticks), offset = shared_clock.offset;
  while (offset < wanted && !atomic_compare_exchange_weak(&shared_clock.offset, &offset, wanted));
  shared_clock.adjusted_at = now.ticks;
}

// One thread at a time takes a step, and no other waits for it.
static void calibrate(uint64_t time) {
  static _Atomic uint64_t due;
  static Reading first;
  uint64_t was_due = due;
  if (time < was_due || !atomic_compare_exchange_strong(&due, &was_due, UINT64_MAX)) return;
  if (!was_due && !is_counter_reliable()) return;
  // The raw clock is not slewed.
  Reading raw = read_clock(CLOCK_MONOTONIC_RAW), now = read_clock(CLOCK_MONOTONIC);
  if (!first.is_steady) first = raw;
  if (raw.ticks <= first.ticks || !raw.is_steady || !now.is_steady) {
    due = now.time + CALIBRATION_NS;
    return;
  }
  uint64_t scale = ((unsigned __int128)(raw.time - first.time) << 32) / (raw.ticks - first.ticks);
  shared_clock.scale = scale - scale / MARGIN;
  shared_clock.offset = INT64_MIN;
  raise_offset(now);
  shared_clock.valid_ticks = VALID_TICKS;
}

uint64_t unix_time(void) { return read_clock(CLOCK_REALTIME).time; }

uint64_t adjust_clock(void) {
  Reading now = read_clock(CLOCK_MONOTONIC);
  if (!shared_clock.valid_ticks) return calibrate(now.time), now.time;
  raise_offset(now);
  return scaled(now.ticks) + shared_clock.offset;
}
