#include "process.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "interpose.h"
#include "run_status.h"
#include "stack.h"

__thread Thread *current_thread;
unsigned fork_generation;
Settings chosen;

static pthread_once_t started = PTHREAD_ONCE_INIT;
static pthread_key_t thread_key;
static void (*next_exit)(int);
// Stands in while a thread starts or ends, when a signal handler or a malloc must record nothing.
static Thread unready = {.busy = AT(UINTPTR_MAX)};
static Cursor forking_cursor;

static void end_thread(void *state) {
  Thread *thread = state;
  current_thread = &unready;
  // A call that never finished may have left its slot half written.
  journal_leave(&thread->cursor, !thread->busy);
  forget_stacks(thread);
  table_clear(&thread->kernels);
  munmap(thread, sizeof *thread);
  current_thread = NULL;
}

static void before_fork(void) {
  lock_all();
  forking_cursor = current_thread && current_thread->busy ? current_thread->cursor : (Cursor){0};
}

static void in_child(void) {
  forget_readers();
  unlock_all();
  fork_generation++;
  journal_forget();
  // A call that was interrupted by the fork may still return, and finishes into this memory.
  if (forking_cursor.chunk) {
    mmap(forking_cursor.chunk, forking_cursor.size, PROT_READ | PROT_WRITE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    current_thread->cursor = forking_cursor;
    current_thread->error_number = &errno;
  }
  current_thread = NULL;
  pthread_setspecific(thread_key, NULL);
}

static const char *variable(const char *name) {
  char full_name[64];
  snprintf(full_name, sizeof full_name, "GRAPHREEL_%s", name);
  const char *value = getenv(full_name);
  return value && *value ? value : NULL;
}

const char *setting_text(const char *name) {
  const char *value = variable(name);
  return value ? strdup(value) : NULL;
}

uint64_t setting_number(const char *name) {
  const char *value = variable(name);
  return value ? strtoull(value, NULL, 10) : 0;
}

static void at_exit(int status, void *unused) {
  (void)unused;
  journal_mark_exit(status);
}

static void start(void) {
  int error_number = errno;
  chosen.journal_prefix = setting_text("JOURNAL");
  chosen.run_id = setting_text("RUN");
  chosen.loaded_at = unix_time();
  chosen.memory_limit = setting_number("MEMORY");
  chosen.memory = chosen.memory_limit != 0;
  chosen.values = setting_number("VALUES");
  chosen.cupti_paths = setting_text("CUPTI");
  chosen.timing = chosen.cupti_paths != NULL;
  chosen.trigger = setting_number("TRIGGER");
  chosen.scaler_kernel = setting_text("SCALER_KERNEL");
  chosen.keep = setting_number("KEEP");
  chosen.small_copy = setting_number("SMALL_COPY");
  chosen.every = setting_number("EVERY");
  chosen.graphs = setting_text("GRAPHS");
  chosen.launches = setting_text("LAUNCHES");
  if (pthread_key_create(&thread_key, end_thread)) chosen.journal_prefix = NULL;
  pthread_atfork(before_fork, unlock_all, in_child);
  on_exit(at_exit, NULL);
  status_attach(variable("STATUS"));
  errno = error_number;
}

// Also a constructor, to see the environment before the program changes it. Another library's
// constructor may call the driver even earlier.
const Settings *settings(void) {
  pthread_once(&started, start);
  return &chosen;
}
__attribute__((constructor)) static void on_load(void) {
  settings();
  next_exit = find_symbol(RTLD_NEXT, "_exit");
}

// The child of a fork that runs no handlers finds it zeroed, and so never uses the parent's chunk.
static Thread *new_thread(void) {
  Thread *thread =
      mmap(NULL, sizeof *thread, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (thread == MAP_FAILED) return journal_stop("the process ran out of memory", 0), NULL;
  madvise(thread, sizeof *thread, MADV_WIPEONFORK);
  pthread_setspecific(thread_key, thread);
  return thread;
}

Thread *start_thread(void) {
  current_thread = &unready;
  return current_thread = journal_open() ? new_thread() : NULL;
}

// Workers of Python's multiprocessing, among others, leave without running exit handlers.
EXPORT void _exit(int status) {
  journal_mark_exit(status);
  if (next_exit) next_exit(status);
  for (;;) syscall(SYS_exit_group, status);
}
EXPORT void _Exit(int status) __attribute__((alias("_exit")));
