// What each node and executable graph can reach. Without --memory only small pinned sources and
// local variables are kept. It comes from the calls, since HIP's getters do not return all of it.
#pragma once
#include "locals.h"
#include "regions.h"

enum { SMALL_SOURCE = 4096 };

typedef struct {
  Module *module;
  uint64_t source, source_size;  // of a copy from a small pinned buffer
  uint64_t target, target_size;  // of a copy to one, if small copies are recorded
  Local local;
  // The rest is set only with --memory.
  bool is_kernel;
  Range host_source, host_destination;  // all that a copy touches, if that may be host memory
  Range allocated;                      // by an allocation node
  uint64_t freed;                       // by a free node
  uint64_t order;                       // of these two kinds of node, by creation
  uint32_t graph_count, word_count;
  uint64_t words[];  // the graphs inside the node, then whatever may be a pointer
} Contents;

typedef struct {
  uint64_t number, launches;
  uint64_t updates;    // rises whenever its nodes change
  Table nodes;         // node to Contents, nested graphs included
  Table sources;       // those of `nodes` that use host memory
  Table memory_nodes;  // those of `nodes` that allocate or free
} Executable;

// `inner_copy` is the graph inside the copy of a child node.
void copy_contents(Handle original, Handle copy, Handle inner_copy);
// Needs CONTENTS_LOCK. NULL for a handle that is no executable graph.
Executable *find_executable(Handle handle);
// Needs CONTENTS_LOCK. The `sources` of the executable that a call names, which may be none.
const Table *sources_of(const Call *call);
// Whether any node has had contents, so that most programs never take the lock.
extern atomic_bool any_contents;
// The bytes that a copy moves, if they are one row of at most `limit`; else 0.
uint64_t short_row(const Call *call, uint64_t limit);
uint64_t destination_of(const Call *call);
