// Nothing says what a kernel writes, so every word of its arguments that points to device memory
// counts. A buffer is a framework's block or a whole allocation. In an arena it has no known end.
#include "value_buffers.h"

#include <search.h>
#include <stdlib.h>

#include "contents.h"
#include "pack.h"
#include "regions.h"
#include "scopes.h"

enum { MOST_BYTES = 256 << 20, MOST_OPEN_ENDED_BYTES = 4 << 20, MOST_NEW_SHADOWED_BYTES = 1 << 20 };
// How the program uses an allocation, as far as its pointers have shown.
enum Use { UNUSED, ONE_BUFFER, ARENA, POOL_OF_BLOCKS };

typedef struct {
  uint64_t address, size;
  uint64_t nest;   // of the op that allocated it
  uint64_t graph;  // whose capture first used it
  bool is_used, has_fingerprint, is_freed;
} Block;

__thread uint64_t requested_block_size;

// A freed block stays until another overlaps it, since most come back with the same size.
static void *blocks;  // a search tree
static Table block_starts;
static Table uses;  // an allocation's address to its Use
static Region *regions;
static size_t region_count;
static Handle regions_context;  // 0 if `regions` is out of date

static Block *block_in(uint64_t address, uint64_t size) {
  Block **found = tfind(&(Block){address, size}, &blocks, compare_ranges);
  return found ? *found : NULL;
}

static void remove_blocks_in(uint64_t address, uint64_t size) {
  for (Block *block; (block = block_in(address, size)); free(block)) {
    table_put(&block_starts, block->address, 0);
    tdelete(block, &blocks, compare_ranges);
  }
}

void remove_block(uint64_t address) {
  Block *block = AT(table_get(&block_starts, address));
  if (block) block->is_freed = true;
}

void add_block(uint64_t address, uint64_t size) {
  if (requested_block_size && requested_block_size < size) size = requested_block_size;
  requested_block_size = 0;
  if (!size) return;
  Block made = {address, size, current_op() ? current_op()->nest : 0};
  Block *block = AT(table_get(&block_starts, address));
  if (block && size > block->size) remove_blocks_in(address + block->size, size - block->size);
  if (block) return (void)(*block = made);
  remove_blocks_in(address, size);
  if (!(block = duplicate(&made, sizeof made))) return;
  if (!tsearch(block, &blocks, compare_ranges)) return free(block);
  table_put(&block_starts, address, WORD(block));
}

void note_memory_change(const Call *call) {
  regions_context = 0;
  if (!operations[call->operation].allocates || !get(call, F_address)) return;
  table_put(&uses, get(call, F_address), UNUSED);
  if (get(call, F_size)) remove_blocks_in(get(call, F_address), get(call, F_size));
}

void refresh_regions(const Runtime *runtime) {
  Handle context = current_context(runtime);
  if (context == regions_context) return;
  free(regions);
  regions = readable_regions(runtime, &region_count);
  regions_context = context;
}

static const Region *device_region(uint64_t address) {
  static size_t latest;
  const Region *last = regions + region_count - 1;
  if (!region_count || address < regions->address || address >= last->address + last->size)
    return NULL;
  if (latest >= region_count || address - regions[latest].address >= regions[latest].size)
    latest = region_from(regions, region_count, address);
  const Region *region = regions + latest;
  bool is_inside = region < regions + region_count && region->address <= address;
  return is_inside && region->kind != MEMORY_PINNED && region->kind != MEMORY_NONE ? region : NULL;
}

static uint64_t bytes_from(const Region *region, uint64_t address) {
  return region->address + region->size - address;
}

bool is_readable(const Buffer *buffer) {
  const Region *region = device_region(buffer->address);
  return region && buffer->size <= bytes_from(region, buffer->address);
}

static Buffer limited(uint64_t address, uint64_t size, uint64_t limit, unsigned flags) {
  return (Buffer){address, size < limit ? size : limit, .flags = flags | (size > limit) * IS_CUT};
}

bool knows_all_writes(void) { return current_op() && current_op()->is_builtin; }

// A framework's own op writes only its results and what its schema says. That spares the weights.
static Buffer buffer_of_block(const Call *call, Block *block) {
  const Op *op = current_op();
  uint64_t graph = get(call, F_graph);
  bool has_facts = knows_all_writes();
  unsigned access = has_facts ? op_access(block->address, block->size) : READ | WRITTEN;
  bool is_result = has_facts && block->nest == op->nest;
  bool is_known = block->has_fingerprint || (graph && block->graph == graph);
  if (!is_result && !(access & WRITTEN) && (is_known || !access)) return (Buffer){0};
  // A graph's new buffer gets a shadow unless it is an op's result, which is written whole. That
  // shows the rows which the graph never writes, and costs the host nothing at a launch.
  bool wants_shadow = !block->is_used && access & WRITTEN && call->kernel && get(call, F_node) &&
                      block->size <= MOST_NEW_SHADOWED_BYTES;
  unsigned flags = (block->is_used ? 0 : IS_WRITTEN) | (wants_shadow ? HAS_SHADOW : 0);
  if (!block->is_used) block->graph = graph;
  block->is_used = true;
  block->has_fingerprint |= !get(call, F_node);
  return limited(block->address, block->size, MOST_BYTES, flags);
}

