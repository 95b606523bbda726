// The program and the libraries that it has loaded.
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <unwind.h>

#include "pack.h"

typedef struct {
  uintptr_t start, size, bias;
  const char *path;   // empty for the program, and NULL for an address that is in no object
  void *thread_data;  // the asking thread's block of its thread-local storage
  size_t thread_data_size;
} Object;

static inline bool holds(const Object *object, const void *address) {
  return (uintptr_t)address - object->start < object->size;
}

Object object_at(const void *address);
// Each path with its zero byte.
Pack loaded_paths(void);
// A handle that keeps the library holding `address` loaded, until it is closed.
void *library_of(const void *address);
bool is_own_code(const void *address);

// Visits the calling thread's native frames, innermost first.
void each_frame(_Unwind_Trace_Fn visit, void *state);
