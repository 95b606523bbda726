// CUPTI's activity records for the nodes of a graph launch.
// CUPTI is on only during a sampled call, since it slows every launch that it sees. The records
// arrive later, so the program never waits for the GPU.
//
// Later launches go on writing their end times into the records of the last launch that CUPTI saw.
// So it also sees the launch after each sample, the guard, whose records are thrown away.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "timing.h"
#include "wrapper.h"

enum { BUFFER_SIZE = 1 << 20, FLUSH_FORCED = 1, FLUSH_INTERVAL = 100 * 1000 * 1000 };

typedef void RequestBuffer(uint8_t **buffer, size_t *size, size_t *most_records);
typedef void CompleteBuffer(void *context, uint32_t stream, uint8_t *buffer, size_t size,
                            size_t used);

static struct {
  int (*register_callbacks)(RequestBuffer *, CompleteBuffer *);
  int (*enable)(int kind), (*disable)(int kind), (*flush)(uint32_t flags);
  int (*next_record)(uint8_t *buffer, size_t used, void **record);
  int (*exec_id)(Handle executable, uint32_t *id);
} cupti;

// CUpti_ActivityKind, and where its record has these members. They have not moved since CUDA 11.
static const struct {
  int kind;
  size_t correlation_id, node_id, graph_id, grid_x;
} KINDS[] = {{10 /* CONCURRENT_KERNEL */, 92, 144, 156, 52},
             {1 /* MEMCPY */, 44, 64, 72},
             {2 /* MEMSET */, 44, 64, 72},
             {22 /* MEMCPY2, between GPUs */, 60, 72, 80}};
enum { KIND_COUNT = sizeof KINDS / sizeof *KINDS, START_OFFSET = 16, END_OFFSET = 24 };

// `format/journal/gpu_times.py` reads these.
typedef struct {
  uint64_t start, end, node_id;
  uint32_t graph_id, correlation_id;
  uint64_t grid_x;
} Activity;

static atomic_bool is_ready, program_profiles;
// Whether a thread is inside CUPTI for the recorder. The others go on without a sample.
static atomic_flag in_use = ATOMIC_FLAG_INIT;
static atomic_bool records_pending;
static uint64_t last_flush;
static pid_t owner;

static void request_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
  *buffer = malloc(BUFFER_SIZE);
  *size = *buffer ? BUFFER_SIZE : 0;
  *most_records = 0;
}

static void complete_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size,
                            size_t used) {
  (void)context, (void)stream, (void)size;
  Pack activities = {0};
  for (void *record = NULL; !cupti.next_record(buffer, used, &record);) {
    for (size_t index = 0; index < KIND_COUNT; index++) {
      uint64_t base = WORD(record);
      if (load(base, 0, 4) != (uint64_t)KINDS[index].kind) continue;
      Activity activity = {load(base, START_OFFSET, 8),
                           load(base, END_OFFSET, 8),
                           load(base, KINDS[index].node_id, 8),
                           load(base, KINDS[index].graph_id, 4),
                           load(base, KINDS[index].correlation_id, 4),
                           KINDS[index].grid_x ? load(base, KINDS[index].grid_x, 4) : 0};
      if (activity.graph_id) pack_raw(&activities, &activity, sizeof activity);
    }
  }
  if (activities.size) journal_append_blob("cupti", activities.bytes, activities.size);
  free(activities.bytes);
  free(buffer);
  records_pending = false;
}

static void flush_at_exit(void) {
  if (getpid() == owner && !program_profiles && !atomic_flag_test_and_set(&in_use))
    cupti.flush(FLUSH_FORCED);
}

// A process can use only one CUPTI, so the program's own comes first.
static void *open_cupti(void) {
  Pack paths = loaded_paths();
  void *library = NULL;
  for (char *path = paths.bytes; !library && path < paths.bytes + paths.size;
       path += strlen(path) + 1)
    if (strstr(path, "/libcupti.so")) library = dlopen(path, RTLD_NOW);
  free(paths.bytes);
  char *candidates = (char *)chosen.cupti_paths, *rest;
  for (char *path = candidates ? strtok_r(candidates, ":", &rest) : NULL; path && !library;
       path = strtok_r(NULL, ":", &rest))
    library = dlopen(path, RTLD_NOW);
  return library;
}

