// Writes what a launch reaches to the journal: the pages that are new, and each region's list.
#include <stdlib.h>

#include "page_lists.h"
#include "pages.h"
#include "snapshot.h"

static bool find_stored(const PageList *last, const uint64_t *hashes, uint64_t page,
                        uint32_t *number) {
  if (!last || last->hashes[page] != hashes[page]) return find_page(hashes[page], number);
  return *number = last->numbers[page], true;
}

bool plan_new_pages(const Reach *reach) {
  Table fresh = {0};
  uint32_t number;
  for (size_t index = 0; index < reach->count; index++) {
    const Region *region = &reach->regions[index];
    const uint64_t *hashes = reach->hashes[index];
    if (!hashes || is_unchanged(region, hashes)) continue;
    const PageList *last = last_pages(region);
    for (uint64_t page = 0, count = pages_in(region->size); page < count; page++)
      if (!find_stored(last, hashes, page, &number)) table_put(&fresh, hashes[page], true);
  }
  uint64_t planned = journal_header->memory_written + fresh.used * PAGE_BYTES;
  table_clear(&fresh);
  if (planned > settings()->memory_limit) return false;
  journal_header->memory_planned = planned;
  return true;
}

// Copies each run of pages that are not stored yet. Their hashes become those of the copies.
static bool store_region(const Reach *reach, const Region *region, uint64_t *hashes,
                         uint32_t *numbers) {
  const PageList *last = last_pages(region);
  uint64_t count = pages_in(region->size);
  for (uint64_t page = 0, run; page < count && !journal_stopped; page += run ? run : 1) {
    for (run = 0; run < PAGES_PER_GROUP && page + run < count; run++)
      if (find_stored(last, hashes, page + run, &numbers[page + run])) break;
    uint64_t start = page * PAGE_BYTES, left = region->size - start;
    size_t size = run * PAGE_BYTES < left ? run * PAGE_BYTES : left;
    const char *data = size ? read_region(reach, region, start, size) : "";
    if (!data) return false;
    for (size_t at = 0, own = page; at < size; at += PAGE_BYTES, own++)
      numbers[own] =
          store_page(data + at, size - at < PAGE_BYTES ? size - at : PAGE_BYTES, &hashes[own]);
  }
  return true;
}

const char *store_new_pages(const Reach *reach) {
  if (!plan_new_pages(reach)) return OVER_THE_LIMIT;
  bool is_stored = true;
  for (size_t index = 0; index < reach->count && is_stored; index++) {
    if (!reach->hashes[index]) continue;
    const Region *region = &reach->regions[index];
    uint32_t *numbers = allocate(pages_in(region->size) * sizeof *numbers);
    is_stored = numbers && store_region(reach, region, reach->hashes[index], numbers);
    free(numbers);
  }
  flush_pages();
  journal_header->memory_planned = journal_header->memory_written;
  return is_stored ? NULL : "its memory could not be read";
}

// An empty list stands for the region's last one.
static bool pack_pages(Pack *pack, const Reach *reach, size_t index) {
  const Region *region = &reach->regions[index];
  if (is_unchanged(region, reach->hashes[index])) return pack_bytes(pack, NULL, 0), true;
  uint32_t *numbers = allocate(pages_in(region->size) * sizeof *numbers);
  if (!numbers || !store_region(reach, region, reach->hashes[index], numbers))
    return free(numbers), false;
  pack_bytes(pack, numbers, pages_in(region->size) * sizeof *numbers);
  remember_pages(region, reach->hashes[index], numbers);
  reach->hashes[index] = NULL;
  return true;
}

bool store_reach(const Call *call, const Reach *reach, bool is_after) {
  size_t reached = 0;
  for (size_t index = 0; index < reach->count; index++) reached += reach->marks[index];
  Pack pack = pack_definition("memory", 3);
  pack_number(&pack, journal_slot_id(&call->thread->cursor, call->slot));
  pack_number(&pack, is_after);
  pack_array(&pack, reached);
  bool stored = true;
  for (size_t index = 0; index < reach->count && stored; index++) {
    const Region *region = &reach->regions[index];
    if (!reach->marks[index]) continue;
    if (region->module) store_image(region->module);
    pack_array(&pack, 6);
    pack_number(&pack, region->address);
    pack_number(&pack, region->size);
    pack_number(&pack, region->kind == MEMORY_PINNED && !region->array);
    pack_text(&pack, region->symbol);
    pack_number(&pack, region->module ? region->module->number : 0);
    stored = pack_pages(&pack, reach, index);
  }
  flush_pages();
  // Lists of pages are long, and belong to the memory's limit.
  if (stored && settings()->keep) {
    journal_header->claimed -= pack.size;
    journal_header->memory_written += pack.size;
  }
  if (stored)
    pack_finish(&pack);
  else
    free(pack.bytes), forget_page_lists();
  return stored;
}
