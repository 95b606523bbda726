// The recorder's locks. Threads that only read share no cache line, so they scale.
#pragma once

// In the order in which they may nest. None is held while the program's own call runs, and none
// while the dynamic linker loads or looks up, since it may be running a constructor that calls the
// driver.
enum Lock {
  VALUES_LOCK,
  SNAPSHOT_LOCK,
  CONTENTS_LOCK,
  KERNELS_LOCK,
  BLOCKS_LOCK,
  REGIONS_LOCK,
  NAMES_LOCK,
  STACKS_LOCK,
  NOTES_LOCK,
  OPENING_LOCK,
  JOURNAL_LOCK,
  DROPPABLE_PARTS_LOCK,
  IDLE_CURSORS_LOCK,
  OBJECTS_LOCK,
  LOCK_COUNT
};
void lock(enum Lock which);
void unlock(enum Lock which);
// For a short section that changes nothing and takes no other lock.
void lock_to_read(enum Lock which);
void unlock_after_reading(enum Lock which);

void lock_all(void);
void unlock_all(void);
// For the child of a fork, in which the threads that were about to read are gone.
void forget_readers(void);

// Until the end of the block. A thread cancelled in one of the recorder's system calls would end
// where the program does not expect it, with a lock held.
#define WITHOUT_CANCELLATION \
  __attribute__((cleanup(restore_cancellation))) int cancel_state = defer_cancellation()
int defer_cancellation(void);
void restore_cancellation(const int *state);
