// Which launch is the one to keep. All of this needs SNAPSHOT_LOCK.
//
// Whether a NaN lasts shows only later. So the launch that makes one is recorded at once, as the
// *suspect*, and is dropped if later launches overwrite all that has turned non-finite.
#pragma once
#include "watch.h"

// Nothing more is watched.
extern atomic_bool has_fired;
extern atomic_bool has_suspect, has_loss_scaler;

// A launch that is being watched.
typedef struct WatchedLaunch {
  Watch *watch;
  Shadow *shadow;
  uint64_t number;
  bool is_audited;
  const char *problem;  // why its earlier memory cannot be recorded
} WatchedLaunch;

void judge_non_finite(const Call *call, const WatchedLaunch *launch, const SpanResult *results);
void fire_on_fault(const Call *call, const WatchedLaunch *launch);
// The program has copied this address to the host.
void note_download(const Watch *watch, uint64_t address);
// Tells the journal what is being watched for, once.
void announce_trigger(void);
// A reason why the run may hold a launch that should have fired.
void note_blind_spot(const char *reason);

// trigger_snapshots.c. Both return what went wrong, or NULL.
const char *record_before_and_after(const Call *call, const WatchedLaunch *launch);
const char *record_from_mirror(const Call *call, const WatchedLaunch *launch);
