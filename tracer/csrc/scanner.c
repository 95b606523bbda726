// Reads memory for a snapshot. Device memory is hashed on the GPU, so that unchanged pages never
// move to the host. That takes one stream and a module with 1.6 MiB of globals.
#include <stdlib.h>

#include "pack.h"
#include "pages.h"
#include "snapshot.h"

enum {
  MAX_REGIONS = 1 << 16,
  STRETCHES_PER_SCAN = 1 << 10,
  PAGES_PER_SCAN = 1 << 16,
  THREADS = 256,
  SMALL = 4 * PAGE_BYTES
};

__asm__(".section .rodata\nscan_ptx: .incbin \"" SOURCE_FOLDER "/scan.ptx\"\n.byte 0\n.previous");
__attribute__((visibility("hidden"))) extern const char scan_ptx[];

typedef struct {
  Handle stream, kernel;  // there is no kernel on HIP, or if it would not load
  uint64_t bounds, marks, stretches, hashes;
} Scanner;

typedef struct {
  uint64_t first_page, address, words;
} Stretch;

// Memory that waits to be hashed. A round trip to the GPU takes as long as reading 100 MiB, so
// one launch takes many regions.
typedef struct {
  uint32_t count, pages;
  Stretch stretches[STRETCHES_PER_SCAN];
  uint64_t *outputs[STRETCHES_PER_SCAN];
} Batch;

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
        ASK(runtime, module_global, &scanner->stretches, &size, module, "stretches") &&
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

bool read_device(const Runtime *runtime, uint64_t address, size_t size, char *out) {
  return download(runtime, current_scanner(runtime), out, address, size);
}

static uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

// Pages that lie one after another where they are read.
typedef struct {
  uint64_t size;
  uint64_t copy;  // 1 + the offset of their saved copies, or 0
} PageRun;

static uint64_t copy_of(const SavedPages *saved, uint64_t page) {
  uint64_t copy = table_get(saved->offsets, page);
  return copy <= saved->size ? copy : 0;
}

static PageRun run_at(const SavedPages *saved, uint64_t address, uint64_t size) {
  if (!saved->offsets) return (PageRun){size};
  PageRun run = {PAGE_BYTES, copy_of(saved, address)};
  while (run.size < size &&
         copy_of(saved, address + run.size) == (run.copy ? run.copy + run.size : 0))
    run.size += PAGE_BYTES;
  return (PageRun){smaller(run.size, size), run.copy};
}

static const char *read_run(const Reach *reach, const Region *region, uint64_t address, PageRun run,
                            char *space) {
  if (run.copy && run.copy - 1 + run.size <= reach->saved.size_on_host)
    return reach->saved.on_host + run.copy - 1;
  if (!run.copy && region->kind == MEMORY_PINNED)
    return read_pinned(region, address, run.size, space);
  uint64_t source = run.copy ? reach->saved.on_device + run.copy - 1 : address;
  return read_device(reach->runtime, source, run.size, space) ? space : NULL;
}

const char *read_region(const Reach *reach, const Region *region, uint64_t offset, size_t size) {
  for (uint64_t done = 0, address = region->address + offset; done < size;) {
    PageRun run = run_at(&reach->saved, address + done, size - done);
    const char *data = read_run(reach, region, address + done, run, staging + done);
    if (!data || run.size == size) return data;
    if (data != staging + done) memcpy(staging + done, data, run.size);
    done += run.size;
  }
  return staging;
}

void mark_word(Reach *reach, uint64_t word) {
  if (!reach->count || word < reach->regions[0].address || word >> 57) return;
  size_t index = region_from(reach->regions, reach->count, word);
  if (index < reach->count && reach->regions[index].address <= word) reach->marks[index] = true;
}

// Most words are no pointers, which one comparison shows.
static void mark_words(Reach *reach, const char *data, size_t size) {
  const Region *last = &reach->regions[reach->count - 1];
  uint64_t lowest = reach->regions[0].address, span = last->address + last->size - lowest;
  for (size_t at = 0; at + 8 <= size; at += 8) {
    uint64_t word = load(WORD(data), at, 8);
    if (word - lowest < span) mark_word(reach, word);
  }
}

static bool scan_on_host(Reach *reach, const Region *region, uint64_t start, uint64_t *hashes) {
  for (; start < region->size; start += PAGES_PER_GROUP * PAGE_BYTES) {
    size_t size = smaller(region->size - start, PAGES_PER_GROUP * PAGE_BYTES);
    const char *data = read_region(reach, region, start, size);
    if (!data) return false;
    for (size_t at = 0; at < size; at += PAGE_BYTES)
      hashes[(start + at) / PAGE_BYTES] = hash_page(data + at, smaller(size - at, PAGE_BYTES));
    mark_words(reach, data, size);
  }
  return true;
}

