// --memory: records what a chosen launch can reach, before it and after it.
#include "snapshot.h"

#include <stdlib.h>
#include <unistd.h>

#include "capture.h"
#include "capture_mode.h"
#include "contents.h"
#include "graph_memory.h"
#include "textures.h"
#include "trigger.h"

// Work may wait for something that the program does only after this call, so no wait is endless.
static const uint64_t STREAM_TIMEOUT = 20e9, OTHER_STREAMS_TIMEOUT = 1e9;

// Whether this thread's last wait left other streams running.
static __thread bool others_may_run;

static bool is_listed(const char *ranges, uint64_t number) {
  for (char *rest = (char *)ranges; *rest; rest += *rest != 0) {
    uint64_t first = strtoull(rest, &rest, 10),
             last = *rest ? strtoull(rest + 1, &rest, 10) : first;
    if (first <= number && number <= last) return true;
  }
  return false;
}

bool is_selected(uint64_t exec_number, uint64_t its_launches, uint64_t all_launches,
                 bool by_default) {
  const Settings *asked = settings();
  uint64_t number = asked->graphs ? its_launches : all_launches;
  if (asked->graphs && !is_listed(asked->graphs, exec_number)) return false;
  if (!asked->launches && !asked->every) return by_default;
  return (asked->launches && is_listed(asked->launches, number)) ||
         (asked->every && number % asked->every == 0);
}

static bool count_launch_and_choose(Handle handle) {
  static uint64_t all_launches;
  lock(CONTENTS_LOCK);
  Executable *exec = find_executable(handle);
  if (exec) all_launches++, exec->launches++;
  bool is_chosen =
      exec && is_selected(exec->number, exec->launches, all_launches, exec->launches == 1);
  unlock(CONTENTS_LOCK);
  return is_chosen;
}

static int by_address(const void *one, const void *other) {
  uint64_t first = *(const uint64_t *)one, second = *(const uint64_t *)other;
  return (first > second) - (first < second);
}

// A copy that does not state its direction can name device memory, which the host cannot read.
static bool is_pageable(const Executable *executable, Range range) {
  char byte;
  return range.size && !overlaps_a_region(range) && !is_own_allocation(executable, range.address) &&
         read_if_mapped(range.address, 1, &byte) &&
         read_if_mapped(range.address + range.size - 1, 1, &byte);
}

static void merge_overlaps(Pack *ranges) {
  if (!ranges->size) return;
  Range *last = (Range *)ranges->bytes;
  qsort(last, ranges->size / sizeof *last, sizeof *last, by_address);
  EACH_ITEM (Range, range, ranges) {
    if (range->address >= last->address + last->size)
      *++last = *range;
    else if (range->address + range->size > last->address + last->size)
      last->size = range->address + range->size - last->address;
  }
  ranges->size = (char *)(last + 1) - ranges->bytes;
}

Snapshot *plan_snapshot(Handle handle) {
  lock(CONTENTS_LOCK);
  Executable *executable = find_executable(handle);
  Snapshot *snapshot = executable ? allocate(sizeof *snapshot) : NULL;
  Table modules = {0};
  if (snapshot)
    EACH_ENTRY (entry, &executable->nodes) {
      const Contents *contents = AT(entry->value);
      pack_raw(&snapshot->roots, contents->words + contents->graph_count,
               contents->word_count * sizeof(uint64_t));
      snapshot->has_kernels |= contents->is_kernel;
      if (contents->module && !table_put(&modules, WORD(contents->module), true))
        pack_raw(&snapshot->modules, &contents->module, sizeof contents->module);
      if (is_pageable(executable, contents->host_source))
        pack_raw(&snapshot->pageable, &contents->host_source, sizeof(Range));
      if (is_pageable(executable, contents->host_destination))
        pack_raw(&snapshot->pageable, &contents->host_destination, sizeof(Range));
    }
  unlock(CONTENTS_LOCK);
  table_clear(&modules);
  if (snapshot) merge_overlaps(&snapshot->pageable);
  return snapshot;
}

void discard_snapshot(Snapshot *snapshot) {
  if (!snapshot) return;
  free(snapshot->roots.bytes), free(snapshot->modules.bytes), free(snapshot->pageable.bytes);
  free(snapshot);
}

typedef struct {
  const Runtime *runtime;
  Module *module;
} GlobalSearch;

static bool find_global(const Runtime *runtime, const Module *module, const char *name,
                        uint64_t *address, size_t *size) {
  if (module->is_registered) return find_registered_variable(runtime, module, name, address, size);
  if (!module->is_library) return ASK(runtime, module_global, address, size, module->handle, name);
  return ASK(runtime, library_global, address, size, module->handle, name) ||
         ASK(runtime, library_managed, address, size, module->handle, name);
}

