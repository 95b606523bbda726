// Reads memory for a snapshot. Large buffers are hashed on the GPU, so that unchanged pages never
// move to the host. That takes one stream and a module with 1.2 MiB of globals.
#include <stdlib.h>

#include "pack.h"
#include "pages.h"
#include "snapshot.h"

enum {
  MAX_REGIONS = 1 << 16,
  PAGES_PER_SCAN = 1 << 14,
  THREADS = 256,
  WORTH_A_KERNEL = 4 * PAGE_BYTES
};

__asm__(".section .rodata\nscan_ptx: .incbin \"" SOURCE_FOLDER "/scan.ptx\"\n.byte 0\n.previous");
__attribute__((visibility("hidden"))) extern const char scan_ptx[];

typedef struct {
  Handle stream, kernel;  // there is no kernel on HIP, or if it would not load
  uint64_t bounds, marks, hashes;
} Scanner;

static Table scanners;
static char *staging;

void forget_scanners(void) {
  EACH_ENTRY (entry, &scanners) free(AT(entry->value));
  table_clear(&scanners);
}

static void load_kernel(const Runtime *runtime, Scanner *scanner) {
  Handle module;
  size_t size;
  if (!(ASK(runtime, load_module, &module, scan_ptx) &&
        ASK(runtime, module_global, &scanner->bounds, &size, module, "bounds") &&
        ASK(runtime, module_global, &scanner->marks, &size, module, "marks") &&
        ASK(runtime, module_global, &scanner->hashes, &size, module, "hashes") &&
        ASK(runtime, module_function, &scanner->kernel, module, "scan")))
    scanner->kernel = 0;
}

static const Scanner *current_scanner(const Runtime *runtime) {
  enum { NON_BLOCKING = 1 };
  Handle key = current_context(runtime) + (runtime->vendor == HIP ? current_device(runtime) : 0);
  Scanner *scanner = AT(table_get(&scanners, key));
  if (scanner || !key || !(scanner = allocate(sizeof *scanner))) return scanner;
  if (!ASK(runtime, create_stream, &scanner->stream, NON_BLOCKING)) return free(scanner), NULL;
  load_kernel(runtime, scanner);
  table_put(&scanners, key, WORD(scanner));
  return scanner;
}

static bool download(const Runtime *runtime, const Scanner *scanner, void *out, uint64_t address,
                     size_t size) {
  return scanner && ASK(runtime, download, out, address, size, scanner->stream) &&
         ASK(runtime, synchronize_stream, scanner->stream);
}

const char *read_region(const Reach *reach, const Region *region, uint64_t offset, size_t size) {
  if (!staging && !(staging = allocate(PAGES_PER_GROUP * PAGE_BYTES))) return NULL;
  if (region->kind == MEMORY_PINNED)
    return read_pinned(region, region->address + offset, size, staging);
  const Scanner *scanner = current_scanner(reach->runtime);
  return download(reach->runtime, scanner, staging, region->address + offset, size) ? staging
                                                                                    : NULL;
}

void mark_word(Reach *reach, uint64_t word) {
  if (!reach->count || word < reach->regions[0].address || word >> 57) return;
  size_t index = region_from(reach->regions, reach->count, word);
  if (index < reach->count && reach->regions[index].address <= word) reach->marks[index] = true;
}

static uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

// Most words are no pointers, which one comparison shows.
static void mark_words(Reach *reach, const char *data, size_t size) {
  const Region *last = &reach->regions[reach->count - 1];
  uint64_t lowest = reach->regions[0].address, span = last->address + last->size - lowest;
  for (size_t at = 0; at + 8 <= size; at += 8) {
    uint64_t word = load(WORD(data), at, 8);
    if (word - lowest < span) mark_word(reach, word);
  }
}

static bool scan_on_host(Reach *reach, const Region *region, uint64_t *hashes) {
  for (uint64_t start = 0; start < region->size; start += PAGES_PER_GROUP * PAGE_BYTES) {
    size_t size = smaller(region->size - start, PAGES_PER_GROUP * PAGE_BYTES);
    const char *data = read_region(reach, region, start, size);
    if (!data) return false;
    for (size_t at = 0; at < size; at += PAGE_BYTES)
      *hashes++ = hash_page(data + at, smaller(size - at, PAGE_BYTES));
    mark_words(reach, data, size);
  }
  return true;
}

static bool scan_on_device(const Reach *reach, const Scanner *scanner, const Region *region,
                           uint64_t *hashes) {
  const uint64_t step = (uint64_t)PAGES_PER_SCAN * PAGE_BYTES;
  const Runtime *runtime = reach->runtime;
  for (uint64_t start = 0; start < region->size; start += step, hashes += PAGES_PER_SCAN) {
    uint64_t address = region->address + start, size = smaller(region->size - start, step),
             words = size / 8;
    uint32_t pages = (size + PAGE_BYTES - 1) / PAGE_BYTES, count = reach->count;
    void *arguments[] = {&address, &words, &count};
    if (!(ASK(runtime, fill, scanner->hashes, 0, pages * sizeof *hashes, scanner->stream) &&
          ASK(runtime, launch, scanner->kernel, pages, 1, 1, THREADS, 1, 1, 0, scanner->stream,
              arguments, NULL) &&
          download(runtime, scanner, hashes, scanner->hashes, pages * sizeof *hashes)))
      return false;
  }
  return true;
}

static bool send_bounds(const Reach *reach, const Scanner *scanner) {
  const Runtime *runtime = reach->runtime;
  uint64_t (*bounds)[2] = allocate(reach->count * sizeof *bounds);
  if (!bounds) return false;
  for (size_t index = 0; index < reach->count; index++) {
    bounds[index][0] = reach->regions[index].address;
    bounds[index][1] = bounds[index][0] + reach->regions[index].size;
  }
  bool sent = ASK(runtime, upload, scanner->bounds, bounds, reach->count * sizeof *bounds,
                  scanner->stream) &&
              ASK(runtime, fill, scanner->marks, 0, reach->count, scanner->stream) &&
              ASK(runtime, synchronize_stream, scanner->stream);
  free(bounds);
  return sent;
}

static bool fetch_marks(Reach *reach, const Scanner *scanner) {
  uint8_t *marks = allocate(reach->count);
  bool fetched = marks && download(reach->runtime, scanner, marks, scanner->marks, reach->count);
  for (size_t index = 0; fetched && index < reach->count; index++)
    reach->marks[index] |= marks[index];
  free(marks);
  return fetched;
}

bool scan_reach(Reach *reach) {
  if (!reach->count) return true;
  const Scanner *scanner = current_scanner(reach->runtime);
  bool has_kernel =
      scanner && scanner->kernel && reach->count <= MAX_REGIONS && send_bounds(reach, scanner);
  for (bool found_more = true; found_more;) {
    found_more = false;
    for (size_t index = 0; index < reach->count; index++) {
      const Region *region = &reach->regions[index];
      if (!reach->marks[index] || reach->hashes[index]) continue;
      uint64_t *hashes = reach->hashes[index] =
          allocate((region->size / PAGE_BYTES + 1) * sizeof *hashes);
      bool on_device = has_kernel && region->kind != MEMORY_PINNED &&
                       region->size >= WORTH_A_KERNEL && (region->address | region->size) % 8 == 0;
      if (!hashes || !(on_device ? scan_on_device(reach, scanner, region, hashes)
                                 : scan_on_host(reach, region, hashes)))
        return false;
      found_more = true;
    }
    if (found_more && has_kernel && !fetch_marks(reach, scanner)) return false;
  }
  return true;
}
