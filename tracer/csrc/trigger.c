#include "trigger.h"

#include <stdlib.h>

#include "capture_mode.h"
#include "contents.h"
#include "kernels.h"
#include "scopes.h"
#include "trigger_verdict.h"

// Launches 1, 8 and 64 are audited, and then one in this many.
enum { AUDIT_EVERY = 256, MAX_TOUCHES = 1 << 18 };

// All under SNAPSHOT_LOCK.
static Table watches;
static uint64_t all_launches;
// For faults: each address that other work was given, and 1 + the launches before that.
static Table touches;
static uint64_t last_touch, touches_forgotten;
static atomic_bool wants_touches;

static void drop_watch(Watch *watch) {
  if (watch && watch->is_launching)
    watch->is_destroyed = true;
  else if (watch)
    free_watch(watch);
}

void forget_watches(void) {
  EACH_ENTRY (entry, &watches) drop_watch(AT(entry->value));
  table_clear(&watches);
  forget_shadows();
}

static void touch(uint64_t address) {
  if (touches.used >= MAX_TOUCHES) table_clear(&touches), touches_forgotten = all_launches + 1;
  table_put(&touches, address, last_touch = all_launches + 1);
}

// Whether work since the watch's last launch may have written memory that its mirror lacks.
static bool is_touched(const Watch *watch) {
  if (watch->is_all_saved || last_touch <= watch->last_launch) return false;
  if (touches_forgotten > watch->last_launch) return true;
  EACH_ENTRY (entry, &touches)
    if (entry->value > watch->last_launch && may_write_unmirrored(watch, entry->key)) return true;
  return false;
}

// Follows the executable's nodes. It releases the lock for a while.
static bool read_nodes(const Runtime *runtime, Watch *watch) {
  if (watch->snapshot && !watch->is_updated) return true;
  discard_snapshot(watch->snapshot);
  if (!(watch->snapshot = plan_snapshot(watch->executable))) return false;
  watch->is_updated = false;
  note_blocks(watch);
  unlock(SNAPSHOT_LOCK);
  list_globals(runtime, watch->snapshot);
  lock(SNAPSHOT_LOCK);
  return refresh_reach(watch, runtime);
}

static bool is_audit_due(uint64_t launches) {
  return launches == 1 || launches == 8 || launches == 64 || launches % AUDIT_EVERY == 0;
}

static int wait_unlocked(const Call *call) {
  unlock(SNAPSHOT_LOCK);
  int result = wait_for_gpu(call);
  lock(SNAPSHOT_LOCK);
  return result;
}

static void give_up(Watch *watch, int result) {
  if (result != CUDA_RESULT_NOT_READY)
    return note_blind_spot(result < 0 ? "the recorder could not read a launch's memory"
                                      : "the device failed in work that was not a graph launch");
  // It may wait for something that the program does only after the launch.
  watch->is_abandoned = true;
  note_blind_spot("a graph's stream was still busy after 20 s, so that graph was not watched");
}

// Returns the runtime's result, or -1.
static int save_memory(const Call *call, WatchedLaunch *launch) {
  Watch *watch = launch->watch;
  bool on_fault = chosen.trigger & ON_FAULT;
  if (!read_nodes(call->runtime, watch)) return -1;
  if (has_reach_changed(watch, call->runtime) && !refresh_reach(watch, call->runtime)) return -1;
  plan_watch(watch, launch->shadow);
  bool must_learn = is_audit_due(watch->launches) || watch->has_unknown;
  bool must_scan = must_learn || !watch->is_scanned ||
                   (on_fault && !watch->is_all_saved && (watch->is_cut_anew || is_touched(watch)));
  // With faults, the wait also tells those of earlier work from the launch's own.
  int result = must_scan || on_fault || !saves_on_gpu(launch->shadow) ? wait_unlocked(call) : 0;
  if (result) return result;
  if (must_scan) {
    if (watch->regions_version != regions_version && !refresh_reach(watch, call->runtime))
      return -1;
    if (!audit(watch, false)) return -1;
    plan_watch(watch, launch->shadow);
  }
  if (on_fault) store_unmirrored(watch);
  launch->is_audited = must_learn && !watch->is_all_saved;
  if (on_fault && !watch->is_all_saved) wants_touches = true;
  if (watch->is_short_of_room)
    launch->problem = "there was no room for a copy of the memory that it writes";
  else if (!save_pages(launch->shadow, own_stream(call), &watch->pages, watch->mirrored))
    return -1;
  return 0;
}

