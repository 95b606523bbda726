// The shadow: a copy of the pages that a launch may change, made on the GPU just before it. The
// mirror is a second copy on the host, which outlives a device fault. Where the recorder has no
// kernels, as on HIP, the host does their work. All of this needs SNAPSHOT_LOCK.
#pragma once
#include "non_finite.h"
#include "snapshot.h"

typedef struct Shadow Shadow;

// Between these two, the shadow is the caller's alone.
Shadow *take_shadow(const Runtime *runtime);
void return_shadow(Shadow *shadow, bool is_last_use);
// Gives the GPU's memory back if the program could not otherwise allocate `size` bytes.
void shrink_shadows_for(const Runtime *runtime, uint64_t size);
// Their contexts may be gone.
void forget_shadows(void);

// False if there is no room for that many pages.
bool reserve_shadow(Shadow *shadow, size_t pages, size_t mirrored);
// Whether `save_pages` reads in the order of the stream. If not, the stream must be idle.
bool saves_on_gpu(const Shadow *shadow);
// `spans` are whole pages, in the shadow's order.
bool save_pages(Shadow *shadow, Handle stream, const Pack *spans, size_t mirrored);
// The results are there once the stream is idle and `finish_check` has returned them.
bool start_check(Shadow *shadow, Handle stream, const Pack *spans);
const SpanResult *finish_check(Shadow *shadow, const Pack *spans);
SavedPages saved_pages(const Shadow *shadow, const Table *offsets, bool after_fault);
