// --timing: which launches are measured, and when their results go to the journal.
#include "timing.h"

#include <stdlib.h>
#include <unistd.h>

#include "value_driver.h"
#include "wrapper.h"

// Each executable graph is sampled at its launches 1, 4, 16 and so on, while the samples have taken
// less than the allowance plus this share of the time since the first.
enum { LAUNCH_RATIO = 4, TIME_SHARE = 100 };
static const uint64_t TIME_ALLOWANCE = 2e9, EXIT_PATIENCE = 2e9;
// Twins take memory on the GPU, so only the first ones are built early and kept between samples.
enum { KEPT_TIMESTAMPS = 1 << 15 };
// A graph that is updated more often than this is copied only when a sample is due.
enum { COPIED_UPDATES = 16 };

typedef struct Sample Sample;

typedef struct {
  uint64_t launches, next_sample, updates;
  Handle stream;  // of the last launch
  const void *thread;
  TwinTimestamps timestamps;
  Sample *running;
  Handle twin_done;  // an event
  bool needs_guard;
} TimedExec;

struct Sample {
  uint64_t slot;
  volatile uint64_t *timestamps;
  size_t count;
  Pack plan;
  TimedExec *exec;  // NULL once it is destroyed
  Sample *next;
};

// All under VALUES_LOCK.
static Table timed_execs;
static Sample *running_samples;
static uint64_t first_sample, time_spent;

static __thread struct {
  Handle twin;
  uint64_t began;
  bool uses_cupti;
} launching;

static bool has_time_left(void) {
  first_sample = first_sample ?: clock_now();
  if (time_spent <= TIME_ALLOWANCE + (clock_now() - first_sample) / TIME_SHARE) return true;
  note("GPU times of some launches, which were left out to keep the cost of --timing near 1%%");
  return false;
}

static bool is_finished(const Sample *sample) {
  for (size_t index = 0; index < sample->count; index++)
    if (!sample->timestamps[index]) return false;
  return true;
}

static void remove_sample(Sample **link) {
  Sample *sample = *link;
  *link = sample->next;
  if (sample->exec) sample->exec->running = NULL;
  free(sample->plan.bytes), free(sample);
}

static void collect_samples(void) {
  for (Sample **link = &running_samples, *sample; (sample = *link);) {
    if (!is_finished(sample)) {
      link = &sample->next;
      continue;
    }
    Pack pack = pack_definition("timestamps", 3);
    pack_number(&pack, sample->slot);
    pack_bytes(&pack, sample->plan.bytes, sample->plan.size);
    pack_bytes(&pack, (void *)sample->timestamps, sample->count * sizeof(uint64_t));
    pack_finish(&pack);
    remove_sample(link);
  }
}

static void collect_at_exit(void) {
  if (!journal_is_ours()) return;
  for (uint64_t start = clock_now(); running_samples; usleep(100)) {
    lock(VALUES_LOCK);
    collect_samples();
    unlock(VALUES_LOCK);
    if (clock_now() - start > EXIT_PATIENCE) break;
  }
}

static void forget_exec(const Runtime *runtime, Handle handle) {
  TimedExec *timed = AT(table_put(&timed_execs, handle, 0));
  if (!timed) return;
  if (timed->running) timed->running->exec = NULL;
  if (timed->twin_done) QUERY(runtime, destroy_event, timed->twin_done);
  free(timed->timestamps.plan.bytes), free(timed);
}

// The handles of a context mean nothing after it, and the driver may give them out again.
static void forget_contexts(const Runtime *runtime) {
  collect_samples();
  while (running_samples) remove_sample(&running_samples);
  EACH_ENTRY (entry, &timed_execs) {
    TimedExec *timed = AT(entry->value);
    if (timed->twin_done) QUERY(runtime, destroy_event, timed->twin_done);
    // A sample that is still running would write into its old part.
    timed->twin_done = timed->timestamps.capacity = 0;
  }
  drop_all_twins();
  forget_timestamp_kernels();
}

static bool keeps_twin(const TimedExec *timed) { return timed->timestamps.first < KEPT_TIMESTAMPS; }

static void follow(const Call *call) {
  static size_t built_early;
  Handle handle = get(call, F_executable);
  TimedExec *timed = AT(table_get(&timed_execs, handle));
  uint64_t began = clock_now();
  if (call->operation == OP_instantiate) {
    forget_exec(call->runtime, handle);
    if (!(timed = allocate(sizeof *timed))) return;
    timed->next_sample = 1;
    table_put(&timed_execs, handle, WORD(timed));
  }
  if (!timed || !load_value_driver(call->runtime)) return;
  Exec *exec = followed_exec(handle);
  if (call->operation == OP_update_graph && exec && ++timed->updates > COPIED_UPDATES &&
      timed->launches + 1 < timed->next_sample)
    return drop_copy(exec, NULL);
  follow_executable(call);
  exec = followed_exec(handle);
  if (call->operation == OP_instantiate && exec && exec->copy && built_early < KEPT_TIMESTAMPS &&
      has_time_left() && build_timed_twin(call->runtime, exec, &timed->timestamps))
    built_early += timed->timestamps.capacity;
  time_spent += clock_now() - began;
}