static bool start_cupti(void) {
  void *library = open_cupti();
  if (!library) return note("GPU times, since libcupti.so was not found"), false;
  bool is_whole =
      (cupti.register_callbacks = find_symbol(library, "cuptiActivityRegisterCallbacks")) &&
      (cupti.enable = find_symbol(library, "cuptiActivityEnable")) &&
      (cupti.disable = find_symbol(library, "cuptiActivityDisable")) &&
      (cupti.flush = find_symbol(library, "cuptiActivityFlushAll")) &&
      (cupti.next_record = find_symbol(library, "cuptiActivityGetNextRecord")) &&
      (cupti.exec_id = find_symbol(library, "cuptiGetGraphExecId"));
  if (!is_whole) return note("GPU times, since this CUPTI is older than CUDA 12.3"), false;
  int result = cupti.register_callbacks(request_buffer, complete_buffer);
  if (result) return note("GPU times, since CUPTI did not start (CUptiResult %d)", result), false;
  owner = getpid();
  atexit(flush_at_exit);
  return true;
}

static void disable_activities(void) {
  for (size_t index = 0; index < KIND_COUNT; index++) cupti.disable(KINDS[index].kind);
}

// The caller holds `in_use`.
static void start_once(void) {
  static bool has_tried;
  if (!has_tried) is_ready = start_cupti();
  has_tried = true;
}

void load_cupti(void) {
  if (program_profiles || atomic_flag_test_and_set(&in_use)) return;
  start_once();
  atomic_flag_clear(&in_use);
}

// The caller holds `in_use`.
static bool begin_sample(Call *call, enum CuptiRole role) {
  start_once();
  if (!is_ready || getpid() != owner) return false;
  uint32_t exec_id;
  if (cupti.exec_id(get(call, F_executable), &exec_id)) return false;
  for (size_t index = 0; index < KIND_COUNT; index++) {
    int result = cupti.enable(KINDS[index].kind);
    if (!result) continue;
    note("GPU times, since CUPTI refused, as it does under another profiler (CUptiResult %d)",
         result);
    disable_activities();
    return is_ready = false;
  }
  Pack sample = pack_definition("timed_launch", 3);
  pack_number(&sample, journal_slot_id(&call->thread->cursor, call->slot));
  pack_number(&sample, exec_id);
  pack_number(&sample, role == GUARD);
  pack_finish(&sample);
  return true;
}

bool begin_cupti_launch(Call *call, enum CuptiRole role) {
  if (program_profiles && role != UNSEEN)
    note("GPU times from the start of the program's own profiler on");
  if (program_profiles || (role == UNSEEN && !records_pending)) return false;
  if (atomic_flag_test_and_set(&in_use)) return false;
  // A program that is killed must not take its finished records with it.
  if (records_pending && getpid() == owner && clock_now() - last_flush > FLUSH_INTERVAL) {
    cupti.flush(0);
    last_flush = clock_now();
  }
  if (role != UNSEEN && begin_sample(call, role)) return true;
  atomic_flag_clear(&in_use);
  return false;
}

void end_cupti_launch(void) {
  disable_activities();
  records_pending = true;
  atomic_flag_clear(&in_use);
}

// The program has registered its own callbacks, and keeps CUPTI from here on. It must not get the
// recorder's buffers.
void yield_cupti(const Watched *watched) {
  if (!chosen.timing || watched->result || atomic_exchange(&program_profiles, true)) return;
  if (!is_ready || getpid() != owner) return;
  while (atomic_flag_test_and_set(&in_use)) sched_yield();
  cupti.register_callbacks(request_buffer, complete_buffer);
  cupti.flush(FLUSH_FORCED);
  cupti.register_callbacks(AT(watched->arguments[0]), AT(watched->arguments[1]));
}
