#include "exec_copies.h"

#include <stdio.h>
#include <stdlib.h>

#include "interpose.h"
#include "pack.h"
#include "value_buffers.h"
#include "value_driver.h"

static Table works, execs;

Exec *followed_exec(Handle executable) { return AT(table_get(&execs, executable)); }

static Work *copy_of(const Work *work) {
  return work ? duplicate(work, sizeof *work + work->count * sizeof(Buffer)) : NULL;
}

static Work *work_of(const Call *call) {
  static Buffer buffers[MOST_BUFFERS];
  size_t count = find_buffers(call, buffers);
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

void drop_twin(Exec *exec) {
  if (exec->twin) driver.cuGraphExecDestroy(exec->twin);
  exec->twin = 0;
}

void drop_all_twins(void) {
  EACH_ENTRY (entry, &execs) drop_twin(AT(entry->value));
}

void drop_copy(Exec *exec, const char *problem) {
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
    node->work = chosen.values ? work_of(call) : NULL;
    is_followed = *setter && !(*setter)(node->copy, parameters);
  }
  if (!is_followed) drop_copy(exec, "an update of one of its nodes could not be repeated");
  unlock(VALUES_LOCK);
}
