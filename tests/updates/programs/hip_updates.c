// Updates that HIP 6.3 mishandles, and healthy look-alikes. usage: hip_updates KERNELS CASE
// A case's first line says what `check` must report first, and `culprit` marks the lines to show.
#include <string.h>

#include "hip_graphs.h"

#define CASE(name) if (!strcmp(argv[2], #name))

int main(int count, char **argv) {
  if (count != 3) return 64;
  set_up(argv[1]);
  hipGraph_t old = empty(), new = empty();
  hipGraphNode_t child, other;
  hipGraphExec_t exec;

  CASE(child_kernel_changed) {  // error unapplied-update
    kernel(old, NULL, 1);
    kernel(new, NULL, 2);  // culprit
    exec = make(around(old, &child));
    update(exec, around(new, &other));  // culprit
    go(exec);                           // culprit
  }
  CASE(healthy_child_fill_changed) {
    fill(old, kernel(old, NULL, 1), 1, 1);
    fill(new, kernel(new, NULL, 1), 2, 1);
    exec = make(around(old, &child));
    update(exec, around(new, &other));
    go(exec);
  }
  CASE(healthy_child_with_branches) {
    kernel(old, NULL, 1), kernel(old, NULL, 1);
    kernel(new, NULL, 2), kernel(new, NULL, 2);
    exec = make(around(old, &child));
    update(exec, around(new, &other));
    go(exec);
  }
  CASE(healthy_child_node_updated) {
    kernel(old, NULL, 1);
    kernel(new, NULL, 2);
    exec = make(around(old, &child));
    update(exec, around(new, &other));
    hipGraphExecChildGraphNodeSetParams(exec, child, new);
    go(exec);
  }
  CASE(one_of_two_child_nodes_updated) {  // error unapplied-update
    kernel(old, NULL, 1);
    kernel(new, NULL, 2);
    hipGraph_t before = around(old, &child), after = around(new, &other);
    hipGraphAddChildGraphNode(&(hipGraphNode_t){0}, before, &child, 1, old);
    hipGraphAddChildGraphNode(&(hipGraphNode_t){0}, after, &other, 1, new);
    update(exec = make(before), after);  // culprit
    hipGraphExecChildGraphNodeSetParams(exec, child, new);
    go(exec);
  }
  CASE(child_node_removed) {  // error unapplied-update
    fill(old, kernel(old, NULL, 1), 1, 1);
    kernel(new, NULL, 1);
    exec = make(around(old, &child));
    update(exec, around(new, &other));  // culprit
    go(exec);
  }
  CASE(fork_became_chain) {  // error unapplied-update
    other = kernel(old, NULL, 1), kernel(old, other, 2), kernel(old, other, 3);
    other = kernel(new, kernel(new, NULL, 1), 2);
    kernel(new, other, 3);  // culprit
    update(exec = make(old), new);
    go(exec);
  }
  CASE(healthy_chain_became_fork) {
    kernel(old, kernel(old, kernel(old, NULL, 1), 2), 3);
    other = kernel(new, NULL, 1), kernel(new, other, 2), kernel(new, other, 3);
    update(exec = make(old), new);
    go(exec);
  }
  CASE(allocation_grown) {  // error unapplied-update
    exec = make(scratch(4096));
    update(exec, scratch(1 << 20));  // culprit
    go(exec);
  }
  CASE(refusal_half_applied) {  // error unapplied-update
    kernel(old, kernel(old, NULL, 1), 1);
    other = kernel(new, NULL, 2);  // culprit
    fill(new, other, 1, 1);
    update(exec = make(old), new);  // culprit
    go(exec);
  }
  CASE(healthy_refusal_handled) {
    kernel(old, kernel(old, NULL, 1), 1);
    fill(new, kernel(new, NULL, 2), 1, 1);
    if (!update(exec = make(old), new)) exec = make(new);
    go(exec);
  }
  CASE(refusal_ignored) {  // error stale-exec
    kernel(old, NULL, 1);
    kernel(new, kernel(new, NULL, 1), 1);  // culprit
    update(exec = make(old), new);
    go(exec);  // culprit
  }
  CASE(healthy_equal_graph_refused) {
    fill(old, NULL, 1, 4);
    fill(new, NULL, 1, 4);
    update(exec = make(old), new);
    go(exec);
  }
  CASE(dependencies_in_other_order) {  // note portability
    hipGraphNode_t join, sides[] = {kernel(old, NULL, 1), fill(old, NULL, 1, 1), NULL};
    hipGraphAddEmptyNode(&join, old, sides, 2);
    sides[2] = kernel(new, NULL, 1), sides[1] = fill(new, NULL, 1, 1);
    hipGraphAddEmptyNode(&join, new, sides + 1, 2);  // culprit
    update(exec = make(old), new);                   // culprit
    go(exec);
  }
  CASE(capture_waits_for_outside_event) {  // note portability
    hipEvent_t event;
    hipEventCreate(&event);
    hipEventRecord(event, NULL);
    hipStreamBeginCapture(s, hipStreamCaptureModeGlobal);
    hipStreamWaitEvent(s, event, 0);  // culprit
    hipMemsetAsync(x, 1, 64, s);
    hipStreamEndCapture(s, &new);
    go(make(new));
  }
}
