#include "trigger_verdict.h"

#include "pages.h"

// A NaN lasts if it is still there after this many launches, or at the end. A loss scaler that
// starts at 2^32 and halves its scale at every other overflow needs fewer.
enum { LASTING_LAUNCHES = 64 };

// What `Watch.non_finite` says of a piece.
enum {
  IS_SEEN = 1,
  HAD_SOME = 2,
  IS_BAD = 4,           // a launch made it non-finite, and it still is
  IS_BAD_NEGATIVE = 8,  // with -inf
  HAS_RECOVERED = 16,   // it has been bad before
  HOLDS_INFINITY = 32,  // since the first launch, as a start value or a mask
};

// A launch gives way to a later one of a higher rank.
enum Rank { NO_RANK, IN_RECOVERING_BUFFERS, IN_NEW_BUFFERS };

typedef struct {
  const char *kind;
  uint64_t slot_id, launch, address;
  enum Dtype dtype;
  const char *problem;
  enum Rank rank;
  bool is_downloaded;
} Verdict;

atomic_bool has_fired, has_suspect, has_loss_scaler;
// `fallback` is the first NaN that the program downloaded and that did not last.
static Verdict suspect, fallback;
static uint64_t first_harmless, bad_watches;
static const char *blind_spot;
static PageMark before_suspect, after_suspect;

// `format/journal/trigger.py` reads the last of these, so a crash at any time leaves a verdict.
static void define_verdict(void) {
  const Verdict *verdict = suspect.kind ? &suspect : &fallback;
  Pack pack = pack_definition("trigger", 10);
  pack_number(&pack, chosen.trigger);
  pack_text(&pack, verdict->kind);
  pack_number(&pack, verdict->slot_id);
  pack_number(&pack, verdict->launch);
  pack_number(&pack, verdict == &suspect);
  pack_number(&pack, verdict->address);
  pack_text(&pack, dtype_name(verdict->dtype));
  pack_text(&pack, verdict->problem);
  pack_number(&pack, first_harmless);
  pack_text(&pack, blind_spot);
  pack_finish(&pack);
  has_suspect = suspect.kind;
}

void announce_trigger(void) {
  static unsigned announced;
  if (announced != fork_generation + 1) announced = fork_generation + 1, define_verdict();
}

void note_blind_spot(const char *reason) {
  if (!blind_spot) blind_spot = reason, define_verdict();
}

static void note_harmless(uint64_t launch) {
  if (!first_harmless) first_harmless = launch, define_verdict();
}

// The trace leaves its snapshot out, unless it is the verdict's.
static uint64_t define_provisional(const Call *call) {
  uint64_t slot_id = journal_slot_id(&call->thread->cursor, call->slot);
  if (call->snapshot) return slot_id;
  Pack pack = pack_definition("provisional_snapshot", 1);
  pack_number(&pack, slot_id);
  pack_finish(&pack);
  return slot_id;
}

static void make_suspect(const Call *call, const WatchedLaunch *launch, Verdict verdict) {
  if (suspect.kind) drop_pages(before_suspect, after_suspect);
  suspect = verdict;
  suspect.kind = "nan", suspect.launch = launch->number;
  suspect.slot_id = define_provisional(call);
  before_suspect = mark_pages();
  // --memory may have chosen this launch too.
  suspect.problem = call->snapshot ? NULL : record_before_and_after(call, launch);
  after_suspect = mark_pages();
  define_verdict();
}

static void drop_suspect(void) {
  if (!first_harmless) first_harmless = suspect.launch;
  if (suspect.is_downloaded && !fallback.kind)
    fallback = suspect;
  else
    drop_pages(before_suspect, after_suspect);
  suspect = (Verdict){0};
  define_verdict();
}

// A NaN that is still there came first, and may well be why the launch faulted.
void fire_on_fault(const Call *call, const WatchedLaunch *launch) {
  const char *problem = call->snapshot ? NULL : record_from_mirror(call, launch);
  if (suspect.rank < IN_NEW_BUFFERS)
    suspect = (Verdict){"fault", journal_slot_id(&call->thread->cursor, call->slot), launch->number,
                        .problem = problem};
  define_verdict();
  has_fired = true;
}

void note_download(const Watch *watch, uint64_t address) {
  const Piece *piece = piece_at(watch, address);
  if (piece && table_get(&watch->non_finite, piece->address) & IS_BAD) suspect.is_downloaded = true;
}

