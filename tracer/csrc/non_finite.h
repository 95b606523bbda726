// Finds the NaNs and infinities in 16 bytes. The host and the kernels of shadow.cu share this code.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define SHARED_CODE __device__ static inline
#else
#define SHARED_CODE static inline
#endif

// UNTYPED memory is not known to be floats at all.
enum Dtype { UNTYPED, F16, BF16, F32, F64, NO_FLOAT };

enum Found {
  HAS_NAN = 1,
  HAS_INFINITY = 2,
  HAS_NEGATIVE_INFINITY = 4,
  // Three more say the same of elements that the launch has changed.
  NEW_SHIFT = 3,
  ANY_KIND = 7,
  // A NaN that no arithmetic makes. The bytes are left over from another tensor.
  HAS_GARBAGE = 64,
};

#define NOT_SAVED UINT64_MAX

// The work of one thread block: at most a page.
typedef struct {
  uint64_t address;
  uint64_t saved;  // its offset in the shadow
  uint32_t size;
  uint16_t dtype, is_scalar;
} PageSpan;

typedef struct {
  uint32_t found, first_new;  // the offset in the span
} SpanResult;

typedef struct {
  uint32_t words[4];
} Vector;

// A quick test that most data fails.
SHARED_CODE bool may_be_non_finite(uint32_t word, uint32_t dtype) {
  uint32_t exponent = dtype == F16 || dtype == UNTYPED ? 0x7C00 : 0x7F80;
  bool has_halves = dtype == F16 || dtype == BF16;
  return (word >> 16 & exponent) == exponent || (has_halves && (word & exponent) == exponent);
}

// `bits` and `old` are shifted to the top of a word. -inf is a mask's value, so it is new only in
// a scalar, such as a loss, or where a large number has overflowed.
SHARED_CODE uint32_t judge(uint64_t bits, uint64_t old, uint32_t dtype, bool is_scalar) {
  const uint64_t SIGN = 1ull << 63;
  uint32_t exponent_bits = dtype == F16 ? 5 : dtype == F64 ? 11 : 8;
  uint64_t infinity = SIGN - (SIGN >> exponent_bits), size = bits & ~SIGN;
  if (size < infinity) return 0;
  uint32_t kind = size > infinity ? HAS_NAN : bits & SIGN ? HAS_NEGATIVE_INFINITY : HAS_INFINITY;
  // Arithmetic sets the first bit of the mantissa, or a run of bits from there on.
  uint64_t unset = ~(size << (exponent_bits + 1));
  if (kind == HAS_NAN && dtype != F64 && unset & (unset + 1)) return HAS_GARBAGE;
  bool is_new = (old & ~SIGN) < infinity || (kind == HAS_NAN && (old & ~SIGN) == infinity);
  if (kind == HAS_NEGATIVE_INFINITY && !is_scalar) {
    // Masks are also made of the lowest finite number.
    uint64_t last_bit = dtype == F64 ? 1 : dtype == F32 ? 1ull << 32 : 1ull << 48;
    uint64_t large = infinity - (SIGN >> 3);
    is_new = old >= SIGN + large && old < SIGN + infinity - last_bit;
  }
  return is_new ? kind | kind << NEW_SHIFT : kind;
}

SHARED_CODE uint64_t element(Vector vector, uint32_t offset, uint32_t width) {
  uint64_t word = vector.words[offset / 4];
  if (width == 8) return word | (uint64_t)vector.words[offset / 4 + 1] << 32;
  return width == 4 ? word << 32 : (word >> offset % 4 * 8) << 48;
}

