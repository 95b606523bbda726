// A graph's pool reuses memory, so its values can be seen only between its nodes. Each executable
// graph gets a twin with probe nodes, which is launched in its place. The program's own graphs are
// never changed, so its updates and queries give what they would without --values.
#pragma once
#include "call.h"

// These need VALUES_LOCK.
void remember_node(const Call *call);
void remember_copied_nodes(const Call *call);
// After a call that makes, updates or destroys an executable graph.
void follow_executable(const Call *call);

// These take the lock themselves. `parameters` is what the program gave to the driver.
void follow_node_update(const Call *call, uint64_t parameters);
// Returns the twin to launch, or 0. end_twin_launch must follow, on the same thread.
Handle begin_twin_launch(const Call *call);
void end_twin_launch(const Call *call);
