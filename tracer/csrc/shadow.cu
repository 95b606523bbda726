// The kernels of shadow.c. One block of THREADS threads takes one span.
// After a change here or in non_finite.h, run tracer/compile_kernels.sh.
#include "non_finite.h"

enum { THREADS = 256, AT_ONCE = 4 };

// The list lies in host memory, so one thread reads for all.
__device__ static PageSpan own_span(const PageSpan *spans) {
  __shared__ PageSpan span;
  if (!threadIdx.x) span = spans[blockIdx.x];
  __syncthreads();
  return span;
}

// The first `mirrored` spans also go to the host's `mirror`. Of the first `in_step`, the mirror
// has what the shadow has, so only changes cross the bus.
extern "C" __global__ void save(const PageSpan *spans, uint8_t *shadow, uint8_t *mirror,
                                uint32_t mirrored, uint32_t in_step) {
  PageSpan span = own_span(spans);
  const uint8_t *from = (const uint8_t *)span.address;
  shadow += span.saved, mirror += span.saved;
  bool is_mirrored = blockIdx.x < mirrored, is_in_step = is_mirrored && blockIdx.x < in_step;
  uint32_t vectors = span.address % 16 ? 0 : span.size / 16;
  for (uint32_t first = threadIdx.x; first < vectors; first += AT_ONCE * THREADS) {
    uint4 now[AT_ONCE], old[AT_ONCE];
#pragma unroll
    for (uint32_t turn = 0, index = first; turn < AT_ONCE; turn++, index += THREADS) {
      if (index < vectors) now[turn] = ((const uint4 *)from)[index];
      if (index < vectors && is_in_step) old[turn] = ((const uint4 *)shadow)[index];
    }
#pragma unroll
    for (uint32_t turn = 0, index = first; turn < AT_ONCE; turn++, index += THREADS) {
      uint4 a = now[turn], b = old[turn];
      if (index >= vectors || (is_in_step && a.x == b.x && a.y == b.y && a.z == b.z && a.w == b.w))
        continue;
      ((uint4 *)shadow)[index] = a;
      if (is_mirrored) ((uint4 *)mirror)[index] = a;
    }
  }
  // The rest of the page is zeroed, so that mirror and shadow agree on all of it.
  uint32_t end = is_mirrored && !is_in_step ? 64 << 10 : span.size;
#pragma unroll 1
  for (uint32_t at = 16 * vectors + threadIdx.x; at < end; at += THREADS) {
    shadow[at] = at < span.size ? from[at] : 0;
    if (is_mirrored) mirror[at] = shadow[at];
  }
}

// Writes a result only for a span that holds a NaN or an infinity.
extern "C" __global__ void check(const PageSpan *spans, const uint8_t *shadow,
                                 SpanResult *results) {
  __shared__ SpanResult all;
  if (!threadIdx.x) all = {0, UINT32_MAX};
  PageSpan span = own_span(spans);
  const uint8_t *now = (const uint8_t *)span.address;
  const uint8_t *before = span.saved == NOT_SAVED ? nullptr : shadow + span.saved;
  uint32_t vectors = span.address % 16 ? 0 : span.size / 16, suspects = 0;
#pragma unroll 4
  for (uint32_t turn = 0; turn < (64 << 10) / 16 / THREADS; turn++) {
    uint32_t index = turn * THREADS + threadIdx.x;
    uint4 words = index < vectors ? ((const uint4 *)now)[index] : uint4{};
    bool is_suspect =
        may_be_non_finite(words.x, span.dtype) | may_be_non_finite(words.y, span.dtype) |
        may_be_non_finite(words.z, span.dtype) | may_be_non_finite(words.w, span.dtype);
    suspects |= (is_suspect || (index >= vectors && 16 * index < span.size)) << turn;
  }
  SpanResult own = {0, UINT32_MAX};
#pragma unroll 1
  for (; suspects; suspects &= suspects - 1)
    inspect_vector(&span, now, before, 16 * ((__ffs(suspects) - 1) * THREADS + threadIdx.x), &own);
  if (own.found) atomicOr(&all.found, own.found), atomicMin(&all.first_new, own.first_new);
  __syncthreads();
  if (!threadIdx.x && all.found) results[blockIdx.x] = all;
}