// Whether 32-bit words could all be floats of a computation. Small integers are not, nor are random
// bits, which would be both tiny and huge floats.
SHARED_CODE bool look_like_floats(const uint8_t *bytes, uint32_t size) {
  bool has_tiny = false, has_huge = false;
  for (uint32_t at = 0; at + 4 <= size; at += 4) {
    uint32_t word = *(const uint32_t *)(bytes + at), exponent = word >> 23 & 0xFF;
    uint32_t unset = ~(word << 9);
    if (word << 1 && exponent < 24) return false;
    if (exponent == 0xFF && (unset & (unset + 1) || (word >> 31 && word << 10))) return false;
    has_tiny |= word << 1 && exponent < 80;
    has_huge |= exponent > 176 && exponent != 0xFF;
  }
  return !(has_tiny && has_huge);
}

SHARED_CODE bool is_special_half(uint32_t half) {
  return half == 0x7FFF || half == 0x7FC0 || half == 0x7C00 || half == 0x7F80;
}

SHARED_CODE bool are_special_halves(uint32_t word) {
  return is_special_half(word >> 16) && is_special_half(word & 0xFFFF);
}

// The type as which untyped bytes hold exactly what arithmetic makes, or NO_FLOAT. `other` is the
// other word of the same 8 bytes. 16-bit values would match by chance, so all four must.
SHARED_CODE uint32_t type_of_pattern(uint32_t word, uint32_t other, bool is_upper) {
  uint32_t size = word & 0x7FFFFFFF;
  if (is_upper && !other && (size == 0x7FF00000 || size == 0x7FF80000)) return F64;
  if (word == 0x7FFFFFFF || size == 0x7FC00000 || size == 0x7F800000) return F32;
  if (!are_special_halves(word) || !are_special_halves(other)) return NO_FLOAT;
  return word >> 16 == 0x7C00 ? F16 : BF16;
}

SHARED_CODE uint32_t judge_untyped(const PageSpan *span, const uint8_t *now, const uint8_t *before,
                                   uint32_t offset, Vector vector, Vector old, uint32_t at) {
  enum { NEIGHBOURS = 128 };
  uint32_t word = vector.words[at / 4], dtype;
  dtype = type_of_pattern(word, vector.words[at / 4 ^ 1], at % 8);
  if (dtype == NO_FLOAT) return 0;
  if (dtype == F32) {
    uint32_t start = offset / NEIGHBOURS * NEIGHBOURS, left = span->size - start;
    uint32_t size = left < NEIGHBOURS ? left : NEIGHBOURS;
    if (!look_like_floats(now + start, size)) return 0;
    // NVIDIA's NaN is also INT_MAX.
    if (word == 0x7FFFFFFF && before && !look_like_floats(before + start, size)) return 0;
  }
  uint32_t width = dtype == F64 ? 8 : dtype == F32 ? 4 : 2, start = at + 4 - width;
  return judge(element(vector, start, width), element(old, start, width), dtype, false);
}

// Past the span's end it has zeros. Spans start at multiples of 4.
SHARED_CODE Vector load_vector(const uint8_t *bytes, uint32_t offset, uint32_t size) {
  Vector vector = {{0}};
  for (uint32_t at = 0; bytes && at < 16 && offset + at + 2 <= size; at += 2)
    vector.words[at / 4] |= (uint32_t)*(const uint16_t *)(bytes + offset + at) << at % 4 * 8;
  return vector;
}

// `before` is NULL if the earlier contents are not known.
SHARED_CODE void inspect_vector(const PageSpan *span, const uint8_t *now, const uint8_t *before,
                                uint32_t offset, SpanResult *result) {
  Vector vector = load_vector(now, offset, span->size);
  Vector old = load_vector(before, offset, span->size);
  uint32_t dtype = span->dtype, width = dtype == F64 ? 8 : dtype == F16 || dtype == BF16 ? 2 : 4;
  for (uint32_t at = 0; at < 16; at += width) {
    uint32_t found = dtype == UNTYPED ? judge_untyped(span, now, before, offset, vector, old, at)
                                      : judge(element(vector, at, width), element(old, at, width),
                                              dtype, span->is_scalar);
    result->found |= found;
    if (found >> NEW_SHIFT & ANY_KIND && offset + at < result->first_new)
      result->first_new = offset + at;
  }
}
