// The stack of a call, as a number that a definition explains.
#pragma once
#include "process.h"

// Python's frames if the thread has any, else the native ones from `return_slot` outwards.
uint32_t current_stack(Thread *thread, const uintptr_t *return_slot);
void forget_stacks(Thread *thread);

uint32_t new_stack_number(void);
// 0 if the thread has no Python frames that can be read.
uint32_t python_stack(Thread *thread);
