// --trigger: keeps the memory from before the first launch that makes a lasting NaN or infinity, or
// that faults. `docs/trigger.md` has the rules.
#pragma once
#include "call.h"

// Around each graph launch.
void trigger_before_launch(Call *call);
void trigger_after_launch(Call *call);
// Around every recorded call.
void trigger_before(const Call *call);
void trigger_after(Call *call);
// Needs SNAPSHOT_LOCK. The device has been reset.
void forget_watches(void);