// The scaler skips the step, so its gradients harm nothing.
static bool is_scaled_gradient(const Piece *piece) {
  LiveBlock live;
  return has_loss_scaler &&
         (piece->block.is_gradient ||
          (find_live_block((Range){piece->address, 1}, &live) && live.is_tested));
}

// Brings the piece's state up to date. Returns whether the launch has made it non-finite.
static bool update_state(Watch *watch, const Piece *piece, uint32_t found, uint64_t *state) {
  uint64_t old = table_get(&watch->non_finite, piece->address);
  uint32_t has = found & HAS_GARBAGE ? 0 : found & ANY_KIND, made = has & found >> NEW_SHIFT;
  if (!piece->is_saved && old & HAD_SOME) made = 0;
  uint32_t infinities = has & ~HAS_NAN;
  bool holds_infinity = infinities && (watch->launches == 1 || old & HOLDS_INFINITY);
  if (holds_infinity) made &= HAS_NAN;
  uint32_t counted = holds_infinity          ? HAS_NAN
                     : old & IS_BAD_NEGATIVE ? ANY_KIND
                                             : HAS_NAN | HAS_INFINITY;
  // After an update, the same buffer can have another address.
  bool was_bad = old & IS_BAD || (!old && watch->bad_launches);
  bool is_bad = made || (was_bad && has & counted);
  *state = IS_SEEN | (old & HAS_RECOVERED) | (has ? HAD_SOME : 0) |
           (holds_infinity ? HOLDS_INFINITY : 0);
  if (is_bad)
    *state |= IS_BAD | (made & HAS_NEGATIVE_INFINITY ? IS_BAD_NEGATIVE : old & IS_BAD_NEGATIVE);
  if (!is_bad && old & IS_BAD) *state |= HAS_RECOVERED;
  if (*state != old) table_put(&watch->non_finite, piece->address, *state);
  return made;
}

typedef struct {
  Verdict best, gradient;
  bool is_bad, has_harmless;
} Outcome;

static void add_piece(Outcome *outcome, Watch *watch, const Piece *piece, uint32_t found,
                      uint64_t address) {
  uint64_t state;
  bool is_new = update_state(watch, piece, found, &state);
  outcome->has_harmless |= state & HOLDS_INFINITY && found & HAS_INFINITY << NEW_SHIFT;
  if (!(state & IS_BAD)) return;
  Verdict own = {.address = address ? address : piece->address, .dtype = piece->block.dtype};
  own.rank = state & HAS_RECOVERED ? IN_RECOVERING_BUFFERS : IN_NEW_BUFFERS;
  if (is_scaled_gradient(piece)) {
    outcome->gradient = own, outcome->has_harmless = true;
    return;
  }
  own.is_downloaded = piece->is_pinned;
  outcome->is_bad = true;
  if (is_new && own.rank > outcome->best.rank) outcome->best = own;
}

static Outcome outcome_of(Watch *watch, const SpanResult *results) {
  Outcome outcome = {0};
  const PageSpan *spans = (const PageSpan *)watch->checked.bytes;
  const Piece *const *pieces = (const Piece *const *)watch->checked_pieces.bytes;
  for (size_t index = 0, count = watch->checked.size / sizeof *spans; index < count;) {
    const Piece *piece = pieces[index];
    uint32_t found = 0;
    uint64_t address = 0;
    for (; index < count && pieces[index] == piece; index++) {
      found |= results[index].found;
      if (!address && results[index].found >> NEW_SHIFT & ANY_KIND)
        address = spans[index].address + results[index].first_new;
    }
    add_piece(&outcome, watch, piece, found, address);
  }
  return outcome;
}

void judge_non_finite(const Call *call, const WatchedLaunch *launch, const SpanResult *results) {
  Watch *watch = launch->watch;
  Outcome outcome = outcome_of(watch, results);
  if (outcome.has_harmless) note_harmless(launch->number);
  bad_watches += outcome.is_bad - (watch->bad_launches > 0);
  watch->bad_launches = outcome.is_bad ? watch->bad_launches + 1 : 0;
  watch->skipped_steps = outcome.gradient.rank ? watch->skipped_steps + 1 : 0;
  // A scaler that skips every step handles nothing.
  bool is_stuck = watch->skipped_steps >= LASTING_LAUNCHES;
  if (outcome.best.rank > suspect.rank)
    make_suspect(call, launch, outcome.best);
  else if (is_stuck && !suspect.kind)
    make_suspect(call, launch, outcome.gradient);
  else if (suspect.kind && !bad_watches)
    drop_suspect();
  if (suspect.kind && (is_stuck || watch->bad_launches >= LASTING_LAUNCHES)) has_fired = true;
}
