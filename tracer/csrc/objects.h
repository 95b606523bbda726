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
  const char *build_id;  // the linker's hash of the file, if it has one
  size_t build_id_size;
} Object;

static inline bool holds(const Object *object, const void *address) {
  return (uintptr_t)address - object->start < object->size;
}

Object object_at(const void *address);
// process_definitions.c. Says in the journal, once, which file the object was loaded from, so that
// a rebuilt one is not taken for it. Returns the file's path, or NULL.
const char *define_binary(const Object *object);
// Each path with its zero byte.
Pack loaded_paths(void);
// A handle that keeps the library holding `address` loaded, until it is closed.
void *library_of(const void *address);
bool is_own_code(const void *address);

// Visits the calling thread's native frames, innermost first.
void each_frame(_Unwind_Trace_Fn visit, void *state);
