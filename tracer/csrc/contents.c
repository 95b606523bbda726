#include "contents.h"

#include <stdlib.h>

#include "kernels.h"
#include "pack.h"
#include "regions.h"

atomic_bool any_contents;
// An entry outlives its node, until the driver gives the address to another.
static Table nodes, executables;

static size_t size_of(const Contents *contents) {
  return sizeof *contents + (contents->graph_count + contents->word_count) * sizeof(uint64_t);
}

static Contents *copy_of(const Contents *contents) {
  return contents ? duplicate(contents, size_of(contents)) : NULL;
}

static void replace(Table *table, Handle node, Contents *contents) {
  free(AT(table_put(table, node, WORD(contents))));
}

uint64_t short_row(const Call *call, uint64_t limit) {
  bool is_one_row = get(call, F_height) == 1 && get(call, F_depth) == 1 && !get(call, F_source_y) &&
                    !get(call, F_source_z);
  return is_one_row && get(call, F_width) <= limit ? get(call, F_width) : 0;
}

static uint64_t size_if_pinned(const Call *call, enum Field type, uint64_t address,
                               uint64_t limit) {
  uint64_t size =
      address && get(call, type) != CUDA_MEMORY_TYPE_DEVICE ? short_row(call, limit) : 0;
  return size && is_pinned(address, size) ? size : 0;
}

uint64_t destination_of(const Call *call) {
  uint64_t rows =
      get(call, F_destination_y) + get(call, F_destination_z) * get(call, F_destination_height);
  return get(call, F_destination) + rows * get(call, F_destination_pitch) +
         get(call, F_destination_x);
}

static uint32_t add_words(Pack *pack, const void *words, size_t size) {
  pack_raw(pack, words, size / 8 * 8);
  return size / 8;
}

static uint32_t add_lists(Pack *pack, const Call *call, const enum Field *fields) {
  uint32_t count = 0;
  for (size_t size; *fields != FIELD_COUNT; fields++) {
    const void *words = get_list(call, *fields, &size);
    count += add_words(pack, words, size);
  }
  return count;
}

static bool is_kernel_on_pinned_memory(const Contents *contents) {
  for (uint32_t index = 0; contents->is_kernel && index < contents->word_count; index++)
    if (is_pinned(contents->words[contents->graph_count + index], 1)) return true;
  return false;
}

static bool uses_the_host(const Contents *contents) {
  return contents->source_size || contents->target_size || contents->local.address ||
         (chosen.small_copy &&
          (contents->host_source.size || is_kernel_on_pinned_memory(contents)));
}

// The fields of one side of a copy.
typedef struct {
  enum Field address, type, x, y, z, pitch, height;
} CopySide;
#define COPY_SIDE(side)                                                                    \
  (CopySide) {                                                                             \
    F_##side, F_##side##_type, F_##side##_x, F_##side##_y, F_##side##_z, F_##side##_pitch, \
        F_##side##_height                                                                  \
  }

// From the first byte that a copy touches to the last, unless that is surely not host memory.
static Range host_range(const Call *call, CopySide side) {
  uint64_t type = get(call, side.type), width = get(call, F_width), height = get(call, F_height);
  uint64_t array = call->runtime->vendor == CUDA ? CUDA_MEMORY_TYPE_ARRAY : HIP_MEMORY_TYPE_ARRAY;
  if (!has_field(call, side.type) || type == CUDA_MEMORY_TYPE_DEVICE || type == array || !width ||
      !height || !get(call, F_depth))
    return (Range){0};
  uint64_t pitch = get(call, side.pitch) ? get(call, side.pitch) : width;
  uint64_t plane = get(call, side.height) ? get(call, side.height) : height;
  uint64_t first_row = get(call, side.y) + get(call, side.z) * plane;
  uint64_t more_rows = height - 1 + (get(call, F_depth) - 1) * plane;
  return (Range){get(call, side.address) + first_row * pitch + get(call, side.x),
                 more_rows * pitch + width};
}

static void describe_memory(const Call *call, Contents *contents) {
  static _Atomic uint64_t last_order;
  contents->is_kernel = has_field(call, F_kernel);
  contents->host_source = host_range(call, COPY_SIDE(source));
  contents->host_destination = host_range(call, COPY_SIDE(destination));
  if (operations[call->operation].allocates)
    contents->allocated = (Range){get(call, F_address), get(call, F_size)};
  if (call->operation == OP_add_free_node || call->operation == OP_free_async)
    contents->freed = get(call, F_address);
  if (contents->allocated.size || contents->freed) contents->order = ++last_order;
}

