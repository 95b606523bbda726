#include "run_status.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PROGRAMS = 255, HAS_LOADED = 1 };

typedef struct {
  _Atomic uint32_t state;  // pid << 1 | HAS_LOADED
  char name[60];
} Program;

typedef struct {
  _Atomic uint32_t loads, journals, error;
  char deep_library[52];
  // By pid. A later program may take an earlier one's entry, which only costs a name in a message.
  _Alignas(64) Program programs[PROGRAMS];
} RunStatus;

static RunStatus *status;

// A reader tests the lock by taking it for a moment. One that is stopped must not hang the program.
void lock_as_running(int file) {
  for (int tries = 50; tries && flock(file, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK; tries--)
    usleep(1000);
}

void status_attach(const char *path) {
  struct stat file_status;
  int file = path ? open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW) : -1;
  if (file < 0) return;
  if (!fstat(file, &file_status) && file_status.st_size == sizeof *status) {
    lock_as_running(file);
    void *memory = mmap(NULL, sizeof *status, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory != MAP_FAILED) status = memory, status->loads++;
  }
  close(file);
  status_loaded();
}

static Program *name_program(pid_t pid, const char *path) {
  Program *program = &status->programs[pid % PROGRAMS];
  strncpy(program->name, path ? basename(path) : "", sizeof program->name - 1);
  return program;
}

void status_expect_load(pid_t pid, const char *program) {
  if (status) name_program(pid, program)->state = pid << 1;
}

void status_spawned(pid_t pid, const char *path) {
  if (!status) return;
  Program *program = name_program(pid, path);
  uint32_t state = program->state;
  if (state >> 1 != (uint32_t)pid)
    atomic_compare_exchange_strong(&program->state, &state, pid << 1);
}

void status_loaded(void) {
  if (status) status->programs[getpid() % PROGRAMS].state = getpid() << 1 | HAS_LOADED;
}

void status_journal_created(int error) {
  if (!status) return;
  status->journals++;
  if (error) status->error = error;
}

void status_deep_library(const char *name) {
  if (status) strncpy(status->deep_library, name, sizeof status->deep_library - 1);
}
