// A graph's pool reuses memory, so its values can be seen only between its nodes. Each executable
// graph gets a twin with probe nodes, which is launched in its place.
#pragma once
#include "exec_copies.h"

// Returns the twin to launch, or 0. end_twin_launch must follow, on the same thread.
Handle begin_twin_launch(const Call *call);
void end_twin_launch(const Call *call);
