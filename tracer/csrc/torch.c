// PyTorch's caching allocators hide most frees from the driver.
#include <dlfcn.h>
#include <stdlib.h>

#include "marks.h"
#include "regions.h"
#include "value_buffers.h"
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

enum { TABLE_HEAD = 2, MOST_METHODS = 128 };

// The allocator gets a copy of its table of methods, in which `allocate` follows the two
// destructors. Returns the library that holds the table.
__attribute__((no_sanitize("address"))) static Object wrap_allocate(
    void ***allocator, void *copy[TABLE_HEAD + MOST_METHODS], Allocate *wrapper, Allocate **real) {
  enum { ALLOCATE = 2 };
  void *volatile *methods = *allocator;
  Object library = object_at(*allocator);
  if (!library.path || !holds(&library, methods[ALLOCATE])) return library;
  for (int index = -TABLE_HEAD; index < MOST_METHODS && holds(&library, *allocator + index);
       index++)
    copy[TABLE_HEAD + index] = methods[index];
  *real = copy[TABLE_HEAD + ALLOCATE];
  copy[TABLE_HEAD + ALLOCATE] = wrapper;
  *allocator = copy + TABLE_HEAD;
  return library;
}

static Allocate *real_device_allocate;

static DataPtr *allocate_on_device(DataPtr *out, void *self, size_t size, uint64_t a, uint64_t b,
                                   uint64_t c) {
  requested_block_size = size;
  return real_device_allocate(out, self, size, a, b, c);
}

// The profiler is told a block's rounded size, but --values must stop at the tensor's end.
static void wrap_device_allocator(void) {
  static void *copy[TABLE_HEAD + MOST_METHODS];
  void *library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  void ****allocator =
      library ? find_symbol(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE") : NULL;
  if (allocator && *allocator)
    wrap_allocate(*allocator, copy, allocate_on_device, &real_device_allocate);
}

// setHostAllocator(device type, allocator, priority), called once as PyTorch loads.
void wrap_pinned_allocator(const Watched *watched) {
  static void *copy[TABLE_HEAD + MOST_METHODS];
  void ***allocator = AT(watched->arguments[1]);
  if (!settings()->journal_prefix || !is_gpu(watched->arguments[0]) || !allocator || real_allocate)
    return;
  torch_library = wrap_allocate(allocator, copy, allocate_pinned, &real_allocate);
  if (chosen.values) wrap_device_allocator();
}
