#include "idle_cursors.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "process.h"

// With --keep, idle parts cannot be deleted, so they may take only a share of the limit.
enum { MAX_IDLE = 1024, SHARE_OF_LIMIT = 8 };

static Cursor idle[MAX_IDLE];
static uint64_t idle_count, idle_bytes;

void forget_idle_cursors(void) { idle_count = idle_bytes = 0; }

void add_thread_link(Cursor *cursor) {
  ThreadLink *link = (ThreadLink *)(cursor->back -= sizeof *link);
  link->thread = syscall(SYS_gettid);
  link->first_slot = cursor->chunk->used;
  if (cursor->last_link) cursor->last_link->next = cursor->back - (char *)cursor->chunk;
  cursor->last_link = link;
}

bool store_idle_cursor(Cursor *cursor) {
  if ((size_t)(cursor->back - cursor->front) < ROOM_FOR_A_CALL + sizeof(ThreadLink)) return false;
  lock(IDLE_CURSORS_LOCK);
  bool fits = idle_count < MAX_IDLE &&
              (!chosen.keep || idle_bytes + cursor->size <= chosen.keep / SHARE_OF_LIMIT);
  if (fits) idle[idle_count++] = *cursor, idle_bytes += cursor->size;
  unlock(IDLE_CURSORS_LOCK);
  return fits;
}

bool take_idle_cursor(Cursor *cursor) {
  if (!journal_is_ours()) return false;
  lock(IDLE_CURSORS_LOCK);
  if (idle_count) *cursor = idle[--idle_count], idle_bytes -= cursor->size;
  unlock(IDLE_CURSORS_LOCK);
  if (cursor->chunk) add_thread_link(cursor);
  return cursor->chunk;
}
