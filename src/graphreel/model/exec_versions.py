"""Which graph each executable graph was given, and which of its nodes went where."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from graphreel.format.array_types import CallRows, Indices, NodeIds
from graphreel.format.ragged import Ragged
from graphreel.model.arrays import (
    NONE,
    Timeline,
    batch_slices,
    factorize,
    hash_rows,
    pack_pair,
    take_or,
)
from graphreel.model.executables import Executables
from graphreel.model.graph import Graph
from graphreel.model.graph_tables import GraphTables
from graphreel.model.graph_versions import GraphVersions
from graphreel.model.pairing import paired_positions
from graphreel.spec.effects import Effect


class ExecVersions:
    """The calls that pass a graph to an executable graph, in order. Each is an *exec version*.

    They are instantiations, whole-graph updates and updates of a child node, refused ones too. An
    executable graph keeps the structure that it was instantiated with: it has one *slot* for each
    node of that graph, and for each node of the graphs inside it.
    """

    def __init__(self, tables: GraphTables, executables: Executables) -> None:
        self.tables, self.executables, calls = tables, executables, tables.calls
        rows = calls.rows(Effect.LOADS_GRAPH, "update_child_node")
        exec_ids = calls.at("executable", rows)
        first = executables.instantiated[exec_ids] == rows
        keep = first | (executables.exist(exec_ids, rows) & ~calls.mask("instantiate")[rows])
        self.row, self.executable, self.is_instantiation = rows[keep], exec_ids[keep], first[keep]
        self.is_whole_graph = ~calls.mask("update_child_node")[self.row]
        self.graph = calls.at("graph", self.row)
        if not self.is_whole_graph.all():
            self.graph = np.where(
                self.is_whole_graph, self.graph, calls.at("source_graph", self.row)
            )
        self.accepted = calls["result"][self.row] == 0
        self.graph_versions = GraphVersions(tables, self.graph, self.row)
        self.graph_version = self.graph_versions.requested
        self.instantiation = np.full(len(executables), NONE)
        """For each executable graph, the exec version that created it."""
        self.instantiation[self.executable[self.is_instantiation]] = np.flatnonzero(
            self.is_instantiation
        )
        self.instantiated_version = self.graph_version[self.instantiation[self.executable]]
        """The graph version that gave the executable graph its structure."""
        self._accepted_whole = np.flatnonzero(self.accepted & self.is_whole_graph)
        self._timeline = Timeline(
            self.executable[self._accepted_whole], self.row[self._accepted_whole]
        )

    def __len__(self) -> int:
        return len(self.row)

    def current(self, executables: ArrayLike, rows: ArrayLike) -> Indices:
        """The last whole-graph version that each executable had accepted by each row, or NONE."""
        return take_or(self._accepted_whole, self._timeline.latest(executables, rows))

    def attribute_rows(self, executables: ArrayLike, nodes: NodeIds, rows: ArrayLike) -> CallRows:
        """The row at which each executable took the attributes of a node that it holds."""
        current = take_or(self.row, self.current(executables, rows))
        # The nodes of an updated child can be younger than the whole graph.
        return np.where(self.tables.nodes.created[nodes] > current, rows, current)

    def next_accepted(self, executables: ArrayLike, rows: ArrayLike) -> Indices:
        """The next whole-graph version that each executable accepts, or NONE."""
        return take_or(self._accepted_whole, self._timeline.next(executables, rows))

    @cached_property
    def child_slot(self) -> Indices:
        """The slot of the child node that a version updates, or NONE."""
        slots, partial = np.full(len(self), NONE), ~self.is_whole_graph
        nodes = self.tables.calls.at("node", self.row[partial])
        slots[partial] = self.graph_versions.positions(self.instantiated_version[partial], nodes)
        return slots

    @cached_property
    def pairings(self) -> tuple[Indices, Ragged]:
        """Each accepted version's index in a list of pairings: a position or NONE for each slot."""
        graphs, versions = self.graph_versions, np.flatnonzero(self.accepted)
        sizes = graphs.nodes.lengths[self.instantiated_version]
        old, new = self.instantiated_version, self.graph_version
        if np.any(old != new):
            old, new = graphs.topology[old], graphs.topology[new]
        same = (old == new) & self.is_whole_graph
        pair = np.where(same, NONE, pack_pair(old, new))
        keys = hash_rows(sizes, pair, self.child_slot, self.is_whole_graph)
        examples, found = factorize(keys[versions])
        lists = [
            np.arange(sizes[version]) if same[version] else self._pair(version, sizes[version])
            for version in versions[examples].tolist()
        ]
        entries = np.full(len(self), NONE)
        entries[versions] = found
        items = np.concatenate([*lists, np.zeros(0, np.int64)])
        return entries, Ragged.from_lengths([len(each) for each in lists], items)

    def updated_graph(self, version: int) -> Graph | None:
        """The structure that a version updates: its executable's, or a child graph's."""
        whole = self.graph_versions.structure(int(self.instantiated_version[version]))
        if self.is_whole_graph[version]:
            return whole
        return whole.body_at(int(self.child_slot[version]))

    def _pair(self, version: int, size: int) -> Indices:
        if (old := self.updated_graph(version)) is None:
            return np.full(size, NONE)
        new = self.graph_versions.structure(int(self.graph_version[version]))
        return paired_positions(old, new, self.tables.rules, size)

    def positions(self, versions: Indices, slots: Indices) -> Indices:
        """Which position of each accepted version's graph went into each slot, or NONE."""
        entries, lists = self.pairings
        positions: Indices = lists.items[lists.offsets[entries[versions]] + slots]
        return positions

    @cached_property
    def _inverse(self) -> Timeline:
        _, lists = self.pairings
        return Timeline(np.where(lists.items >= 0, lists.owners, NONE), np.abs(lists.items))

    def slots(self, versions: Indices, nodes: NodeIds) -> Indices:
        """The slot that each accepted version put each node into, or NONE."""
        entries, lists = self.pairings
        positions = self.graph_versions.positions(self.graph_version[versions], nodes)
        items = self._inverse.latest(entries[versions], positions)
        found = (positions >= 0) & (take_or(lists.items, items) == positions)
        return np.where(found, items - lists.offsets[entries[versions]], NONE)

    @cached_property
    def node_update_slots(self) -> Indices:
        """For each of `executables.updates`: the slot that a per-node update means, or NONE.

        It names a node of the graph that was instantiated, or else of the latest one accepted.
        """
        rows = self.executables.updates
        return np.concatenate(
            [self._slots_of_updates(rows[batch]) for batch in batch_slices(len(rows))]
        )

    def _slots_of_updates(self, rows: CallRows) -> Indices:
        executables, nodes = (self.tables.calls.at(name, rows) for name in ("executable", "node"))
        slots, first = np.full(len(rows), NONE, np.int32), self.instantiation[executables]
        known = np.flatnonzero((first >= 0) & (nodes != 0))
        slots[known] = self.graph_versions.positions(self.graph_version[first[known]], nodes[known])
        rest = known[slots[known] < 0]
        current = self.current(executables[rest], rows[rest])
        if len(rest := rest[current >= 0]):
            slots[rest] = self.slots(current[current >= 0], nodes[rest])
        return slots
