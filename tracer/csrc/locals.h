// Nodes that point to a local variable, and whether its function has returned by a launch.
#pragma once
#include <stdatomic.h>
#include <stdint.h>

typedef struct {
  uint64_t address;               // 0 if the node has none
  uint64_t slot, return_address;  // where its function returns to, and where that is stored
  uint64_t stack_start, stack_end;
} Local;

struct Call;
// Of a call that describes a copy node or a host node.
Local find_local(const struct Call *call);
// Whether any node has had one, so that the launches of most programs never look.
extern atomic_bool any_locals;
