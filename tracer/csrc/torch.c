// PyTorch's caching allocators hide most frees from the driver.
#include <stdlib.h>

#include "marks.h"
#include "regions.h"
#include "wrapper.h"

static bool is_gpu(int8_t device_type) {
  enum { CUDA_DEVICE = 1, HIP_DEVICE = 6 };
  return device_type == CUDA_DEVICE || device_type == HIP_DEVICE;
}

// The allocator of device memory reports each block to the profiler:
// reportMemoryUsageToProfiler(block, size or -size, total allocated, total reserved, device)
void record_torch_block(const Watched *watched) {
  int64_t change = watched->arguments[1];
  if (!is_gpu(watched->arguments[4])) return;
  Mark block = {.address = watched->arguments[0],
                .size = change < 0 ? -change : change,
                .device = (int8_t)(watched->arguments[4] >> 8)};
  record_mark(watched->symbol, change < 0 ? OP_free_block : OP_allocate_block, block,
              watched->return_slot);
}

// That of pinned memory reports nothing, so its virtual `allocate` is wrapped, and the deleter in
// the DataPtr that this returns.
typedef struct {
  void *data;
  void (*deleter)(void *context);
  void *context;
} DataPtr;

// It passes on every register, so that it is harmless around any other method.
typedef DataPtr *Allocate(DataPtr *out, void *self, size_t size, uint64_t, uint64_t, uint64_t);

static Allocate *real_allocate;
static void (*_Atomic real_deleter)(void *);
static Object torch_library;
static uint64_t pinned_flags;
static Table pinned_blocks;  // context to Mark, under REGIONS_LOCK

EXPORT void graphreel_set_pinned_flags(uint64_t flags) { pinned_flags = flags; }

static void delete_pinned(void *context) {
  lock(REGIONS_LOCK);
  Mark *block = AT(table_put(&pinned_blocks, WORD(context), 0));
  unlock(REGIONS_LOCK);
  if (block) record_mark(S_pinned_allocator, OP_free_block, *block, RETURN_SLOT);
  free(block);
  real_deleter(context);
}

// Whether it is laid out as expected: pinned memory, always the same function, and a heap object.
static bool is_understood(const DataPtr *pointer, size_t size) {
  lock(REGIONS_LOCK);
  bool holds_memory = pinned_region(WORD(pointer->data), size);
  unlock(REGIONS_LOCK);
  if (!holds_memory || !holds(&torch_library, pointer->deleter) || !pointer->context ||
      holds(&torch_library, pointer->context))
    return false;
  void (*first)(void *) = NULL;
  return atomic_compare_exchange_strong(&real_deleter, &first, pointer->deleter) ||
         first == pointer->deleter;
}

static DataPtr *allocate_pinned(DataPtr *out, void *self, size_t size, uint64_t a, uint64_t b,
                                uint64_t c) {
  DataPtr *result = real_allocate(out, self, size, a, b, c);
  if (result != out || !size || !is_understood(out, size)) return result;
  Mark block = {.address = WORD(out->data), .size = size, .device = -1, .flags = pinned_flags};
  record_mark(S_pinned_allocator, OP_allocate_block, block, RETURN_SLOT);
  lock(REGIONS_LOCK);
  free(AT(table_put(&pinned_blocks, WORD(out->context), WORD(duplicate(&block, sizeof block)))));
  unlock(REGIONS_LOCK);
  out->deleter = delete_pinned;
  return result;
}

// setHostAllocator(device type, allocator, priority), called once as PyTorch loads. The allocator
// gets a copy of its table of methods, in which `allocate` follows the two destructors.
__attribute__((no_sanitize("address"))) void wrap_pinned_allocator(const Watched *watched) {
  enum { HEAD = 2, ALLOCATE = 2, MOST_METHODS = 128 };
  static void *copy[HEAD + MOST_METHODS];
  void ***allocator = AT(watched->arguments[1]);
  if (!settings()->journal_prefix || !is_gpu(watched->arguments[0]) || !allocator || real_allocate)
    return;
  void *volatile *methods = *allocator;
  torch_library = object_at(*allocator);
  if (!torch_library.path || !holds(&torch_library, methods[ALLOCATE])) return;
  for (int index = -HEAD; index < MOST_METHODS && holds(&torch_library, *allocator + index);
       index++)
    copy[HEAD + index] = methods[index];
  real_allocate = copy[HEAD + ALLOCATE];
  copy[HEAD + ALLOCATE] = allocate_pinned;
  *allocator = copy + HEAD;
}
