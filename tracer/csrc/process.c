#include "process.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack.h"

__thread Thread *current_thread;
unsigned fork_generation;

static pthread_mutex_t locks[LOCK_COUNT];
static pthread_once_t started = PTHREAD_ONCE_INIT;
static pthread_key_t thread_key;
static Settings chosen;

void lock(enum Lock which) { pthread_mutex_lock(&locks[which]); }
void unlock(enum Lock which) { pthread_mutex_unlock(&locks[which]); }

static void end_thread(void *state) {
  Thread *thread = state;
  current_thread = NULL;
  journal_release(&thread->cursor);
  forget_stacks(thread);
  table_clear(&thread->kernels);
  free(thread);
}

static void before_fork(void) {
  for (int which = 0; which < LOCK_COUNT; which++) lock(which);
}

static void after_fork(void) {
  for (int which = 0; which < LOCK_COUNT; which++) unlock(which);
}

static void in_child(void) {
  after_fork();
  fork_generation++;
  journal_forget();
  // Its chunk is not mapped in the child, so the thread starts anew.
  current_thread = NULL;
  pthread_setspecific(thread_key, NULL);
}

static const char *variable(const char *name) {
  const char *value = getenv(name);
  return value && *value ? strdup(value) : NULL;
}

static uint64_t number_in(const char *name) {
  const char *value = getenv(name);
  return value ? strtoull(value, NULL, 10) : 0;
}

static void at_exit(int status, void *unused) {
  (void)unused;
  journal_mark_exit(status);
}

static void start(void) {
  chosen.journal_prefix = variable("GRAPHREEL_JOURNAL");
  chosen.memory_limit = number_in("GRAPHREEL_MEMORY");
  chosen.memory = chosen.memory_limit != 0;
  chosen.every = number_in("GRAPHREEL_EVERY");
  chosen.graphs = variable("GRAPHREEL_GRAPHS");
  chosen.launches = variable("GRAPHREEL_LAUNCHES");
  if (pthread_key_create(&thread_key, end_thread)) chosen.journal_prefix = NULL;
  pthread_atfork(before_fork, after_fork, in_child);
  on_exit(at_exit, NULL);
}

// Also a constructor, to see the environment before the program changes it. Another library's
// constructor may call the driver even earlier.
const Settings *settings(void) {
  pthread_once(&started, start);
  return &chosen;
}
__attribute__((constructor)) static void on_load(void) { settings(); }

Thread *start_thread(void) {
  if (!settings()->journal_prefix || !journal_open()) return NULL;
  if ((current_thread = allocate(sizeof(Thread)))) pthread_setspecific(thread_key, current_thread);
  return current_thread;
}

// Workers of Python's multiprocessing, among others, leave without running exit handlers.
EXPORT void _exit(int status) {
  journal_mark_exit(status);
  for (;;) syscall(SYS_exit_group, status);
}
EXPORT void _Exit(int status) __attribute__((alias("_exit")));
