// The kernel of --values. The recorder embeds its PTX, so that building needs no CUDA toolkit:
// after a change here or in fingerprint.h, run tracer/compile_kernels.sh.
#include <cuda_fp16.h>

#include "fingerprint.h"

// Zero between probes.
struct Sums {
  uint32_t blocks_done, inverted_changed_start, changed_end;
  uint32_t hashes[SEGMENTS], non_finite[VIEWS];
  float projections[VIEWS][SEGMENTS], squares[VIEWS];
};

struct Lane {
  uint64_t launch;
  uint32_t fingerprints, buffers_done;
  Sums sums[BUFFERS_PER_PROBE];
};

__device__ Lane lanes[MOST_LANES];
// The last hash of each buffer. One that has not changed was only read, and gets no fingerprint.
__device__ unsigned long long seen[SEEN_ENTRIES];

// This block's share of a buffer.
struct Share {
  uint32_t block, blocks;
};

__device__ static uint32_t scramble(uint32_t word) {
  word *= 0x9e3779b1;
  word = (word ^ word >> 15) * 0x85ebca77;
  return word ^ word >> 13;
}

// Bytes past the end read as zero.
__device__ __noinline__ static uint32_t load_word(uint64_t address, uint32_t offset,
                                                  uint32_t size) {
  const uint8_t *bytes = (const uint8_t *)address + offset;
  if (offset + 4 <= size && address % 4 == 0) return *(const uint32_t *)bytes;
  uint32_t word = 0;
#pragma unroll 1
  for (uint32_t index = 0; index < 4 && offset + index < size; index++)
    word |= bytes[index] << 8 * index;
  return word;
}

__device__ static uint4 load_words(uint64_t address, uint32_t offset, uint32_t size) {
  if (offset + 16 <= size && address % 16 == 0) return *(const uint4 *)(address + offset);
  return {load_word(address, offset, size), load_word(address, offset + 4, size),
          load_word(address, offset + 8, size), load_word(address, offset + 12, size)};
}

__device__ static void use_shadow(const Probe &probe, const Buffer &buffer, Share share,
                                  Sums &sums) {
  uint32_t inverted_start = 0, end = 0;
#pragma unroll 1
  for (uint32_t offset = (share.block * PROBE_THREADS + threadIdx.x) * 16; offset < buffer.size;
       offset += share.blocks * PROBE_THREADS * 16) {
    uint4 now = load_words(buffer.address, offset, buffer.size);
    uint4 *kept = (uint4 *)(probe.shadow + buffer.shadow_offset + offset);
    if (probe.phase == COPY_TO_SHADOW) {
      *kept = now;
      continue;
    }
    uint4 old = *kept;
    uint32_t changes =
        (old.x != now.x) | (old.y != now.y) << 1 | (old.z != now.z) << 2 | (old.w != now.w) << 3;
    if (!changes) continue;
    inverted_start = max(inverted_start, ~(offset + 4 * (__ffs(changes) - 1)));
    end = min(offset + 4 * (32 - __clz(changes)), buffer.size);
  }
  for (int distance = 16; distance; distance /= 2) {
    inverted_start = max(inverted_start, __shfl_xor_sync(~0u, inverted_start, distance));
    end = max(end, __shfl_xor_sync(~0u, end, distance));
  }
  if (!end || threadIdx.x % 32) return;
  atomicMax(&sums.inverted_changed_start, inverted_start);
  atomicMax(&sums.changed_end, end);
}

struct ThreadSums {
  uint32_t hash, non_finite[VIEWS];
  float projections[VIEWS], squares[VIEWS];

  // Every sum is linear in the words, so segments can be joined, and zero adds nothing.
  __device__ void add(uint32_t word, uint32_t index) {
    const float LARGEST = 1e14f;  // whose squares still add up, as masks hold the lowest float
    uint32_t salt = scramble(index + 1);
    hash += word ? scramble(word ^ salt) : 0;
    float weight = __uint_as_float(salt & 0x807fffff | 0x3f800000);
    float values[VIEWS] = {__uint_as_float(word), __half2float(__ushort_as_half(word >> 16))};
    for (int view = 0; view < VIEWS; view++) {
      bool is_finite = isfinite(values[view]);
      float value = is_finite ? fminf(fmaxf(values[view], -LARGEST), LARGEST) : 0;
      non_finite[view] += !is_finite;
      projections[view] += weight * value;
      squares[view] += value * value;
    }
  }
};

template <class Number>
__device__ static void add_warp(Number *total, Number part) {
  for (int distance = 16; distance; distance /= 2) part += __shfl_xor_sync(~0u, part, distance);
  if (part && threadIdx.x % 32 == 0) atomicAdd(total, part);
}

__device__ static void add_segments(uint64_t address, uint32_t size, uint32_t bits, Share share,
                                    Sums &sums) {
  uint32_t segment = threadIdx.x / 32, end = min(size, segment + 1 << bits);
  ThreadSums own = {};
#pragma unroll 1
  for (uint32_t offset = (segment << bits) + (share.block * 32 + threadIdx.x % 32) * 16;
       offset < end; offset += share.blocks * 32 * 16) {
    uint4 words = load_words(address, offset, size);
    own.add(words.x, offset / 4), own.add(words.y, offset / 4 + 1);
    own.add(words.z, offset / 4 + 2), own.add(words.w, offset / 4 + 3);
  }
  add_warp(&sums.hashes[segment], own.hash);
  for (int view = 0; view < VIEWS; view++) {
    add_warp(&sums.projections[view][segment], own.projections[view]);
    add_warp(&sums.squares[view], own.squares[view]);
    add_warp(&sums.non_finite[view], own.non_finite[view]);
  }
}

