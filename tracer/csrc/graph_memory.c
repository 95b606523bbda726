#include "graph_memory.h"

#include <stdlib.h>

#include "snapshot.h"

typedef struct {
  uint64_t order, freed;
  Range allocated;
} MemoryNode;

static int by_order(const void *one, const void *other) {
  return ((const MemoryNode *)one)->order < ((const MemoryNode *)other)->order ? -1 : 1;
}

// In order of creation, since a graph can free an address and then allocate it again.
static Pack list_memory_nodes(Handle handle) {
  Pack nodes = {0};
  lock_to_read(CONTENTS_LOCK);
  const Executable *executable = find_executable(handle);
  if (executable)
    EACH_ENTRY (entry, &executable->memory_nodes) {
      const Contents *contents = AT(entry->value);
      MemoryNode node = {contents->order, contents->freed, contents->allocated};
      pack_raw(&nodes, &node, sizeof node);
    }
  unlock_after_reading(CONTENTS_LOCK);
  if (nodes.size) qsort(nodes.bytes, nodes.size / sizeof(MemoryNode), sizeof(MemoryNode), by_order);
  return nodes;
}

void forget_graph_memory(Handle executable, enum GraphMemory which) {
  Pack nodes = list_memory_nodes(executable);
  if (!nodes.size) return;
  lock(SNAPSHOT_LOCK);
  EACH_ITEM (MemoryNode, node, &nodes)
    remove_regions(which == THAT_IT_FREES ? (Range){node->freed, 1} : node->allocated,
                   MEMORY_GRAPH);
  unlock(SNAPSHOT_LOCK);
  free(nodes.bytes);
}

void add_graph_memory(const Call *call) {
  Pack nodes = list_memory_nodes(get(call, F_executable));
  if (!nodes.size) return;
  uint64_t devices = device_bit(current_device(call->runtime));
  lock(SNAPSHOT_LOCK);
  EACH_ITEM (MemoryNode, node, &nodes) {
    remove_regions((Range){node->freed, 1}, MEMORY_GRAPH);
    add_region((Region){node->allocated.address, node->allocated.size, MEMORY_GRAPH, devices});
  }
  unlock(SNAPSHOT_LOCK);
  free(nodes.bytes);
}

Pack lasting_allocations(Handle executable) {
  Pack nodes = list_memory_nodes(executable), ranges = {0};
  Table sizes = {0};
  EACH_ITEM (MemoryNode, node, &nodes) {
    if (node->freed) table_put(&sizes, node->freed, 0);
    if (node->allocated.size) table_put(&sizes, node->allocated.address, node->allocated.size);
  }
  EACH_ENTRY (entry, &sizes) pack_raw(&ranges, &(Range){entry->key, entry->value}, sizeof(Range));
  table_clear(&sizes);
  free(nodes.bytes);
  return ranges;
}

bool is_own_allocation(const Executable *executable, uint64_t address) {
  EACH_ENTRY (entry, &executable->memory_nodes) {
    Range allocated = ((const Contents *)AT(entry->value))->allocated;
    if (address - allocated.address < allocated.size) return true;
  }
  return false;
}