static void end_launch(WatchedLaunch *launch) {
  launch->watch->is_launching = false;
  launch->watch->last_launch = all_launches;
  if (launch->watch->is_destroyed) free_watch(launch->watch);
  return_shadow(launch->shadow, has_fired);
  free(launch);
}

void trigger_before_launch(Call *call) {
  if (has_fired) return;
  WITHOUT_CANCELLATION;
  WITH_RELAXED_CAPTURE_MODE(call->runtime);
  lock(SNAPSHOT_LOCK);
  Watch *watch = AT(table_get(&watches, get(call, F_executable)));
  all_launches += watch != NULL;
  Shadow *shadow =
      watch && !watch->is_abandoned && !watch->is_launching ? take_shadow(call->runtime) : NULL;
  WatchedLaunch fresh = {watch, shadow, all_launches};
  WatchedLaunch *launch = shadow ? duplicate(&fresh, sizeof fresh) : NULL;
  if (launch) {
    watch->is_launching = true, watch->launches++;
    int result = save_memory(call, launch);
    if (result)
      give_up(watch, result), end_launch(launch);
    else
      call->watched = launch;
  }
  unlock(SNAPSHOT_LOCK);
}

static int check_memory(const Call *call, WatchedLaunch *launch) {
  Watch *watch = launch->watch;
  int result = launch->is_audited ? wait_unlocked(call) : 0;
  if (result) return result;
  // Otherwise some of the memory may be gone.
  bool is_current = watch->checked_version == regions_version;
  if (launch->is_audited && watch->regions_version == regions_version && !audit(watch, true))
    return -1;
  if (launch->is_audited || !is_current) list_checked(watch);
  if (wants_touches && watches.used > 1)
    EACH_ITEM (Piece, piece, &watch->pieces)
      if (piece->is_mirrored || piece->has_changed)
        table_put(&touches, piece->address, last_touch = all_launches);
  bool is_started = start_check(launch->shadow, own_stream(call), &watch->checked);
  if ((result = wait_unlocked(call))) return result;
  if (!watch->checked.size || has_fired) return 0;
  const SpanResult *results = is_started ? finish_check(launch->shadow, &watch->checked) : NULL;
  if (results) judge_non_finite(call, launch, results);
  return results ? 0 : -1;
}

void trigger_after_launch(Call *call) {
  WatchedLaunch *launch = call->watched;
  if (call->thread != current_thread) return;
  WITHOUT_CANCELLATION;
  WITH_RELAXED_CAPTURE_MODE(call->runtime);
  lock(SNAPSHOT_LOCK);
  // The next save must not start before this one has ended, even if the launch was refused.
  int result = call->result ? wait_unlocked(call) : check_memory(call, launch);
  bool is_fault = result > 0 && result != CUDA_RESULT_NOT_READY;
  if (is_fault && chosen.trigger & ON_FAULT && !has_fired)
    fire_on_fault(call, launch);
  else if (result)
    is_fault ? note_blind_spot("the device failed") : give_up(launch->watch, result);
  end_launch(launch);
  unlock(SNAPSHOT_LOCK);
}

// Compiles the recorder's kernels, allocates the shadow, and stores code and weights. That would
// else hold up a step of the program's loop.
static void prepare_watch(const Runtime *runtime, Watch *watch) {
  EACH_ITEM (Module *, module, &watch->snapshot->modules) store_image(*module);
  Shadow *shadow = audit(watch, false) ? take_shadow(runtime) : NULL;
  if (!shadow) return;
  plan_watch(watch, shadow);
  if (chosen.trigger & ON_FAULT) store_unmirrored(watch);
  return_shadow(shadow, false);
}