__device__ static uint16_t to_bfloat16(float value) {
  return __float_as_uint(value) + 0x8000 >> 16;
}

__device__ static bool is_new(const Buffer &buffer, uint32_t size, uint32_t hash) {
  if (buffer.flags & IS_OPEN_ENDED) return size;
  if (buffer.flags & IS_DOWNLOADED) return true;
  uint32_t key = scramble(scramble(buffer.address) + (buffer.address >> 32) + scramble(size));
  unsigned long long entry = (unsigned long long)(key | 1) << 32 | hash;
  return atomicExch(&seen[key % SEEN_ENTRIES], entry) != entry || buffer.flags & IS_WRITTEN;
}

// For the block that finishes a buffer. Each thread moves one word.
__device__ static void publish(const Probe &probe, const Buffer &buffer, uint32_t size,
                               uint32_t bits, Lane &lane, Sums &shared_sums) {
  __shared__ Sums sums;
  __shared__ Fingerprint made;
  __shared__ uint32_t stamp;
  uint32_t thread = threadIdx.x;
  if (thread < sizeof sums / 4)
    ((uint32_t *)&sums)[thread] = atomicExch((uint32_t *)&shared_sums + thread, 0);
  if (thread < WHOLE_BYTES / 4) made.bytes[thread] = load_word(buffer.address, 4 * thread, size);
  __syncthreads();
  if (thread < SEGMENTS) made.segment_hashes[thread] = sums.hashes[thread];
  if (uint32_t view = thread / SEGMENTS, segment = thread % SEGMENTS; view < VIEWS)
    made.projections[view][segment] = to_bfloat16(sums.projections[view][segment]);
  if (thread < VIEWS) {
    made.norms[thread] = to_bfloat16(sqrtf(sums.squares[thread]));
    made.non_finite[thread] = min(sums.non_finite[thread], 0xffffu);
  }
  if (!thread) {
    uint32_t hash = 0;
    for (int segment = 0; segment < SEGMENTS; segment++) hash += sums.hashes[segment];
    made.call = buffer.call ? buffer.call : lane.launch;
    made.address = buffer.address, made.size = size, made.node_index = probe.node_index;
    made.changed_start = sums.changed_end ? ~sums.inverted_changed_start : 0;
    made.changed_end = sums.changed_end, made.hash = hash;
    made.arg_offset = buffer.arg_offset, made.segment_bits = bits;
    made.flags =
        buffer.flags & IS_OPEN_ENDED && size < buffer.size ? buffer.flags & ~IS_CUT : buffer.flags;
    stamp = is_new(buffer, size, hash) ? atomicAdd(&lane.fingerprints, 1) + 1 : 0;
  }
  __syncthreads();
  Ring *ring = (Ring *)probe.ring;
  auto *slot = ring->slots + (stamp - 1 & probe.ring_mask);
  if (stamp && thread < sizeof made / 4) {
    ((uint32_t *)&slot->fingerprint)[thread] = ((uint32_t *)&made)[thread];
    __threadfence_system();
  }
  __syncthreads();
  if (thread) return;
  if (stamp) slot->stamp = stamp;
  if (!probe.ticket) return;
  if (stamp) __threadfence_system();
  if (atomicInc(&lane.buffers_done, probe.count - 1) == probe.count - 1)
    ring->finished_ticket = probe.ticket;
}

extern "C" __global__ void __launch_bounds__(PROBE_THREADS)
    graphreel_fingerprint(const __grid_constant__ Probe probe) {
  Lane &lane = lanes[probe.lane];
  if (probe.phase == MARK_LAUNCH) {
    if (!threadIdx.x) lane.launch = probe.call;
    if (!threadIdx.x && probe.ticket) ((Ring *)probe.ring)->finished_ticket = probe.ticket;
    return;
  }
  uint32_t index = 0, first_block = 0;
  while (blockIdx.x >= probe.buffers[index].end_block)
    first_block = probe.buffers[index++].end_block;
  const Buffer buffer = probe.buffers[index];
  Share share = {blockIdx.x - first_block, buffer.end_block - first_block};
  Sums &sums = lane.sums[index];
  if (probe.phase != TAKE_FINGERPRINTS) return use_shadow(probe, buffer, share, sums);

  // Segments are a power of two long, so those of a padded buffer line up with its real rows'.
  uint32_t size = buffer.flags & IS_OPEN_ENDED ? sums.changed_end : buffer.size;
  uint32_t bits = SMALLEST_SEGMENT_BITS;
  while (SEGMENTS << bits < size) bits++;
  add_segments(buffer.address, size, bits, share, sums);

  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (!threadIdx.x) is_last = atomicAdd(&sums.blocks_done, 1) == share.blocks - 1;
  __syncthreads();
  if (is_last) publish(probe, buffer, size, bits, lane, sums);
}
