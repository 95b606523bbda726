#include "value_graphs.h"

#include <stdio.h>
#include <stdlib.h>

#include "interpose.h"
#include "pack.h"
#include "snapshot.h"
#include "value_buffers.h"
#include "value_driver.h"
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
  // The twin, and what it was built for.
  Handle twin;
  Lane *lane;
  uint64_t shadow, readable_hash, plan;
} Exec;

static Table works, execs;
static __thread Lane *launching_lane;

static Work *copy_of(const Work *work) {
  return work ? duplicate(work, sizeof *work + work->count * sizeof(Buffer)) : NULL;
}

static Work *work_of(const Call *call) {
  static Buffer buffers[MOST_BUFFERS];
  size_t count = find_buffers(call, true, buffers);
  Work *work = allocate(sizeof *work + count * sizeof *buffers);
  if (!work) return NULL;
  *work = (Work){journal_slot_id(&call->thread->cursor, call->slot), count};
  memcpy(work->buffers, buffers, count * sizeof *buffers);
  return work;
}

void remember_node(const Call *call) {
  free(AT(table_put(&works, get(call, F_node), WORD(work_of(call)))));
}

void remember_copied_nodes(const Call *call) {
  size_t size, copied_size;
  const Handle *originals = get_list(call, F_original_nodes, &size);
  const Handle *copies = get_list(call, F_copied_nodes, &copied_size);
  for (size_t index = 0; size == copied_size && index < size / sizeof(Handle); index++) {
    Work *work = copy_of(AT(table_get(&works, originals[index])));
    free(AT(table_put(&works, copies[index], WORD(work))));
  }
}

static void free_copy(GraphCopy *copy) {
  if (!copy) return;
  for (size_t index = 0; index < copy->count; index++)
    free(copy->nodes[index].work), free_copy(copy->nodes[index].child);
  if (copy->graph) driver.cuGraphDestroy(copy->graph);
  table_clear(&copy->by_original);
  free(copy->nodes), free(copy);
}

// Appends the nodes in the order of their creation, as eager work would run, but each after its
// dependencies.
static bool add_in_order(const Runtime *runtime, GraphCopy *copy, const Handle *nodes,
                         size_t count) {
  Pack stack = {0};
  while (count) pack_raw(&stack, &nodes[--count], sizeof *nodes);
  bool is_read = true;
  while (stack.size && is_read && !journal_stopped) {
    Handle node = load(WORD(stack.bytes), stack.size - sizeof node, sizeof node);
    size_t size = stack.size, needed = 0;
    is_read = ASK(runtime, dependencies_with_data, node, NULL, NULL, &needed);
    Handle *earlier = is_read && needed ? allocate(2 * needed * sizeof *earlier) : NULL;
    if (earlier)
      is_read = ASK(runtime, dependencies_with_data, node, earlier, earlier + needed, &needed);
    for (size_t index = 0; earlier && index < needed; index++)
      if (!table_get(&copy->by_original, earlier[index]))
        pack_raw(&stack, &earlier[index], sizeof *earlier);
    free(earlier);
    if (stack.size > size) continue;
    stack.size -= sizeof node;
    if (table_get(&copy->by_original, node)) continue;
    copy->nodes[copy->count].original = node;
    table_put(&copy->by_original, node, WORD(&copy->nodes[copy->count++]));
  }
  free(stack.bytes);
  return is_read && !journal_stopped;
}

static GraphCopy *copy_graph(const Runtime *runtime, Handle graph) {
  enum { CHILD_NODE = 4 };
  size_t count;
  Handle *nodes = list_nodes(runtime, graph, &count), inner;
  GraphCopy *copy = allocate(sizeof *copy);
  bool is_whole = copy && (copy->nodes = allocate((count + 1) * sizeof *copy->nodes)) &&
                  !driver.cuGraphClone(&copy->graph, graph) &&
                  add_in_order(runtime, copy, nodes, count);
  free(nodes);
  for (size_t index = 0; is_whole && index < count; index++) {
    NodeCopy *node = &copy->nodes[index];
    int type;
    node->work = copy_of(AT(table_get(&works, node->original)));
    is_whole = !driver.cuGraphNodeFindInClone(&node->copy, node->original, copy->graph) &&
               ASK(runtime, node_type, node->original, &type) &&
               (type != CHILD_NODE || (ASK(runtime, child_graph, node->original, &inner) &&
                                       (node->child = copy_graph(runtime, inner))));
  }
  return is_whole ? copy : (free_copy(copy), NULL);
}

static void drop_twin(Exec *exec) {
  if (exec->twin) driver.cuGraphExecDestroy(exec->twin);
  exec->twin = 0;
}

static void drop_copy(Exec *exec, const char *problem) {
  drop_twin(exec);
  free_copy(exec->copy);
  exec->copy = NULL, exec->problem = problem;
}

// The driver pairs the nodes of a whole-graph update by a rule of its own, so a node that the
// program names may not be the one that it seems to be.
static const char MIXED_UPDATES[] = "it was updated both as a whole and node by node";

