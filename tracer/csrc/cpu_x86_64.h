// See cpu.h.
#pragma once
#include <stdint.h>
#include <unwind.h>

#define RETURN_SLOT ((const uintptr_t *)__builtin_dwarf_cfa() - 1)
#define DLSYM_VERSION "GLIBC_2.2.5"
#define CYCLE_COUNTER_NAME "tsc "

static inline uint64_t read_cycle_counter(void) { return __builtin_ia32_rdtsc(); }
static inline void instruction_fence(void) { __builtin_ia32_lfence(); }

typedef struct {
  char unused;
} Callee;
