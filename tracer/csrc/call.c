#include "call.h"

#include <signal.h>

#include "pack.h"
#include "parts.h"
#include "stack.h"
#include "trigger.h"

enum { LENGTH_BITS = 24, AHEAD = 512 };

// A nested call lies deeper than the recorded one. One that does not follows a jump out of it, as
// from a signal handler.
static bool has_jumped_out(const Thread *thread, const void *frame) {
  stack_t other;
  return frame >= thread->busy && !sigaltstack(NULL, &other) && !(other.ss_flags & SS_ONSTACK);
}

__attribute__((noinline)) static Thread *prepare_thread(Thread *thread, const void *frame) {
  int error_number = errno;
  if (thread && thread->busy && !has_jumped_out(thread, frame)) return NULL;
  if (thread || (thread = start_thread())) {
    thread->busy = frame;
    thread->error_number = &errno;
    Cursor *cursor = &thread->cursor;
    if (cursor->back - cursor->front < ROOM_FOR_A_CALL && !journal_advance(cursor))
      thread->busy = NULL, thread = NULL;
  }
  errno = error_number;
  return thread;
}

bool call_open(Call *call, enum Vendor vendor, void *real) {
  Thread *thread = current_thread;
  const void *frame = __builtin_frame_address(0);
  if (atomic_load_explicit(&journal_stopped, memory_order_relaxed)) return false;
  bool is_idle = thread && !thread->busy;
  if (is_idle) thread->busy = frame;
  atomic_signal_fence(memory_order_seq_cst);
  if (!is_idle || thread->cursor.back - thread->cursor.front < ROOM_FOR_A_CALL) {
    if (is_idle) thread->busy = NULL;
    if (!(thread = prepare_thread(thread, frame))) return false;
  }
  // The journal's pages are new, so they are in no cache.
  __builtin_prefetch(thread->cursor.front + AHEAD, 1);
  __builtin_prefetch(thread->cursor.back - AHEAD, 1);
  __builtin_prefetch(thread->cursor.back - AHEAD - 64, 1);
  call->thread = thread;
  call->error_number = *thread->error_number;
  call->runtime = runtime_of(vendor, real);
  call->kernel = NULL, call->text = NULL, call->last_node = 0, call->snapshot = NULL;
  return true;
}

void call_enter(Call *call, const uintptr_t *return_slot) {
  if (chosen.trigger) trigger_before(call);
  Chunk *chunk = call->thread->cursor.chunk;
  // The time must be later than whatever the thread has learnt from another. The fence comes first,
  // so that the stack's walk can overlap the real call.
  instruction_fence();
  call->slot->stack = current_stack(call->thread, return_slot);
  call->slot->start = clock_early();
  atomic_store_explicit(&chunk->used, call->slot + 1 - (Slot *)(chunk + 1), memory_order_release);
  *call->thread->error_number = call->error_number;
}

void call_returned(Call *call, int result) {
  call->error_number = errno;
  call->end = clock_early();
  call->result = result;
}

int call_close(Call *call) {
  Thread *thread = call->thread;
  // Otherwise the process has forked during the call, and this is the child.
  if (thread == current_thread) {
    if (!atomic_load_explicit(&journal_header->first_graph_time, memory_order_relaxed) &&
        get(call, F_graph))
      journal_header->first_graph_time = call->end;
    if (call->runtime && !call->result && call->runtime->described != fork_generation + 1)
      describe_runtime(call->runtime);
    if (chosen.trigger) trigger_after(call);
  }
  call->slot->result = call->result;
  atomic_store_explicit(&call->slot->end, call->end, memory_order_release);
  *thread->error_number = call->error_number;
  atomic_signal_fence(memory_order_seq_cst);
  thread->busy = NULL;
  return call->result;
}

// A list's field holds its offset in the file, in words, above its length in bytes.
void set_list(Call *call, enum Field field, const void *items, uint64_t count, size_t item_size) {
  if (!items || !count || !has_field(call, field)) return;
  if (count >= (1u << LENGTH_BITS) / item_size)
    return note("a call had a list of 16 MiB or more, which is not recorded");
  Cursor *cursor = &call->thread->cursor;
  size_t size = count * item_size, padded = (size + 7) / 8 * 8;
  uint64_t offset;
  if ((size_t)(cursor->back - cursor->front) >= padded) {
    cursor->back -= padded;
    memcpy(cursor->back, items, size);
    offset = cursor->file_offset + (cursor->back - (char *)cursor->chunk);
  } else {
    offset = cursor->lane ? parts_spill(cursor, items, size) : journal_store(items, size);
    if (!offset) return;
  }
  set(call, field, offset / 8 << LENGTH_BITS | size);
}

const void *get_list(const Call *call, enum Field field, size_t *size) {
  const Cursor *cursor = &call->thread->cursor;
  uint64_t word = get(call, field), offset = (word >> LENGTH_BITS) * 8 - cursor->file_offset;
  *size = offset < cursor->size ? word & ((1u << LENGTH_BITS) - 1) : 0;
  return *size ? (char *)cursor->chunk + offset : NULL;
}