static bool run_batch(const Reach *reach, const Scanner *scanner, Batch *batch) {
  const Runtime *runtime = reach->runtime;
  uint32_t regions = reach->count;
  void *arguments[] = {&batch->count, &regions};
  size_t size = batch->pages * sizeof(uint64_t);
  if (batch->count && !(ASK(runtime, upload, scanner->stretches, batch->stretches,
                            batch->count * sizeof *batch->stretches, scanner->stream) &&
                        ASK(runtime, fill, scanner->hashes, 0, size, scanner->stream) &&
                        ASK(runtime, launch, scanner->kernel, batch->pages, 1, 1, THREADS, 1, 1, 0,
                            scanner->stream, arguments, NULL) &&
                        download(runtime, scanner, staging, scanner->hashes, size)))
    return false;
  for (uint32_t index = 0; index < batch->count; index++)
    memcpy(batch->outputs[index], (uint64_t *)staging + batch->stretches[index].first_page,
           pages_in(8 * batch->stretches[index].words) * sizeof(uint64_t));
  batch->count = batch->pages = 0;
  return true;
}

static bool add_to_batch(const Reach *reach, const Scanner *scanner, Batch *batch, uint64_t address,
                         uint64_t size, uint64_t *hashes) {
  for (uint64_t taken; size; size -= taken, address += taken, hashes += pages_in(taken)) {
    bool is_full = batch->count == STRETCHES_PER_SCAN || batch->pages == PAGES_PER_SCAN;
    if (is_full && !run_batch(reach, scanner, batch)) return false;
    taken = smaller(size, (uint64_t)(PAGES_PER_SCAN - batch->pages) * PAGE_BYTES);
    batch->stretches[batch->count] = (Stretch){batch->pages, address, taken / 8};
    batch->outputs[batch->count++] = hashes;
    batch->pages += pages_in(taken);
  }
  return true;
}

static bool add_region_to_batch(const Reach *reach, const Scanner *scanner, Batch *batch,
                                uint64_t address, uint64_t size, uint64_t *hashes) {
  for (uint64_t done = 0; done < size;) {
    PageRun run = run_at(&reach->saved, address + done, size - done);
    uint64_t source = run.copy ? reach->saved.on_device + run.copy - 1 : address + done;
    if (!add_to_batch(reach, scanner, batch, source, run.size, hashes + done / PAGE_BYTES))
      return false;
    done += run.size;
  }
  return true;
}

// The kernel reads whole words. A small global may be constant memory, which is not for it to
// read, and reading would make managed memory move.
static uint64_t size_for_kernel(const Region *region) {
  if (region->kind == MEMORY_PINNED || region->address % 8) return 0;
  if (region->kind != MEMORY_DEVICE && region->size < SMALL) return 0;
  return region->size % 8 ? region->size / PAGE_BYTES * PAGE_BYTES : region->size;
}

static bool send_bounds(const Reach *reach, const Scanner *scanner) {
  // It outlives the call, so the copy needs no wait.
  static uint64_t bounds[MAX_REGIONS][2];
  const Runtime *runtime = reach->runtime;
  for (size_t index = 0; index < reach->count; index++) {
    bounds[index][0] = reach->regions[index].address;
    bounds[index][1] = bounds[index][0] + reach->regions[index].size;
  }
  return ASK(runtime, upload, scanner->bounds, bounds, reach->count * sizeof *bounds,
             scanner->stream) &&
         ASK(runtime, fill, scanner->marks, 0, reach->count, scanner->stream);
}

static bool fetch_marks(Reach *reach, const Scanner *scanner) {
  if (!download(reach->runtime, scanner, staging, scanner->marks, reach->count)) return false;
  for (size_t index = 0; index < reach->count; index++) reach->marks[index] |= staging[index];
  return true;
}

bool scan_reach(Reach *reach) {
  static Batch batch;
  batch.count = batch.pages = 0;
  if (!reach->count) return true;
  if (!staging && !(staging = allocate(PAGES_PER_GROUP * PAGE_BYTES))) return false;
  const Scanner *scanner = current_scanner(reach->runtime);
  bool has_kernel = scanner && scanner->kernel &&
                    (!reach->saved.offsets || reach->saved.on_device) &&
                    reach->count <= MAX_REGIONS && send_bounds(reach, scanner);
  for (bool found_more = true; found_more;) {
    found_more = false;
    for (size_t index = 0; index < reach->count; index++) {
      const Region *region = &reach->regions[index];
      if (!reach->marks[index] || reach->hashes[index]) continue;
      uint64_t *hashes = reach->hashes[index] = allocate(pages_in(region->size) * sizeof *hashes);
      uint64_t size = has_kernel ? size_for_kernel(region) : 0;
      if (!hashes || !add_region_to_batch(reach, scanner, &batch, region->address, size, hashes) ||
          !scan_on_host(reach, region, size, hashes))
        return false;
      found_more = true;
    }
    if (!run_batch(reach, scanner, &batch)) return false;
    if (found_more && has_kernel && memchr(reach->marks, false, reach->count) &&
        !fetch_marks(reach, scanner))
      return false;
  }
  return true;
}
