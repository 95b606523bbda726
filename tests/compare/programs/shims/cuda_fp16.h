// Lets the recorder's fingerprint kernel compile for the CPU. Each thread of a block is a fiber.
#pragma once
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

#define __device__
#define __global__
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static
using std::isfinite, std::max, std::min;

struct uint4 {
  uint32_t x, y, z, w;
};
static struct {
  uint32_t x;
} threadIdx, blockIdx;

enum { THREADS = 256 };
static ucontext_t scheduler, fibers[THREADS];

struct Barrier {
  unsigned arrived;
  void wait(unsigned threads) {
    for (unsigned round = arrived++ / threads; arrived / threads == round;)
      swapcontext(&fibers[threadIdx.x], &scheduler);
  }
};

static void run_block(std::function<void()> kernel) {
  static char stacks[THREADS][16 << 10];
  static bool is_done[THREADS];
  static std::function<void()> running;
  running = kernel;
  for (int thread = 0; thread < THREADS; thread++) {
    getcontext(&fibers[thread]);
    fibers[thread].uc_stack = {stacks[thread], 0, sizeof stacks[thread]};
    fibers[thread].uc_link = &scheduler, is_done[thread] = false;
    makecontext(&fibers[thread], [] { running(), is_done[threadIdx.x] = true; }, 0);
  }
  while (std::count(is_done, is_done + THREADS, false))
    for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++)
      if (!is_done[threadIdx.x]) swapcontext(&scheduler, &fibers[threadIdx.x]);
}

static void __syncthreads() {
  static Barrier block;
  block.wait(THREADS);
}

template <class Number>
static Number __shfl_xor_sync(unsigned, Number value, int distance) {
  static Number values[2][THREADS];
  static Barrier warps[THREADS / 32];
  Barrier &warp = warps[threadIdx.x / 32];
  Number *own = values[warp.arrived / 32 % 2];
  own[threadIdx.x] = value;
  warp.wait(32);
  return own[threadIdx.x ^ distance];
}

static void __threadfence() {}
static void __threadfence_system() {}
static int __ffs(uint32_t word) { return __builtin_ffs(word); }
static int __clz(uint32_t word) { return std::countl_zero(word); }
static float __uint_as_float(uint32_t word) { return std::bit_cast<float>(word); }
static uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
static _Float16 __ushort_as_half(uint16_t bits) { return std::bit_cast<_Float16>(bits); }
static float __half2float(_Float16 value) { return value; }
static auto atomicExch(auto *at, auto value) { return std::exchange(*at, value); }
static auto atomicAdd(auto *at, auto value) { return std::exchange(*at, *at + value); }
static auto atomicMax(auto *at, auto value) { return std::exchange(*at, max(*at, value)); }
static auto atomicInc(auto *at, auto last) { return std::exchange(*at, *at >= last ? 0 : *at + 1); }
