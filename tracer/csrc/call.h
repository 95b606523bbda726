// One recorded call. Every front end writes through these functions, in this order:
// call_open, call_begin, (fields), call_enter, (the real call), call_returned, (fields),
// call_close.
#pragma once
#include <errno.h>
#include <string.h>

#include "process.h"
#include "runtime.h"
#include "spec.h"

enum { DEFAULT_STREAM = 1, PER_THREAD_STREAM = 2, ATTRIBUTE_IDS = 64 };

typedef struct {
  uint8_t field_count;
  uint8_t allocates;                   // a MemoryKind
  uint8_t field_indices[FIELD_COUNT];  // 1 + the field's index, or 0 if the operation lacks it
  bool is_droppable;                   // with --keep, no later call can need it
} OperationInfo;

extern const OperationInfo operations[OPERATION_COUNT];
extern const unsigned char attribute_sizes[ATTRIBUTE_IDS];
extern const char *const recorded_variables[];
extern const char journal_schema[];

typedef struct Call {
  Thread *thread;
  Runtime *runtime;  // NULL for a mark
  Slot *slot;
  uint64_t *fields;
  const uint8_t *field_indices;
  enum Operation operation;
  bool per_thread;
  int result, error_number;
  uint64_t end;
  const struct Kernel *kernel;
  const char *text;
  uint64_t last_node;  // the capture's newest node before the call
  struct Snapshot *snapshot;
  struct WatchedLaunch *watched;  // with --trigger, from before a launch until after it
} Call;

// False if the call is not to be recorded. Otherwise call_close must follow.
bool call_open(Call *call, enum Vendor vendor, void *real);
void call_enter(Call *call, const uintptr_t *return_slot);
void call_returned(Call *call, int result);
int call_close(Call *call);

static inline void call_begin(Call *call, enum Symbol symbol, enum Operation operation,
                              bool per_thread) {
  Cursor *cursor = &call->thread->cursor;
  char *fields = cursor->back -= operations[operation].field_count * sizeof(uint64_t);
  Slot *slot = (Slot *)cursor->front;
  cursor->front += sizeof *slot;
  slot->symbol = symbol;
  slot->operation = operation;
  slot->fields = fields - (char *)cursor->chunk;
  call->slot = slot;
  call->fields = (uint64_t *)fields;
  call->field_indices = operations[operation].field_indices;
  call->operation = operation;
  call->per_thread = per_thread;
}

static inline bool has_field(const Call *call, enum Field field) {
  return call->field_indices[field];
}

static inline uint64_t get(const Call *call, enum Field field) {
  return call->field_indices[field] ? call->fields[call->field_indices[field] - 1] : 0;
}

static inline void set(Call *call, enum Field field, uint64_t value) {
  if (call->field_indices[field]) call->fields[call->field_indices[field] - 1] = value;
}

void set_list(Call *call, enum Field field, const void *items, uint64_t count, size_t item_size);
// A list that this call has set. One too long for the thread's chunk reads as empty.
const void *get_list(const Call *call, enum Field field, size_t *size);

// A value of `width` bytes in the program's struct, whose pointer may be null.
static inline uint64_t load(uint64_t base, size_t offset, size_t width) {
  uint64_t value = 0;
  if (base) memcpy(&value, AT(base + offset), width);
  return value;
}

// HIP's per-thread functions take even the legacy handle for the thread's own stream.
static inline void name_default_stream(Call *call) {
  uint64_t stream = get(call, F_stream);
  if (!stream || (stream == DEFAULT_STREAM && call->per_thread && call->runtime->vendor == HIP))
    set(call, F_stream, call->per_thread ? PER_THREAD_STREAM : DEFAULT_STREAM);
}

// Whether the call has set its error node and its own result, which is not so after every error.
static inline bool explains_itself(const Call *call) {
  return !call->result || call->result == CUDA_RESULT_GRAPH_EXEC_UPDATE_FAILURE ||
         call->operation == OP_instantiate;
}
