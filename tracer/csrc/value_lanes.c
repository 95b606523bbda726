#include "value_lanes.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "call.h"
#include "pack.h"
#include "value_batches.h"
#include "value_buffers.h"
#include "value_driver.h"

enum {
  FEWEST_SLOTS = 1 << 14,
  COLLECTED_AT_ONCE = 256,
  BYTES_PER_BLOCK = 32 << 10,
  MOST_BLOCKS = 1024,
  MOST_DEVICE_SHADOWS = 8,
};
// Work may wait for something that the program does only later, so no wait is endless.
static const uint64_t GPU_PATIENCE = 20e9, EXIT_PATIENCE = 2e9, THREAD_PATIENCE = 1e9;

__asm__(".section .rodata\nfingerprint_ptx: .incbin \"" SOURCE_FOLDER
        "/fingerprint.ptx\"\n.byte 0\n.previous");
__attribute__((visibility("hidden"))) extern const char fingerprint_ptx[];

// A lane's counters on the GPU start at zero with its module, so it stays with one context.
static Lane lanes[MOST_LANES];
static _Atomic size_t lane_count;
static Table kernels;  // a context to its kernel
static atomic_int device_shadows;
static atomic_bool has_given_up;

#define EACH_LANE(lane) for (Lane *lane = lanes; lane < lanes + lane_count; lane++)
#define BECOMES_TRUE(condition, patience)                                 \
  ({                                                                      \
    bool is_true;                                                         \
    for (uint64_t since = 0; !(is_true = (condition)); usleep(20))        \
      if (clock_now() - (since = since ?: clock_now()) > patience) break; \
    is_true;                                                              \
  })

static void *give_up(const char *reason) {
  if (!atomic_exchange(&has_given_up, true)) note("--values stopped early: %s", reason);
  return NULL;
}

static bool is_idle(const Lane *lane) { return lane->ring->finished_ticket == lane->ticket; }
static bool try_taking(Lane *lane) { return !atomic_exchange(&lane->is_taken, true); }
void release_lane(Lane *lane) { lane->is_taken = false; }

bool retake_lane(Lane *lane) {
  return !has_given_up && BECOMES_TRUE(try_taking(lane), THREAD_PATIENCE);
}

bool wait_for_lane(const Lane *lane) {
  return BECOMES_TRUE(is_idle(lane), GPU_PATIENCE) || give_up("a stream was still busy after 20 s");
}

void wait_for_taken_lanes(void) { EACH_LANE(lane) BECOMES_TRUE(!lane->is_taken, THREAD_PATIENCE); }

static const Fingerprint *finished_fingerprint(const Lane *lane, uint32_t number) {
  __auto_type slot = &lane->ring->slots[0] + (number & (lane->slots - 1));
  if (slot->stamp != number + 1) return NULL;
  atomic_thread_fence(memory_order_acquire);
  return &slot->fingerprint;
}

static void define_fingerprints(Pack records, Pack rests) {
  Pack pack = pack_definition("fingerprints", 2);
  pack_bytes(&pack, records.bytes, records.size);
  pack_bytes(&pack, rests.bytes, rests.size);
  pack_finish(&pack);
}

void announce_values(void) {
  static atomic_uint announced;  // 1 + the fork generation
  if (announced != fork_generation + 1) define_fingerprints((Pack){0}, (Pack){0});
  announced = fork_generation + 1;
}

// Each record keeps HEAD_BYTES of its buffer. The rest of a small buffer goes into a second list.
static void collect(Lane *lane) {
  Pack records = {0}, rests = {0};
  for (const Fingerprint *each; (each = finished_fingerprint(lane, lane->collected));
       lane->collected++) {
    pack_raw(&records, each, offsetof(Fingerprint, bytes) + HEAD_BYTES);
    if (each->size > HEAD_BYTES && each->size <= WHOLE_BYTES)
      pack_raw(&rests, (const char *)each->bytes + HEAD_BYTES, each->size - HEAD_BYTES);
  }
  if (records.size) define_fingerprints(records, rests);
  free(records.bytes), free(rests.bytes);
}