static Contents *contents_of(const Call *call) {
  if (call->kernel && !chosen.memory) return NULL;
  Contents head = {.source = get(call, F_source) + get(call, F_source_x)};
  head.source_size = size_if_pinned(call, F_source_type, head.source,
                                    chosen.small_copy ? chosen.small_copy : SMALL_SOURCE);
  if (chosen.small_copy) {
    head.target = destination_of(call);
    head.target_size = size_if_pinned(call, F_destination_type, head.target, chosen.small_copy);
  }
  head.local = find_local(call);
  Handle embedded = 0;
  size_t size;
  const Handle *copied = get_list(call, F_copied_graphs, &size);
  if (get(call, F_source_graph)) embedded = copied ? *copied : get(call, F_source_graph);
  if (!settings()->memory && !uses_the_host(&head) && !embedded && !get(call, F_bodies))
    return NULL;

  Pack pack = {0};
  pack_raw(&pack, &head, sizeof head);
  head.graph_count = embedded ? add_words(&pack, &embedded, sizeof embedded)
                              : add_lists(&pack, call, (enum Field[]){F_bodies, FIELD_COUNT});
  if (settings()->memory) {
    describe_memory(call, &head);
    uint64_t pointers[] = {get(call, F_source), get(call, F_destination), get(call, F_address)};
    head.word_count = add_words(&pack, pointers, sizeof pointers);
    head.word_count += add_lists(
        &pack, call, (enum Field[]){F_operations, F_sources, F_destinations, FIELD_COUNT});
    if (call->kernel) {
      head.module = call->kernel->module;
      head.word_count += add_words(&pack, call->thread->arguments, call->thread->argument_size);
    }
  }
  if (pack.size != size_of(&head)) return free(pack.bytes), NULL;
  return memcpy(pack.bytes, &head, sizeof head);
}

static bool has_entry(Handle node) {
  if (!any_contents) return false;
  lock_to_read(CONTENTS_LOCK);
  bool is_there = table_get(&nodes, node);
  unlock_after_reading(CONTENTS_LOCK);
  return is_there;
}

void contents_after(Call *call) {
  if (call->result || !get(call, F_node)) return;
  Contents *contents = contents_of(call);
  if (!contents && !has_entry(get(call, F_node))) return;
  lock(CONTENTS_LOCK);
  any_contents = true;
  replace(&nodes, get(call, F_node), contents);
  unlock(CONTENTS_LOCK);
}

void copy_contents(Handle original, Handle copy, Handle inner_copy) {
  lock(CONTENTS_LOCK);
  Contents *contents = copy_of(AT(table_get(&nodes, original)));
  if (contents && contents->graph_count) contents->words[0] = inner_copy;
  replace(&nodes, copy, contents);
  unlock(CONTENTS_LOCK);
}

Executable *find_executable(Handle handle) { return AT(table_get(&executables, handle)); }

const Table *sources_of(const Call *call) {
  static const Table none;
  const Executable *executable = find_executable(get(call, F_executable));
  return executable ? &executable->sources : &none;
}

static void add_graph(const Runtime *runtime, Executable *executable, Handle graph);

// Takes the contents over.
static void add_node(const Runtime *runtime, Executable *executable, Handle node,
                     Contents *contents) {
  for (uint32_t index = 0; contents && index < contents->graph_count; index++)
    add_graph(runtime, executable, contents->words[index]);
  table_put(&executable->sources, node, contents && uses_the_host(contents) ? WORD(contents) : 0);
  if (contents && contents->order) table_put(&executable->memory_nodes, node, WORD(contents));
  replace(&executable->nodes, node, contents);
}

static void add_graph(const Runtime *runtime, Executable *executable, Handle graph) {
  size_t count;
  if (!graph) return;
  Handle *members = list_nodes(runtime, graph, &count);
  for (size_t index = 0; index < count; index++) {
    const Contents *contents = AT(table_get(&nodes, members[index]));
    if (contents) add_node(runtime, executable, members[index], copy_of(contents));
  }
  free(members);
}

static void empty(Executable *executable) {
  EACH_ENTRY (entry, &executable->nodes) free(AT(entry->value));
  table_clear(&executable->nodes);
  table_clear(&executable->sources);
  table_clear(&executable->memory_nodes);
}

static void replace_executable(Handle handle, Executable *executable) {
  Executable *old = AT(table_put(&executables, handle, WORD(executable)));
  if (old) empty(old);
  free(old);
}

// Before the call, since another thread can be given the same handle as soon as it is free.
void executable_before(Call *call) {
  if (call->operation != OP_destroy_executable) return;
  lock(CONTENTS_LOCK);
  Executable *executable = find_executable(get(call, F_executable));
  if (executable) empty(executable);
  unlock(CONTENTS_LOCK);
}

// A per-node update after a whole-graph update names a node of the first graph, so its contents
// join the others instead of replacing one. That can only make the reach larger.
void executable_after(Call *call) {
  static uint64_t last_number;
  if (call->result || call->operation == OP_destroy_executable) return;
  Contents *contents = get(call, F_node) ? contents_of(call) : NULL;
  if (!contents && !any_contents && call->operation != OP_instantiate) return;
  lock(CONTENTS_LOCK);
  if (contents) any_contents = true;
  if (call->operation == OP_instantiate) {
    Executable fresh = {++last_number};
    replace_executable(get(call, F_executable), duplicate(&fresh, sizeof fresh));
  }
  Executable *executable = find_executable(get(call, F_executable));
  if (executable) executable->updates++;
  if (!executable) {
    free(contents);
  } else if (get(call, F_node)) {
    add_node(call->runtime, executable, get(call, F_node), contents);
  } else if (any_contents) {
    empty(executable);
    add_graph(call->runtime, executable, get(call, F_graph));
  }
  unlock(CONTENTS_LOCK);
}