// Each module that uses Thrust or libcu++ has dozens of their function objects, such as
// cuda::std::ranges::begin. An empty object takes one byte.
static bool is_empty_object(const char *name, size_t size) {
  return size == 1 && strstr(name, "_INTERNAL_") &&
         (strstr(name, "4cuda3std") || strstr(name, "6thrust") || strstr(name, "4cute"));
}

static void try_global(const char *name, void *state) {
  const GlobalSearch *search = state;
  uint64_t address;
  size_t size;
  // The compiler's own constants, such as format strings, never change.
  if (*name == '$' || *name == '.' || strstr(name, "__unnamed_") == name) return;
  if (find_global(search->runtime, search->module, name, &address, &size) &&
      !is_empty_object(name, size))
    add_global(search->runtime, search->module, name, address, size);
}

// The launch keeps the modules alive.
void list_globals(const Runtime *runtime, const Snapshot *snapshot) {
  EACH_ITEM (Module *, module, &snapshot->modules) {
    const Code *code = (*module)->code;
    if (!code || !code->image.start || atomic_exchange(&(*module)->globals_listed, true)) continue;
    GlobalSearch search = {runtime, *module};
    if (runtime->vendor == HIP)
      each_hip_global(code->image, try_global, &search);
    else
      each_cuda_global(code->image.start, code->image.size, try_global, &search);
  }
}

static int wait_for_event(const Runtime *runtime, Handle event, uint64_t timeout) {
  uint64_t start = clock_now();
  for (;;) {
    int result = QUERY(runtime, query_event, event);
    uint64_t waited = clock_now() - start;
    if (result != CUDA_RESULT_NOT_READY || waited > timeout) return result;
    // A sleep would add a tenth of a millisecond to a short step.
    if (waited > 50000000) usleep(100);
  }
}

// Other streams' work would change the memory during the snapshot. Returns whether it has ended.
static bool wait_for_other_streams(const Runtime *runtime, Handle event) {
  static atomic_bool timed_out_once;
  Handle context;
  if (!ASK(runtime, current_context, &context)) return false;
  lock(SNAPSHOT_LOCK);
  bool is_recorded =
      !timed_out_once && !open_captures && ASK(runtime, record_context_event, context, event);
  unlock(SNAPSHOT_LOCK);
  if (!is_recorded) return false;
  if (wait_for_event(runtime, event, OTHER_STREAMS_TIMEOUT) != CUDA_RESULT_NOT_READY) return true;
  timed_out_once = true;
  note("other streams were busy while memory was recorded, and may have written to it");
  return false;
}

// Early releases of HIP 6 know the default stream only as null.
Handle own_stream(const Call *call) {
  return call->runtime->vendor == HIP && get(call, F_stream) == DEFAULT_STREAM
             ? 0
             : get(call, F_stream);
}

int wait_for_gpu(const Call *call) {
  enum { WITHOUT_TIMING = 2 };
  const Runtime *runtime = call->runtime;
  Handle event;
  int result = runtime->query_event ? QUERY(runtime, create_event, &event, WITHOUT_TIMING) : -1;
  if (result) return result;
  result = QUERY(runtime, record_event, event, own_stream(call));
  if (!result) result = wait_for_event(runtime, event, STREAM_TIMEOUT);
  others_may_run = result || !wait_for_other_streams(runtime, event);
  QUERY(runtime, destroy_event, event);
  return result;
}

// The regions that this context can read, and the pageable memory of the launch, in one order.
static Pack list_regions(const Runtime *runtime, const Snapshot *snapshot) {
  size_t count;
  Region *alive = readable_regions(runtime, &count);
  Pack regions = {0};
  // On CUDA, reading memory whose graph has not run yet would be a device fault.
  bool skips_graph_memory = others_may_run && runtime->vendor == CUDA;
  for (size_t index = 0; index < count; index++)
    if (alive[index].kind != MEMORY_GRAPH || !skips_graph_memory)
      pack_raw(&regions, &alive[index], sizeof *alive);
  free(alive);
  EACH_ITEM (Range, range, &snapshot->pageable) {
    Region region = {range->address, range->size, MEMORY_PINNED, .is_borrowed = true,
                     .is_pageable = true};
    if (!overlaps_a_region(*range)) pack_raw(&regions, &region, sizeof region);
  }
  if (regions.size && snapshot->pageable.size)
    qsort(regions.bytes, regions.size / sizeof(Region), sizeof(Region), by_address);
  return regions;
}

// A kernel can be given the end of a buffer, and count backwards from it.
static void mark_root(Reach *reach, uint64_t word) {
  size_t index = region_from(reach->regions, reach->count, word);
  bool is_inside = index < reach->count && reach->regions[index].address <= word;
  mark_word(reach, is_inside ? word : word - 1);
}

