#include "pages.h"

#include "call.h"
#include "pack.h"

static Table numbers;
static char *group;
static uint32_t groups_written, pages_in_group;

uint64_t hash_page(const void *data, size_t size) {
  uint64_t sum = 0, salt = 0;
  for (size_t at = 0; at < size; at += 8) {
    uint64_t word = size - at >= 8 ? load(WORD(data), at, 8) : load(WORD(data), at, size - at);
    uint64_t mixed = word + (salt += 0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
    sum += word ? mixed ^ mixed >> 32 : 0;
  }
  return sum;
}

bool find_page(uint64_t hash, uint32_t *number) {
  *number = table_get(&numbers, hash);
  return *number || !hash;
}

void flush_pages(void) {
  if (!pages_in_group) return;
  size_t size = (size_t)pages_in_group * PAGE_BYTES;
  uint64_t offset = journal_store(group, size);
  Pack pack = pack_definition("pages", 3);
  pack_number(&pack, groups_written++);
  pack_number(&pack, offset);
  pack_number(&pack, size);
  pack_finish(&pack);
  journal_header->memory_written += size;
  pages_in_group = 0;
}

uint32_t store_page(const void *data, size_t size, uint64_t *hash) {
  if (!group && !(group = allocate(PAGES_PER_GROUP * PAGE_BYTES))) return 0;
  // The copy is hashed, so that a page which is changing is never stored under another's hash.
  char *page = group + (size_t)pages_in_group * PAGE_BYTES;
  memset(mempcpy(page, data, size), 0, PAGE_BYTES - size);
  *hash = hash_page(page, size);
  uint32_t number;
  if (find_page(*hash, &number)) return number;
  number = groups_written * PAGES_PER_GROUP + ++pages_in_group;
  table_put(&numbers, *hash, number);
  if (pages_in_group == PAGES_PER_GROUP) flush_pages();
  return number;
}
