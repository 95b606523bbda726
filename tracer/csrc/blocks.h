// With --trigger: the blocks that a framework's allocator has handed out, and what they hold.
#pragma once
#include "non_finite.h"
#include "pack.h"
#include "regions.h"
#include "scopes.h"

typedef struct {
  uint64_t address, size;
  Range elements;  // of its tensors, without the padding
  enum Dtype dtype;
  bool is_written;   // by an op, as the framework says
  bool is_read;      // the same
  bool is_gradient;  // made in a backward pass
  bool is_tested;    // a loss scaler tests it for overflows
} LiveBlock;

void track_block(Range range, bool is_gradient);
void untrack_blocks(Range range);
void describe_blocks(const TensorView *tensors, size_t count);
void mark_as_tested(uint64_t address);
// False if no block overlaps the range.
bool find_live_block(Range range, LiveBlock *found);
// Appends those in the range, in order.
void list_live_blocks(Range range, Pack *blocks);
const char *dtype_name(enum Dtype dtype);
