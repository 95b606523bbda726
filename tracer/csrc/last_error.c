// HIP keeps each thread's last error for hipGetLastError, and the recorder's own calls would clear
// or replace it. No call sets it, so it is put back where HIP keeps it.
#include <stdlib.h>

#include "objects.h"
#include "runtime.h"
#include "table.h"

// It is the word of HIP's thread-local storage that holds the error, and is zero once that is read.
static int *find_last_error(const Runtime *runtime, int error) {
  Object library = object_at(runtime->peek_last_error);
  int *words = library.thread_data, *address = NULL;
  size_t count = words ? library.thread_data_size / sizeof *words : 0;
  bool is_there = false;
  for (size_t index = 0; index < count; index++) is_there |= words[index] == error;
  int *before = is_there ? duplicate(words, count * sizeof *words) : NULL;
  if (!before) return NULL;
  runtime->take_last_error();
  for (size_t index = 0; index < count; index++)
    if (before[index] == error && !words[index]) address = words + index;
  free(before);
  return address;
}

LastError save_last_error(const Runtime *runtime) {
  int error = runtime->peek_last_error();
  return (LastError){error, error ? find_last_error(runtime, error) : NULL};
}

void restore_last_error(const Runtime *runtime, LastError saved, bool own_call_failed) {
  if (own_call_failed) runtime->take_last_error();
  if (saved.address) *saved.address = saved.error;
}
