// The stack of a call, as a number that a definition explains.
#pragma once
#include "pack.h"
#include "process.h"

// Four times Python's default recursion limit. A deeper stack gets a note.
enum { MAX_STACK_FRAMES = 4096 };

// Python's frames if the thread has any, else the native ones from `return_slot` outwards.
uint32_t current_stack(Thread *thread, const uintptr_t *return_slot);
void forget_stacks(Thread *thread);

// Frees the packed frames. Equal stacks get one number and one definition, so that threads which
// come and go add none.
uint32_t define_stack(const char *kind, Pack *frames, size_t count);

// python_stack.c
// 0 if the thread has no Python frames that can be read.
uint32_t python_stack(Thread *thread);
// The first local variable of the thread's innermost frame that runs this code object, or 0.
uint64_t python_local(uint64_t code);