static bool begin_twin_sample(const Call *call, Exec *exec, TimedExec *timed) {
  enum { WITHOUT_TIMING = 2 };
  static bool collects_at_exit;
  WITH_RELAXED_CAPTURE_MODE(call->runtime);
  if (!exec->twin && !build_timed_twin(call->runtime, exec, &timed->timestamps)) return false;
  if (!timed->twin_done && !ASK(call->runtime, create_event, &timed->twin_done, WITHOUT_TIMING))
    return false;
  Sample *sample = allocate(sizeof *sample);
  if (!sample) return false;
  *sample = (Sample){journal_slot_id(&call->thread->cursor, call->slot),
                     published_timestamps() + timed->timestamps.first, timed->timestamps.count,
                     .exec = timed, .next = running_samples};
  pack_raw(&sample->plan, timed->timestamps.plan.bytes, timed->timestamps.plan.size);
  memset((void *)sample->timestamps, 0, sample->count * sizeof(uint64_t));
  running_samples = timed->running = sample;
  if (!collects_at_exit) collects_at_exit = !atexit(collect_at_exit);
  launching.twin = exec->twin;
  return true;
}

static void count_sample(TimedExec *timed) {
  while (timed->next_sample <= timed->launches) timed->next_sample *= LAUNCH_RATIO;
}

// Starts a sample with the twin, or says what CUPTI has to do.
static enum CuptiRole begin_launch(const Call *call, TimedExec *timed) {
  Handle stream = get(call, F_stream);
  const void *thread = stream == PER_THREAD_STREAM ? call->thread : NULL;
  // The driver orders the launches of one executable graph, but not those of it and its twin.
  bool is_in_order = !timed->launches++ || (stream == timed->stream && thread == timed->thread);
  if (timed->running && !is_in_order) driver.cuStreamWaitEvent(stream, timed->twin_done, 0);
  timed->stream = stream, timed->thread = thread;
  if (timed->needs_guard) return timed->needs_guard = false, GUARD;
  if (timed->launches < timed->next_sample || timed->running || !has_time_left()) return UNSEEN;
  Exec *exec = followed_exec(get(call, F_executable));
  launching.began = clock_now();
  if (exec && exec->copy && is_in_order && begin_twin_sample(call, exec, timed))
    count_sample(timed);
  if (exec && (exec->copy || !exec->problem)) return UNSEEN;
  count_sample(timed);
  timed->needs_guard = true;
  return SAMPLE;
}

static void end_twin_sample(const Call *call, TimedExec *timed) {
  if (!call->result) QUERY(call->runtime, record_event, timed->twin_done, get(call, F_stream));
  for (Sample **link = &running_samples; call->result && *link; link = &(*link)->next)
    if (*link == timed->running) return remove_sample(link);
  if (!keeps_twin(timed)) drop_twin(followed_exec(get(call, F_executable)));
}

static bool can_be_cloned(Handle graph) {
  Handle clone;
  return !driver.cuGraphClone(&clone, graph) && !driver.cuGraphDestroy(clone);
}

void timing_before(Call *call) {
  bool is_launch = call->operation == OP_launch_graph && !get(call, F_capture);
  launching.twin = launching.began = launching.uses_cupti = 0;
  if (call->runtime->vendor != CUDA) return note("GPU times, which are measured only on CUDA");
  WITHOUT_CANCELLATION;
  bool has_twins = load_value_driver(call->runtime);
  if (has_twins && call->operation == OP_instantiate && get(call, F_graph) &&
      !can_be_cloned(get(call, F_graph)))
    load_cupti();
  enum CuptiRole role = UNSEEN;
  lock(VALUES_LOCK);
  collect_samples();
  TimedExec *timed = AT(table_get(&timed_execs, get(call, F_executable)));
  if (is_launch && timed) role = begin_launch(call, timed);
  if (call->operation == OP_destroy_executable)
    forget_exec(call->runtime, get(call, F_executable)), follow_executable(call);
  if (call->operation == OP_reset_device || call->operation == OP_destroy_context)
    forget_contexts(call->runtime);
  unlock(VALUES_LOCK);
  if (is_launch) launching.uses_cupti = begin_cupti_launch(call, role);
}

uint64_t timing_exec_to_launch(uint64_t executable) { return launching.twin ?: executable; }

void timing_after(Call *call) {
  enum Operation operation = call->operation;
  bool changes_exec =
      !call->result &&
      (operation == OP_instantiate || operation == OP_update_graph || operation == OP_enable_node);
  if (call->runtime->vendor != CUDA || !(changes_exec || launching.began || launching.uses_cupti))
    return;
  WITHOUT_CANCELLATION;
  if (launching.uses_cupti) end_cupti_launch();
  lock(VALUES_LOCK);
  TimedExec *timed = AT(table_get(&timed_execs, get(call, F_executable)));
  if (launching.twin && timed) end_twin_sample(call, timed);
  if (launching.began) time_spent += clock_now() - launching.began;
  if (changes_exec) follow(call);
  unlock(VALUES_LOCK);
}
