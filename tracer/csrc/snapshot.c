// --memory: records what a chosen launch can reach, before it and after it.
#include "snapshot.h"

#include <stdlib.h>
#include <unistd.h>

#include "capture.h"
#include "contents.h"
#include "pack.h"
#include "page_lists.h"
#include "pages.h"

// Work may wait for something that the program does only after this call, so no wait is endless.
static const uint64_t STREAM_PATIENCE = 20e9, OTHER_STREAMS_PATIENCE = 1e9;

typedef struct Snapshot {
  Pack roots, modules;
} Snapshot;

static bool is_listed(const char *ranges, uint64_t number) {
  for (char *rest = (char *)ranges; *rest; rest += *rest != 0) {
    uint64_t first = strtoull(rest, &rest, 10),
             last = *rest ? strtoull(rest + 1, &rest, 10) : first;
    if (first <= number && number <= last) return true;
  }
  return false;
}

// Launches count from 1: those of one graph if graphs are named, else all of the process's.
static bool is_chosen(Executable *executable) {
  static uint64_t all_launches;
  const Settings *asked = settings();
  all_launches++, executable->launches++;
  uint64_t number = asked->graphs ? executable->launches : all_launches;
  if (asked->graphs && !is_listed(asked->graphs, executable->number)) return false;
  if (!asked->launches && !asked->every) return executable->launches == 1;
  return (asked->launches && is_listed(asked->launches, number)) ||
         (asked->every && number % asked->every == 0);
}

static Snapshot *plan(const Call *call) {
  lock(CONTENTS_LOCK);
  Executable *executable = find_executable(get(call, F_executable));
  Snapshot *snapshot = executable && is_chosen(executable) ? allocate(sizeof *snapshot) : NULL;
  Table modules = {0};
  if (snapshot)
    EACH_ENTRY (entry, &executable->nodes) {
      const Contents *contents = AT(entry->value);
      pack_raw(&snapshot->roots, contents->words + contents->graph_count,
               contents->word_count * sizeof(uint64_t));
      if (contents->module && !table_put(&modules, WORD(contents->module), true))
        pack_raw(&snapshot->modules, &contents->module, sizeof contents->module);
    }
  unlock(CONTENTS_LOCK);
  table_clear(&modules);
  return snapshot;
}

#define EACH_ITEM(type, item, pack)                                                             \
  for (type *item = (type *)(pack)->bytes; item && (char *)item < (pack)->bytes + (pack)->size; \
       item++)

typedef struct {
  const Runtime *runtime;
  Module *module;
} Owner;

static bool find_global(const Runtime *runtime, const Module *module, const char *name,
                        uint64_t *address, size_t *size) {
  if (module->is_registered) return find_registered_variable(runtime, module, name, address, size);
  if (!module->is_library) return ASK(runtime, module_global, address, size, module->handle, name);
  return ASK(runtime, library_global, address, size, module->handle, name) ||
         ASK(runtime, library_managed, address, size, module->handle, name);
}

static void try_global(const char *name, void *state) {
  const Owner *owner = state;
  uint64_t address;
  size_t size;
  // The compiler's own constants, such as format strings, never change.
  if (*name == '$' || *name == '.' || strstr(name, "__unnamed_") == name) return;
  if (find_global(owner->runtime, owner->module, name, &address, &size))
    add_global(owner->runtime, owner->module, name, address, size);
}

// Outside SNAPSHOT_LOCK, since decompressing can load a library. The launch keeps the modules
// alive.
static void list_globals(const Runtime *runtime, const Snapshot *snapshot) {
  EACH_ITEM (Module *, module, &snapshot->modules) {
    const Code *code = (*module)->code;
    if (!code || !code->image.start || atomic_exchange(&(*module)->globals_listed, true)) continue;
    Owner owner = {runtime, *module};
    if (runtime->vendor == HIP)
      each_hip_global(code->image, try_global, &owner);
    else
      each_cuda_global(code->image.start, code->image.size, try_global, &owner);
  }
}

static int wait_for(const Runtime *runtime, Handle event, uint64_t patience) {
  uint64_t start = clock_now();
  for (;;) {
    int result = QUERY(runtime, query_event, event);
    uint64_t waited = clock_now() - start;
    if (result != CUDA_RESULT_NOT_READY || waited > patience) return result;
    if (waited > 1000000) usleep(100);
  }
}

// Other streams' work would change the memory during the snapshot.
static void settle_other_streams(const Runtime *runtime, Handle context, Handle event) {
  static atomic_bool never_settle;
  lock(SNAPSHOT_LOCK);
  bool is_recorded =
      !never_settle && !open_captures && ASK(runtime, record_context_event, context, event);
  unlock(SNAPSHOT_LOCK);
  if (!is_recorded || wait_for(runtime, event, OTHER_STREAMS_PATIENCE) != CUDA_RESULT_NOT_READY)
    return;
  never_settle = true;
  note(
      "other streams were busy while memory was recorded, so a replay may differ where they wrote");
}

