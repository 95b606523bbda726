#include "locals.h"

#include <pthread.h>
#include <stdlib.h>
#include <unwind.h>

#include "contents.h"
#include "cpu.h"
#include "objects.h"
#include "pack.h"
#include "regions.h"

atomic_bool any_locals;

static void find_stack(Thread *thread) {
  WITHOUT_CANCELLATION;
  pthread_attr_t attributes;
  void *start = NULL;
  size_t size = 1;
  if (!pthread_getattr_np(pthread_self(), &attributes)) {
    pthread_attr_getstack(&attributes, &start, &size);
    pthread_attr_destroy(&attributes);
  }
  thread->stack_start = WORD(start), thread->stack_end = WORD(start) + size;
}

typedef struct {
  Local local;
  Callee callee;
} Search;

// A function's variables lie below its return address, and above those of its callees.
READS_THE_STACK static _Unwind_Reason_Code try_frame(struct _Unwind_Context *context, void *state) {
  Search *search = state;
  Local *local = &search->local;
  const uintptr_t *slot = find_return_slot(context, &search->callee);
  if (_Unwind_GetCFA(context) <= local->address) return _URC_NO_REASON;
  if (slot && WORD(slot) < local->stack_end)
    local->slot = WORD(slot), local->return_address = *slot;
  return _URC_END_OF_STACK;
}

static Local local_at(Thread *thread, uint64_t address) {
  uint64_t here = WORD(__builtin_frame_address(0));
  if (address <= here) return (Local){0};
  if (!thread->stack_end) find_stack(thread);
  // A coroutine runs on a stack of its own, whose end is not known.
  if (here < thread->stack_start || address >= thread->stack_end) return (Local){0};
  Search search = {{address, .stack_start = thread->stack_start, .stack_end = thread->stack_end}};
  each_frame(try_frame, &search);
  if (!search.local.slot) return (Local){0};
  any_locals = true;
  return search.local;
}

Local find_local(const Call *call) {
  if (get(call, F_user_data)) return local_at(call->thread, get(call, F_user_data));
  Local local = {0};
  if (!has_field(call, F_source_type)) return local;
  if (get(call, F_source_type) != CUDA_MEMORY_TYPE_DEVICE)
    local = local_at(call->thread, get(call, F_source));
  if (!local.address && get(call, F_destination_type) != CUDA_MEMORY_TYPE_DEVICE)
    local = local_at(call->thread, get(call, F_destination));
  return local;
}

// A return address that nothing has overwritten yet can hide a return, but none is made up.
READS_THE_STACK static bool has_returned(const Local *local, uint64_t here) {
  if (local->stack_start <= here && here < local->stack_end)
    return local->slot < here || *(uint64_t *)AT(local->slot) != local->return_address;
  // Another thread's stack is gone if the thread has ended.
  uint64_t found;
  if (!read_if_mapped(local->slot, sizeof found, (char *)&found)) return true;
  return found != local->return_address;
}

void local_before(Call *call) {
  Pack dead = {0};
  if (get(call, F_capture)) return;
  lock_to_read(CONTENTS_LOCK);
  const Table *held = sources_of(call);
  EACH_ENTRY (entry, held) {
    const Local *local = &((const Contents *)AT(entry->value))->local;
    if (local->address && has_returned(local, WORD(call->thread->busy)))
      pack_raw(&dead, &local->address, sizeof local->address);
  }
  unlock_after_reading(CONTENTS_LOCK);
  set_list(call, F_dead_locals, dead.bytes, dead.size / sizeof(uint64_t), sizeof(uint64_t));
  free(dead.bytes);
}
