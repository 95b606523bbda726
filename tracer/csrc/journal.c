#include "journal.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "idle_cursors.h"
#include "interpose.h"
#include "parts.h"
#include "process.h"
#include "run_status.h"

enum { POPULATE_WRITE = 23, MAX_JOURNALS_PER_PID = 1000 };
// Left free for the program, and for finishing the trace.
static const uint64_t DISK_RESERVE = 32 << 20;

atomic_bool journal_stopped;
JournalHeader *journal_header;

static char path[PATH_MAX];
static _Atomic pid_t owner;
static _Atomic uint64_t file_size;
static Cursor definitions;

// A child inherits none of the journal's mappings.
bool journal_is_ours(void) { return owner == getpid(); }

const char *journal_path(void) { return path; }

void journal_stop(const char *reason, int error) {
  if (atomic_exchange(&journal_stopped, true) || !journal_is_ours() || !journal_header) return;
  char text[128];
  snprintf(journal_header->stopped, sizeof journal_header->stopped, "%s%s%s", reason,
           error ? ": " : "", error ? strerror_r(error, text, sizeof text) : "");
}

void journal_mark_exit(int status) {
  // The child of a vfork shares this memory.
  if (journal_is_ours() && journal_header) journal_header->exited = 256 + (status & 255);
}

void journal_forget(void) {
  journal_header = NULL;
  owner = 0;
  journal_stopped = false;
  definitions = (Cursor){0};
  parts_forget();
  forget_idle_cursors();
}

static int reserve(int file, uint64_t offset, uint64_t size) {
  struct rlimit limit;
  struct statvfs disk;
  // Passing this limit would send the program a SIGXFSZ.
  if (!getrlimit(RLIMIT_FSIZE, &limit) && offset + size > limit.rlim_cur) return EFBIG;
  if (!fstatvfs(file, &disk) && disk.f_blocks &&
      disk.f_bavail * disk.f_frsize < size + DISK_RESERVE)
    return ENOSPC;
  // With the blocks reserved, a write to the mapping cannot raise SIGBUS.
  int error;
  do error = posix_fallocate(file, offset, size);
  while (error == EINTR);
  return error;
}

bool journal_write(int file, const char *data, size_t size, uint64_t offset) {
  while (size) {
    ssize_t written = pwrite(file, data, size, offset);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return journal_stop("the journal cannot be written", errno), false;
    data += written, size -= written, offset += written;
  }
  return true;
}

static uint64_t claim(int file, uint64_t size) {
  uint64_t end = file_size, offset, alignment = size == LARGEST_CHUNK ? size : UNIT;
  do offset = (end + alignment - 1) / alignment * alignment;
  while (!atomic_compare_exchange_weak(&file_size, &end, offset + size));
  // An empty chunk covers the gap, as on a full tmpfs even reading a hole raises SIGBUS.
  Chunk gap = {"GRCHUNK1", DATA_CHUNK, 0, offset - end};
  if (gap.size && !reserve(file, end, sizeof gap))
    journal_write(file, (char *)&gap, sizeof gap, end);
  return offset;
}

int journal_reserve(int file, uint64_t offset, uint64_t size) {
  int error = file < 0 ? errno : reserve(file, offset, size);
  if (!error) return file;
  if (file >= 0) close(file);
  journal_stop("the journal cannot grow", error);
  return -1;
}

// The file is opened for each use, since the program may close descriptors that it did not open.
static int grow(uint64_t size, uint64_t *offset) {
  if (!journal_is_ours()) return -1;
  int file = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
  *offset = file < 0 ? 0 : claim(file, size);
  return journal_reserve(file, *offset, size);
}

void *journal_map(int file, uint64_t offset, uint64_t size) {
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
  if (memory == MAP_FAILED) journal_stop("the journal cannot be mapped", errno);
  close(file);
  if (memory == MAP_FAILED) return NULL;
  madvise(memory, size, MADV_DONTFORK);
  if (size == LARGEST_CHUNK) madvise(memory, size, MADV_HUGEPAGE);
  if (size > UNIT) madvise(memory, size, POPULATE_WRITE);
  return memory;
}

static void *map_more(uint64_t size, uint64_t *offset) {
  WITHOUT_CANCELLATION;
  int file = grow(size, offset);
  if (file < 0) return NULL;
  // The lock lasts as long as the header's mapping, and tells readers that the process runs.
  if (!*offset) lock_as_running(file);
  return journal_map(file, *offset, size);
}

static uint64_t whole_units(uint64_t size) { return (size + UNIT - 1) / UNIT * UNIT; }

void journal_release(Cursor *cursor) {
  if (cursor->chunk) munmap(cursor->chunk, cursor->size);
  *cursor = (Cursor){0};
}

bool journal_start_chunk(Cursor *cursor, Chunk *chunk, enum ChunkKind kind, uint64_t size) {
  if (!chunk) return false;
  chunk->kind = kind;
  chunk->thread = syscall(SYS_gettid);
  chunk->size = cursor->size = size;
  cursor->chunk = chunk;
  cursor->front = (char *)(chunk + 1);
  cursor->back = (char *)chunk + size;
  if (kind == CALLS_CHUNK) add_thread_link(cursor);
  atomic_thread_fence(memory_order_release);
  memcpy(chunk->magic, kind == CALLS_CHUNK ? "GRCHUNK2" : "GRCHUNK1", 8);
  return true;
}

static bool new_chunk(Cursor *cursor, enum ChunkKind kind, uint64_t size) {
  journal_release(cursor);
  if (settings()->keep && !parts_charge(size)) return false;
  return journal_start_chunk(cursor, map_more(size, &cursor->file_offset), kind, size);
}

