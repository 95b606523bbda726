"""How each runtime pairs an executable graph's nodes with those of the graph that updates it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import Indices
from graphreel.model.arrays import NONE
from graphreel.model.graph import Graph
from graphreel.spec.releases import ReleaseRules, Update

# An update changes nothing in a node of these kinds, so HIP never reads the new node.
_KINDS_WITHOUT_UPDATE = ("empty", "alloc", "free")


class Mismatch(NamedTuple):
    """Why the pairing stopped. Nodes are positions in the new graph."""

    result: str
    node: int | None = None
    from_node: int | None = None


@dataclass(frozen=True)
class NodePairing:
    pairs: list[tuple[int, int]]
    """The old and new positions that agree in topology, in the order of the runtime's visits."""
    mismatch: Mismatch | None = None


def _sinks(graph: Graph) -> list[int]:
    is_sink = np.ones(len(graph), bool)
    is_sink[graph.dependencies.items] = False
    sinks: list[int] = np.flatnonzero(is_sink)[::-1].tolist()
    return sinks


def _pair_from_sinks(old: Graph, new: Graph) -> NodePairing:
    """Backwards from the sinks, newest first. Dependencies pair by their index in the list."""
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
        for index, (was, now) in enumerate(zip(old_sources, new_sources, strict=True)):
            if was not in new_of and now not in old_of:
                new_of[was], old_of[now] = now, was
                pairs.append((was, now))
            same_data = old_data[old_starts[before] + index] == new_data[new_starts[after] + index]
            if new_of.get(was) != now or not same_data:
                # It has compared this node's parameters by now.
                return NodePairing(pairs[: visited + 1], Mismatch("TOPOLOGY_CHANGED", after, now))
    return NodePairing(pairs, Mismatch("TOPOLOGY_CHANGED") if len(pairs) < len(new) else None)


def _pair_from_roots(old: Graph, new: Graph) -> NodePairing:
    """Forwards in launch order. A node's dependencies are counted, and never compared."""
    pairs = list(zip(old.topological_order, new.topological_order, strict=False))
    old_kinds, new_kinds = old.kinds.tolist(), new.kinds.tolist()
    old_counts, new_counts = old.dependencies.lengths.tolist(), new.dependencies.lengths.tolist()
    for visited, (before, after) in enumerate(pairs):
        if old_kinds[before] != new_kinds[after]:
            return NodePairing(pairs[:visited], Mismatch("NODE_TYPE_CHANGED", after))
        if old_counts[before] != new_counts[after]:
            return NodePairing(pairs[:visited], Mismatch("TOPOLOGY_CHANGED", after))
    return NodePairing(pairs, Mismatch("TOPOLOGY_CHANGED") if len(pairs) < len(new) else None)


def _pair_unchecked(old: Graph, new: Graph) -> NodePairing:
    """In creation order. The runtime reads each new node as if it were of the old node's kind."""
    pairs = []
    for position in range(min(len(old), len(new))):
        if old.kinds[position] == new.kinds[position]:
            pairs.append((position, position))
        elif old.kind(position) not in _KINDS_WITHOUT_UPDATE:
            return NodePairing(pairs, Mismatch("PARAMETERS_CHANGED", position))
    return NodePairing(pairs, Mismatch("CRASH", len(old)) if len(new) > len(old) else None)


def pair_by_creation(old: Graph, new: Graph) -> NodePairing:
    """The nodes that have the same kind at the same position. It never fails."""
    size = min(len(old), len(new))
    same = np.flatnonzero(old.kinds[:size] == new.kinds[:size]).tolist()
    return NodePairing(list(zip(same, same, strict=True)))


def pair_nodes(old: Graph, new: Graph, rules: ReleaseRules, inner: bool = False) -> NodePairing:
    """Pairs the graphs' own nodes, without looking at parameters or inside any node."""
    if inner and Update.COMPARES_CHILDREN not in rules.update:
        return _pair_unchecked(old, new)
    if len(old) != len(new):
        return NodePairing([], Mismatch("TOPOLOGY_CHANGED"))
    from_sinks = Update.PAIRS_FROM_SINKS in rules.update
    return _pair_from_sinks(old, new) if from_sinks else _pair_from_roots(old, new)


def paired_positions(old: Graph, new: Graph, rules: ReleaseRules, count: int) -> Indices:
    """After an accepted update: for each of an executable graph's `count` slots, its new position.

    Both count through inner graphs, as `Graph.first_slot` does. Where a runtime accepted what its
    known rules refuse, nodes of one kind pair in creation order.
    """
    found = np.full(count, NONE)
    graphs = [(old, new)]
    for before, after in graphs:
        pairing = pair_nodes(before, after, rules, inner=before.first_slot > 0)
        pairs = (pair_by_creation(before, after) if pairing.mismatch else pairing).pairs
        positions = np.array(pairs, np.int64).reshape(-1, 2)
        found[before.first_slot + positions[:, 0]] = after.first_slot + positions[:, 1]
        if before.bodies:
            for was, now in pairs:
                graphs += zip(before.bodies.get(was, ()), after.bodies.get(now, ()), strict=False)
    return found
