"""Every edge of every graph, in the order that the program gave."""

from typing import NamedTuple

import numpy as np

from graphreel.format.calls import Calls
from graphreel.format.ragged import Array, Ragged, offsets_of
from graphreel.format.trace import Trace
from graphreel.model.arrays import NEVER, Timeline, distinct, find, grouped, mixed, pick
from graphreel.model.nodes import Nodes, side_by_side, succeeded


class _List(NamedTuple):
    source: Array
    target: Array
    data: Array
    added: Array
    serial: Array

    def take(self, which: Array) -> "_List":
        return _List(*(column[which] for column in self))


def _joined(lists: list[_List]) -> _List:
    return lists[0] if len(lists) == 1 else _List(*map(np.concatenate, zip(*lists, strict=True)))


def _given(calls: Calls, rows: Array) -> _List:
    """The edges that calls name: a new node's, or pairs of nodes."""
    sources = calls.lists("dependencies").take(rows)
    added = np.repeat(rows, sources.lengths).astype(np.int32)
    targets = calls["node"][added]
    if not targets.all():
        targets = np.where(targets, targets, side_by_side(calls, rows, "dependents", sources))
    data = side_by_side(calls, rows, "edge_data", sources).astype(np.uint32)
    return _List(sources.items, targets, data, added, np.arange(len(added), dtype=np.int32))


class _Removals:
    def __init__(self, calls: Calls, nodes: Nodes) -> None:
        self._nodes = nodes
        edges = _given(calls, succeeded(calls, "remove_edges"))
        hashes = mixed(edges.source, edges.target, edges.data)
        self._hashes, self._rows = distinct(hashes), edges.added
        self._timeline = Timeline(find(self._hashes, hashes), edges.added)

    def of(self, edges: _List) -> Array:
        rows: Array = np.minimum(
            self._nodes.removed[edges.source], self._nodes.removed[edges.target]
        )
        if len(self._rows):
            keys = find(self._hashes, mixed(edges.source, edges.target, edges.data))
            rows = np.minimum(rows, pick(self._rows, self._timeline.next(keys, edges.added), NEVER))
        return rows


def _with_copies(given: _List, nodes: Nodes, removals: _Removals) -> _List:
    generations = nodes.copies_by_generation()
    if not generations:
        return given
    by_generation = grouped(nodes.generation[given.target], len(generations) + 1)
    lists = [given.take(by_generation[0])]
    for generation, names in enumerate(generations, 1):
        pool = lists[-1]
        found = Timeline(pool.target, pool.added).between(nodes.origin[names], 0, nodes.made[names])
        old, targets = pool.take(found.items), names[found.owners]
        rows = nodes.made[targets]
        new = _List(nodes.node_copies.of(rows, old.source), targets, old.data, rows, old.serial)
        own = given.take(by_generation[generation])
        lists.append(_joined([new.take(removals.of(old) > rows), own]))
    return _joined(lists)


class Edges:
    """Sorted by graph, then by target in creation order, then as the target lists them."""

    def __init__(self, trace: Trace, nodes: Nodes) -> None:
        calls = trace.calls
        makes = calls.mask("add_edges") & (calls["result"] == 0)
        makes[nodes.made[(nodes.graph != 0) & (nodes.origin == 0)]] = True
        removals = _Removals(calls, nodes)
        edges = _with_copies(_given(calls, np.flatnonzero(makes)), nodes, removals)
        graphs = nodes.graph[edges.target]
        sound = np.flatnonzero((graphs != 0) & (graphs == nodes.graph[edges.source]))
        places = nodes.of_graph.offsets[graphs[sound]] + nodes.index[edges.target[sound]]
        edges = edges.take(sound[np.argsort(places, kind="stable")])

        self.source, self.target = edges.source, edges.target
        """Nodes' names. The target depends on the source."""
        self.data = edges.data
        """From-port, to-port and type, a byte each."""
        self.serial = edges.serial
        """Rises in the order in which a graph's edges were made."""
        self.added = np.maximum(edges.added, nodes.made[edges.source])
        self.added = np.maximum(self.added, nodes.made[edges.target])
        self.removed = removals.of(edges)
        sizes = np.bincount(graphs[sound], minlength=len(nodes.of_graph))
        self.of_graph = Ragged(offsets_of(sizes), np.arange(len(sound)))

    def __len__(self) -> int:
        return len(self.source)
