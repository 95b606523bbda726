// What the recorder keeps for the process and for each thread, and how that survives a fork.
#pragma once
#include <stdbool.h>

#include "journal.h"
#include "table.h"

#define EXPORT __attribute__((visibility("default")))

// In the order in which they may nest. None is held while the program's own call runs, and none
// while the dynamic linker does, since it may be running a constructor that calls the driver.
enum Lock {
  SNAPSHOT_LOCK,
  CONTENTS_LOCK,
  KERNELS_LOCK,
  REGIONS_LOCK,
  NOTES_LOCK,
  JOURNAL_LOCK,
  OBJECTS_LOCK,
  LOCK_COUNT
};
void lock(enum Lock which);
void unlock(enum Lock which);

// What `record` asked for, through the environment.
typedef struct {
  const char *journal_prefix;
  bool memory;
  uint64_t memory_limit, every;
  const char *graphs, *launches;  // inclusive ranges, as in "1-1,5-9"
} Settings;
const Settings *settings(void);

enum { RECENT_STACKS = 32, MAX_ARGUMENT_BYTES = 32 << 10 };

typedef struct {
  bool busy;  // inside the recorder or a recorded call, where nothing more is recorded
  Cursor cursor;
  Table stacks;
  size_t stacks_made;
  struct NativeStack *recent_stacks[RECENT_STACKS], *all_stacks;
  Table kernels;
  uint64_t kernel_generation;
  size_t argument_size;
  _Alignas(8) char arguments[MAX_ARGUMENT_BYTES];
} Thread;

extern __thread Thread *current_thread;
Thread *start_thread(void);

// How many forks lie between the first process and this one. A child has a journal of its own, so
// it must define again whatever an earlier generation defined.
extern unsigned fork_generation;
