"""Executable graphs, and the calls that change them."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from graphreel.format.array_types import Array
from graphreel.format.ragged import Ragged
from graphreel.format.totals import is_update
from graphreel.model.arrays import (
    NEVER,
    NONE,
    Timeline,
    batch_slices,
    factorize,
    hash_rows,
    take_or,
)
from graphreel.model.graph import Graph
from graphreel.model.graph_versions import GraphVersions
from graphreel.model.nodes import field_at, first_rows, successful_rows
from graphreel.model.pairing import paired_positions

if TYPE_CHECKING:
    from graphreel.model.run import Run


class Executables:
    """Indexed by an executable's name. One that no call made has graph 0."""

    def __init__(self, run: "Run") -> None:
        calls, count = run.calls, len(run.trace.handles["executable"])
        rows = successful_rows(calls, "instantiate")
        self.instantiated = first_rows(calls.at("executable", rows), rows, count, NONE)
        self.graph = field_at(calls, "graph", self.instantiated)
        """The graph that it was instantiated from."""
        self.flags = field_at(calls, "instantiate_flags", self.instantiated)
        rows = successful_rows(calls, "destroy_executable")
        rows = rows[rows > self.instantiated[calls.at("executable", rows)]]
        self.destroyed = first_rows(calls.at("executable", rows), rows, count, NEVER)
        self.updates = np.flatnonzero(calls.where(is_update))
        """The rows of all the calls that tried to change an executable."""
        names = calls.at("executable", self.updates)
        self.is_accepted = (calls["result"][self.updates] == 0) & self.exist(names, self.updates)
        kept = slice(None) if self.is_accepted.all() else self.is_accepted
        self.accepted, self._names = self.updates[kept], names[kept]

    @cached_property
    def _changes(self) -> Timeline:
        return Timeline(self._names, self.accepted)

    def __len__(self) -> int:
        return len(self.instantiated)

    def exist(self, names: Array, rows: Array) -> Array:
        exist: Array = (self.instantiated[names] >= 0) & (self.instantiated[names] <= rows)
        return exist & (rows < self.destroyed[names])

    def last_changes(self, names: Array, rows: ArrayLike) -> Array:
        """The row of each one's latest accepted update, or else of its instantiation."""
        changes = self._changes.latest(names, rows)
        return np.where(changes >= 0, take_or(self.accepted, changes), self.instantiated[names])


