// A lane is what the fingerprints of one stream need: a ring in pinned memory for the results, and
// a shadow buffer. Streams share nothing, so --values adds no order between them.
#pragma once
#include "fingerprint.h"
#include "runtime.h"

typedef struct {
  Handle context, stream, kernel;
  const void *thread;  // for the per-thread default stream
  uint32_t index, slots, collected;
  Ring *ring;
  uint64_t device_ring, shadow;
  bool is_shadow_on_device;
  uint64_t ticket;  // how many fingerprints the work so far can have made, at most
  atomic_bool is_taken;
  size_t deferred_count;
  Buffer deferred[BUFFERS_PER_PROBE];  // see value_batches.h
} Lane;

// Gives this thread the stream's lane, with room in the ring. NULL, with a note, if there is none.
Lane *take_lane(const Runtime *runtime, Handle stream, size_t fingerprints, bool needs_shadow);
// False if another thread keeps it.
bool retake_lane(Lane *lane);
void release_lane(Lane *lane);
// False, with a note, if the lane's work did not end in time.
bool wait_for_lane(const Lane *lane);
// Before memory is freed: a probe that another thread is about to launch may read it.
void wait_for_taken_lanes(void);
// Says in the journal that --values is on, even if no fingerprint follows.
void announce_values(void);
// Moves finished fingerprints to the journal.
void collect_fingerprints(void);
// Frees the shadows on the device if the program's allocation might not fit beside them.
void make_room_for(const Runtime *runtime, uint64_t size);
// Their contexts may be gone.
void forget_lanes(void);

// One launch of the kernel, on a stream or as a node.
typedef bool SubmitProbe(const Lane *lane, Probe *probe, unsigned blocks, void *state);
// What must run before some work, and after it. `probe` gives the call, ticket and node.
bool probe_before(const Lane *lane, const Buffer *buffers, size_t count, SubmitProbe *,
                  void *state);
bool probe_after(const Lane *lane, Probe probe, const Buffer *buffers, size_t count, SubmitProbe *,
                 void *state);
// A SubmitProbe for the lane's stream, whose state is the Runtime.
bool launch_probe(const Lane *lane, Probe *probe, unsigned blocks, void *runtime);
bool needs_shadow(const Buffer *buffers, size_t count);
