// The memory before and after a launch.
#pragma once
#include "pack.h"
#include "regions.h"

// What one executable graph's nodes lead to. It is worked out once, before the launch.
typedef struct Snapshot {
  Pack roots;     // words that may be pointers
  Pack modules;   // Module *, of its kernels
  Pack pageable;  // Range, of the host memory outside every region that its copies touch
  bool has_kernels;
} Snapshot;

// Copies of pages, which are read in their place.
typedef struct {
  const Table *offsets;  // a page's address to 1 + the offset of its copy
  uint64_t size;         // copies past it do not count
  uint64_t on_device;    // or 0
  const char *on_host;   // the first of them, or all if none is on the device
  uint64_t size_on_host;
} SavedPages;

// What a launch can reach, out of what is alive. All functions of it need SNAPSHOT_LOCK.
typedef struct {
  const Runtime *runtime;
  Region *regions;
  size_t count;
  uint8_t *marks;     // whether each region is reached
  uint64_t **hashes;  // of each page, for the regions that have been scanned
  SavedPages saved;
} Reach;

// snapshot.c
// Whether --launch, --every and --graph choose a launch. Launches count from 1.
bool is_selected(uint64_t exec_number, uint64_t its_launches, uint64_t all_launches,
                 bool by_default);
// NULL for a handle that is no executable graph.
Snapshot *plan_snapshot(Handle executable);
void discard_snapshot(Snapshot *snapshot);
// Not under SNAPSHOT_LOCK, since decompressing a module can load a library.
void list_globals(const Runtime *runtime, const Snapshot *snapshot);
// The call's stream, as the recorder's own calls must name it.
Handle own_stream(const Call *call);
// Waits for the launch's stream, then for the others. Returns the runtime's result, which is
// NOT_READY if the stream stayed busy, or -1. The thread's capture mode must be relaxed.
int wait_for_gpu(const Call *call);
// Lists the regions and marks those that the nodes point to. False if memory ran out.
bool open_reach(Reach *reach, const Runtime *runtime, const Snapshot *snapshot);
void close_reach(Reach *reach);
// Scans an open reach and writes it to the journal. Returns what went wrong, or NULL.
const char *record_reach(const Call *call, Reach *reach, Snapshot *snapshot, bool is_after);
// All of these steps. If it returns false, it has made a note.
bool take_snapshot(const Call *call, Snapshot *snapshot, bool is_after);

// snapshot_store.c
#define OVER_THE_LIMIT "it would pass --memory-limit"
// Whether the pages that the journal does not hold yet fit in the limit. `record` shows their size.
bool plan_new_pages(const Reach *reach);
// Stores the pages alone, for a later snapshot to find. Returns what went wrong, or NULL.
const char *store_new_pages(const Reach *reach);
bool store_reach(const Call *call, const Reach *reach, bool is_after);

// scanner.c
void mark_word(Reach *reach, uint64_t word);
// Hashes every marked region, marking those that its words point into, until no more are found.
bool scan_reach(Reach *reach);
// Copies part of a scanned region to the host, if it is not there. It lasts until the next call.
const char *read_region(const Reach *reach, const Region *region, uint64_t offset, size_t size);
bool read_device(const Runtime *runtime, uint64_t address, size_t size, char *out);
// Their contexts may be gone.
void forget_scanners(void);

#define EACH_ITEM(type, item, pack)                                                             \
  for (type *item = (type *)(pack)->bytes; item && (char *)item < (pack)->bytes + (pack)->size; \
       item++)
