// The file that a process writes as it runs. `docs/format.md` describes it, and
// `format/journal` reads it.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "clock.h"

typedef struct {
  char magic[8];
  uint32_t version;
  uint32_t exited;  // 0, or 256 + the exit code
  uint64_t unix_time, clock_time;
  _Atomic uint64_t first_graph_time;
  _Atomic uint64_t memory_planned, memory_written;
  char stopped[256];
  // With --keep: its size, the bytes that were taken, and those that `record` gave back.
  _Atomic int64_t keep, claimed, released;
  _Atomic uint64_t lanes;  // threads that hold a part
  // Other processes write these: when one sent it which signal to stop it, and which signal its
  // parent saw it die of.
  uint64_t stop_requested_at;
  uint32_t stop_signal, killed_by;
} JournalHeader;

// Chunks start at multiples of UNIT. Small ones come first, so that idle threads cost little disk.
// The largest lie on huge pages where the file system allows, which halves the kernel's work.
enum { UNIT = 64 << 10, LARGEST_CHUNK = 2 << 20 };
// A call starts only where its slot, its fields and ordinary lists fit.
enum { ROOM_FOR_A_CALL = 8 << 10 };
enum ChunkKind { CALLS_CHUNK = 1, DEFINITIONS_CHUNK, DATA_CHUNK, LAST_CALLS_CHUNK };

typedef struct {
  char magic[8];
  uint32_t kind, thread;
  uint64_t size;
  _Atomic uint64_t used;  // slots, or bytes of definitions
} Chunk;

// A new thread goes on in the chunk of one that has ended. The last bytes of a calls chunk are the
// first link of a list, which says from which slot on the chunk is which thread's.
typedef struct {
  uint32_t thread, first_slot;
  _Atomic uint64_t next;  // offset in the chunk, or 0
} ThreadLink;

// Slots grow from the front of a calls chunk, and their fields and lists from its back.
typedef struct {
  uint64_t start;
  _Atomic uint64_t end;  // 0 while in flight
  uint32_t stack;
  int32_t result;
  uint16_t symbol, operation;
  uint32_t fields;  // offset in the chunk
} Slot;

typedef struct {
  Chunk *chunk;
  uint64_t file_offset, size;
  char *front, *back;
  ThreadLink *last_link;
  uint64_t lane, first, spilled;  // of a part
  bool is_referred_to;            // a definition names one of its calls
} Cursor;

extern atomic_bool journal_stopped;
extern JournalHeader *journal_header;

bool journal_open(void);
void journal_stop(const char *reason, int error);
void journal_mark_exit(int status);
// These two write to the journal of another process of the run, if it has one.
void journal_mark_stop_request(pid_t pid, int signal);
void journal_mark_killed(pid_t pid, int signal);
void journal_forget(void);

// Gives the cursor a chunk with free space.
bool journal_advance(Cursor *cursor);
// For a thread that ends. The rest of its chunk goes to a later thread, or back to the disk.
void journal_leave(Cursor *cursor, bool may_be_reused);
// The number by which a definition names a call.
uint64_t journal_slot_id(Cursor *cursor, const Slot *slot);
void journal_define(const void *packed, size_t size);
// Writes data outside any thread's chunk. Returns its offset in the file, or 0.
uint64_t journal_store(const void *data, size_t size);

// Gives the disk space of such data back. It then reads as zeros.
bool journal_discard(uint64_t offset, size_t size);

// For parts.c.
bool journal_is_ours(void);
const char *journal_path(void);
// Takes what `open` has just returned. Returns the file, or -1 after stopping the recording.
int journal_reserve(int file, uint64_t offset, uint64_t size);
bool journal_write(int file, const char *data, size_t size, uint64_t offset);
// Closes the file.
void *journal_map(int file, uint64_t offset, uint64_t size);
bool journal_start_chunk(Cursor *cursor, Chunk *chunk, enum ChunkKind kind, uint64_t size);
void journal_release(Cursor *cursor);

// process_definitions.c
void define_process(void);
