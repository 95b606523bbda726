// A probe's launch costs the host as much as a kernel's. So the probes of several eager ops go into
// one launch, which is put off until other work might change their buffers or wait for them.
#pragma once
#include "value_lanes.h"

// These need the lane to be taken.
// Before work that writes `buffers`, and nothing else.
void flush_if_overwritten(const Runtime *runtime, Lane *lane, const Buffer *buffers, size_t count);
void flush_lane(const Runtime *runtime, Lane *lane);
// After that work. False if its probe cannot be put off.
bool defer_probe(const Runtime *runtime, Lane *lane, const Buffer *buffers, size_t count);

// Flushes the lane that has a batch, unless that is for this stream. No lane may be taken.
void flush_other_stream(Handle stream);
