// See cpu.h.
#pragma once
#include <stdint.h>
#include <unwind.h>

// Asking for the frame address makes the compiler store a frame record: x29, then x30.
#define RETURN_SLOT ((const uintptr_t *)__builtin_frame_address(0) + 1)
#define DLSYM_VERSION "GLIBC_2.17"
// The generic timer has errata on some processors, which only the kernel works around. So every
// time comes from clock_gettime, which has its own fence.
#define CYCLE_COUNTER_NAME NULL

static inline uint64_t read_cycle_counter(void) { return 0; }
static inline void instruction_fence(void) {}

typedef struct {
  const uintptr_t *stack_pointer, *frame_record;
} Callee;
