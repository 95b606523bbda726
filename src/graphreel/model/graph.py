"""One graph at one moment."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from graphreel.format.array_types import Array, CallRows, Indices, Mask, NodeIds, Words
from graphreel.format.calls import Calls
from graphreel.format.ragged import Ragged
from graphreel.model.from_nodes import GraphError, graph_fields
from graphreel.model.graph_tables import GraphTables
from graphreel.spec.enums import NODE_KIND


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Nodes in creation order, each known by its position in these arrays.

    A driver lets a program build a cycle and refuses it only later, so a graph from a trace can
    have one. All its indices are in range.
    """

    kinds: Array
    """Codes of NODE_KIND."""
    dependencies: Ragged
    """Positions, in the order that the program gave."""
    edge_data: Array
    """For each of `dependencies.items`: from-port, to-port and type, a byte each."""
    edge_serials: Indices
    """For each of `dependencies.items`: rises in the order in which the edges were made."""
    calls: Calls
    param_rows: CallRows
    """The row of `calls` that holds each node's parameters."""
    numbers: Indices
    """What users see. They are the positions, unless a node was removed."""
    node_ids: NodeIds
    """The nodes' ids in their trace."""
    enabled: Mask
    attributes: Mapping[str, Words] = field(default_factory=dict)
    """By name, a row of 64-bit words for each node. All zeros stands for not set."""
    bodies: Mapping[int, tuple["Graph", ...]] = field(default_factory=dict)
    """The graphs inside child and conditional nodes, by the node's position."""
    id: int = 0
    first_slot: int = 0
    """How many nodes come before its own in the outermost graph's `walk`."""
    run: GraphTables | None = None
    """None for a graph that was made with `from_nodes`. `run.run_of` gives it as a `Run`."""

    @classmethod
    def from_nodes(cls, nodes: Iterable[Sequence[Any]]) -> "Graph":
        """A graph from `(kind, dependencies)` or `(kind, dependencies, parameters)` for each node.

        A dependency is an index, or `(index, edge_data)`. Parameters are a dict of the kind's
        fields, with `attributes` for a kernel and `bodies` for a child or conditional node.
        """
        graph = cls(**graph_fields(nodes, body_type=cls))
        has_backward_edge = np.any(graph.dependencies.items >= graph.dependencies.owners)
        if has_backward_edge and graph.cycle:
            path = " -> ".join(map(str, [*graph.cycle[:20], graph.cycle[0]]))
            raise GraphError(f"the nodes form a cycle: {path}")
        return graph

    def __len__(self) -> int:
        return len(self.kinds)

    def __repr__(self) -> str:
        return f"<Graph of {len(self)} nodes and {len(self.edge_data)} edges>"

    def kind(self, position: int) -> str:
        return NODE_KIND.name_of(int(self.kinds[position]))

    def values(self, name: str) -> Array:
        """One parameter of every node, zero where its kind has none."""
        values: Array = self.calls.at(name, self.param_rows)
        return values

    def walk(self) -> Iterator["Graph"]:
        """This graph, then those inside it, level by level."""
        graphs = [self]
        for graph in graphs:
            yield graph
            graphs.extend(body for bodies in graph.bodies.values() for body in bodies)

    def all_param_rows(self) -> CallRows:
        """The `param_rows` of this graph and of all graphs inside it, in the order of `walk`."""
        return np.concatenate([graph.param_rows for graph in self.walk()])

    def body_at(self, slot: int) -> "Graph | None":
        """The first graph inside the node that `walk` lists at a position."""
        found = (
            body for each in self.walk() for body in each.bodies.get(slot - each.first_slot, ())
        )
        return next(found, None)

    @cached_property
    def dependency_lists(self) -> list[list[int]]:
        return _lists(self.dependencies)

    @cached_property
    def dependents(self) -> Ragged:
        """For each node, those that depend on it, in the order in which the edges were made."""
        sources = self.dependencies.items
        order = np.lexsort((self.edge_serials, sources))
        counts = np.bincount(sources, minlength=len(self))
        return Ragged.from_lengths(counts, self.dependencies.owners[order])

    @cached_property
    def topological_order(self) -> list[int]:
        """The roots, then breadth first, each node after its last dependency.

        Nodes on or behind a cycle are left out.
        """
        waiting, dependents = self.dependencies.lengths.tolist(), _lists(self.dependents)
        order = [position for position, count in enumerate(waiting) if not count]
        for done in order:
            for position in dependents[done]:
                waiting[position] -= 1
                if not waiting[position]:
                    order.append(position)
        return order

    @cached_property
    def cycle(self) -> list[int]:
        """The nodes of one cycle, each depending on the next, or none."""
        stuck = set(range(len(self))).difference(self.topological_order)
        path: dict[int, int] = {}
        position = min(stuck, default=None)
        while position is not None and position not in path:
            path[position] = len(path)
            position = next(each for each in self.dependency_lists[position] if each in stuck)
        return [] if position is None else list(path)[path[position] :]


def _lists(lists: Ragged) -> list[list[int]]:
    items, offsets = lists.items.tolist(), lists.offsets.tolist()
    return [items[start:stop] for start, stop in pairwise(offsets)]
