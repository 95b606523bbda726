// Unwinding takes microseconds, so each stack is unwound once. After that it is recognised by
// reading its return addresses from the slots where they were found.
#include "stack.h"

#include <stdlib.h>

#include "interpose.h"
#include "pack.h"

enum { MAX_CACHE_ENTRIES = 1 << 20 };

typedef struct {
  const uintptr_t *slot;
  uintptr_t stored;  // the return address, as the slot holds it
} Frame;

typedef struct NativeStack {
  struct NativeStack *older, *next;
  uint32_t number, count;
  Frame frames[];
} NativeStack;

uint32_t define_stack(const char *kind, Pack *frames, size_t count) {
  static Table numbers;
  static uint32_t last;
  if (count >= MAX_STACK_FRAMES)
    note("only the innermost %d frames of a stack are recorded", MAX_STACK_FRAMES);
  uint64_t key = hash_text(frames->bytes, frames->size) + fork_generation;
  lock(STACKS_LOCK);
  uint32_t number = table_get(&numbers, key);
  if (!number) {
    table_put(&numbers, key, number = ++last);
    Pack pack = pack_definition(kind, 2);
    pack_number(&pack, number);
    pack_array(&pack, count);
    pack_raw(&pack, frames->bytes, frames->size);
    pack_finish(&pack);
  }
  unlock(STACKS_LOCK);
  free(frames->bytes);
  return number;
}

typedef struct {
  const uintptr_t *first_slot;
  Callee callee;
  uint32_t count;
  Pack frames, addresses;
} Unwinding;

READS_THE_STACK static void add_frame(Unwinding *unwinding, const uintptr_t *slot,
                                      uintptr_t address) {
  pack_raw(&unwinding->frames, &(Frame){slot, *slot}, sizeof(Frame));
  pack_raw(&unwinding->addresses, &address, sizeof address);
  unwinding->count++;
}

static _Unwind_Reason_Code visit_frame(struct _Unwind_Context *context, void *state) {
  Unwinding *unwinding = state;
  const uintptr_t *slot = find_return_slot(context, &unwinding->callee);
  if (!unwinding->count && slot != unwinding->first_slot) return _URC_NO_REASON;
  if (!slot) return _URC_END_OF_STACK;
  add_frame(unwinding, slot, _Unwind_GetIP(context));
  return unwinding->count < MAX_STACK_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static uint32_t define_native(const uintptr_t *addresses, uint32_t count) {
  while (count && is_own_code(AT(*addresses))) addresses++, count--;
  Pack pack = {0};
  Object object = {0};
  const char *path = NULL;
  for (uint32_t index = 0; index < count; index++) {
    // One byte back lies inside the call instruction, and so on the caller's line.
    uintptr_t address = addresses[index] - 1;
    if (!holds(&object, AT(address))) {
      object = object_at(AT(address));
      path = define_binary(&object);
    }
    pack_array(&pack, 2);
    pack_text(&pack, path);
    pack_number(&pack, address - object.bias);
  }
  return define_stack("native_stack", &pack, count);
}

// The table is a trie. The key of a path of return addresses leads to the next slot to read, or,
// with the low bit set, to the stack that ends there.
static NativeStack *cache_stack(Thread *thread, const Unwinding *unwinding) {
  const Frame *frames = (const Frame *)unwinding->frames.bytes;
  const uintptr_t *addresses = (const uintptr_t *)unwinding->addresses.bytes;
  // With alloca the slots move and the walk misses, though the stack is one seen before.
  uint64_t address_key = hash_text(unwinding->addresses.bytes, unwinding->addresses.size);
  NativeStack *stack = allocate(sizeof *stack + unwinding->frames.size);
  if (!stack) return NULL;
  *stack = (NativeStack){thread->all_stacks, NULL, table_get(&thread->stacks, address_key),
                         unwinding->count};
  thread->all_stacks = stack;
  thread->cached_frames += stack->count;
  uint64_t key = mix(WORD(frames->slot));
  for (uint32_t index = 0; index < stack->count; index++) {
    stack->frames[index] = frames[index];
    key = mix(key ^ frames[index].stored);
    bool is_last = index + 1 == stack->count;
    table_put(&thread->stacks, key, is_last ? WORD(stack) | 1 : WORD(frames[index + 1].slot));
  }
  if (!stack->number)
    table_put(&thread->stacks, address_key, stack->number = define_native(addresses, stack->count));
  return stack;
}

__attribute__((noinline)) static NativeStack *unwind(Thread *thread, const uintptr_t *slot) {
  Unwinding unwinding = {.first_slot = slot};
  each_frame(visit_frame, &unwinding);
  if (!unwinding.count) add_frame(&unwinding, slot, *slot);
  // If memory ran out, the lists are short and the recording has stopped.
  NativeStack *stack = journal_stopped ? NULL : cache_stack(thread, &unwinding);
  free(unwinding.frames.bytes);
  free(unwinding.addresses.bytes);
  return stack;
}

READS_THE_STACK static bool is_current(const NativeStack *stack, const uintptr_t *slot) {
  if (!stack || stack->frames[0].slot != slot) return false;
  for (const Frame *frame = stack->frames; frame < stack->frames + stack->count; frame++)
    if (*frame->slot != frame->stored) return false;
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
  if (thread->stacks.used + thread->cached_frames > MAX_CACHE_ENTRIES) forget_stacks(thread);
  uint32_t python = python_stack(thread);
  if (python) return python;
  // A program repeats itself, so the best guess is the stack that followed the last one before.
  NativeStack *last = thread->last_stack, *stack = last ? last->next : NULL;
  if (!is_current(stack, slot) && !(stack = look_up(thread, slot))) stack = unwind(thread, slot);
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
  thread->cached_frames = 0;
}
