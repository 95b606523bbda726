"""Every edge of every graph, in the order in which the runtime keeps them."""

from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.calls import Calls
from graphreel.format.ragged import Ragged, offsets_of
from graphreel.format.trace import Trace
from graphreel.model.arrays import (
    NEVER,
    Timeline,
    constant_column,
    distinct,
    find_sorted,
    hash_rows,
    indices_by_key,
    take_or,
)
from graphreel.model.nodes import Nodes, aligned_items, successful_rows


class _List(NamedTuple):
    source: Array
    target: Array
    data: Array
    added: Array
    serial: Array
    removed: Array

    def take(self, which: Array) -> "_List":
        return _List(*(column[which] for column in self))


def _joined(lists: list[_List]) -> _List:
    return lists[0] if len(lists) == 1 else _List(*map(np.concatenate, zip(*lists, strict=True)))


def _given(calls: Calls, rows: Array) -> _List:
    """The edges that calls name: a new node's, or pairs of nodes."""
    sources = calls.lists_at("dependencies", rows)
    added = np.repeat(rows.astype(np.int32), sources.lengths)
    targets = calls.at("node", added)
    if not targets.all():
        targets = np.where(targets, targets, aligned_items(calls, rows, "dependents", sources))
    data = aligned_items(calls, rows, "edge_data", sources).astype(np.uint32)
    serials, removed = np.arange(len(added), dtype=np.int32), np.full(len(added), NEVER, np.int32)
    return _List(sources.items, targets, data, added, serials, removed)


def _stays(added: list[int], removed: list[int]) -> list[tuple[int, int, int, int]]:
    """Each place in one node's list that an edge had: the place, the edge, the start and stop."""
    events = [(row, False, edge) for edge, row in enumerate(added)]
    events += [(row, True, edge) for edge, row in enumerate(removed) if row != NEVER]
    listed: list[int] = []
    since: dict[int, tuple[int, int]] = {}
    stays = []
    for row, leaves, edge in sorted(events):
        if not leaves:
            since[edge] = len(listed), row
            listed.append(edge)
            continue
        (place, start), last = since.pop(edge), listed.pop()
        stays.append((place, edge, start, row))
        if last != edge:
            stays.append((since[last][0], last, since[last][1], row))
            listed[place], since[last] = last, (place, row)
    stays += [(place, edge, start, NEVER) for edge, (place, start) in since.items()]
    return sorted(stays)


def _with_gaps_filled(edges: _List, nodes: Nodes) -> _List:
    """CUDA moves a node's last dependency into the place of one that is removed."""
    losers = distinct(edges.target[edges.removed < nodes.removed[edges.target]])
    if not len(losers):
        return edges
    which = find_sorted(losers, edges.target)
    members, parts = indices_by_key(which + 1, 0), []
    for group in range(1, len(members)):
        own = members[group]
        stays = np.array(_stays(edges.added[own].tolist(), edges.removed[own].tolist()))
        parts.append(np.column_stack([own[stays[:, 1]], stays[:, 2:]]))
    entries, added, removed = np.concatenate(parts).T
    moved = edges.take(entries)._replace(added=added, removed=removed)
    return _joined([edges.take(which < 0), moved])


class _Removals:
    def __init__(self, trace: Trace, nodes: Nodes) -> None:
        self._nodes, self._fills_gaps = nodes, trace.header.vendor == "cuda"
        edges = _given(trace.calls, successful_rows(trace.calls, "remove_edges"))
        hashes = hash_rows(edges.source, edges.target, edges.data)
        self._hashes, self._rows = distinct(hashes), edges.added
        self._timeline = Timeline(find_sorted(self._hashes, hashes), edges.added)

    def applied(self, edges: _List) -> _List:
        """The edges that ever joined two live nodes of one graph, with their lifetimes."""
        nodes = self._nodes
        rows = np.minimum(nodes.removed[edges.source], nodes.removed[edges.target])
        if len(self._rows):
            keys = find_sorted(self._hashes, hash_rows(edges.source, edges.target, edges.data))
            rows = np.minimum(
                rows, take_or(self._rows, self._timeline.next(keys, edges.added), NEVER)
            )
        graphs = nodes.graph[edges.target]
        sound = (graphs != 0) & (graphs == nodes.graph[edges.source]) & (edges.added < rows)
        sound &= np.maximum(nodes.created[edges.source], nodes.created[edges.target]) <= edges.added
        edges = edges._replace(removed=rows)
        edges = edges if sound.all() else edges.take(sound)
        return _with_gaps_filled(edges, nodes) if self._fills_gaps else edges


def _with_copies(given: _List, nodes: Nodes, removals: _Removals) -> _List:
    generations = nodes.clones_by_depth()
    if not generations:
        return removals.applied(given)
    by_generation = indices_by_key(nodes.clone_depth[given.target], len(generations) + 1)
    lists = [removals.applied(given.take(by_generation[0]))]
    for generation, names in enumerate(generations, 1):
        pool = lists[-1]
        found = Timeline(pool.target, np.zeros_like(pool.target)).between(
            nodes.cloned_from[names], 0, 1
        )
        old, targets = pool.take(found.items), names[found.owners]
        rows = nodes.created[targets]
        new = old._replace(
            source=nodes.node_clones.of(rows, old.source), target=targets, added=rows
        )
        new = new.take((old.added < rows) & (rows < old.removed))
        lists.append(removals.applied(_joined([new, given.take(by_generation[generation])])))
    return _joined(lists)


class Edges:
    """Sorted by graph, then by target in creation order, then as the target lists them.

    An edge that moves within its target's list ends there, and goes on as another entry.
    """

    def __init__(self, trace: Trace, nodes: Nodes) -> None:
        calls = trace.calls
        makes = calls.mask("add_edges") & (calls["result"] == 0)
        makes[nodes.created[(nodes.graph != 0) & (nodes.cloned_from == 0)]] = True
        edges = _with_copies(_given(calls, np.flatnonzero(makes)), nodes, _Removals(trace, nodes))
        graphs = nodes.graph[edges.target]
        places = nodes.of_graph.offsets[graphs] + nodes.number[edges.target]
        if np.any(places[1:] < places[:-1]):
            edges = edges.take(np.argsort(places, kind="stable"))

        self.source, self.target = edges.source, edges.target
        """Nodes' names. The target depends on the source."""
        self.data = edges.data if edges.data.any() else np.zeros(len(graphs), np.uint32)
        """From-port, to-port and type, a byte each."""
        self.serial = edges.serial
        """Rises in the order in which a graph's edges were made."""
        self.added = edges.added
        self.removed = (
            edges.removed if np.any(edges.removed < NEVER) else constant_column(NEVER, len(self))
        )
        sizes = np.bincount(graphs, minlength=len(nodes.of_graph))
        self.of_graph = Ragged(offsets_of(sizes), np.arange(len(graphs), dtype=np.int32))

    def __len__(self) -> int:
        return len(self.source)
