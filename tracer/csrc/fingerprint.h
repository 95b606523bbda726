// What the recorder and its fingerprint kernel (fingerprint.cu) share. `docs/compare.md` explains
// the method, and `format/fingerprints.py` reads the records.
#pragma once
#include <stdint.h>

enum {
  SEGMENTS = 8,  // one warp each
  SMALLEST_SEGMENT_BITS = 4,
  PROBE_THREADS = 32 * SEGMENTS,
  BUFFERS_PER_PROBE = 16,
  HEAD_BYTES = 16,    // kept of every buffer
  WHOLE_BYTES = 128,  // a buffer up to this size is kept whole
  MOST_LANES = 64,
  SEEN_ENTRIES = 1 << 16,
};

enum BufferFlag {
  IS_WRITTEN = 1,     // a copy's target, or newly allocated: recorded even if it has not changed
  IS_OPEN_ENDED = 2,  // part of an arena: it is taken to end with the last word that changes
  IS_DOWNLOADED = 4,  // the source of a copy to the host
  IS_CUT = 8,         // longer than what is read of it
  HAS_SHADOW = 16,    // copied before the work, to see which bytes change
};

enum ProbePhase { COPY_TO_SHADOW, FIND_CHANGES, TAKE_FINGERPRINTS, MARK_LAUNCH };

typedef struct {
  uint64_t address;
  uint32_t size, shadow_offset, end_block;
  uint16_t arg_offset, flags;
  uint64_t call;  // 0 in a graph, which takes the call of the last MARK_LAUNCH
} Buffer;

// The kernel's argument.
typedef struct {
  uint64_t call;    // for MARK_LAUNCH
  uint64_t ticket;  // written to the ring when the probe is done, unless it is 0
  uint64_t ring, shadow;
  uint32_t ring_mask, lane, phase, node_index, count;
  Buffer buffers[BUFFERS_PER_PROBE];
} Probe;

// The kernel does not know the type of the values, so it reads each word in two ways.
enum { AS_FLOAT, AS_HALF, VIEWS };

typedef struct {
  uint64_t call, address;
  uint32_t size, node_index, changed_start, changed_end, hash;
  uint16_t arg_offset;
  uint8_t flags, segment_bits;
  uint16_t segment_hashes[SEGMENTS];
  uint16_t projections[VIEWS][SEGMENTS];  // bfloat16: the sum of the values, with random weights
  uint16_t norms[VIEWS];                  // bfloat16: the root of the sum of their squares
  uint16_t non_finite[VIEWS];
  uint32_t bytes[WHOLE_BYTES / 4];
} Fingerprint;

// In pinned memory. The GPU appends, and the recorder copies to the journal.
typedef struct {
  volatile uint64_t finished_ticket;
  uint64_t padding[31];
  struct {
    Fingerprint fingerprint;
    uint32_t padding[7];
    volatile uint32_t stamp;  // 1 + the fingerprint's number, once it is complete
  } slots[1];
} Ring;