bool open_reach(Reach *reach, const Runtime *runtime, const Snapshot *snapshot) {
  Pack regions = list_regions(runtime, snapshot);
  *reach = (Reach){runtime, (Region *)regions.bytes, regions.size / sizeof(Region)};
  reach->marks = allocate(reach->count);
  reach->hashes = allocate(reach->count * sizeof *reach->hashes);
  if (!reach->marks || !reach->hashes || journal_stopped) return false;
  EACH_ITEM (uint64_t, word, &snapshot->roots) mark_root(reach, *word);
  if (snapshot->has_kernels) mark_texture_memory(reach);
  for (size_t index = 0; index < reach->count; index++) {
    reach->marks[index] |= reach->regions[index].is_pageable;
    if (reach->regions[index].module)
      EACH_ITEM (Module *, module, &snapshot->modules)
        reach->marks[index] |= reach->regions[index].module == *module;
  }
  return true;
}

void close_reach(Reach *reach) {
  for (size_t index = 0; reach->hashes && index < reach->count; index++) {
    free(reach->hashes[index]);
    if (reach->regions[index].array) free((char *)reach->regions[index].copy);
  }
  free(reach->hashes), free(reach->marks), free(reach->regions);
}

// What the lists of pages do not say. `format/journal/snapshot_details.py` reads it.
static void define_details(const Call *call, const Reach *reach, const Snapshot *snapshot) {
  if (!snapshot->pageable.size && !(snapshot->has_kernels && any_textures())) return;
  Pack pack = pack_definition("snapshot_details", 4);
  pack_number(&pack, journal_slot_id(&call->thread->cursor, call->slot));
  pack_array(&pack, snapshot->pageable.size / sizeof(Range));
  EACH_ITEM (Range, range, &snapshot->pageable) pack_number(&pack, range->address);
  pack_arrays_and_textures(&pack, reach, snapshot->has_kernels);
  pack_finish(&pack);
}

const char *record_reach(const Call *call, Reach *reach, Snapshot *snapshot, bool is_after) {
  if (!scan_reach(reach) || (snapshot->has_kernels && !add_arrays(reach)))
    return "its memory could not be read";
  if (!plan_new_pages(reach)) return OVER_THE_LIMIT;
  EACH_ITEM (Module *, module, &snapshot->modules) store_image(*module);
  if (!is_after) define_details(call, reach, snapshot);
  if (!store_reach(call, reach, is_after)) return "its memory could not be read";
  // The launch may overwrite the pointers that led to a region.
  for (size_t index = 0; index < reach->count && !is_after; index++)
    if (reach->marks[index])
      pack_raw(&snapshot->roots, &reach->regions[index].address, sizeof(uint64_t));
  return NULL;
}

static const char *wait_and_record(const Call *call, Snapshot *snapshot, bool is_after) {
  int result = wait_for_gpu(call);
  if (result == CUDA_RESULT_NOT_READY) return "its stream was still busy after 20 s";
  if (result) return "the device has failed";
  if (!is_after) list_globals(call->runtime, snapshot);
  lock(SNAPSHOT_LOCK);
  Reach reach;
  const char *problem = open_reach(&reach, call->runtime, snapshot)
                            ? record_reach(call, &reach, snapshot, is_after)
                            : "the process ran out of memory";
  journal_header->memory_planned = journal_header->memory_written;
  close_reach(&reach);
  unlock(SNAPSHOT_LOCK);
  return problem;
}

bool take_snapshot(const Call *call, Snapshot *snapshot, bool is_after) {
  WITHOUT_CANCELLATION;
  WITH_RELAXED_CAPTURE_MODE(call->runtime);
  const char *problem = wait_and_record(call, snapshot, is_after);
  if (problem)
    note("the memory %s a chosen launch is not recorded: %s", is_after ? "after" : "before",
         problem);
  return !problem;
}

void snapshot_before(Call *call) {
  call->watched = NULL;
  if (get(call, F_capture)) return;
  Handle executable = get(call, F_executable);
  forget_graph_memory(executable, THAT_IT_ALLOCATES);
  if (count_launch_and_choose(executable)) call->snapshot = plan_snapshot(executable);
  if (call->snapshot && !take_snapshot(call, call->snapshot, false))
    discard_snapshot(call->snapshot), call->snapshot = NULL;
  if (chosen.trigger) trigger_before_launch(call);
  forget_graph_memory(executable, THAT_IT_FREES);
}

void snapshot_after(Call *call) {
  if (call->watched) trigger_after_launch(call);
  if (!call->result && !get(call, F_capture) && call->thread == current_thread) {
    if (call->snapshot) take_snapshot(call, call->snapshot, true);
    add_graph_memory(call);
  }
  discard_snapshot(call->snapshot), call->snapshot = NULL;
}