void collect_fingerprints(void) {
  EACH_LANE(lane)
  if (finished_fingerprint(lane, lane->collected) && try_taking(lane))
    collect(lane), release_lane(lane);
}

static void collect_at_exit(void) {
  if (!journal_is_ours()) return;
  flush_other_stream(0);
  uint64_t start = clock_now();
  EACH_LANE(lane)
  while (lane->context && !is_idle(lane) && clock_now() - start < EXIT_PATIENCE) usleep(100);
  collect_fingerprints();
}

// A child has neither the rings nor a usable GPU.
static void forget_lanes_of_parent(void) {
  lane_count = 0;
  has_given_up = true;
}

void forget_lanes(void) {
  collect_fingerprints();
  EACH_LANE(lane) lane->context = 0, lane->is_shadow_on_device = false;
  table_clear(&kernels);
  device_shadows = 0;
}

static bool add_shadow(const Runtime *runtime, Lane *lane) {
  WITH_RELAXED_CAPTURE_MODE(runtime);
  lane->is_shadow_on_device = device_shadows < MOST_DEVICE_SHADOWS &&
                              has_spare_memory(SHADOW_BYTES) &&
                              !driver.cuMemAlloc_v2(&lane->shadow, SHADOW_BYTES);
  if (lane->is_shadow_on_device) return ++device_shadows;
  return pinned_memory(SHADOW_BYTES, &lane->shadow) || give_up("no host memory could be pinned");
}

void make_room_for(const Runtime *runtime, uint64_t size) {
  if (!device_shadows) return;
  WITH_RELAXED_CAPTURE_MODE(runtime);
  if (has_spare_memory(size)) return;
  EACH_LANE(lane) {
    if (lane->context != current_context(runtime) ||
        !BECOMES_TRUE(try_taking(lane), THREAD_PATIENCE))
      continue;
    if (lane->is_shadow_on_device && wait_for_lane(lane) && !driver.cuMemFree_v2(lane->shadow))
      lane->shadow = 0, lane->is_shadow_on_device = false, device_shadows--;
    release_lane(lane);
  }
}

static Handle load_kernel(const Runtime *runtime, Handle context) {
  Handle module, kernel = table_get(&kernels, context);
  if (kernel) return kernel;
  if (!ASK(runtime, load_module, &module, fingerprint_ptx) ||
      !ASK(runtime, module_function, &kernel, module, "graphreel_fingerprint"))
    return 0;
  table_put(&kernels, context, kernel);
  return kernel;
}

static Lane *new_lane(const Runtime *runtime, Lane wanted) {
  WITH_RELAXED_CAPTURE_MODE(runtime);
  if (!(wanted.kernel = load_kernel(runtime, wanted.context)))
    return give_up("its kernel did not load (the GPU is full, or older than Volta)");
  size_t size = sizeof(Ring) + wanted.slots * sizeof wanted.ring->slots;
  if (!(wanted.ring = pinned_memory(size, &wanted.device_ring)))
    return give_up("no host memory could be pinned");
  if (!lane_count) {
    atexit(collect_at_exit);
    pthread_atfork(NULL, NULL, forget_lanes_of_parent);
  }
  wanted.index = lane_count;
  lanes[wanted.index] = wanted;
  return &lanes[lane_count++];
}

// Needs VALUES_LOCK.
static Lane *find_lane(const Runtime *runtime, Lane wanted) {
  Lane *idle = NULL;
  EACH_LANE(lane) {
    if (lane->context != wanted.context || lane->slots != wanted.slots) continue;
    if (lane->stream == wanted.stream && lane->thread == wanted.thread) return lane;
    if (!lane->is_taken && is_idle(lane) && (!idle || lane->shadow)) idle = lane;
  }
  if (idle) return idle->stream = wanted.stream, idle->thread = wanted.thread, idle;
  if (lane_count < MOST_LANES) return new_lane(runtime, wanted);
  return give_up("more than 64 streams were busy at once");
}

