// The few things that depend on the processor. Each processor's two files define:
//
// RETURN_SLOT             where the return address of the function that uses this is stored
// DLSYM_VERSION           the oldest version of dlsym in glibc
// CYCLE_COUNTER_NAME      the cycle counter among the kernel's clock sources, or NULL for none
// read_cycle_counter()
// instruction_fence()     later instructions wait until earlier ones have finished
// find_return_slot()      for a step of the unwinder: where the address that it is at is stored on
//                         the stack, or NULL. `Callee` carries what it needs from step to step.
// dlsym, dlopen           jump to the function that choose_dlsym or choose_dlopen returns
#pragma once

#if defined __x86_64__
#include "cpu_x86_64.h"
#elif defined __aarch64__
#include "cpu_aarch64.h"
#else
#error "the recorder is written for x86-64 and aarch64"
#endif

// Return addresses lie between the variables that a sanitizer guards.
#define READS_THE_STACK __attribute__((no_sanitize("address")))

const uintptr_t *find_return_slot(struct _Unwind_Context *context, Callee *callee);
