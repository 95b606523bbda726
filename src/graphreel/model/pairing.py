"""How each runtime pairs an executable graph's nodes with those of the graph that updates it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import Array
from graphreel.model.arrays import NONE
from graphreel.model.graph import Graph
from graphreel.spec import Vendor


class Mismatch(NamedTuple):
    """Why a walk stopped. Nodes are positions in the new graph."""

    result: str
    node: int | None = None
    from_node: int | None = None


@dataclass(frozen=True)
class NodePairing:
    pairs: list[tuple[int, int]]
    """The old and new positions that agree in structure, in the order of the runtime's visits."""
    mismatch: Mismatch | None = None


def _sinks(graph: Graph) -> list[int]:
    is_sink = np.ones(len(graph), bool)
    is_sink[graph.dependencies.items] = False
    sinks: list[int] = np.flatnonzero(is_sink)[::-1].tolist()
    return sinks


def _walk_cuda(old: Graph, new: Graph) -> NodePairing:
    """Backwards from the sinks, newest first, pairing dependencies by position."""
    old_sinks, new_sinks = _sinks(old), _sinks(new)
    if len(old_sinks) != len(new_sinks):
        return NodePairing([], Mismatch("TOPOLOGY_CHANGED", *new_sinks[len(old_sinks) :][:1]))
    pairs = list(zip(old_sinks, new_sinks, strict=True))
    new_of, old_of = dict(pairs), {after: before for before, after in pairs}
    old_kinds, new_kinds = old.kinds.tolist(), new.kinds.tolist()
    old_data, new_data = old.edge_data.tolist(), new.edge_data.tolist()
    old_starts, new_starts = old.dependencies.offsets.tolist(), new.dependencies.offsets.tolist()
    for visited, (before, after) in enumerate(pairs):
        old_sources, new_sources = old.dependency_lists[before], new.dependency_lists[after]
        if len(old_sources) != len(new_sources):
            return NodePairing(pairs[:visited], Mismatch("TOPOLOGY_CHANGED", after))
        if old_kinds[before] != new_kinds[after]:
            return NodePairing(pairs[:visited], Mismatch("NODE_TYPE_CHANGED", after))
        for place, (was, now) in enumerate(zip(old_sources, new_sources, strict=True)):
            if was not in new_of and now not in old_of:
                new_of[was], old_of[now] = now, was
                pairs.append((was, now))
            same_data = old_data[old_starts[before] + place] == new_data[new_starts[after] + place]
            if new_of.get(was) != now or not same_data:
                # It has compared this node's parameters by now.
                return NodePairing(pairs[: visited + 1], Mismatch("TOPOLOGY_CHANGED", after, now))
    return NodePairing(pairs, Mismatch("TOPOLOGY_CHANGED") if len(pairs) < len(new) else None)


def _walk_hip(old: Graph, new: Graph) -> NodePairing:
    """Forwards in launch order. HIP counts a node's dependencies, and never compares them."""
    pairs = list(zip(old.topological_order, new.topological_order, strict=False))
    old_kinds, new_kinds = old.kinds.tolist(), new.kinds.tolist()
    old_counts, new_counts = old.dependencies.lengths.tolist(), new.dependencies.lengths.tolist()
    for visited, (before, after) in enumerate(pairs):
        if old_kinds[before] != new_kinds[after]:
            return NodePairing(pairs[:visited], Mismatch("NODE_TYPE_CHANGED", after))
        if old_counts[before] != new_counts[after]:
            return NodePairing(pairs[:visited], Mismatch("TOPOLOGY_CHANGED", after))
    return NodePairing(pairs, Mismatch("TOPOLOGY_CHANGED") if len(pairs) < len(new) else None)


def _walk_hip_child(old: Graph, new: Graph) -> NodePairing:
    """In creation order, with no check: HIP reads each new node as if it were of the old kind."""
    pairs = []
    for position in range(min(len(old), len(new))):
        if old.kinds[position] == new.kinds[position]:
            pairs.append((position, position))
        elif old.kind(position) not in ("empty", "alloc", "free"):
            return NodePairing(pairs, Mismatch("PARAMETERS_CHANGED", position))
    return NodePairing(pairs, Mismatch("CRASH", len(old)) if len(new) > len(old) else None)


def pair_nodes(old: Graph, new: Graph, vendor: Vendor, inner: bool = False) -> NodePairing:
    """Pairs the graphs' own nodes, without looking at parameters or inside any node."""
    if inner and vendor == "hip":
        return _walk_hip_child(old, new)
    if len(old) != len(new):
        return NodePairing([], Mismatch("TOPOLOGY_CHANGED"))
    return _walk_cuda(old, new) if vendor == "cuda" else _walk_hip(old, new)


def paired_positions(old: Graph, new: Graph, vendor: Vendor, count: int) -> Array:
    """After an accepted update: for each of an executable's `count` slots, its new position.

    Both count through inner graphs, as `Graph.first` does. Where a runtime accepted what its known
    rule refuses, nodes of one kind pair in creation order.
    """
    found = np.full(count, NONE)
    graphs = [(old, new)]
    for before, after in graphs:
        walked = pair_nodes(before, after, vendor, inner=before.first_slot > 0)
        pairs = walked.pairs
        if walked.mismatch:
            size = min(len(before), len(after))
            same = np.flatnonzero(before.kinds[:size] == after.kinds[:size]).tolist()
            pairs = list(zip(same, same, strict=True))
        places = np.array(pairs, np.int64).reshape(-1, 2)
        found[before.first_slot + places[:, 0]] = after.first_slot + places[:, 1]
        if before.bodies:
            for was, now in pairs:
                graphs += zip(before.bodies.get(was, ()), after.bodies.get(now, ()), strict=False)
    return found
