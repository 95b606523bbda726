// A small file that all the processes of one `record` share, so that `record` can say why a trace
// is missing. `tracer/run_status.py` makes and reads it.
#pragma once
#include <sys/types.h>

// Takes a shared lock, which lasts as long as a mapping of the file.
void lock_as_running(int file);
// Each process holds a shared lock on it for as long as it lives.
void status_attach(const char *path);
// The program with this pid is about to start, and has not loaded the recorder until it says so.
void status_expect_load(pid_t pid, const char *program);
// The same after posix_spawn, when the program may have said so already.
void status_spawned(pid_t pid, const char *program);
void status_loaded(void);
// This process has made its first call. `error` is why it has no journal, or 0.
void status_journal_created(int error);
// This library was opened with RTLD_DEEPBIND.
void status_deep_library(const char *name);