static void take_graph(const Call *call, Exec *exec) {
  enum { DEVICE_LAUNCH = 4 };
  drop_copy(exec,
            "the driver does not clone graphs with allocation, conditional or "
            "device-updatable nodes");
  if (exec->flags & DEVICE_LAUNCH)
    exec->problem = "it can be launched from the device";
  else if (exec->has_disabled_nodes)
    exec->problem = MIXED_UPDATES;
  else
    exec->copy = copy_graph(call->runtime, get(call, F_graph));
}

static NodeCopy *node_to_update(const Call *call, Exec *exec) {
  if (!exec || !exec->copy) return NULL;
  drop_twin(exec);
  NodeCopy *node = AT(table_get(&exec->copy->by_original, get(call, F_node)));
  if (exec->was_replaced) return drop_copy(exec, MIXED_UPDATES), NULL;
  if (!node) drop_copy(exec, "a node inside a child graph was updated");
  return node;
}

void follow_executable(const Call *call) {
  static uint64_t last_number;
  Handle handle = get(call, F_executable);
  Exec *exec = AT(table_get(&execs, handle));
  if (call->operation == OP_instantiate || call->operation == OP_destroy_executable) {
    if (exec) drop_copy(exec, NULL), free(exec);
    exec = call->operation == OP_instantiate ? allocate(sizeof *exec) : NULL;
    table_put(&execs, handle, WORD(exec));
    if (exec) *exec = (Exec){++last_number, .flags = get(call, F_instantiate_flags)};
  }
  if (!exec) return;
  if (call->operation == OP_enable_node) {
    NodeCopy *node = node_to_update(call, exec);
    if (node) node->is_disabled = !get(call, F_enabled);
    exec->has_disabled_nodes |= !get(call, F_enabled);
  } else {
    exec->was_replaced = call->operation == OP_update_graph;
    take_graph(call, exec);
  }
}

void follow_node_update(const Call *call, uint64_t parameters) {
  // Each cuGraphExec... setter has a twin for graphs, which has the same name without "Exec".
  static int (*setters[SYMBOL_COUNT])(Handle node, uint64_t parameters);
  __auto_type setter = &setters[call->slot->symbol];
  char name[128];
  snprintf(name, sizeof name, "cuGraph%s",
           symbols[call->slot->symbol].name + strlen("cuGraphExec"));
  if (!*setter) *setter = find_symbol(driver.library, name);
  lock(VALUES_LOCK);
  Exec *exec = AT(table_get(&execs, get(call, F_executable)));
  NodeCopy *node = node_to_update(call, exec);
  bool is_followed = true;
  if (node && node->child) {
    free_copy(node->child);
    is_followed = (node->child = copy_graph(call->runtime, get(call, F_source_graph)));
  } else if (node) {
    free(node->work);
    node->work = work_of(call);
    is_followed = *setter && !(*setter)(node->copy, parameters);
  }
  if (!is_followed) drop_copy(exec, "an update of one of its nodes could not be repeated");
  unlock(VALUES_LOCK);
}

typedef struct {
  uint64_t readable_hash;
  size_t buffers;
  bool needs_shadow;
} Needs;

static void add_needs(const GraphCopy *copy, Needs *needs) {
  for (const NodeCopy *node = copy->nodes; node < copy->nodes + copy->count; node++) {
    if (node->child) add_needs(node->child, needs);
    if (!node->work) continue;
    needs->buffers += node->work->count;
    needs->needs_shadow |= needs_shadow(node->work->buffers, node->work->count);
    for (size_t index = 0; index < node->work->count; index++)
      needs->readable_hash =
          mix(needs->readable_hash + 1 + is_readable(&node->work->buffers[index]));
  }
}

// The twin is one chain, so that each change of memory has one possible writer.
typedef struct {
  Handle graph, last;
  Pack *calls;  // that of each node, in order
} Chain;

static bool add_probe_node(const Lane *lane, Probe *probe, unsigned blocks, void *state) {
  Chain *chain = state;
  Handle last = chain->last;
  KernelNodeParams params = {
      lane->kernel, {blocks, 1, 1}, {PROBE_THREADS, 1, 1}, 0, (void *[]){probe}};
  return !driver.cuGraphAddKernelNode(&chain->last, chain->graph, &last, !!last, &params);
}

static void append(Chain *chain, Handle node) {
  // This fails if the edge is there already.
  if (chain->last) driver.cuGraphAddDependencies(chain->graph, &chain->last, &node, 1);
  chain->last = node;
}

static bool append_with_probes(const Lane *lane, Chain *chain, Handle node, const Work *work) {
  static Buffer buffers[MOST_BUFFERS];
  size_t count = 0;
  for (size_t index = 0; index < work->count; index++)
    if (is_readable(&work->buffers[index])) buffers[count++] = work->buffers[index];
  Probe probe = {.node_index = chain->calls->size / sizeof work->call};
  pack_raw(chain->calls, &work->call, sizeof work->call);
  if (!probe_before(lane, buffers, count, add_probe_node, chain)) return false;
  append(chain, node);
  return probe_after(lane, probe, buffers, count, add_probe_node, chain);
}

