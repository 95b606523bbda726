"""An executable graph as a list of things that can each run alone."""

import heapq
from dataclasses import dataclass, field

import numpy as np

from graphreel.errors import TraceError
from graphreel.model.graph import Graph
from graphreel.model.graphs import MAX_NESTING
from graphreel.model.kernels import split_arguments
from graphreel.model.run import Run

# These shape how a node runs. The others tie it to its neighbours, or are only hints.
KEPT_ATTRIBUTES = (
    "COOPERATIVE",
    "CLUSTER_DIMENSION",
    "CLUSTER_SCHEDULING_POLICY_PREFERENCE",
    "PREFERRED_CLUSTER_DIMENSION",
    "PREFERRED_SHARED_MEMORY_CARVEOUT",
    "PORTABLE_CLUSTER_SIZE_MODE",
    "SHARED_MEMORY_MODE",
)


@dataclass
class FlatNode:
    """One node. A disabled one has the kind `empty`."""

    node: int
    param_row: int
    kind: str
    after: list[int]
    """Indices into the list that it is part of."""
    attributes: dict[str, bytes] = field(default_factory=dict)
    bodies: list[list["FlatNode"]] = field(default_factory=list)

    def walk(self) -> list["FlatNode"]:
        return [self, *(p for body in self.bodies for each in body for p in each.walk())]


def members_of(group: list[FlatNode]) -> list[FlatNode]:
    """The nodes of one step, with those in the bodies of its conditionals."""
    return [each for node in group for each in node.walk()]


def _creation_order(graph: Graph) -> list[int]:
    """As near to it as the edges allow, so that "first" means what it does in the program."""
    waiting, order = graph.dependencies.lengths.tolist(), []
    ready = [position for position, count in enumerate(waiting) if not count]
    while ready:
        order.append(done := heapq.heappop(ready))
        for position in graph.dependents[done].tolist():
            waiting[position] -= 1
            if not waiting[position]:
                heapq.heappush(ready, position)
    if len(order) < len(graph):
        raise TraceError("the launch's graph has a cycle, so it cannot have run")
    return order


def _flatten(graph: Graph, nodes: list[FlatNode], entry: list[int], depth: int) -> list[int]:
    """Child graphs give up their nodes. Returns the indices of the graph's last nodes."""
    if depth > MAX_NESTING:
        raise TraceError(f"the launch's graphs nest deeper than {MAX_NESTING}")
    indices: dict[int, int] = {}
    kept = {name: each for name, each in graph.attributes.items() if name in KEPT_ATTRIBUTES}
    for position in _creation_order(graph):
        after = [indices[each] for each in graph.dependency_lists[position]] or entry
        kind = graph.kind(position) if graph.enabled[position] else "empty"
        node = FlatNode(int(graph.node_ids[position]), int(graph.param_rows[position]), kind, after)
        node.attributes = {n: w[position].tobytes() for n, w in kept.items() if w[position].any()}
        for body in graph.bodies.get(position, ()):
            if kind == "child":
                node.after = _flatten(body, nodes, after, depth + 1) or after
            else:
                node.bodies.append([])
                _flatten(body, node.bodies[-1], [], depth + 1)
        indices[position] = len(nodes)
        nodes.append(node)
    return [indices[each] for each in np.flatnonzero(graph.dependents.lengths == 0).tolist()]


def _first_setter(run: Run, nodes: list[FlatNode], index: int) -> int:
    """A kernel can set a conditional's handle only from within the conditional's graph."""
    calls, kernels = run.calls, run.trace.definitions.kernels
    condition_ids = [
        calls["condition"][p.param_row] for p in nodes[index].walk() if p.kind == "conditional"
    ]
    handles = run.trace.handles["condition"][condition_ids]
    in_structs = index
    for earlier, node in enumerate(nodes[:index]):
        for param_row in (each.param_row for each in node.walk() if each.kind == "kernel"):
            content = calls.value("arguments", param_row)
            for argument in split_arguments(kernels[calls["kernel"][param_row]], content):
                words = np.frombuffer(argument.content, "<u8", len(argument.content) // 8)
                if argument.type not in ("long", "unsigned long") and np.isin(words, handles).any():
                    if len(words) == 1:
                        return earlier
                    in_structs = min(in_structs, earlier)
    return in_structs


def flatten_launch(run: Run, row: int) -> list[list[FlatNode]]:
    """The launch's nodes in an order that its edges allow. Each `after` names groups."""
    nodes: list[FlatNode] = []
    _flatten(run.executable(int(run.calls["executable"][row]), row), nodes, [], 0)
    begins = np.ones(len(nodes), bool)
    for index, node in enumerate(nodes):
        if node.kind == "conditional":
            begins[_first_setter(run, nodes, index) + 1 : index + 1] = False
    owners = (np.cumsum(begins) - 1).tolist()
    groups: list[list[FlatNode]] = [[] for _ in range(np.count_nonzero(begins))]
    for node, owner in zip(nodes, owners, strict=True):
        node.after = sorted({owners[each] for each in node.after} - {owner})
        groups[owner].append(node)
    return groups
