// Recorded memory, in pages that are stored once. Storing needs SNAPSHOT_LOCK.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PAGE_BYTES = 64 << 10, PAGES_PER_GROUP = 64 };

static inline uint64_t pages_in(uint64_t size) { return (size + PAGE_BYTES - 1) / PAGE_BYTES; }

// The same as scan.ptx computes. Zero words add nothing, so a page of zeros hashes to 0.
uint64_t hash_page(const void *data, size_t size);
// Whether a page with this hash is stored, and its number if so.
bool find_page(uint64_t hash, uint32_t *number);
uint32_t store_page(const void *data, size_t size, uint64_t *hash);
// Must follow the last `store_page` before SNAPSHOT_LOCK is released.
void flush_pages(void);

typedef struct {
  uint32_t group, flushes;
} PageMark;
PageMark mark_pages(void);
// Gives back the disk space of the pages between two marks, unless a later snapshot may use them.
void drop_pages(PageMark start, PageMark end);
