// The memory that is alive: pinned memory always, and with --memory every kind.
#pragma once
#include "modules.h"

typedef struct {
  uint64_t address, size;
} Range;

// For a search tree of structs that start as a Range does. Those that overlap are equal.
static inline int compare_ranges(const void *left, const void *right) {
  const uint64_t *a = left, *b = right;
  return (a[0] >= b[0] + b[1]) - (b[0] >= a[0] + a[1]);
}

typedef struct {
  uint64_t address, size;
  enum MemoryKind kind;  // MEMORY_NONE for a device global
  uint64_t devices;      // a bit for each device that can read it
  Handle context;        // the only one that can, if it matters
  bool is_leaving;       // its free is in flight
  bool is_borrowed;      // the program's own memory, which it can unmap while it is pinned
  bool is_pool;          // with --trigger: a framework has handed out a block in it
  Module *module;
  const char *symbol;
  // Only in a snapshot's own list, where all that the host reads has the kind MEMORY_PINNED.
  bool is_pageable;
  const char *copy;   // host bytes to read in its place
  const void *array;  // the descriptor of the CUDA array that it stands for
} Region;

// Rises whenever a region comes, goes or changes.
extern _Atomic uint64_t regions_version;
void mark_as_pool(uint64_t address);
// It replaces whatever it overlaps, which must have been freed.
void add_region(Region added);
void remove_regions(Range range, enum MemoryKind kind);
uint64_t device_bit(uint64_t device);
void add_global(const Runtime *runtime, Module *module, const char *symbol, uint64_t address,
                uint64_t size);
void remove_globals(const Module *module);

// The index of the first region that ends after `address`, in a sorted array.
size_t region_from(const Region *regions, size_t count, uint64_t address);
// What the current context can read, sorted, with adjacent mappings joined. The caller holds
// SNAPSHOT_LOCK, so that none is freed, and frees the array.
Region *readable_regions(const Runtime *runtime, size_t *count);
// The region that holds all of a range, if it is pinned. Needs REGIONS_LOCK, which keeps it so.
const Region *pinned_region(uint64_t address, uint64_t size);
// The same, but it takes the lock itself.
bool is_pinned(uint64_t address, uint64_t size);
// Whether any region holds the address. Needs REGIONS_LOCK.
bool is_in_a_region(uint64_t address);
// The same for any part of a range, but it takes the lock itself.
bool overlaps_a_region(Range range);
bool read_if_mapped(uint64_t address, size_t size, char *space);
// The bytes where they are, or else copied into `space`. NULL if they are gone.
const char *read_pinned(const Region *region, uint64_t address, size_t size, char *space);
