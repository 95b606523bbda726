// Cuts what a launch reaches into pieces.
#include <stdlib.h>

#include "graph_memory.h"
#include "watch.h"

// A pointer into an arena does not say where its buffer ends. Past this size, pieces are cut
// anyway.
static const uint64_t ARENA_STEP = 64 << 20;

typedef struct {
  uint64_t address, argument;  // which word of the nodes' arguments
} Pointer;

static int by_address_and_argument(const void *left, const void *right) {
  const Pointer *a = left, *b = right;
  if (a->address != b->address) return a->address < b->address ? -1 : 1;
  return (a->argument > b->argument) - (a->argument < b->argument);
}

// The distinct ones, in order.
static Pack list_pointers(const Snapshot *snapshot) {
  Pack pointers = {0};
  Table seen = {0};
  uint64_t argument = 0;
  EACH_ITEM (uint64_t, word, &snapshot->roots) {
    argument++;
    if (*word >> 20 && !(*word >> 57) && !table_put(&seen, *word, true))
      pack_raw(&pointers, &(Pointer){*word, argument}, sizeof(Pointer));
  }
  table_clear(&seen);
  if (pointers.size)
    qsort(pointers.bytes, pointers.size / sizeof(Pointer), sizeof(Pointer),
          by_address_and_argument);
  return pointers;
}

static void note_allocated(Watch *watch) {
  Pack ranges = lasting_allocations(watch->executable);
  watch->allocated.size = 0;
  EACH_ITEM (Range, range, &ranges) {
    Piece piece = {range->address, range->size};
    piece.is_block = find_live_block((Range){range->address, 1}, &piece.block) &&
                     piece.block.address == range->address && piece.block.size <= range->size;
    if (!piece.is_block) piece.block = (LiveBlock){0};
    if (piece.block.dtype != NO_FLOAT) pack_raw(&watch->allocated, &piece, sizeof piece);
  }
  free(ranges.bytes);
}

void note_blocks(Watch *watch) {
  note_allocated(watch);
  Pack pointers = list_pointers(watch->snapshot);
  LiveBlock block = {0};
  watch->blocks.size = 0;
  EACH_ITEM (Pointer, pointer, &pointers)
    if (pointer->address >= block.address + block.size &&
        find_live_block((Range){pointer->address, 1}, &block))
      pack_raw(&watch->blocks, &block, sizeof block);
  free(pointers.bytes);
}

static void add_piece(Watch *watch, Piece piece, uint64_t end) {
  piece.size = end - piece.address;
  piece.is_pinned = watch->reach.regions[piece.region].kind == MEMORY_PINNED;
  piece.key = mix(piece.address + mix(piece.key)) | 1;
  if (piece.address < end) pack_raw(&watch->pieces, &piece, sizeof piece);
}

// Between the graph's own blocks lie other tensors, which a stored pointer can lead to.
static void cut_between_blocks(Watch *watch, size_t region, uint64_t start, uint64_t end) {
  Pack others = {0};
  if (start < end) list_live_blocks((Range){start, end - start}, &others);
  EACH_ITEM (LiveBlock, block, &others) {
    if (block->address < start || block->address + block->size > end) continue;
    add_piece(watch, (Piece){start, .region = region, .is_scratch = true}, block->address);
    start = block->address + block->size;
    add_piece(watch, (Piece){block->address, .region = region, .is_block = true}, start);
  }
  add_piece(watch, (Piece){start, .region = region, .is_scratch = true}, end);
  free(others.bytes);
}

// Where a framework gives types, a block without one is a library's workspace.
static void cut_at_blocks(Watch *watch, size_t region, const LiveBlock *block,
                          const LiveBlock *last, bool has_types) {
  uint64_t start = watch->reach.regions[region].address;
  uint64_t end = start + watch->reach.regions[region].size;
  for (; block < last && block->address + block->size <= end; block++) {
    cut_between_blocks(watch, region, start, block->address);
    bool is_checked = block->dtype == UNTYPED ? !has_types : block->dtype != NO_FLOAT;
    start = block->address + block->size;
    add_piece(watch, (Piece){block->address, 0, 0, region, *block, true, .is_checked = is_checked},
              start);
  }
  cut_between_blocks(watch, region, start, end);
}

// The argument is part of a piece's key, since an arena's input can be the next launch's output.
static void cut_at_pointers(Watch *watch, size_t region, const Pointer *pointer,
                            const Pointer *last) {
  const Region *whole = &watch->reach.regions[region];
  Piece piece = {whole->address, .region = region, .is_checked = whole->address % 4 == 0};
  for (uint64_t end = whole->address + whole->size, next; piece.address < end;) {
    for (; pointer < last && pointer->address < piece.address + 16; pointer++)
      piece.key = pointer->argument;
    next = pointer < last && pointer->address < end ? pointer->address : end;
    if (next < end) next -= (next - whole->address) % 16;
    uint64_t step = (piece.address - whole->address + 2 * ARENA_STEP - 1) / ARENA_STEP * ARENA_STEP;
    if (whole->address + step < next) next = whole->address + step;
    add_piece(watch, piece, next);
    piece.address = next, piece.key = 0;
  }
}

void cut_into_pieces(Watch *watch) {
  Pack pointers = list_pointers(watch->snapshot);
  const Pointer *pointer = (Pointer *)pointers.bytes;
  const Pointer *last_pointer = (Pointer *)(pointers.bytes + pointers.size);
  const LiveBlock *block = (LiveBlock *)watch->blocks.bytes;
  const LiveBlock *last_block = (LiveBlock *)(watch->blocks.bytes + watch->blocks.size);
  bool has_types = false;
  EACH_ITEM (LiveBlock, each, &watch->blocks) has_types |= each->dtype != UNTYPED;
  watch->pieces.size = 0;
  for (size_t index = 0; index < watch->reach.count; index++) {
    const Region *region = &watch->reach.regions[index];
    // A kernel cannot read all of the program's own memory. A launch does not read it after a
    // write.
    if (!watch->reach.marks[index] || region->is_borrowed) continue;
    while (block < last_block && block->address < region->address) block++;
    while (pointer < last_pointer && pointer->address < region->address) pointer++;
    if (region->is_pool)
      cut_at_blocks(watch, index, block, last_block, has_types);
    else
      cut_at_pointers(watch, index, pointer, last_pointer);
  }
  free(pointers.bytes);
}

const Piece *piece_at(const Watch *watch, uint64_t address) {
  const Piece *pieces = (const Piece *)watch->pieces.bytes;
  for (size_t low = 0, high = watch->pieces.size / sizeof *pieces; low < high;) {
    const Piece *middle = &pieces[(low + high) / 2];
    if (address - middle->address < middle->size) return middle;
    if (address < middle->address)
      high = middle - pieces;
    else
      low = middle - pieces + 1;
  }
  return NULL;
}
