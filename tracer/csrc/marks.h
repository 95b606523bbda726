// Calls that come from no GPU runtime: blocks of a framework's allocator, ranges and marks.
#pragma once
#include "scopes.h"

enum { MAX_MARK_TEXT = 1024 };

// Each operation takes the members that are its fields.
typedef struct {
  const char *text;
  uint64_t value, flags, address, size;
  int device;
  const TensorView *tensor;
  uint32_t stack;  // if it is not the thread's present one
} Mark;

void record_mark(enum Symbol symbol, enum Operation operation, Mark mark,
                 const uintptr_t *return_slot);
// Unique in the process, among the ranges of every library.
uint64_t new_range_id(void);
