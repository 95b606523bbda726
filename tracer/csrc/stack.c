// Unwinding takes microseconds, so each stack is unwound once. After that it is recognised by
// reading its return addresses from the places where they were found.
#include "stack.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>
#include <unwind.h>

#include "interpose.h"
#include "pack.h"

enum { MAX_FRAMES = 48, MAX_STACK_ENTRIES = 1 << 20 };

typedef struct {
  const uintptr_t *slot;
  uintptr_t address;
} Frame;

typedef struct NativeStack {
  struct NativeStack *older, *next;
  uint32_t number, count;
  Frame frames[];
} NativeStack;

uint32_t define_stack(const char *kind, Pack *frames) {
  static Table numbers;
  static uint32_t last;
  uint64_t key = hash_text(frames->bytes, frames->size) + fork_generation;
  lock(STACKS_LOCK);
  uint32_t number = table_get(&numbers, key);
  if (!number) {
    table_put(&numbers, key, number = ++last);
    Pack pack = pack_definition(kind, 2);
    pack_number(&pack, number);
    pack_raw(&pack, frames->bytes, frames->size);
    pack_finish(&pack);
  }
  unlock(STACKS_LOCK);
  free(frames->bytes);
  return number;
}

typedef struct {
  const uintptr_t *first_slot;
  uint32_t count;
  Frame frames[MAX_FRAMES];
} Unwinding;

READS_THE_STACK static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *state) {
  Unwinding *unwinding = state;
  Frame frame = {(const uintptr_t *)_Unwind_GetCFA(context) - 1, _Unwind_GetIP(context)};
  if (!unwinding->count && frame.slot != unwinding->first_slot) return _URC_NO_REASON;
  // A frame that a signal interrupted has no return address on the stack.
  if (!frame.address || *frame.slot != frame.address) return _URC_END_OF_STACK;
  unwinding->frames[unwinding->count++] = frame;
  return unwinding->count < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static uint32_t define_native(const NativeStack *stack) {
  char *program = realpath("/proc/self/exe", NULL);
  uint32_t first = 0;
  while (first < stack->count && is_own_code(AT(stack->frames[first].address))) first++;
  Pack pack = {0};
  pack_array(&pack, stack->count - first);
  for (uint32_t index = first; index < stack->count; index++) {
    // One byte back lies inside the call instruction, and so on the caller's line.
    uintptr_t address = stack->frames[index].address - 1;
    Object object = object_at(AT(address));
    pack_array(&pack, 2);
    pack_text(&pack, object.path && !*object.path ? program : object.path);
    pack_number(&pack, address - object.bias);
  }
  free(program);
  return define_stack("native_stack", &pack);
}

// The table is a trie. The key of a path of return addresses leads to the next slot to read, or,
// with the low bit set, to the stack that ends there.
__attribute__((noinline)) static NativeStack *unwind(Thread *thread, const uintptr_t *slot) {
  Unwinding unwinding = {.first_slot = slot};
  each_frame(add_frame, &unwinding);
  if (!unwinding.count) unwinding.frames[unwinding.count++] = (Frame){slot, *slot};
  // With alloca the slots move and the walk misses, though the stack is one seen before.
  uint64_t addresses = 0;
  for (uint32_t index = 0; index < unwinding.count; index++)
    addresses = mix(addresses ^ unwinding.frames[index].address);
  NativeStack *stack = allocate(sizeof *stack + unwinding.count * sizeof(Frame));
  if (!stack) return NULL;
  *stack = (NativeStack){thread->all_stacks, NULL, table_get(&thread->stacks, addresses),
                         unwinding.count};
  thread->all_stacks = stack;
  uint64_t key = mix(WORD(slot));
  for (uint32_t index = 0; index < stack->count; index++) {
    stack->frames[index] = unwinding.frames[index];
    key = mix(key ^ stack->frames[index].address);
    bool is_last = index + 1 == stack->count;
    table_put(&thread->stacks, key,
              is_last ? WORD(stack) | 1 : WORD(unwinding.frames[index + 1].slot));
  }
  if (!stack->number) table_put(&thread->stacks, addresses, stack->number = define_native(stack));
  return stack;
}

READS_THE_STACK static bool is_current(const NativeStack *stack, const uintptr_t *slot) {
  if (!stack || stack->frames[0].slot != slot) return false;
  for (const Frame *frame = stack->frames; frame < stack->frames + stack->count; frame++)
    if (*frame->slot != frame->address) return false;
  return true;
}

READS_THE_STACK static NativeStack *look_up(const Thread *thread, const uintptr_t *slot) {
  for (uint64_t key = mix(WORD(slot));;) {
    key = mix(key ^ *slot);
    uint64_t next = table_get(&thread->stacks, key);
    if (!next || next & 1) return AT(next & ~1ull);
    slot = AT(next);
  }
}

uint32_t current_stack(Thread *thread, const uintptr_t *slot) {
  if (thread->stacks.used + thread->stacks_made > MAX_STACK_ENTRIES) forget_stacks(thread);
  uint32_t python = python_stack(thread);
  if (python) return python;
  // A program repeats itself, so the best guess is the stack that followed the last one before.
  NativeStack *last = thread->last_stack, *stack = last ? last->next : NULL;
  if (!is_current(stack, slot) && !(stack = look_up(thread, slot))) {
    stack = unwind(thread, slot);
    thread->stacks_made += MAX_FRAMES;
  }
  if (last) last->next = stack;
  thread->last_stack = stack;
  return stack ? stack->number : 0;
}

void forget_stacks(Thread *thread) {
  for (NativeStack *older; thread->all_stacks; thread->all_stacks = older) {
    older = thread->all_stacks->older;
    free(thread->all_stacks);
  }
  thread->last_stack = NULL;
  table_clear(&thread->stacks);
  thread->stacks_made = 0;
}
