// The texture and surface objects that are alive, with --memory. A handle is a small number that
// any word can hold, so the snapshot of a launch with a kernel takes all of them.
// All of this needs SNAPSHOT_LOCK.
#pragma once
#include "snapshot.h"

bool any_textures(void);
void forget_textures(void);
// Marks the linear memory behind textures.
void mark_texture_memory(Reach *reach);
// After the scan, adds a hashed region with a host copy of each array behind a texture.
bool add_arrays(Reach *reach);
// Two lists, which are empty unless `has_kernels`.
void pack_arrays_and_textures(Pack *pack, const Reach *reach, bool has_kernels);
