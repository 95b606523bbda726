#include <stdlib.h>

#include "timing.h"
#include "value_driver.h"

// A twin starts with a few timestamps in a row, which show what one of them costs.
enum { MOST_TIMESTAMPS = 1 << 20, CALIBRATION_TIMESTAMPS = 8, PUBLISHING_THREADS = 256 };
enum { BYTES_PER_NODE = 16 << 10 };  // of the GPU's memory: more than a node takes

__asm__(".section .rodata\ntimestamps_ptx: .incbin \"" SOURCE_FOLDER
        "/timestamps.ptx\"\n.byte 0\n.previous");
__attribute__((visibility("hidden"))) extern const char timestamps_ptx[];

static Table modules;  // by context
static uint64_t *host_timestamps, host_timestamps_on_device;
static uint32_t timestamps_taken;

volatile uint64_t *published_timestamps(void) { return host_timestamps; }

void forget_timestamp_kernels(void) {
  table_clear(&modules);
  host_timestamps = NULL;
}

typedef struct {
  Handle take, publish;
  TwinTimestamps *timestamps;
  bool has_failed;
} Builder;

typedef struct {
  Handle node;
  uint32_t index;
} Timestamp;

// A node of the twin, at the index that it has in its GraphCopy.
typedef struct {
  Handle node;
  Pack dependencies;  // TwinNode pointers
  size_t dependents;
  Timestamp after;
} TwinNode;

static bool load_kernels(const Runtime *runtime, Builder *builder) {
  Handle context = current_context(runtime), module = table_get(&modules, context);
  if (!module && !(context && ASK(runtime, load_module, &module, timestamps_ptx))) return false;
  table_put(&modules, context, module);
  if (!host_timestamps)
    host_timestamps = pinned_memory(MOST_TIMESTAMPS * sizeof(uint64_t), &host_timestamps_on_device);
  return host_timestamps &&
         ASK(runtime, module_function, &builder->take, module, "take_timestamp") &&
         ASK(runtime, module_function, &builder->publish, module, "publish_timestamps");
}

static void check(Builder *builder, int result) { builder->has_failed |= result != 0; }

static Timestamp add_timestamp(Builder *builder, Handle graph, const Handle *after, size_t count) {
  Timestamp added = {0, builder->timestamps->count++};
  uint32_t index = builder->timestamps->first + added.index;
  KernelNodeParams params = {builder->take, {1, 1, 1}, {1, 1, 1}, 0, (void *[]){&index}};
  check(builder, driver.cuGraphAddKernelNode(&added.node, graph, after, count, &params));
  return added;
}

static void add_to_plan(Builder *builder, Handle node, uint32_t before, uint32_t after) {
  pack_raw(&builder->timestamps->plan, &(TimestampEdge){node, before, after},
           sizeof(TimestampEdge));
}

// Moves the graph's edges into `nodes`. A programmatic edge comes back as an ordinary one.
static void take_edges(Builder *builder, Handle graph, TwinNode *nodes, size_t node_count) {
  size_t count = 0;
  check(builder, driver.cuGraphGetEdges_v2(graph, NULL, NULL, NULL, &count));
  Handle *from = count ? allocate(3 * count * sizeof *from) : NULL;
  if (!from) return check(builder, count != 0);
  Handle *to = from + count, *data = to + count;
  check(builder, driver.cuGraphGetEdges_v2(graph, from, to, data, &count));
  check(builder, driver.cuGraphRemoveDependencies_v2(graph, from, to, data, count));
  Table by_handle = {0};
  for (size_t index = 0; index < node_count; index++)
    table_put(&by_handle, nodes[index].node, WORD(&nodes[index]));
  for (size_t edge = 0; edge < count && !builder->has_failed; edge++) {
    TwinNode *earlier = AT(table_get(&by_handle, from[edge]));
    TwinNode *later = AT(table_get(&by_handle, to[edge]));
    check(builder, !earlier || !later);
    if (builder->has_failed) break;
    earlier->dependents++;
    pack_raw(&later->dependencies, &earlier, sizeof earlier);
  }
  table_clear(&by_handle);
  free(from);
}

static Handle add_timestamps(Builder *builder, const Runtime *runtime, const GraphCopy *copy,
                             const Timestamp *outer);

