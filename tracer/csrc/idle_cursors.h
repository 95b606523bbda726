// The chunks of threads that have ended. New threads go on in them, so that a program with many
// short threads takes no more disk than its calls need.
#pragma once
#include "journal.h"

// False if the cursor is not worth keeping, and is still the caller's.
bool store_idle_cursor(Cursor *cursor);
// False if there is none.
bool take_idle_cursor(Cursor *cursor);
void forget_idle_cursors(void);
// Marks the cursor's next slots as the calling thread's.
void add_thread_link(Cursor *cursor);
