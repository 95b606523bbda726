// Memory before and after a launch. All of this needs SNAPSHOT_LOCK.
#pragma once
#include "regions.h"

// What a launch can reach, out of what is alive.
typedef struct {
  const Runtime *runtime;
  Region *regions;
  size_t count;
  uint8_t *marks;     // whether each region is reached
  uint64_t **hashes;  // of each page, for the regions that have been scanned
} Reach;

void mark_word(Reach *reach, uint64_t word);
// Hashes every marked region, marking those that its words point into, until no more are found.
bool scan_reach(Reach *reach);
// Copies part of a scanned region to the host, if it is not there. It lasts until the next call.
const char *read_region(const Reach *reach, const Region *region, uint64_t offset, size_t size);
// Their contexts may be gone.
void forget_scanners(void);