static const char *settle(const Call *call) {
  enum { WITHOUT_TIMING = 2 };
  const Runtime *runtime = call->runtime;
  Handle event, context;
  if (!runtime->query_event || !ASK(runtime, create_event, &event, WITHOUT_TIMING))
    return "the device has failed";
  // Early releases of HIP 6 know the default stream only as null.
  bool is_null = runtime->vendor == HIP && get(call, F_stream) == DEFAULT_STREAM;
  int result = QUERY(runtime, record_event, event, is_null ? 0 : get(call, F_stream));
  if (!result) result = wait_for(runtime, event, STREAM_PATIENCE);
  if (!result && ASK(runtime, current_context, &context))
    settle_other_streams(runtime, context, event);
  QUERY(runtime, destroy_event, event);
  return !result                           ? NULL
         : result == CUDA_RESULT_NOT_READY ? "its stream was still busy after 20 s"
                                           : "the device has failed";
}

static bool find_stored(const PageList *last, const uint64_t *hashes, uint64_t page,
                        uint32_t *number) {
  if (!last || last->hashes[page] != hashes[page]) return find_page(hashes[page], number);
  return *number = last->numbers[page], true;
}

static uint64_t new_bytes(const Reach *reach) {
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
  uint64_t size = fresh.used * PAGE_BYTES;
  table_clear(&fresh);
  return size;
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

static bool store_reach(const Call *call, const Reach *reach, bool is_after) {
  size_t reached = 0;
  for (size_t index = 0; index < reach->count; index++) reached += reach->marks[index];
  Pack pack = pack_definition("memory", 3);
  pack_number(&pack, journal_place(&call->thread->cursor, call->slot));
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
    pack_number(&pack, region->kind == MEMORY_PINNED);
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

static void mark_roots(Reach *reach, const Snapshot *snapshot) {
  EACH_ITEM (uint64_t, word, &snapshot->roots) mark_word(reach, *word);
  for (size_t index = 0; index < reach->count; index++)
    if (reach->regions[index].module)
      EACH_ITEM (Module *, module, &snapshot->modules)
        reach->marks[index] |= reach->regions[index].module == *module;
}

static const char *record_reach(const Call *call, Reach *reach, Snapshot *snapshot, bool is_after) {
  if (!reach->regions || !reach->marks || !reach->hashes) return "the process ran out of memory";
  mark_roots(reach, snapshot);
  if (!scan_reach(reach)) return "its memory could not be read";
  uint64_t planned = journal_header->memory_written + new_bytes(reach);
  if (planned > settings()->memory_limit) return "it would pass --memory-limit";
  journal_header->memory_planned = planned;
  EACH_ITEM (Module *, module, &snapshot->modules) store_image(*module);
  if (!store_reach(call, reach, is_after)) return "its memory could not be read";
  // The launch may overwrite the pointers that led to a region.
  for (size_t index = 0; index < reach->count; index++)
    if (reach->marks[index])
      pack_raw(&snapshot->roots, &reach->regions[index].address, sizeof(uint64_t));
  return NULL;
}

static bool take(const Call *call, Snapshot *snapshot, bool is_after) {
  WITHOUT_CANCELLATION;
  // Another thread's capture forbids some of these calls, unless this thread is relaxed.
  int mode = CUDA_CAPTURE_MODE_RELAXED;
  if (!ASK(call->runtime, exchange_capture_mode, &mode)) return false;
  const char *problem = settle(call);
  if (!problem) {
    if (!is_after) list_globals(call->runtime, snapshot);
    lock(SNAPSHOT_LOCK);
    Reach reach = {call->runtime};
    reach.regions = readable_regions(call->runtime, &reach.count);
    reach.marks = allocate(reach.count);
    reach.hashes = allocate(reach.count * sizeof *reach.hashes);
    problem = record_reach(call, &reach, snapshot, is_after);
    journal_header->memory_planned = journal_header->memory_written;
    unlock(SNAPSHOT_LOCK);
    for (size_t index = 0; reach.hashes && index < reach.count; index++) free(reach.hashes[index]);
    free(reach.hashes), free(reach.marks), free(reach.regions);
  }
  QUERY(call->runtime, exchange_capture_mode, &mode);
  if (problem)
    note("the memory %s a chosen launch is not recorded: %s", is_after ? "after" : "before",
         problem);
  return !problem;
}

static void discard(Call *call) {
  free(call->snapshot->roots.bytes), free(call->snapshot->modules.bytes), free(call->snapshot);
  call->snapshot = NULL;
}

void snapshot_before(Call *call) {
  if (get(call, F_capture) || !(call->snapshot = plan(call))) return;
  if (!take(call, call->snapshot, false)) discard(call);
}

void snapshot_after(Call *call) {
  if (!call->snapshot) return;
  if (!call->result && call->thread == current_thread) take(call, call->snapshot, true);
  discard(call);
}
