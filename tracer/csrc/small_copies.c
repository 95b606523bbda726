// --keep with --memory: the bytes of small copies between host and device. The uploads let a
// replay run recent launches from the starting snapshot, and the downloads tell whether it got
// the same.
#include <stdlib.h>

#include "contents.h"
#include "snapshot.h"

enum Direction { UP, DOWN };

// Before each copy's bytes. `format/small_copies.py` explains it.
typedef struct {
  uint64_t address, size, direction, age;
} Head;

// Needs REGIONS_LOCK. Pageable memory is read only where the driver uses it in the same call.
static bool read_host(uint64_t host, size_t size, bool may_be_pageable, char *space) {
  const Region *region = pinned_region(host, size);
  if (!region) return may_be_pageable && !is_in_a_region(host) && read_if_mapped(host, size, space);
  const char *content = read_pinned(region, host, size, space);
  if (content && content != space) memcpy(space, content, size);
  return content;
}

static void add(Pack *pack, Head head, uint64_t host, bool may_be_pageable) {
  size_t padded = sizeof head + (head.size + 7) / 8 * 8;
  if (pack->size >= chosen.small_copy)
    return note("a call made more small copies than --keep records for one call");
  char *entry = allocate(padded);
  if (!entry) return;
  lock_to_read(REGIONS_LOCK);
  bool is_read = read_host(host, head.size, may_be_pageable, mempcpy(entry, &head, sizeof head));
  unlock_after_reading(REGIONS_LOCK);
  if (is_read) pack_raw(pack, entry, padded);
  free(entry);
}

static void finish(Call *call, Pack *pack) {
  set_list(call, F_small_copies, pack->bytes, pack->size / sizeof(uint64_t), sizeof(uint64_t));
  free(pack->bytes);
}

#define EACH_AWAITED(each, call)                                                               \
  for (Awaited *each = (call)->thread->awaited; each < (call)->thread->awaited + MAX_AWAITED; \
       each++)

static void await(Call *call, uint64_t address, uint64_t host, uint64_t size) {
  EACH_AWAITED (each, call)
    if (each->host < host + size && host < each->host + each->size) each->size = 0;
  Awaited *oldest = &call->thread->awaited[call->thread->awaited_made++ % MAX_AWAITED];
  if (oldest->size)
    note("of the downloads between two waits of a thread, only the last %d are recorded",
         MAX_AWAITED);
  *oldest = (Awaited){address, host, size, call->slot->start, get(call, F_stream)};
}

// No call shows what the host writes there, so each such buffer counts as an upload.
static void add_pinned_arguments(Pack *ranges, const Pack *words) {
  Table seen = {0};
  EACH_ITEM (uint64_t, word, words) {
    lock_to_read(REGIONS_LOCK);
    const Region *region = pinned_region(*word, 1);
    Range range = region ? (Range){region->address, region->size} : (Range){0};
    unlock_after_reading(REGIONS_LOCK);
    if (range.size > chosen.small_copy)
      note("a kernel uses pinned memory that is too large for --keep to record at each launch");
    else if (range.size && !table_put(&seen, range.address, true))
      pack_raw(ranges, &range, sizeof range);
  }
  table_clear(&seen);
}

// What the launch's nodes read from small host buffers, or copy to small pinned ones.
static Pack list_node_copies(const Call *call, enum Direction direction) {
  Pack ranges = {0}, words = {0};
  lock_to_read(CONTENTS_LOCK);
  const Table *nodes = sources_of(call);
  EACH_ENTRY (entry, nodes) {
    const Contents *copy = AT(entry->value);
    Range range = direction == UP ? copy->host_source : (Range){copy->target, copy->target_size};
    if (range.size && range.size <= chosen.small_copy) pack_raw(&ranges, &range, sizeof range);
    if (direction == UP && copy->is_kernel)
      pack_raw(&words, copy->words + copy->graph_count, copy->word_count * sizeof(uint64_t));
  }
  unlock_after_reading(CONTENTS_LOCK);
  add_pinned_arguments(&ranges, &words);
  free(words.bytes);
  return ranges;
}

static void of_launch(Call *call, enum Direction direction) {
  Pack ranges = list_node_copies(call, direction), pack = {0};
  EACH_ITEM (Range, range, &ranges) {
    if (direction == UP)
      add(&pack, (Head){range->address, range->size, UP}, range->address, true);
    else
      await(call, range->address, range->address, range->size);
  }
  free(ranges.bytes);
  finish(call, &pack);
}

static void of_copy(Call *call) {
  uint64_t source = get(call, F_source) + get(call, F_source_x), destination = destination_of(call);
  uint64_t size = short_row(call, chosen.small_copy);
  if (!size) return;
  Pack pack = {0};
  if (get(call, F_source_type) != CUDA_MEMORY_TYPE_DEVICE)
    add(&pack, (Head){destination, size, UP}, source, true);
  if (!pack.size && get(call, F_destination_type) != CUDA_MEMORY_TYPE_DEVICE) {
    if (!get(call, F_blocking) && is_pinned(destination, size))
      await(call, source, destination, size);
    else
      add(&pack, (Head){source, size, DOWN}, destination, true);
  }
  finish(call, &pack);
}

static void of_wait(Call *call) {
  Pack pack = {0};
  uint64_t stream = get(call, F_stream), event = get(call, F_event);
  EACH_AWAITED (each, call) {
    if (!each->size || (stream && stream != each->stream) || (event && event != each->event))
      continue;
    Head head = {each->address, each->size, DOWN, call->slot->start - each->start};
    add(&pack, head, each->host, false);
    each->size = 0;
  }
  finish(call, &pack);
}

// A graph may overwrite the buffer that it reads.
void small_copy_before(Call *call) {
  if (call->operation == OP_launch_graph && !get(call, F_capture)) of_launch(call, UP);
}

void small_copy_after(Call *call) {
  if (call->result || get(call, F_capture) || call->thread != current_thread) return;
  switch (call->operation) {
    case OP_launch_graph: return of_launch(call, DOWN);
    case OP_memcpy: return of_copy(call);
    case OP_record_event:
      EACH_AWAITED (each, call)
        if (each->stream == get(call, F_stream)) each->event = get(call, F_event);
      return;
    default: return of_wait(call);
  }
}
