#include "locks.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { CACHE_LINE = 64, GROUPS = 16, SPINS = 100 };

static struct {
  _Alignas(CACHE_LINE) pthread_mutex_t mutex;
  atomic_bool is_held, has_been_read;
} locks[LOCK_COUNT];

// Threads take turns to join a group, and count themselves there while they read.
static struct {
  _Alignas(CACHE_LINE) atomic_uint readers[LOCK_COUNT];
} groups[GROUPS];

static atomic_uint *own_count(enum Lock which) {
  static atomic_uint joined;
  static __thread unsigned ticket;
  if (!ticket) ticket = ++joined;
  return &groups[ticket % GROUPS].readers[which];
}

void lock(enum Lock which) {
  pthread_mutex_lock(&locks[which].mutex);
  if (!locks[which].has_been_read) return;
  locks[which].is_held = true;
  for (int group = 0; group < GROUPS; group++)
    for (int waits = 0; groups[group].readers[which]; waits++)
      if (waits > SPINS) syscall(SYS_nanosleep, &(struct timespec){0, 1000}, NULL);
}

void unlock(enum Lock which) {
  atomic_store_explicit(&locks[which].is_held, false, memory_order_release);
  pthread_mutex_unlock(&locks[which].mutex);
}

void lock_to_read(enum Lock which) {
  atomic_uint *count = own_count(which);
  if (locks[which].has_been_read) {
    ++*count;
    if (!locks[which].is_held) return;
    --*count;
  }
  pthread_mutex_lock(&locks[which].mutex);
  locks[which].has_been_read = true;
  ++*count;
  pthread_mutex_unlock(&locks[which].mutex);
}

void unlock_after_reading(enum Lock which) { --*own_count(which); }

void lock_all(void) {
  for (int which = 0; which < LOCK_COUNT; which++) lock(which);
}

void unlock_all(void) {
  for (int which = 0; which < LOCK_COUNT; which++) unlock(which);
}

void forget_readers(void) {
  for (int group = 0; group < GROUPS; group++)
    for (int which = 0; which < LOCK_COUNT; which++) groups[group].readers[which] = 0;
}

int defer_cancellation(void) {
  int state;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
  return state;
}

void restore_cancellation(const int *state) { pthread_setcancelstate(*state, NULL); }
