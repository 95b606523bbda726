// A clone or a child node copies a graph. This pairs the copy's nodes with the originals.
#include <stdlib.h>

#include "call.h"
#include "contents.h"
#include "pack.h"

typedef struct {
  Pack original_graphs, copied_graphs, original_nodes, copied_nodes;
} Pairs;

Handle graph_inside(const Runtime *runtime, Handle node) {
  enum { CHILD_NODE = 4 };
  int type;
  Handle graph;
  bool is_child = ASK(runtime, node_type, node, &type) && type == CHILD_NODE;
  return is_child && ASK(runtime, child_graph, node, &graph) ? graph : 0;
}

static void pair_graphs(const Runtime *runtime, Handle original, Handle copy, Pairs *pairs) {
  if (!original || !copy || original == copy) return;
  pack_raw(&pairs->original_graphs, &original, sizeof original);
  pack_raw(&pairs->copied_graphs, &copy, sizeof copy);
  size_t count, copy_count;
  Handle *originals = list_nodes(runtime, original, &count);
  Handle *copies = list_nodes(runtime, copy, &copy_count);
  if (count != copy_count) {
    note("the nodes of a copied graph are not known: the runtime lists other nodes for the copy");
    count = 0;
  }
  pack_raw(&pairs->original_nodes, originals, count * sizeof(Handle));
  pack_raw(&pairs->copied_nodes, copies, count * sizeof(Handle));
  for (size_t index = 0; index < count; index++) {
    Handle inner_copy = graph_inside(runtime, copies[index]);
    copy_contents(originals[index], copies[index], inner_copy);
    if (inner_copy)
      pair_graphs(runtime, graph_inside(runtime, originals[index]), inner_copy, pairs);
  }
  free(originals);
  free(copies);
}

static void set_handles(Call *call, enum Field field, Pack *handles) {
  set_list(call, field, handles->bytes, handles->size / sizeof(Handle), sizeof(Handle));
  free(handles->bytes);
}

void copies_after(Call *call) {
  if (call->result) return;
  Handle node = get(call, F_node);
  Handle copy = node ? graph_inside(call->runtime, node) : get(call, F_graph);
  Pairs pairs = {0};
  pair_graphs(call->runtime, get(call, F_source_graph), copy, &pairs);
  set_handles(call, F_original_graphs, &pairs.original_graphs);
  set_handles(call, F_copied_graphs, &pairs.copied_graphs);
  set_handles(call, F_original_nodes, &pairs.original_nodes);
  set_handles(call, F_copied_nodes, &pairs.copied_nodes);
}
