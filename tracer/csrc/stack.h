// The stack of a call, as a number that a definition explains.
#pragma once
#include "pack.h"
#include "process.h"

// Python's frames if the thread has any, else the native ones from `return_slot` outwards.
uint32_t current_stack(Thread *thread, const uintptr_t *return_slot);
void forget_stacks(Thread *thread);

// Takes the packed frames over. Equal stacks get one number and one definition, so that threads
// which come and go add none.
uint32_t define_stack(const char *kind, Pack *frames);
// 0 if the thread has no Python frames that can be read.
uint32_t python_stack(Thread *thread);
