// The memory that is alive: pinned memory always, and with --memory every kind.
#pragma once
#include "modules.h"

typedef struct {
  uint64_t address, size;
  enum MemoryKind kind;  // MEMORY_NONE for a device global
  uint64_t devices;      // a bit for each device that can read it
  Handle context;        // the only one that can, if it matters
  bool is_leaving;       // its free is in flight
  Module *module;
  const char *symbol;
} Region;

void add_global(const Runtime *runtime, Module *module, const char *symbol, uint64_t address,
                uint64_t size);
void remove_globals(const Module *module);

// The index of the first region that ends after `address`, in a sorted array.
size_t region_from(const Region *regions, size_t count, uint64_t address);
// What the current context can read, sorted, with adjacent mappings joined. The caller holds
// SNAPSHOT_LOCK, so that none is freed, and frees the array.
Region *readable_regions(const Runtime *runtime, size_t *count);
// Needs REGIONS_LOCK, which keeps the answer true.
bool is_pinned(uint64_t address, uint64_t size);
