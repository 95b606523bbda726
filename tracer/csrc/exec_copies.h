// A copy of what each executable graph holds, kept up to date through the program's updates.
// --values and --timing build a twin from it, with nodes of their own, and launch that instead. The
// program's own graphs are never changed, so its updates and queries give what they always would.
#pragma once
#include "call.h"
#include "value_lanes.h"

// What a node may write, found when its parameters were set. A pool's blocks are freed soon after.
typedef struct {
  uint64_t call;
  size_t count;
  Buffer buffers[];
} Work;

typedef struct GraphCopy GraphCopy;

typedef struct {
  Handle original, copy;
  Work *work;
  GraphCopy *child;
  bool is_disabled;
} NodeCopy;

// What an executable graph holds. The nodes are in the order in which its twin runs them.
struct GraphCopy {
  Handle graph;
  size_t count;
  NodeCopy *nodes;
  Table by_original;
};

typedef struct {
  uint64_t number, launches, flags;
  GraphCopy *copy;
  const char *problem;  // why there is no copy
  bool was_replaced, has_disabled_nodes;
  // The twin, and what --values built it for.
  Handle twin;
  Lane *lane;
  uint64_t shadow, readable_hash, plan;
} Exec;

// These need VALUES_LOCK.
Exec *followed_exec(Handle executable);
void remember_node(const Call *call);
void remember_copied_nodes(const Call *call);
// After a call that makes, updates or destroys an executable graph.
void follow_executable(const Call *call);
void drop_twin(Exec *exec);
// Before a context ends, since the driver may then give their handles to the program.
void drop_all_twins(void);
void drop_copy(Exec *exec, const char *problem);

// This takes the lock itself. `parameters` is what the program gave to the driver.
void follow_node_update(const Call *call, uint64_t parameters);