// Few steps, since a byte of a small chunk costs the kernel several times as much.
static uint64_t grown_size(const Cursor *cursor) {
  return !cursor->chunk ? UNIT : cursor->size == UNIT ? 4 * UNIT : LARGEST_CHUNK;
}

bool journal_advance(Cursor *cursor) {
  if (!cursor->chunk && take_idle_cursor(cursor)) return true;
  if (settings()->keep) return parts_advance(cursor);
  return new_chunk(cursor, CALLS_CHUNK, grown_size(cursor));
}

void journal_leave(Cursor *cursor, bool may_be_reused) {
  if (may_be_reused && store_idle_cursor(cursor)) return;
  if (settings()->keep) parts_leave(cursor);
  uint64_t page = getpagesize();
  uint64_t first = (WORD(cursor->front) + page - 1) / page, last = WORD(cursor->back) / page;
  if (first < last) madvise(AT(first * page), (last - first) * page, MADV_REMOVE);
  journal_release(cursor);
}

uint64_t journal_slot_id(Cursor *cursor, const Slot *slot) {
  if (cursor->lane) return parts_slot_id(cursor, slot);
  return cursor->file_offset + ((char *)slot - (char *)cursor->chunk);
}

// Under --values, definitions come as fast as calls.
static uint64_t next_definitions_size(size_t needed) {
  uint64_t size = whole_units(sizeof(Chunk) + needed);
  uint64_t usual = chosen.values ? grown_size(&definitions) : UNIT;
  return size > usual ? size : usual;
}

void journal_define(const void *packed, size_t size) {
  lock(JOURNAL_LOCK);
  bool fits = (size_t)(definitions.back - definitions.front) >= size;
  if (!journal_stopped && journal_is_ours() &&
      (fits || new_chunk(&definitions, DEFINITIONS_CHUNK, next_definitions_size(size)))) {
    definitions.front = mempcpy(definitions.front, packed, size);
    atomic_fetch_add_explicit(&definitions.chunk->used, size, memory_order_release);
  }
  unlock(JOURNAL_LOCK);
}

uint64_t journal_store(const void *data, size_t size) {
  WITHOUT_CANCELLATION;
  Chunk chunk = {"GRCHUNK1", DATA_CHUNK, 0, whole_units(sizeof chunk + size), size};
  uint64_t offset;
  int file = journal_stopped ? -1 : grow(chunk.size, &offset);
  if (file < 0) return 0;
  bool written = journal_write(file, (char *)&chunk, sizeof chunk, offset) &&
                 journal_write(file, data, size, offset + sizeof chunk);
  close(file);
  return written ? offset + sizeof chunk : 0;
}

bool journal_discard(uint64_t offset, size_t size) {
  WITHOUT_CANCELLATION;
  int file =
      offset && journal_is_ours() ? open(journal_path(), O_RDWR | O_CLOEXEC | O_NOFOLLOW) : -1;
  if (file < 0) return false;
  bool is_done = !fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
  close(file);
  return is_done;
}

// A process that execs, or one in another container, can have a pid that is taken.
static const char *name_journal(char name[static PATH_MAX], pid_t pid, int attempt) {
  snprintf(name, PATH_MAX, "%s.%d-%d.journal", chosen.journal_prefix, pid, attempt);
  return name;
}

// Into the header of the last journal that a process with this pid made.
static void write_other_header(pid_t pid, size_t offset, const void *data, size_t size) {
  if (!chosen.journal_prefix) return;
  WITHOUT_CANCELLATION;
  int error_number = errno, count = 0;
  char name[PATH_MAX], magic[8];
  while (!access(name_journal(name, pid, count), F_OK)) count++;
  int file = count ? open(name_journal(name, pid, count - 1), O_RDWR | O_CLOEXEC | O_NOFOLLOW) : -1;
  bool has_header = file >= 0 && read(file, magic, sizeof magic) == sizeof magic && *magic;
  if (has_header) (void)!pwrite(file, data, size, offset);
  if (file >= 0) close(file);
  errno = error_number;
}

void journal_mark_stop_request(pid_t pid, int signal) {
  uint64_t now = unix_time();
  write_other_header(pid, offsetof(JournalHeader, stop_requested_at), &now, sizeof now);
  write_other_header(pid, offsetof(JournalHeader, stop_signal), &signal, sizeof signal);
}

void journal_mark_killed(pid_t pid, int signal) {
  write_other_header(pid, offsetof(JournalHeader, killed_by), &signal, sizeof signal);
}

static bool create_file(void) {
  for (int attempt = 0; attempt < MAX_JOURNALS_PER_PID; attempt++) {
    name_journal(path, getpid(), attempt);
    int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file >= 0) return close(file), true;
    if (errno != EEXIST) break;
  }
  return false;
}

static void create(void) {
  uint64_t offset;
  file_size = 0;
  owner = getpid();
  bool is_created = create_file();
  status_journal_created(is_created ? 0 : errno);
  JournalHeader *header = is_created ? map_more(UNIT, &offset) : NULL;
  if (!header || (settings()->keep && !parts_create(header)))
    return journal_stop("the journal cannot be created", errno);
  header->version = 2;
  header->unix_time = unix_time();
  header->clock_time = clock_now();
  memcpy(header->magic, "GRJOURNL", 8);
  journal_header = header;
}

bool journal_open(void) {
  if (!settings()->journal_prefix) return false;
  WITHOUT_CANCELLATION;
  // No thread may record a call before the definitions that make it readable.
  lock(OPENING_LOCK);
  bool is_first = !owner && !journal_stopped;
  if (is_first) create();
  if (is_first && !journal_stopped) define_process();
  unlock(OPENING_LOCK);
  if (is_first) note_deep_library();
  return !journal_stopped;
}