class ExecVersions:
    """The calls that offer an executable a graph, in order.

    They are instantiations, whole-graph updates and updates of a child node, refused ones too. An
    executable keeps the structure that it was instantiated with: one *slot* for each node of that
    version, inner nodes too.
    """

    def __init__(self, run: "Run") -> None:
        self._run = run
        calls, executables = run.calls, run.executables
        rows = calls.rows("instantiate", "update_graph", "update_child_node")
        names = calls.at("executable", rows)
        first = executables.instantiated[names] == rows
        keep = first | (executables.exist(names, rows) & ~calls.mask("instantiate")[rows])
        self.row, self.executable, self.is_instantiation = rows[keep], names[keep], first[keep]
        self.is_whole_graph = ~calls.mask("update_child_node")[self.row]
        self.graph = calls.at("graph", self.row)
        if not self.is_whole_graph.all():
            self.graph = np.where(
                self.is_whole_graph, self.graph, calls.at("source_graph", self.row)
            )
        self.accepted = calls["result"][self.row] == 0
        self.graph_versions = GraphVersions(run, self.graph, self.row)
        self.graph_version = self.graph_versions.requested
        self.instantiation = np.full(len(executables), NONE)
        """For each executable's name, the load that made it."""
        self.instantiation[self.executable[self.is_instantiation]] = np.flatnonzero(
            self.is_instantiation
        )
        self.instantiated_version = self.graph_version[self.instantiation[self.executable]]
        """The version that gave the load's executable its structure."""
        self._held = np.flatnonzero(self.accepted & self.is_whole_graph)
        self._timeline = Timeline(self.executable[self._held], self.row[self._held])

    def __len__(self) -> int:
        return len(self.row)

    def current(self, executables: ArrayLike, rows: ArrayLike) -> Array:
        """The latest whole graph that each executable accepted by each row, as a load, or NONE."""
        return take_or(self._held, self._timeline.latest(executables, rows))

    def attribute_rows(self, executables: ArrayLike, nodes: Array, rows: ArrayLike) -> Array:
        """The row at which each executable took the attributes of a node that it holds."""
        held = take_or(self.row, self.current(executables, rows))
        # The nodes of an updated child can be younger than the whole graph.
        return np.where(self._run.nodes.created[nodes] > held, rows, held)

    def next_accepted(self, executables: ArrayLike, rows: ArrayLike) -> Array:
        """The next whole graph that each executable accepts, as a load, or NONE."""
        return take_or(self._held, self._timeline.next(executables, rows))

    @cached_property
    def child_slot(self) -> Array:
        """The slot of the child node that a load updates, or NONE."""
        slots, partial = np.full(len(self), NONE), ~self.is_whole_graph
        nodes = self._run.calls.at("node", self.row[partial])
        slots[partial] = self.graph_versions.positions(self.instantiated_version[partial], nodes)
        return slots

    @cached_property
    def pairings(self) -> tuple[Array, Ragged]:
        """Each accepted load's entry in a list of pairings: for each slot, a position or NONE."""
        versions, loads = self.graph_versions, np.flatnonzero(self.accepted)
        sizes = versions.nodes.lengths[self.instantiated_version]
        old, new = self.instantiated_version, self.graph_version
        if np.any(old != new):
            old, new = versions.topology[old], versions.topology[new]
        same = (old == new) & self.is_whole_graph
        keys = hash_rows(
            sizes, ~same * (old + 1), ~same * (new + 1), self.child_slot, self.is_whole_graph
        )
        examples, found = factorize(keys[loads])
        lists = [
            np.arange(sizes[load]) if same[load] else self._pair(load, sizes[load])
            for load in loads[examples].tolist()
        ]
        entries = np.full(len(self), NONE)
        entries[loads] = found
        items = np.concatenate([*lists, np.zeros(0, np.int64)])
        return entries, Ragged.from_lengths([len(each) for each in lists], items)

    def updated_graph(self, load: int) -> Graph | None:
        """The structure that a load updates: its executable's, or that of a child graph in it."""
        whole = self.graph_versions.structure(int(self.instantiated_version[load]))
        if self.is_whole_graph[load]:
            return whole
        return whole.body_at(int(self.child_slot[load]))

    def _pair(self, load: int, size: int) -> Array:
        if (old := self.updated_graph(load)) is None:
            return np.full(size, NONE)
        new = self.graph_versions.structure(int(self.graph_version[load]))
        return paired_positions(old, new, self._run.vendor, size)

    def positions(self, loads: Array, slots: Array) -> Array:
        """The position in each accepted load's version that went into each slot, or NONE."""
        entries, lists = self.pairings
        positions: Array = lists.items[lists.offsets[entries[loads]] + slots]
        return positions

    @cached_property
    def _inverse(self) -> Timeline:
        _, lists = self.pairings
        return Timeline(np.where(lists.items >= 0, lists.owners, NONE), np.abs(lists.items))

    def slots(self, loads: Array, nodes: Array) -> Array:
        """The slot that each accepted load put each node into, or NONE."""
        entries, lists = self.pairings
        positions = self.graph_versions.positions(self.graph_version[loads], nodes)
        items = self._inverse.latest(entries[loads], positions)
        found = (positions >= 0) & (take_or(lists.items, items) == positions)
        return np.where(found, items - lists.offsets[entries[loads]], NONE)

    @cached_property
    def node_update_slots(self) -> Array:
        """Beside `executables.updates`: the slot that a per-node update means, or NONE.

        It names a node of the graph that was instantiated, or else of the latest one accepted.
        """
        rows = self._run.executables.updates
        return np.concatenate([self._named_slots(rows[batch]) for batch in batch_slices(len(rows))])

    def _named_slots(self, rows: Array) -> Array:
        executables, nodes = (self._run.calls.at(name, rows) for name in ("executable", "node"))
        slots, first = np.full(len(rows), NONE, np.int32), self.instantiation[executables]
        known = np.flatnonzero((first >= 0) & (nodes != 0))
        slots[known] = self.graph_versions.positions(self.graph_version[first[known]], nodes[known])
        rest = known[slots[known] < 0]
        held = self.current(executables[rest], rows[rest])
        if len(rest := rest[held >= 0]):
            slots[rest] = self.slots(held[held >= 0], nodes[rest])
        return slots
