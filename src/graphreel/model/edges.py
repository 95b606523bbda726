"""Every edge of every graph, in the order in which the runtime keeps them."""

from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import Array, CallRows, Indices, NodeIds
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


class _EdgeList(NamedTuple):
    source: NodeIds
    target: NodeIds
    data: Array
    added: CallRows
    serial: Indices
    removed: CallRows

    def take(self, which: Indices) -> "_EdgeList":
        return _EdgeList(*(column[which] for column in self))


def _joined(lists: list[_EdgeList]) -> _EdgeList:
    return (
        lists[0] if len(lists) == 1 else _EdgeList(*map(np.concatenate, zip(*lists, strict=True)))
    )


def _edges_of_calls(calls: Calls, rows: CallRows) -> _EdgeList:
    """The edges that calls name: a new node's, or pairs of nodes."""
    sources = calls.lists_at("dependencies", rows)
    added = np.repeat(rows.astype(np.int32), sources.lengths)
    targets = calls.at("node", added)
    if not targets.all():
        targets = np.where(targets, targets, aligned_items(calls, rows, "dependents", sources))
    data = aligned_items(calls, rows, "edge_data", sources).astype(np.uint32)
    serials, removed = np.arange(len(added), dtype=np.int32), np.full(len(added), NEVER, np.int32)
    return _EdgeList(sources.items, targets, data, added, serials, removed)


def _list_history(added: list[int], removed: list[int]) -> list[tuple[int, int, int, int]]:
    """Each index that an edge had in one node's list: the index, the edge, the start and stop."""
    events = [(row, False, edge) for edge, row in enumerate(added)]
    events += [(row, True, edge) for edge, row in enumerate(removed) if row != NEVER]
    listed: list[int] = []
    since: dict[int, tuple[int, int]] = {}
    history = []
    for row, leaves, edge in sorted(events):
        if not leaves:
            since[edge] = len(listed), row
            listed.append(edge)
            continue
        (index, start), last = since.pop(edge), listed.pop()
        history.append((index, edge, start, row))
        if last != edge:
            history.append((since[last][0], last, since[last][1], row))
            listed[index], since[last] = last, (index, row)
    history += [(index, edge, start, NEVER) for edge, (index, start) in since.items()]
    return sorted(history)


def _with_gaps_filled(edges: _EdgeList, nodes: Nodes) -> _EdgeList:
    """CUDA moves a node's last dependency to the index of one that is removed."""
    targets = distinct(edges.target[edges.removed < nodes.removed[edges.target]])
    if not len(targets):
        return edges
    which = find_sorted(targets, edges.target)
    members, parts = indices_by_key(which + 1, 0), []
    for group in range(1, len(members)):
        own = members[group]
        history = np.array(_list_history(edges.added[own].tolist(), edges.removed[own].tolist()))
        parts.append(np.column_stack([own[history[:, 1]], history[:, 2:]]))
    entries, added, removed = np.concatenate(parts).T
    moved = edges.take(entries)._replace(added=added, removed=removed)
    return _joined([edges.take(which < 0), moved])


class _Removals:
    def __init__(self, trace: Trace, nodes: Nodes) -> None:
        self._nodes, self._fills_gaps = nodes, trace.header.vendor == "cuda"
        edges = _edges_of_calls(trace.calls, successful_rows(trace.calls, "remove_edges"))
        hashes = hash_rows(edges.source, edges.target, edges.data)
        self._hashes, self._rows = distinct(hashes), edges.added
        self._timeline = Timeline(find_sorted(self._hashes, hashes), edges.added)

    def applied(self, edges: _EdgeList) -> _EdgeList:
        """The edges that ever joined two live nodes of one graph, with their lifetimes."""
        nodes = self._nodes
        rows = np.minimum(nodes.removed[edges.source], nodes.removed[edges.target])
        if len(self._rows):
            keys = find_sorted(self._hashes, hash_rows(edges.source, edges.target, edges.data))
            rows = np.minimum(
                rows, take_or(self._rows, self._timeline.next(keys, edges.added), NEVER)
            )
        graphs = nodes.graph[edges.target]
        is_valid = (graphs != 0) & (graphs == nodes.graph[edges.source]) & (edges.added < rows)
        is_valid &= (
            np.maximum(nodes.created[edges.source], nodes.created[edges.target]) <= edges.added
        )
        edges = edges._replace(removed=rows)
        edges = edges if is_valid.all() else edges.take(is_valid)
        return _with_gaps_filled(edges, nodes) if self._fills_gaps else edges


def _with_clones(given: _EdgeList, nodes: Nodes, removals: _Removals) -> _EdgeList:
    depths = nodes.clones_by_depth()
    if not depths:
        return removals.applied(given)
    by_depth = indices_by_key(nodes.clone_depth[given.target], len(depths) + 1)
    lists = [removals.applied(given.take(by_depth[0]))]
    for depth, clones in enumerate(depths, 1):
        previous = lists[-1]
        found = Timeline(previous.target, np.zeros_like(previous.target)).between(
            nodes.cloned_from[clones], 0, 1
        )
        old, targets = previous.take(found.items), clones[found.owners]
        rows = nodes.created[targets]
        new = old._replace(
            source=nodes.node_clones.of(rows, old.source), target=targets, added=rows
        )
        new = new.take((old.added < rows) & (rows < old.removed))
        lists.append(removals.applied(_joined([new, given.take(by_depth[depth])])))
    return _joined(lists)


class Edges:
    """Sorted by graph, then by target in creation order, then as the target lists them.

    An edge that moves within its target's list ends there, and goes on as another entry.
    """

    def __init__(self, trace: Trace, nodes: Nodes) -> None:
        calls = trace.calls
        adds_edges = calls.mask("add_edges") & (calls["result"] == 0)
        adds_edges[nodes.created[(nodes.graph != 0) & (nodes.cloned_from == 0)]] = True
        edges = _with_clones(
            _edges_of_calls(calls, np.flatnonzero(adds_edges)), nodes, _Removals(trace, nodes)
        )
        graphs = nodes.graph[edges.target]
        positions = nodes.of_graph.offsets[graphs] + nodes.number[edges.target]
        if np.any(positions[1:] < positions[:-1]):
            edges = edges.take(np.argsort(positions, kind="stable"))

        self.source, self.target = edges.source, edges.target
        """Node ids. The target depends on the source."""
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
