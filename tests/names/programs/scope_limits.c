// usage: scope_limits TENSORS CALLS. Runs scopes.c alone, and prints its notes.
#include <stdarg.h>
#include <stdio.h>

#include "scopes.c"

Settings chosen;
unsigned fork_generation;

void note(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vprintf(format, arguments);
  va_end(arguments);
  exit(0);
}

int main(int count, char **arguments) {
  static TensorView tensors[1000];
  static Thread thread;
  static uint8_t field_indices[FIELD_COUNT] = {[F_tensors] = 1};
  op_stack = calloc(1, sizeof *op_stack);
  graphreel_describe_kernel("", "", tensors, atoi(arguments[1]));
  op_stack->ops[op_stack->depth++].name = "";
  for (int left = atoi(arguments[2]); left; left--)
    scope_before(&(Call){.thread = &thread, .field_indices = field_indices});
  return 0;
}
