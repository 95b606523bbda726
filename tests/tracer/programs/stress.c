// Programs that do what a recorder finds hard. Most mark their calls by the size that they
// allocate. usage: stress CASE [ARGUMENT...]
#define _GNU_SOURCE
#include <cuda.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4 };

static char **given;
static CUmodule module;
static CUfunction idle, crash;
static atomic_bool is_over;

static void allocate(size_t size) {
  CUdeviceptr address;
  cuMemAlloc(&address, size), cuMemFree(address);
}

static void launch(CUfunction function, CUstream stream, float value) {
  void *arguments[] = {&module, &value};
  cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
}

static void in_threads(void *(*work)(void *), void (*meanwhile)(void)) {
  pthread_t started[THREADS];
  for (long index = 0; index < THREADS; index++)
    pthread_create(&started[index], NULL, work, (void *)index);
  if (meanwhile) meanwhile();
  is_over = 1;
  for (int index = 0; index < THREADS; index++) pthread_join(started[index], NULL);
}

static void report_child(void) {
  int status;
  wait(&status);
  if (status) printf("child=%d ", status);
}

// It takes each of the recorder's locks.
static void *use_everything(void *unused) {
  CUstream stream;
  cuStreamCreate(&stream, 0);
  for (int round = 0; round < 20 || (!is_over && round < 2000); round++) {
    CUmodule own;
    CUfunction function;
    CUdeviceptr device;
    CUgraph graph;
    CUgraphExec executable;
    void *pinned;
    cuModuleLoadData(&own, ""), cuModuleGetFunction(&function, own, "idle");
    cuMemAlloc(&device, 64), cuMemHostAlloc(&pinned, 64, 0);
    cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    cuMemcpyHtoDAsync(device, pinned, 8, stream), launch(function, stream, round);
    cuStreamEndCapture(stream, &graph);
    cuGraphInstantiateWithFlags(&executable, graph, 0);
    cuGraphLaunch(executable, stream);
    cuGraphExecDestroy(executable), cuGraphDestroy(graph);
    cuMemFreeHost(pinned), cuMemFree(device);
  }
  return NULL;
}

static void busy_threads(void) { in_threads(use_everything, NULL); }

static void work_in_child(void) { alarm(20), launch(idle, NULL, 0), allocate(7), _exit(0); }

static void fork_often(void) {
  for (int child = 0; child < 20; child++, report_child())
    if (!fork()) work_in_child();
}

static void forks_among_threads(void) { in_threads(use_everything, fork_often); }

// ThreadSanitizer's dlopen locks the dynamic linker's list, which a child would then wait for.
static void forks_once_all_is_linked(void) {
  is_over = 1, use_everything(NULL), is_over = 0;
  forks_among_threads();
}

static void execs(void) {
  allocate(1);
  if (!vfork()) execl("/proc/self/exe", "stress", "allocates", NULL), _exit(1);
  report_child();
  allocate(2);
  execl("/proc/self/exe", "stress", "allocates", NULL);
}

static void allocates(void) { allocate(3); }

static void forks_without_handlers(void) {
  allocate(1);
  if (!syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) allocate(7), _exit(0);
  report_child();
  allocate(2);
}

// The `crash` kernel raises its signal inside the launch.
static pid_t forked = -1;
static void fork_now(int number) { forked = fork(); }

static void forks_inside_a_call(void) {
  signal(SIGUSR1, fork_now);
  launch(crash, NULL, SIGUSR1);
  if (!forked) allocate(7), _exit(0);
  report_child();
  allocate(2);
}

static sigjmp_buf escape;
static void jump(int number) { siglongjmp(escape, 1); }

static void jumps_out_of_a_call(void) {
  signal(SIGUSR1, jump);
  if (!sigsetjmp(escape, 1)) launch(crash, NULL, SIGUSR1);
  allocate(1);
}

static void call_now(int number) { cuStreamSynchronize(NULL); }

static void calls_in_handlers(void) {
  char other_stack[1 << 17];
  sigaltstack(&(stack_t){other_stack, 0, sizeof other_stack}, NULL);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = call_now, .sa_flags = SA_ONSTACK}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
  for (int step = 0; step < 50000; step++) launch(idle, NULL, step);
  signal(SIGALRM, SIG_IGN);
  sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
}

static void allocate_given(void *size) { allocate((size_t)size); }

static void *come_and_go(void *key) {
  pthread_setspecific(*(pthread_key_t *)key, (void *)2);
  return allocate(1), NULL;
}