static Lane *try_taking_lane(const Runtime *runtime, Lane wanted) {
  lock(VALUES_LOCK);
  Lane *lane = find_lane(runtime, wanted);
  if (lane && !try_taking(lane)) lane = NULL;
  unlock(VALUES_LOCK);
  return lane;
}

Lane *take_lane(const Runtime *runtime, Handle stream, size_t fingerprints, bool needs_shadow) {
  Lane *lane = NULL, wanted = {current_context(runtime), stream, .slots = FEWEST_SLOTS};
  if (stream == PER_THREAD_STREAM) wanted.thread = current_thread;
  while (wanted.slots < 2 * (fingerprints + COLLECTED_AT_ONCE)) wanted.slots *= 2;
  if (!wanted.context) return NULL;
  // Another thread may be inside a call on this stream that waits for this one.
  if (!BECOMES_TRUE(has_given_up || (lane = try_taking_lane(runtime, wanted)), THREAD_PATIENCE))
    note("--values skipped some work, since another thread was using its stream");
  if (!lane) return NULL;
  uint64_t room = lane->slots - COLLECTED_AT_ONCE - fingerprints;
  bool is_ready = BECOMES_TRUE(lane->ticket - lane->ring->finished_ticket <= room, GPU_PATIENCE) ||
                  give_up("a stream was still busy after 20 s");
  if (finished_fingerprint(lane, lane->collected + COLLECTED_AT_ONCE - 1)) collect(lane);
  if (is_ready && (!needs_shadow || lane->shadow || add_shadow(runtime, lane))) return lane;
  return release_lane(lane), NULL;
}

bool launch_probe(const Lane *lane, Probe *probe, unsigned blocks, void *runtime) {
  return ASK(runtime, launch, lane->kernel, blocks, 1, 1, PROBE_THREADS, 1, 1, 0, lane->stream,
             (void *[]){probe}, NULL);
}

bool needs_shadow(const Buffer *buffers, size_t count) {
  while (count && !(buffers[count - 1].flags & HAS_SHADOW)) count--;
  return count;
}

// A buffer that the phase does not concern keeps its index, and gets no blocks.
static bool submit_phase(const Lane *lane, Probe probe, enum ProbePhase phase,
                         const Buffer *buffers, size_t count, SubmitProbe *submit, void *state) {
  probe.ring = lane->device_ring, probe.ring_mask = lane->slots - 1, probe.lane = lane->index;
  probe.shadow = lane->shadow, probe.phase = phase;
  probe.count = count < BUFFERS_PER_PROBE ? count : BUFFERS_PER_PROBE;
  if (count > BUFFERS_PER_PROBE) probe.ticket = 0;
  unsigned blocks = 0;
  for (size_t index = 0; index < probe.count; index++) {
    unsigned wanted = (buffers[index].size + BYTES_PER_BLOCK - 1) / BYTES_PER_BLOCK;
    if (phase == TAKE_FINGERPRINTS || buffers[index].flags & HAS_SHADOW)
      blocks += wanted < MOST_BLOCKS ? wanted : MOST_BLOCKS;
    probe.buffers[index] = buffers[index];
    probe.buffers[index].end_block = blocks;
  }
  return !blocks || submit(lane, &probe, blocks, state);
}

bool probe_before(const Lane *lane, const Buffer *buffers, size_t count, SubmitProbe *submit,
                  void *state) {
  for (size_t done = 0; done < count; done += BUFFERS_PER_PROBE)
    if (!submit_phase(lane, (Probe){0}, COPY_TO_SHADOW, buffers + done, count - done, submit,
                      state))
      return false;
  return true;
}

bool probe_after(const Lane *lane, Probe probe, const Buffer *buffers, size_t count,
                 SubmitProbe *submit, void *state) {
  for (size_t done = 0; done < count; done += BUFFERS_PER_PROBE)
    for (enum ProbePhase phase = FIND_CHANGES; phase <= TAKE_FINGERPRINTS; phase++)
      if (!submit_phase(lane, probe, phase, buffers + done, count - done, submit, state))
        return false;
  return true;
}
