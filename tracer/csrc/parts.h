// --keep: each chunk of calls is a file of its own, a *part*, so that old calls can be deleted.
// `record` does that once it has saved what later calls need. Nothing here ever waits for it.
#pragma once
#include "journal.h"

bool parts_create(JournalHeader *header);
// Counts bytes against the limit, or stops the recording if they do not fit.
bool parts_charge(uint64_t size);
bool parts_advance(Cursor *cursor);
void parts_leave(Cursor *cursor);
// Appends a list to the cursor's part. Returns its offset in that file, or 0.
uint64_t parts_spill(Cursor *cursor, const void *data, size_t size);
uint64_t parts_slot_id(Cursor *cursor, const Slot *slot);
void parts_forget(void);
