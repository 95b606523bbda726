#include "call.h"

#include "pack.h"
#include "stack.h"

// A call starts only where its slot, its fields and ordinary lists fit.
enum { ROOM_FOR_A_CALL = 8 << 10, LENGTH_BITS = 24 };

bool call_open(Call *call, enum Vendor vendor, void *real) {
  Thread *thread = current_thread;
  if (atomic_load_explicit(&journal_stopped, memory_order_relaxed)) return false;
  if (thread && thread->busy) return false;
  int error_number = errno;
  bool ready = thread || (thread = start_thread());
  if (ready) {
    thread->busy = true;
    *call = (Call){thread, runtime_of(vendor, real), .error_number = error_number};
    Cursor *cursor = &thread->cursor;
    ready = cursor->back - cursor->front >= ROOM_FOR_A_CALL || journal_advance(cursor);
    thread->busy = ready;
  }
  errno = error_number;
  return ready;
}

void call_begin(Call *call, enum Symbol symbol, enum Operation operation, bool per_thread) {
  Cursor *cursor = &call->thread->cursor;
  cursor->back -= operations[operation].field_count * sizeof(uint64_t);
  call->fields = (uint64_t *)cursor->back;
  call->places = operations[operation].places;
  call->operation = operation;
  call->per_thread = per_thread;
  call->slot = (Slot *)cursor->front;
  cursor->front += sizeof(Slot);
  call->slot->symbol = symbol;
  call->slot->operation = operation;
  call->slot->fields = cursor->back - (char *)cursor->chunk;
}

void call_enter(Call *call, const uintptr_t *return_slot) {
  Chunk *chunk = call->thread->cursor.chunk;
  call->slot->stack = current_stack(call->thread, return_slot);
  call->slot->start = clock_now();
  atomic_store_explicit(&chunk->used, call->slot + 1 - (Slot *)(chunk + 1), memory_order_release);
  errno = call->error_number;
}

void call_returned(Call *call, int result) {
  call->error_number = errno;
  call->end = clock_now();
  call->result = result;
}

int call_close(Call *call) {
  if (!atomic_load_explicit(&journal_header->first_graph_time, memory_order_relaxed) &&
      get(call, F_graph))
    journal_header->first_graph_time = call->end;
  if (call->runtime && !call->result) describe_runtime(call->runtime);
  call->slot->result = call->result;
  atomic_store_explicit(&call->slot->end, call->end, memory_order_release);
  call->thread->busy = false;
  errno = call->error_number;
  return call->result;
}

// A list's field holds its offset in the file, in words, above its length in bytes.
void set_list(Call *call, enum Field field, const void *items, uint64_t count, size_t item_size) {
  if (!items || !count || !call->places[field]) return;
  if (count >= (1u << LENGTH_BITS) / item_size)
    return note("a call had a list of 16 MiB or more, which is not recorded");
  Cursor *cursor = &call->thread->cursor;
  size_t size = count * item_size, padded = (size + 7) / 8 * 8;
  uint64_t offset;
  if ((size_t)(cursor->back - cursor->front) >= padded) {
    cursor->back -= padded;
    memcpy(cursor->back, items, size);
    offset = cursor->file_offset + (cursor->back - (char *)cursor->chunk);
  } else if (!(offset = journal_store(items, size))) {
    return;
  }
  set(call, field, offset / 8 << LENGTH_BITS | size);
}

const void *get_list(const Call *call, enum Field field, size_t *size) {
  const Cursor *cursor = &call->thread->cursor;
  uint64_t place = get(call, field), offset = (place >> LENGTH_BITS) * 8 - cursor->file_offset;
  *size = offset < cursor->chunk->size ? place & ((1u << LENGTH_BITS) - 1) : 0;
  return *size ? (char *)cursor->chunk + offset : NULL;
}