// torch.compile frees its graphs' inputs as far as the allocator knows, and still copies into them.
static bool is_in_use(const Block *block) {
  return !block->is_freed ||
         (knows_all_writes() && op_access(block->address, block->size) & WRITTEN);
}

// Its size is 0 if the word points to no buffer, or to one that the call leaves alone.
static Buffer buffer_at(const Call *call, uint64_t address) {
  const Region *region = device_region(address);
  if (!region) return (Buffer){0};
  enum Use use = table_get(&uses, region->address);
  Block *block = AT(table_get(&block_starts, address)) ?: block_in(address, 1);
  if (block && is_in_use(block) && block->size <= bytes_from(region, block->address)) {
    if (use != POOL_OF_BLOCKS) table_put(&uses, region->address, POOL_OF_BLOCKS);
    return buffer_of_block(call, block);
  }
  // The word is left over in a struct's padding, and its block is gone.
  if (use == POOL_OF_BLOCKS || block_in(region->address, region->size)) return (Buffer){0};
  bool is_arena = use == ARENA || address != region->address || region->size > MOST_BYTES;
  table_put(&uses, region->address, is_arena ? ARENA : ONE_BUFFER);
  if (is_arena)
    return limited(address, bytes_from(region, address), MOST_OPEN_ENDED_BYTES,
                   IS_OPEN_ENDED | HAS_SHADOW);
  return limited(address, region->size, MOST_BYTES, use == UNUSED ? IS_WRITTEN : 0);
}

static size_t buffers_of_kernel(const Call *call, Buffer *out) {
  const Thread *thread = call->thread;
  size_t count = 0;
  for (size_t offset = 0; offset + 8 <= thread->argument_size; offset += 8) {
    uint64_t word = load(WORD(thread->arguments), offset, 8);
    // Most words are zeros and small numbers.
    if (!region_count || word < regions->address) continue;
    Buffer buffer = buffer_at(call, word);
    size_t index = 0;
    while (index < count && out[index].address != buffer.address) index++;
    buffer.arg_offset = offset;
    if (!buffer.size || index < count) continue;
    if (count == MOST_BUFFERS) {
      note("--values looked at only the first %d buffers of a kernel", MOST_BUFFERS);
      break;
    }
    out[count++] = buffer;
  }
  // In an arena, one argument ends where the next starts.
  for (Buffer *open = out; open < out + count; open++)
    for (Buffer *next = out; open->flags & IS_OPEN_ENDED && next < out + count; next++)
      if (next != open && next->address - open->address <= open->size)
        open->size = next->address - open->address, open->flags &= ~IS_CUT;
  return count;
}

// The bytes from a copy's or fill's first to its last.
static uint64_t span(const Call *call, enum Field pitch, enum Field plane_height) {
  uint64_t height = get(call, F_height), depth = get(call, F_depth);
  uint64_t width = get(call, F_width) * (get(call, F_element_size) ?: 1);
  if (!width || !height) return 0;
  return ((depth ? depth - 1 : 0) * get(call, plane_height) + height - 1) * get(call, pitch) +
         width;
}

static size_t buffer_of_range(const Call *call, uint64_t address, uint64_t size, unsigned flags,
                              Buffer *out) {
  const Region *region = device_region(address);
  if (!region || !size || size > bytes_from(region, address)) return 0;
  *out = flags & IS_DOWNLOADED ? (Buffer){0} : buffer_at(call, address);
  if (out->flags & IS_OPEN_ENDED || address + size > out->address + out->size)
    *out = limited(address, size, MOST_BYTES, 0);
  out->flags |= flags;
  return 1;
}

static size_t buffer_of_copy(const Call *call, Buffer *out) {
  enum Field pitch = has_field(call, F_pitch) ? F_pitch : F_destination_pitch;
  if (buffer_of_range(call, destination_of(call), span(call, pitch, F_destination_height),
                      IS_WRITTEN, out))
    return 1;
  uint64_t rows = get(call, F_source_y) + get(call, F_source_z) * get(call, F_source_height);
  uint64_t source = get(call, F_source) + rows * get(call, F_source_pitch) + get(call, F_source_x);
  return buffer_of_range(call, source, span(call, F_source_pitch, F_source_height), IS_DOWNLOADED,
                         out);
}

static void share_out_shadow(Buffer *buffers, size_t count) {
  uint32_t used = 0;
  for (Buffer *buffer = buffers; buffer < buffers + count; buffer++) {
    uint32_t room = (SHADOW_BYTES - used) / (buffers + count - buffer) / 16 * 16;
    if (buffer->size > room && buffer->flags & IS_OPEN_ENDED)
      buffer->size = room, buffer->flags |= IS_CUT;
    if (buffer->size > room) buffer->flags &= ~HAS_SHADOW;
    if (!(buffer->flags & HAS_SHADOW)) continue;
    buffer->shadow_offset = used;
    used += (buffer->size + 15) / 16 * 16;
  }
}

size_t find_buffers(const Call *call, Buffer out[static MOST_BUFFERS]) {
  refresh_regions(call->runtime);
  size_t count = call->kernel                     ? buffers_of_kernel(call, out)
                 : has_field(call, F_destination) ? buffer_of_copy(call, out)
                                                  : 0;
  share_out_shadow(out, count);
  return count;
}
