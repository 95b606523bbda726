// Which memory a kernel, copy or fill may write. All of this needs VALUES_LOCK.
#pragma once
#include "call.h"
#include "fingerprint.h"

enum { SHADOW_BYTES = 32 << 20, MOST_BUFFERS = 512 };

// Fills `out` with the buffers that the call's pointers lead to, and returns how many.
size_t find_buffers(const Call *call, Buffer out[static MOST_BUFFERS]);
// Whether the framework's op says what it writes, so that find_buffers misses nothing.
bool knows_all_writes(void);
// Whether the memory is still there. A graph can outlive it.
bool is_readable(const Buffer *buffer);
// Comes before is_readable.
void refresh_regions(const Runtime *runtime);
// After a call that allocates, frees, maps or unmaps, and before one that frees.
void note_memory_change(const Call *call);
// What a framework's allocator is being asked for on this thread, or 0. It rounds a block's size
// up, and the bytes past the tensor's end hold garbage.
extern __thread uint64_t requested_block_size;
void add_block(uint64_t address, uint64_t size);
void remove_block(uint64_t address);