// Returns a new graph, or 0.
static Handle add_probes(const Lane *lane, const GraphCopy *copy, Pack *calls) {
  Chain chain = {.calls = calls};
  if (driver.cuGraphClone(&chain.graph, copy->graph)) return 0;
  bool is_whole = true;
  for (const NodeCopy *each = copy->nodes; is_whole && each < copy->nodes + copy->count; each++) {
    Handle node;
    if (!(is_whole = !driver.cuGraphNodeFindInClone(&node, each->copy, chain.graph))) break;
    if (each->is_disabled) {
      is_whole = !driver.cuGraphDestroyNode(node);
    } else if (each->child) {
      Handle inner = add_probes(lane, each->child, calls);
      is_whole = inner && !driver.cuGraphDestroyNode(node) &&
                 !driver.cuGraphAddChildGraphNode(&node, chain.graph, NULL, 0, inner);
      if (inner) driver.cuGraphDestroy(inner);
      if (is_whole) append(&chain, node);
    } else if (each->work) {
      is_whole = append_with_probes(lane, &chain, node, each->work);
    } else {
      append(&chain, node);
    }
  }
  return is_whole ? chain.graph : (driver.cuGraphDestroy(chain.graph), 0);
}

static void build_twin(const Runtime *runtime, Exec *exec, Lane *lane, Needs needs) {
  enum { BYTES_PER_BUFFER = 16 << 10 };  // of the GPU's memory: more than its probe nodes take
  static uint64_t last_plan;
  WITH_RELAXED_CAPTURE_MODE(runtime);
  drop_twin(exec);
  if (!has_spare_memory(needs.buffers * BYTES_PER_BUFFER))
    return drop_copy(exec, "the GPU had less than 512 MiB of free memory");
  Pack calls = {0};
  Handle graph = add_probes(lane, exec->copy, &calls);
  if (graph && !driver.cuGraphInstantiateWithFlags(&exec->twin, graph, exec->flags)) {
    exec->lane = lane, exec->shadow = lane->shadow, exec->readable_hash = needs.readable_hash;
    Pack pack = pack_definition("probed_graph", 2);
    pack_number(&pack, exec->plan = ++last_plan);
    pack_bytes(&pack, calls.bytes, calls.size);
    pack_finish(&pack);
  } else {
    exec->twin = 0;
    drop_copy(exec, "the driver refused it with the nodes that take fingerprints");
  }
  if (graph) driver.cuGraphDestroy(graph);
  free(calls.bytes);
}

// Needs VALUES_LOCK. NULL unless this launch is to have fingerprints.
static Exec *chosen_exec(const Call *call) {
  static uint64_t all_launches;
  Exec *exec = AT(table_get(&execs, get(call, F_executable)));
  if (!exec || !is_selected(exec->number, ++exec->launches, ++all_launches, true)) return NULL;
  if (!exec->copy) note("--values cannot look inside an executable graph: %s", exec->problem);
  return exec->copy ? exec : NULL;
}

static bool mark_launch(const Call *call, const Lane *lane, uint64_t ticket) {
  Probe probe = {journal_slot_id(&call->thread->cursor, call->slot), ticket, lane->device_ring,
                 .lane = lane->index, .phase = MARK_LAUNCH};
  return launch_probe(lane, &probe, 1, call->runtime);
}

Handle begin_twin_launch(const Call *call) {
  Needs needs = {0};
  lock(VALUES_LOCK);
  Exec *exec = chosen_exec(call);
  if (exec) refresh_regions(call->runtime), add_needs(exec->copy, &needs);
  unlock(VALUES_LOCK);
  Lane *lane =
      exec ? take_lane(call->runtime, get(call, F_stream), needs.buffers + 1, needs.needs_shadow)
           : NULL;
  if (!lane) return 0;
  // The driver orders the launches of one executable graph, but not those of two twins.
  if (exec->lane && exec->lane != lane) wait_for_lane(exec->lane);
  lock(VALUES_LOCK);
  refresh_regions(call->runtime);
  if (!exec->twin || exec->lane != lane || exec->shadow != lane->shadow ||
      exec->readable_hash != needs.readable_hash)
    build_twin(call->runtime, exec, lane, needs);
  if (!exec->twin) note("--values cannot look inside an executable graph: %s", exec->problem);
  unlock(VALUES_LOCK);
  if (!exec->twin || !mark_launch(call, lane, 0)) return release_lane(lane), 0;
  Pack pack = pack_definition("probed_launch", 2);
  pack_number(&pack, journal_slot_id(&call->thread->cursor, call->slot));
  pack_number(&pack, exec->plan);
  pack_finish(&pack);
  lane->ticket += needs.buffers + 1;
  launching_lane = lane;
  return exec->twin;
}

void end_twin_launch(const Call *call) {
  Lane *lane = launching_lane;
  if (!lane) return;
  if (!mark_launch(call, lane, lane->ticket)) lane->ring->finished_ticket = lane->ticket;
  release_lane(lane);
  launching_lane = NULL;
}
