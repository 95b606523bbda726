#include "marks.h"

#include "wrapper.h"

void record_mark(enum Symbol symbol, enum Operation operation, Mark mark,
                 const uintptr_t *return_slot) {
  Call call;
  if (!call_open(&call, NO_VENDOR, NULL)) return;
  call_begin(&call, symbol, operation, false);
  if (mark.text) set_list(&call, F_text, mark.text, strnlen(mark.text, MAX_MARK_TEXT), 1);
  set(&call, F_value, mark.value);
  set(&call, F_flags, mark.flags);
  set(&call, F_address, mark.address);
  set(&call, F_size, mark.size);
  set(&call, F_device, mark.device);
  if (mark.tensor) set_tensors(&call, mark.tensor, 1);
  bool has_scope = operation == OP_allocate_block && graphreel_observing;
  if (has_scope) scope_before(&call);
  call_enter(&call, return_slot);
  call_returned(&call, 0);
  if (mark.stack) call.slot->stack = mark.stack;
  if (has_scope) scope_after(&call);
  if (chosen.values && values_after) values_after(&call);
  call_close(&call);
}

uint64_t new_range_id(void) {
  static _Atomic uint64_t last;
  return ++last;
}

// For the pytest plugin, which marks each test.
EXPORT uint64_t graphreel_start_range(const char *text) {
  uint64_t id = new_range_id();
  record_mark(S_graphreel_start_range, OP_start_range, (Mark){text, id}, RETURN_SLOT);
  return id;
}

EXPORT void graphreel_end_range(uint64_t id) {
  record_mark(S_graphreel_end_range, OP_end_range, (Mark){.value = id}, RETURN_SLOT);
}

// ROCTX numbers its ranges itself, from 0 or 1.
void record_roctx(const Watched *watched) {
  const uint64_t OWN_IDS = 1ull << 62;
  uint64_t given = watched->arguments[0];
  enum Operation operation = OP_mark;
  Mark mark = {AT(given)};
  switch (watched->symbol) {
    case S_roctxRangePushA: operation = OP_push_range; break;
    case S_roctxRangePop: operation = OP_pop_range; break;
    case S_roctxRangeStartA:
      operation = OP_start_range, mark.value = watched->result | OWN_IDS;
      break;
    case S_roctxRangeStop: operation = OP_end_range, mark = (Mark){.value = given | OWN_IDS}; break;
    default: break;
  }
  record_mark(watched->symbol, operation, mark, watched->return_slot);
}
