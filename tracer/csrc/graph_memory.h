// The memory of allocation nodes. It is a region from the launch that leaves it allocated to the
// call or launch that frees it, so that the snapshots of other graphs can hold it.
#pragma once
#include "contents.h"
#include "pack.h"

enum GraphMemory { THAT_IT_ALLOCATES, THAT_IT_FREES };

// Before a launch.
void forget_graph_memory(Handle executable, enum GraphMemory which);
// After a launch that succeeded.
void add_graph_memory(const Call *call);
// Needs CONTENTS_LOCK.
bool is_own_allocation(const Executable *executable, uint64_t address);
// The Ranges that a launch allocates and does not free.
Pack lasting_allocations(Handle executable);