static void start_watch(const Call *call) {
  Watch *watch = allocate(sizeof *watch);
  if (!watch) return;
  watch->executable = get(call, F_executable), watch->is_launching = true;
  announce_trigger();
  drop_watch(AT(table_put(&watches, watch->executable, WORD(watch))));
  if (read_nodes(call->runtime, watch)) prepare_watch(call->runtime, watch);
  watch->is_launching = false;
  if (watch->is_destroyed) free_watch(watch);
}

static void follow_executable(const Call *call) {
  WITHOUT_CANCELLATION;
  WITH_RELAXED_CAPTURE_MODE(call->runtime);
  lock(SNAPSHOT_LOCK);
  Watch *watch = AT(table_get(&watches, get(call, F_executable)));
  if (call->operation == OP_instantiate)
    start_watch(call);
  else if (watch)
    watch->is_updated = true;
  unlock(SNAPSHOT_LOCK);
}

void trigger_before(const Call *call) {
  bool allocates = operations[call->operation].allocates && call->runtime && !get(call, F_capture);
  if (!allocates && call->operation != OP_create_physical &&
      call->operation != OP_destroy_executable)
    return;
  WITH_RELAXED_CAPTURE_MODE(call->runtime);
  lock(SNAPSHOT_LOCK);
  if (call->operation == OP_destroy_executable)
    drop_watch(AT(table_put(&watches, get(call, F_executable), 0)));
  else
    shrink_shadows_for(call->runtime, get(call, F_size));
  unlock(SNAPSHOT_LOCK);
}

static void follow_kernel(const Call *call) {
  bool is_scaler = chosen.scaler_kernel && strstr(call->kernel->name, chosen.scaler_kernel);
  bool is_touching = wants_touches && !get(call, F_node);
  if (!is_scaler && !is_touching) return;
  lock(SNAPSHOT_LOCK);
  if (is_scaler) has_loss_scaler = true;
  for (size_t offset = 0; offset + 8 <= call->thread->argument_size; offset += 8) {
    uint64_t word = load(WORD(call->thread->arguments), offset, 8);
    if (!(word >> 20) || word >> 57) continue;
    if (is_scaler) mark_as_tested(word);
    if (is_touching && overlaps_a_region((Range){word, 1})) touch(word);
  }
  unlock(SNAPSHOT_LOCK);
}

static void follow_copy(const Call *call) {
  if (get(call, F_node) || !(wants_touches || has_suspect)) return;
  lock(SNAPSHOT_LOCK);
  size_t size;
  const uint64_t *batch = get_list(call, F_destinations, &size);
  for (size_t index = 0; wants_touches && index < size / 8; index++) touch(batch[index] ?: 1);
  if (wants_touches && get(call, F_destination)) touch(destination_of(call));
  Range target = {get(call, F_destination), 1};
  if (has_suspect && get(call, F_source) &&
      (!overlaps_a_region(target) || is_pinned(target.address, 1)))
    EACH_ENTRY (entry, &watches) note_download(AT(entry->value), get(call, F_source));
  unlock(SNAPSHOT_LOCK);
}

void trigger_after(Call *call) {
  if (call->result || has_fired) return;
  Range range = {get(call, F_address), get(call, F_size)};
  if (call->operation == OP_allocate_block) {
    const Op *op = current_op();
    track_block(range, op && op->backward);
  } else if (call->operation == OP_free_block) {
    untrack_blocks((Range){range.address, 1});
  } else if (get(call, F_executable)) {
    if (call->operation != OP_launch_graph && call->operation != OP_destroy_executable &&
        call->operation != OP_upload_graph)
      follow_executable(call);
  } else if (call->kernel) {
    follow_kernel(call);
  } else if (has_field(call, F_destination) || has_field(call, F_destinations)) {
    follow_copy(call);
  }
}
