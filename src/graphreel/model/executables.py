"""Executable graphs, and the calls that change them."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from graphreel.format.ragged import Array, Ragged
from graphreel.format.totals import is_update
from graphreel.model.arrays import NEVER, NONE, Timeline, classify, mixed, pick, slices
from graphreel.model.graph import Graph
from graphreel.model.nodes import field_at, first_rows, succeeded
from graphreel.model.pairing import partners
from graphreel.model.versions import Versions

if TYPE_CHECKING:
    from graphreel.model.run import Run


class Executables:
    """Indexed by an executable's name. One that no call made has graph 0."""

    def __init__(self, run: "Run") -> None:
        calls, count = run.calls, len(run.trace.handles["executable"])
        rows = succeeded(calls, "instantiate")
        self.made = first_rows(calls.at("executable", rows), rows, count, NONE)
        self.graph = field_at(calls, "graph", self.made)
        """The graph that it was instantiated from."""
        self.flags = field_at(calls, "instantiate_flags", self.made)
        rows = succeeded(calls, "destroy_executable")
        rows = rows[rows > self.made[calls.at("executable", rows)]]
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
        return len(self.made)

    def exist(self, names: Array, rows: Array) -> Array:
        exist: Array = (self.made[names] >= 0) & (self.made[names] <= rows)
        return exist & (rows < self.destroyed[names])

    def last_changes(self, names: Array, rows: ArrayLike) -> Array:
        """The row of each one's latest accepted update, or else of its instantiation."""
        changes = self._changes.latest(names, rows)
        return np.where(changes >= 0, pick(self.accepted, changes), self.made[names])


class Loads:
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
        first = executables.made[names] == rows
        keep = first | (executables.exist(names, rows) & ~calls.mask("instantiate")[rows])
        self.row, self.executable, self.is_first = rows[keep], names[keep], first[keep]
        self.is_whole = ~calls.mask("update_child_node")[self.row]
        self.graph = calls.at("graph", self.row)
        if not self.is_whole.all():
            self.graph = np.where(self.is_whole, self.graph, calls.at("source_graph", self.row))
        self.accepted = calls["result"][self.row] == 0
        self.versions = Versions(run, self.graph, self.row)
        self.version = self.versions.asked
        self.first = np.full(len(executables), NONE)
        """For each executable's name, the load that made it."""
        self.first[self.executable[self.is_first]] = np.flatnonzero(self.is_first)
        self.base = self.version[self.first[self.executable]]
        """The version that gave the load's executable its structure."""
        self._held = np.flatnonzero(self.accepted & self.is_whole)
        self._timeline = Timeline(self.executable[self._held], self.row[self._held])

    def __len__(self) -> int:
        return len(self.row)

    def held(self, executables: ArrayLike, rows: ArrayLike) -> Array:
        """The latest whole graph that each executable accepted by each row, as a load, or NONE."""
        return pick(self._held, self._timeline.latest(executables, rows))

    def attribute_rows(self, executables: ArrayLike, nodes: Array, rows: ArrayLike) -> Array:
        """The row at which each executable took the attributes of a node that it holds."""
        held = pick(self.row, self.held(executables, rows))
        # The nodes of an updated child can be younger than the whole graph.
        return np.where(self._run.nodes.made[nodes] > held, rows, held)

    def following(self, executables: ArrayLike, rows: ArrayLike) -> Array:
        """The next whole graph that each executable accepts, as a load, or NONE."""
        return pick(self._held, self._timeline.next(executables, rows))

    @cached_property
    def child_slot(self) -> Array:
        """The slot of the child node that a load updates, or NONE."""
        slots, partial = np.full(len(self), NONE), ~self.is_whole
        nodes = self._run.calls.at("node", self.row[partial])
        slots[partial] = self.versions.positions(self.base[partial], nodes)
        return slots

    @cached_property
    def pairings(self) -> tuple[Array, Ragged]:
        """Each accepted load's entry in a list of pairings: for each slot, a position or NONE."""
        versions, loads = self.versions, np.flatnonzero(self.accepted)
        sizes = versions.nodes.lengths[self.base]
        old, new = self.base, self.version
        if np.any(old != new):
            old, new = versions.shape[old], versions.shape[new]
        same = (old == new) & self.is_whole
        keys = mixed(sizes, ~same * (old + 1), ~same * (new + 1), self.child_slot, self.is_whole)
        examples, found = classify(keys[loads])
        lists = [
            np.arange(sizes[load]) if same[load] else self._pair(load, sizes[load])
            for load in loads[examples].tolist()
        ]
        entries = np.full(len(self), NONE)
        entries[loads] = found
        items = np.concatenate([*lists, np.zeros(0, np.int64)])
        return entries, Ragged.from_lengths([len(each) for each in lists], items)

    def target(self, load: int) -> Graph | None:
        """The structure that a load updates: its executable's, or that of a child graph in it."""
        whole = self.versions.structure(int(self.base[load]))
        if self.is_whole[load]:
            return whole
        return whole.body_at(int(self.child_slot[load]))

    def _pair(self, load: int, size: int) -> Array:
        if (old := self.target(load)) is None:
            return np.full(size, NONE)
        new = self.versions.structure(int(self.version[load]))
        return partners(old, new, self._run.vendor, size)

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
        positions = self.versions.positions(self.version[loads], nodes)
        items = self._inverse.latest(entries[loads], positions)
        found = (positions >= 0) & (pick(lists.items, items) == positions)
        return np.where(found, items - lists.offsets[entries[loads]], NONE)

    @cached_property
    def named_slots(self) -> Array:
        """Beside `executables.updates`: the slot that a per-node update means, or NONE.

        It names a node of the graph that was instantiated, or else of the latest one accepted.
        """
        rows = self._run.executables.updates
        return np.concatenate([self._named_slots(rows[batch]) for batch in slices(len(rows))])

    def _named_slots(self, rows: Array) -> Array:
        executables, nodes = (self._run.calls.at(name, rows) for name in ("executable", "node"))
        slots, first = np.full(len(rows), NONE, np.int32), self.first[executables]
        known = np.flatnonzero((first >= 0) & (nodes != 0))
        slots[known] = self.versions.positions(self.version[first[known]], nodes[known])
        rest = known[slots[known] < 0]
        held = self.held(executables[rest], rows[rest])
        if len(rest := rest[held >= 0]):
            slots[rest] = self.slots(held[held >= 0], nodes[rest])
        return slots
