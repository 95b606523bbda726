#include "parts.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "call.h"

enum { MAX_DROPPABLE_PARTS = 1024, MIN_PARTS = 64, MIN_PARTS_PER_THREAD = 8, INDEX_BITS = 40 };

// A thread's calls are a *lane*. A part's name is its lane and how many of its calls came before.
typedef struct {
  uint64_t lane, first, size;
} Part;

// Full parts that hold only droppable calls, which the recorder may delete by itself.
static Part droppable[MAX_DROPPABLE_PARTS];
static uint64_t oldest_droppable, droppable_count;
static _Atomic uint64_t lanes_made;

void parts_forget(void) { oldest_droppable = droppable_count = 0; }

static const char *name_of(char name[static PATH_MAX], uint64_t lane, uint64_t first) {
  snprintf(name, PATH_MAX, "%s.parts/%lu-%lu", journal_path(), lane, first);
  return name;
}

static bool delete_oldest_droppable(void) {
  char name[PATH_MAX];
  lock(DROPPABLE_PARTS_LOCK);
  Part part = oldest_droppable < droppable_count
                  ? droppable[oldest_droppable++ % MAX_DROPPABLE_PARTS]
                  : (Part){0};
  unlock(DROPPABLE_PARTS_LOCK);
  // Whoever deletes a part gives its bytes back.
  if (part.size && !unlink(name_of(name, part.lane, part.first)))
    journal_header->claimed -= part.size;
  return part.size;
}

bool parts_charge(uint64_t size) {
  JournalHeader *header = journal_header;
  // The rest is for `record`, which saves what is needed of some parts before it deletes them.
  int64_t limit = header->keep - header->keep / 16;
  header->claimed += size;
  while (header->claimed - header->released > limit && delete_oldest_droppable()) continue;
  if (header->claimed - header->released <= limit) return true;
  journal_stop("the size that --keep allows was reached before old calls could be dropped", 0);
  return false;
}

static bool is_droppable(const Chunk *chunk, const Slot *slot) {
  const OperationInfo *operation = &operations[slot->operation];
  const uint64_t *fields = (const uint64_t *)((const char *)chunk + slot->fields);
  int capture = operation->field_indices[F_capture], graph = operation->field_indices[F_graph];
  return operation->is_droppable && (!slot->result || slot->result == CUDA_RESULT_NOT_READY) &&
         !(capture && fields[capture - 1]) && !(graph && fields[graph - 1]);
}

static bool holds_only_droppable(const Cursor *cursor) {
  const Chunk *chunk = cursor->chunk;
  if (!chunk || cursor->is_referred_to) return false;
  for (const Slot *slot = (Slot *)(chunk + 1), *end = slot + chunk->used; slot < end; slot++)
    if (!is_droppable(chunk, slot)) return false;
  return true;
}

// An idle thread holds on to its part, so parts are small if the limit is low.
static uint64_t next_size(const Cursor *cursor) {
  uint64_t size = cursor->chunk ? 2 * cursor->size : UNIT, limit = settings()->keep;
  uint64_t share = limit / MIN_PARTS, for_threads = limit / MIN_PARTS_PER_THREAD;
  if (for_threads / journal_header->lanes < share) share = for_threads / journal_header->lanes;
  while (size > UNIT && (size > share || size > LARGEST_CHUNK)) size /= 2;
  return size;
}

static int open_part(const Cursor *cursor, int flags, uint64_t offset, uint64_t size) {
  char name[PATH_MAX];
  if (!journal_is_ours() || !parts_charge(size)) return -1;
  int file = open(name_of(name, cursor->lane, cursor->first),
                  flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW, 0600);
  return journal_reserve(file, offset, size);
}

bool parts_advance(Cursor *cursor) {
  WITHOUT_CANCELLATION;
  if (!journal_is_ours()) return false;
  Part full = {cursor->lane, cursor->first, cursor->size + cursor->spilled};
  bool may_be_deleted = holds_only_droppable(cursor);
  if (!cursor->chunk) journal_header->lanes++;
  Cursor next = {.lane = cursor->chunk ? cursor->lane : ++lanes_made,
                 .first = cursor->chunk ? cursor->first + cursor->chunk->used : 0};
  uint64_t size = next_size(cursor);
  int file = open_part(&next, O_CREAT | O_EXCL, 0, size);
  if (file < 0 || !journal_start_chunk(&next, journal_map(file, 0, size), CALLS_CHUNK, size))
    return false;
  journal_release(cursor);
  *cursor = next;
  // Only now, since it is the next part's name that tells how many calls are missing.
  if (may_be_deleted) {
    lock(DROPPABLE_PARTS_LOCK);
    droppable[droppable_count++ % MAX_DROPPABLE_PARTS] = full;
    oldest_droppable += droppable_count - oldest_droppable > MAX_DROPPABLE_PARTS;
    unlock(DROPPABLE_PARTS_LOCK);
  }
  return true;
}

uint64_t parts_spill(Cursor *cursor, const void *data, size_t size) {
  WITHOUT_CANCELLATION;
  uint64_t offset = cursor->size + cursor->spilled, padded = (size + 7) / 8 * 8;
  int file = journal_stopped ? -1 : open_part(cursor, 0, offset, padded);
  if (file < 0) return 0;
  // Else large lists could make one part, which cannot be deleted, as large as the whole limit.
  if ((cursor->spilled += padded) > cursor->size) cursor->back = cursor->front;
  bool written = journal_write(file, data, size, offset);
  close(file);
  return written ? offset : 0;
}

uint64_t parts_slot_id(Cursor *cursor, const Slot *slot) {
  cursor->is_referred_to = true;
  uint64_t index = cursor->first + (slot - (Slot *)(cursor->chunk + 1));
  return (cursor->lane << INDEX_BITS | index) & INT64_MAX;
}

void parts_leave(Cursor *cursor) {
  if (!cursor->chunk) return;
  journal_header->lanes--;
  atomic_thread_fence(memory_order_release);
  cursor->chunk->kind = LAST_CALLS_CHUNK;
}

bool parts_create(JournalHeader *header) {
  char name[PATH_MAX];
  snprintf(name, sizeof name, "%s.parts", journal_path());
  header->keep = settings()->keep;
  header->claimed = UNIT;
  return !mkdir(name, 0700);
}
