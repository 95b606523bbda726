// usage: scope_limits LIMIT COUNT. Runs scopes.c alone with that many, and prints its first note.
#include <stdarg.h>
#include <stdio.h>

#include "scopes.c"

Settings chosen;
unsigned fork_generation;
atomic_bool journal_stopped;
__thread Thread *current_thread;
const OperationInfo operations[OPERATION_COUNT];

static TensorView tensors[1000];
static Thread thread;

void note(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vprintf(format, arguments);
  va_end(arguments);
  exit(0);
}

static void make_calls(int count) {
  static uint8_t field_indices[FIELD_COUNT] = {[F_tensors] = 1};
  begin_op(&thread, "");
  while (count--) scope_before(&(Call){.thread = &thread, .field_indices = field_indices});
}

static void end_op_after_chunks(int count) {
  make_calls(1);
  current_thread = &thread;
  thread.cursor.file_offset += count - 1;
  add_tensor(tensors);
  end_op(&thread);
}

int main(int argument_count, char **arguments) {
  static char names[2 * MAX_TEXT];
  const char *limit = arguments[1];
  int count = atoi(arguments[2]);
  op_stack = calloc(1, sizeof *op_stack);
  if (!strcmp(limit, "tensors")) graphreel_describe_kernel("", "", tensors, count);
  if (!strcmp(limit, "names")) graphreel_describe_kernel("", memset(names, 'x', count), tensors, 0);
  if (!strcmp(limit, "calls")) make_calls(count);
  if (!strcmp(limit, "chunks")) end_op_after_chunks(count);
  if (!strcmp(limit, "depth"))
    while (count--) begin_op(&thread, "");
  return 0;
}
