#include "blocks.h"

#include <search.h>
#include <stdlib.h>

static const char *const DTYPE_NAMES[] = {"", "f16", "bf16", "f32", "f64", ""};
static void *tree;

const char *dtype_name(enum Dtype dtype) { return DTYPE_NAMES[dtype]; }

static enum Dtype dtype_named(const char *name) {
  if (!strcmp(name, "c64")) return F32;
  if (!strcmp(name, "c128")) return F64;
  enum Dtype dtype = F16;
  while (dtype < NO_FLOAT && strcmp(name, DTYPE_NAMES[dtype])) dtype++;
  return dtype;
}

static LiveBlock *any_block_in(Range range) {
  LiveBlock **found =
      range.size ? tfind(&(LiveBlock){range.address, range.size}, &tree, compare_ranges) : NULL;
  return found ? *found : NULL;
}

static void remove_blocks(Range range) {
  for (LiveBlock *block; (block = any_block_in(range)); free(block))
    tdelete(block, &tree, compare_ranges);
}

void untrack_blocks(Range range) {
  lock(BLOCKS_LOCK);
  remove_blocks(range);
  unlock(BLOCKS_LOCK);
}

void track_block(Range range, bool is_gradient) {
  if (!range.size) return;
  mark_as_pool(range.address);
  LiveBlock fresh = {range.address, range.size, range, .is_gradient = is_gradient};
  LiveBlock *block = duplicate(&fresh, sizeof fresh);
  lock(BLOCKS_LOCK);
  remove_blocks(range);
  if (block && !tsearch(block, &tree, compare_ranges)) free(block);
  unlock(BLOCKS_LOCK);
}

static uint64_t end_of(Range range) { return range.address + range.size; }

static Range around(Range one, Range other) {
  uint64_t start = one.address < other.address ? one.address : other.address;
  return (Range){start, (end_of(one) > end_of(other) ? end_of(one) : end_of(other)) - start};
}

// A view as another type does not change what the block holds, unless it is written.
static void describe_block(Range elements, enum Dtype dtype, bool is_read, bool is_written) {
  LiveBlock *block = any_block_in((Range){elements.address, 1});
  if (block && end_of(elements) <= block->address + block->size) {
    if (block->dtype == dtype)
      block->elements = around(block->elements, elements);
    else if (block->dtype == UNTYPED || !is_read)
      block->dtype = dtype, block->elements = elements;
    block->is_read |= is_read, block->is_written |= is_written;
  }
}

// Of a dtype such as f32, c64 or i8.
static uint64_t element_size(const char *dtype) {
  uint64_t bits = strtoul(dtype + strcspn(dtype, "123456789"), NULL, 10);
  return bits < 8 ? 1 : bits / 8;
}

void describe_blocks(const TensorView *tensors, size_t count) {
  lock(BLOCKS_LOCK);
  for (const TensorView *tensor = tensors; tensor < tensors + count; tensor++) {
    uint64_t elements = 1;
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
      elements += (tensor->shape[axis] - 1) * tensor->strides[axis];
    describe_block((Range){tensor->address, elements * element_size(tensor->dtype)},
                   dtype_named(tensor->dtype), (tensor->flags & (READ | WRITTEN)) == READ,
                   tensor->flags & WRITTEN);
  }
  unlock(BLOCKS_LOCK);
}

void mark_as_tested(uint64_t address) {
  lock(BLOCKS_LOCK);
  LiveBlock *block = any_block_in((Range){address, 1});
  if (block) block->is_tested = true;
  unlock(BLOCKS_LOCK);
}

bool find_live_block(Range range, LiveBlock *found) {
  lock(BLOCKS_LOCK);
  const LiveBlock *block = any_block_in(range);
  if (block) *found = *block;
  unlock(BLOCKS_LOCK);
  return block;
}

void list_live_blocks(Range range, Pack *blocks) {
  for (LiveBlock block; find_live_block(range, &block);) {
    uint64_t end = block.address + block.size;
    if (block.address > range.address)
      list_live_blocks((Range){range.address, block.address - range.address}, blocks);
    pack_raw(blocks, &block, sizeof block);
    range = (Range){end, end < end_of(range) ? end_of(range) - end : 0};
  }
}