static void short_threads(void) {
  pthread_key_t key;
  pthread_t thread;
  pthread_key_create(&key, allocate_given);
  for (int round = 0; round < 200; round++)
    pthread_create(&thread, NULL, come_and_go, &key), pthread_join(thread, NULL);
}

static void *call_while_cancelled(void *unused) {
  pthread_cancel(pthread_self());
  for (int step = 0; step < 2000; step++) launch(idle, NULL, step);
  allocate(1);
  pthread_testcancel();
  return allocate(7), NULL;
}

static void cancelled(void) { in_threads(call_while_cancelled, NULL); }

static void at_exit(void) { allocate(2); }
static int is_exiting;
__attribute__((destructor)) static void at_unload(void) {
  if (is_exiting) allocate(3);
}

static void exit_handlers(void) { is_exiting = !atexit(at_exit), allocate(1); }

static void *call_for_ever(void *unused) {
  for (;;) launch(idle, NULL, 0), usleep(1);
}

static void leave(void) { usleep(20000), allocate(1), exit(0); }
static void exits_among_threads(void) { in_threads(call_for_ever, leave); }

static void closes_descriptors(void) {
  for (int round = 0; round < 3; round++) {
    for (int file = 3; file < 1024; file++) close(file);
    for (int step = 0; step < 5000; step++) launch(idle, NULL, step);
    printf("%d ", open("/dev/null", O_RDONLY));
    allocate(1);
  }
}

// The device can still read pages that the program has unmapped while they are registered.
static void unmaps_registered(void) {
  CUgraph graph;
  CUgraphExec executable;
  CUdeviceptr device;
  void *host = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  cuMemAlloc(&device, 64), cuMemHostRegister(host, 4096, 0);
  cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL);
  cuMemcpyHtoDAsync(device, host, 8, CU_STREAM_PER_THREAD);
  cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph);
  cuGraphInstantiateWithFlags(&executable, graph, 0);
  cuGraphLaunch(executable, NULL);
  mprotect(host, 4096, PROT_NONE);
  cuGraphLaunch(executable, NULL);
}

// Two faults that a sanitizer finds in the recorder, which shows that it is watching.
static void launch_with(void *value) {
  cuLaunchKernel(idle, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&module, value}, NULL);
}

static void passes_a_short_argument(void) { launch_with(malloc(2)); }

// The sanitizer does not see this program's atomics, so they order nothing for it.
static _Atomic size_t bytes_launched;

static void *launch_once(void *value) { return launch_with(value), bytes_launched = 4, NULL; }

// One thread writes, so that the only race is with the recorder's read.
static void races_on_an_argument(void) {
  static char value[64];
  pthread_t launcher;
  pthread_create(&launcher, NULL, launch_once, value);
  while (!bytes_launched) usleep(100);
  memset(value, 1, bytes_launched);
  pthread_join(launcher, NULL);
}

// usage: … COMMAND, which runs between many calls and many more
static void long_run(void) {
  for (int step = 0; step < 400000; step++) {
    if (step == 1000 && system(given[0])) abort();
    launch(idle, NULL, step);
  }
  printf("done\n"), exit(5);
}

// usage: … FILE, in which each thread counts the launches that have returned
static _Atomic long *returned;

static void *count_launches(void *index) {
  for (int step = 1; step < 1 << 24; step++) {
    void *arguments[] = {&index, &step};
    cuLaunchKernel(idle, step, (long)index, 1, 1, 1, 1, 0, NULL, arguments, NULL);
    returned[(long)index] = step;
    if (step % 512 == 0) usleep(100);
  }
  return NULL;
}

static void counts(void) {
  returned = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(given[0], O_RDWR), 0);
  returned[THREADS] = getpid();
  in_threads(count_launches, NULL);
}

int main(int count, char **arguments) {
  given = arguments + 2;
  cuInit(0), cuModuleLoadData(&module, "");
  cuModuleGetFunction(&idle, module, "idle"), cuModuleGetFunction(&crash, module, "crash");
#define CASE(name) \
  if (!strcmp(arguments[1], #name)) name();
  CASE(busy_threads)
  CASE(forks_among_threads)
  CASE(forks_once_all_is_linked)
  CASE(execs)
  CASE(allocates)
  CASE(forks_without_handlers)
  CASE(forks_inside_a_call)
  CASE(jumps_out_of_a_call)
  CASE(calls_in_handlers)
  CASE(short_threads)
  CASE(cancelled)
  CASE(exit_handlers)
  CASE(exits_among_threads)
  CASE(closes_descriptors)
  CASE(unmaps_registered)
  CASE(passes_a_short_argument)
  CASE(races_on_an_argument)
  CASE(long_run)
  CASE(counts)
  return 0;
}
