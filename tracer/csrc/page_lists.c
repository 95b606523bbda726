#include "page_lists.h"

#include <stdlib.h>

#include "pages.h"

enum { MAX_LISTS = 1 << 16 };

static Table lists;

// The child of a fork has a journal of its own.
static uint64_t key_of(const Region *region) {
  return region->address ^ (uint64_t)fork_generation << 57;
}

const PageList *last_pages(const Region *region) {
  const PageList *list = AT(table_get(&lists, key_of(region)));
  return list && list->size == region->size ? list : NULL;
}

bool is_unchanged(const Region *region, const uint64_t *hashes) {
  const PageList *last = last_pages(region);
  return last && !memcmp(last->hashes, hashes, pages_in(region->size) * sizeof *hashes);
}

static void discard(PageList *list) {
  if (list) free(list->hashes), free(list->numbers), free(list);
}

void remember_pages(const Region *region, uint64_t *hashes, uint32_t *numbers) {
  if (lists.used >= MAX_LISTS) forget_page_lists();
  PageList list = {region->size, hashes, numbers};
  discard(AT(table_put(&lists, key_of(region), WORD(duplicate(&list, sizeof list)))));
}

void forget_page_lists(void) {
  EACH_ENTRY (entry, &lists) discard(AT(entry->value));
  table_clear(&lists);
}