// Gives the node its edges again, with a timestamp on each side. `start` is what roots wait for.
static void connect_node(Builder *builder, const Runtime *runtime, Handle graph,
                         const NodeCopy *copy, TwinNode *twin, Timestamp start) {
  enum { LAST_TIMED_TYPE = 2 };  // kernel, memcpy, memset
  TwinNode **earlier = (TwinNode **)twin->dependencies.bytes;
  size_t count = twin->dependencies.size / sizeof *earlier;
  Timestamp before = count ? earlier[0]->after : start;
  // At a fork or a join, the wait for other streams must not count as the node's time.
  if (count != 1 || earlier[0]->dependents != 1) {
    Pack waits = {0};
    for (size_t index = 0; index < count; index++)
      pack_raw(&waits, &earlier[index]->after.node, sizeof(Handle));
    before = count
                 ? add_timestamp(builder, graph, (Handle *)waits.bytes, waits.size / sizeof(Handle))
                 : add_timestamp(builder, graph, &start.node, !!start.node);
    free(waits.bytes);
    for (size_t index = 0; index < count; index++)
      add_to_plan(builder, 0, earlier[index]->after.index, before.index);
    if (!count) add_to_plan(builder, 0, start.index, before.index);
  }
  if (copy->is_disabled || copy->child) check(builder, driver.cuGraphDestroyNode(twin->node));
  if (copy->is_disabled) {
    twin->after = add_timestamp(builder, graph, &before.node, 1);
    return add_to_plan(builder, 0, before.index, twin->after.index);
  }
  uint32_t first_inner = builder->timestamps->count;
  int type = LAST_TIMED_TYPE + 1;
  if (copy->child) {
    Handle inner = add_timestamps(builder, runtime, copy->child, &before);
    if (!inner) return;
    check(builder, driver.cuGraphAddChildGraphNode(&twin->node, graph, &before.node, 1, inner));
    driver.cuGraphDestroy(inner);
  } else {
    check(builder, QUERY(runtime, node_type, twin->node, &type));
    check(builder, driver.cuGraphAddDependencies(graph, &before.node, &twin->node, 1));
  }
  if (builder->has_failed) return;
  twin->after = add_timestamp(builder, graph, &twin->node, 1);
  add_to_plan(builder, type <= LAST_TIMED_TYPE ? copy->original : 0, before.index,
              twin->after.index);
  for (uint32_t inner = first_inner; inner < twin->after.index; inner++)
    add_to_plan(builder, 0, inner, twin->after.index);
}

static void add_publisher(Builder *builder, Handle graph, const TwinNode *nodes, size_t count,
                          Timestamp start) {
  Pack leaves = {0};
  for (const TwinNode *each = nodes; each < nodes + count; each++)
    if (!each->dependents) pack_raw(&leaves, &each->after.node, sizeof(Handle));
  if (!count) pack_raw(&leaves, &start.node, sizeof(Handle));
  uint32_t first = builder->timestamps->first, stop = first + builder->timestamps->count;
  KernelNodeParams params = {builder->publish,
                             {(stop - first) / PUBLISHING_THREADS + 1, 1, 1},
                             {PUBLISHING_THREADS, 1, 1},
                             0,
                             (void *[]){&host_timestamps_on_device, &first, &stop}};
  Handle node;
  check(builder, driver.cuGraphAddKernelNode(&node, graph, (Handle *)leaves.bytes,
                                             leaves.size / sizeof(Handle), &params));
  free(leaves.bytes);
}

// Returns a new graph, or 0. For a child graph, `outer` is the timestamp before its node.
static Handle add_timestamps(Builder *builder, const Runtime *runtime, const GraphCopy *copy,
                             const Timestamp *outer) {
  Handle graph = 0;
  TwinNode *nodes = allocate((copy->count + 1) * sizeof *nodes);
  check(builder, !nodes || driver.cuGraphClone(&graph, copy->graph));
  for (size_t index = 0; index < copy->count && !builder->has_failed; index++)
    check(builder,
          driver.cuGraphNodeFindInClone(&nodes[index].node, copy->nodes[index].copy, graph));
  if (!builder->has_failed) take_edges(builder, graph, nodes, copy->count);
  Timestamp start = {0, outer ? outer->index : 0};
  for (int turn = 0; !outer && turn < CALIBRATION_TIMESTAMPS && !builder->has_failed; turn++)
    start = add_timestamp(builder, graph, &start.node, !!start.node);
  for (size_t index = 0; index < copy->count && !builder->has_failed; index++)
    connect_node(builder, runtime, graph, &copy->nodes[index], &nodes[index], start);
  if (!outer && !builder->has_failed) add_publisher(builder, graph, nodes, copy->count, start);
  for (size_t index = 0; nodes && index < copy->count; index++)
    free(nodes[index].dependencies.bytes);
  free(nodes);
  // A list that could not grow would have left out an edge.
  check(builder, journal_stopped);
  if (builder->has_failed && graph) driver.cuGraphDestroy(graph);
  return builder->has_failed ? 0 : graph;
}

static size_t count_nodes(const GraphCopy *copy) {
  size_t count = copy->count;
  for (size_t index = 0; index < copy->count; index++)
    if (copy->nodes[index].child) count += count_nodes(copy->nodes[index].child);
  return count;
}

static bool reserve(TwinTimestamps *timestamps, size_t count) {
  if (count <= timestamps->capacity) return true;
  if (count > MOST_TIMESTAMPS - timestamps_taken) return false;
  timestamps->first = timestamps_taken;
  timestamps_taken += timestamps->capacity = count;
  return true;
}

bool build_timed_twin(const Runtime *runtime, Exec *exec, TwinTimestamps *timestamps) {
  enum { UPLOAD = 2 };  // a flag that needs a stream
  WITH_RELAXED_CAPTURE_MODE(runtime);
  Builder builder = {.timestamps = timestamps};
  size_t most = 2 * count_nodes(exec->copy) + CALIBRATION_TIMESTAMPS;
  timestamps->count = timestamps->plan.size = 0;
  Handle graph = 0;
  if (reserve(timestamps, most) && has_spare_memory(most * BYTES_PER_NODE) &&
      load_kernels(runtime, &builder))
    graph = add_timestamps(&builder, runtime, exec->copy, NULL);
  if (!graph || driver.cuGraphInstantiateWithFlags(&exec->twin, graph, exec->flags & ~UPLOAD))
    exec->twin = 0, drop_copy(exec, "it cannot have a twin");
  if (graph) driver.cuGraphDestroy(graph);
  return exec->twin;
}
