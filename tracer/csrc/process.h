// What the recorder keeps for the process and for each thread, and how that survives a fork.
#pragma once
#include <stdbool.h>

#include "journal.h"
#include "locks.h"
#include "table.h"

#define EXPORT __attribute__((visibility("default")))

enum Trigger { ON_NAN = 1, ON_FAULT = 2 };

// What `record` asked for, through the environment.
typedef struct {
  const char *journal_prefix, *run_id;
  uint64_t loaded_at;  // Unix time in nanoseconds
  bool memory, values;
  bool timing;
  const char *cupti_paths;    // to try in turn, with colons between
  unsigned trigger;           // a set of Trigger flags
  const char *scaler_kernel;  // part of the name of a loss scaler's test for overflows
  uint64_t memory_limit, every;
  uint64_t keep;                  // the journal's largest size in bytes, or 0 for no limit
  uint64_t small_copy;            // the longest copy whose bytes are recorded
  const char *graphs, *launches;  // inclusive ranges, as in "1-1,5-9"
} Settings;
const Settings *settings(void);
// The same without a call, for code that runs inside a recorded one.
extern Settings chosen;
// The variable GRAPHREEL_<name>, or 0 or NULL. Read it early, before the program can change it.
uint64_t setting_number(const char *name);
const char *setting_text(const char *name);

enum { MAX_ARGUMENT_BYTES = 32 << 10, MAX_AWAITED = 16 };

// A small copy into pinned memory, whose bytes are there once the thread has waited for it.
typedef struct {
  uint64_t address, host, size, start, stream, event;
} Awaited;

typedef struct {
  // The frame of the recorded call that the thread is in, where nothing more is recorded.
  const void *busy;
  int *error_number;  // its errno
  Cursor cursor;
  Table stacks;
  size_t cached_frames;
  struct NativeStack *last_stack, *all_stacks;
  Table kernels;
  uint64_t kernel_generation;
  size_t argument_size;
  _Alignas(8) char arguments[MAX_ARGUMENT_BYTES];
  Awaited awaited[MAX_AWAITED];
  size_t awaited_made;
  uint64_t stack_start, stack_end;  // 0 until a node may point there
} Thread;

extern __thread Thread *current_thread;
Thread *start_thread(void);

// How many forks lie between the first process and this one. A child has a journal of its own, so
// it must define again whatever an earlier generation defined.
extern unsigned fork_generation;
