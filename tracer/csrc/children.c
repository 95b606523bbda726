// Only a process's parent learns how it ended, so the calls that start, stop and wait for processes
// are wrapped. All of them may run in a signal handler or after vfork, so they take no lock.
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "interpose.h"
#include "process.h"
#include "run_status.h"

#define WRAPPED(X) \
  X(execve) X(execv) X(execvp) X(execvpe) X(posix_spawn) X(posix_spawnp) \
  X(kill) X(wait) X(waitpid) X(wait3) X(wait4) X(waitid)

// Another library's constructor may call one before `find_next` has run.
#define DECLARE(name)                                \
  static __typeof__(name) *next_##name(void) {       \
    static __typeof__(name) *next;                   \
    if (!next) next = find_symbol(RTLD_NEXT, #name); \
    return next;                                     \
  }
WRAPPED(DECLARE)

#define NEXT(name) next_##name()
#define FIND(name) (void)NEXT(name);
__attribute__((constructor)) static void find_next(void) { WRAPPED(FIND) }

#define EXEC(name, path, ...)                       \
  status_expect_load(getpid(), path);               \
  int result = NEXT(name)(path, __VA_ARGS__);       \
  status_loaded();                                  \
  return result

typedef char *const Words[];

EXPORT int execve(const char *path, Words argv, Words envp) { EXEC(execve, path, argv, envp); }
EXPORT int execv(const char *path, Words argv) { EXEC(execv, path, argv); }
EXPORT int execvp(const char *path, Words argv) { EXEC(execvp, path, argv); }
EXPORT int execvpe(const char *path, Words argv, Words envp) { EXEC(execvpe, path, argv, envp); }

#define SPAWN(name)                                                                          \
  EXPORT int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,   \
                  const posix_spawnattr_t *attributes, Words argv, Words envp) {             \
    int error = NEXT(name)(pid, path, actions, attributes, argv, envp);                      \
    if (!error && pid) status_spawned(*pid, path);                                           \
    return error;                                                                            \
  }
SPAWN(posix_spawn)
SPAWN(posix_spawnp)

EXPORT int kill(pid_t pid, int signal) {
  bool asks_to_stop = signal == SIGTERM || signal == SIGINT || signal == SIGKILL;
  if (asks_to_stop && pid > 0 && pid != getpid()) journal_mark_stop_request(pid, signal);
  return NEXT(kill)(pid, signal);
}

static pid_t after_wait(pid_t pid, const int *status) {
  if (pid > 0 && WIFSIGNALED(*status)) journal_mark_killed(pid, WTERMSIG(*status));
  return pid;
}

// The program need not ask for the status.
#define WAIT(name, ...)                \
  int own_status;                      \
  if (!status) status = &own_status;   \
  return after_wait(NEXT(name)(__VA_ARGS__), status)

EXPORT pid_t wait(int *status) { WAIT(wait, status); }
EXPORT pid_t waitpid(pid_t pid, int *status, int options) { WAIT(waitpid, pid, status, options); }
EXPORT pid_t wait3(int *status, int options, struct rusage *usage) {
  WAIT(wait3, status, options, usage);
}
EXPORT pid_t wait4(pid_t pid, int *status, int options, struct rusage *usage) {
  WAIT(wait4, pid, status, options, usage);
}

EXPORT int waitid(idtype_t type, id_t id, siginfo_t *child, int options) {
  int result = NEXT(waitid)(type, id, child, options);
  if (!result && child && child->si_pid &&
      (child->si_code == CLD_KILLED || child->si_code == CLD_DUMPED))
    journal_mark_killed(child->si_pid, child->si_status);
  return result;
}
