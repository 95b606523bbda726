// Each region's pages at its last snapshot. Most are unchanged at the next, and then cost no
// look-up and no room in the journal. All of this needs SNAPSHOT_LOCK.
#pragma once
#include "regions.h"

typedef struct {
  uint64_t size;
  uint64_t *hashes;
  uint32_t *numbers;
} PageList;

// NULL if the journal has no list for the region.
const PageList *last_pages(const Region *region);
bool is_unchanged(const Region *region, const uint64_t *hashes);
// Takes both arrays over.
void remember_pages(const Region *region, uint64_t *hashes, uint32_t *numbers);
void forget_page_lists(void);
