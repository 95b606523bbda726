"""Every node of every graph."""

import numpy as np

from graphreel.format.calls import DTYPES, Calls
from graphreel.format.ragged import Array, Ragged
from graphreel.format.trace import Trace
from graphreel.model.arrays import (
    NEVER,
    NONE,
    chain_ends,
    find,
    grouped,
    paired,
    pick,
    ranks,
    repeated,
)
from graphreel.spec import OPERATIONS
from graphreel.spec.enums import NODE_KIND

KIND_OF_OPERATION = np.array([NODE_KIND[op.kind] if op.kind else NONE for op in OPERATIONS], "i1")


def succeeded(calls: Calls, *operations: str) -> Array:
    """The rows at which one of the operations succeeded."""
    rows = calls.rows(*operations)
    return np.compress(calls["result"][rows] == 0, rows)


def field_at(calls: Calls, name: str, rows: Array, missing: int = 0) -> Array:
    """A field at each row, with `missing` where the row is NONE."""
    values = np.full(len(rows), missing, DTYPES[name])
    values[rows >= 0] = calls.at(name, rows[rows >= 0])
    return values


def first_rows(names: Array, rows: Array, count: int, missing: int) -> Array:
    """For each name below `count`, the first of its rows, which must rise."""
    first = np.full(count, missing, np.int32)
    first[names[::-1]] = rows[::-1]
    first[0] = missing
    return first


def side_by_side(calls: Calls, rows: Array, name: str, beside: Ragged) -> Array:
    """The items of a list field, cut or filled with zeros to the lengths of other lists."""
    values = np.zeros(len(beside.items), DTYPES[name])
    if calls.has(name):
        lists, owners, places = calls.lists_at(name, rows), beside.owners, ranks(beside.lengths)
        given = places < lists.lengths[owners]
        values[given] = lists.items[(lists.offsets[owners] + places)[given]]
    return values


class Copies:
    """What clones and child nodes copied, of `nodes` or of `graphs`, in the order of the calls."""

    def __init__(self, calls: Calls, what: str) -> None:
        rows = np.flatnonzero(calls.where(lambda op: f"copied_{what}" in op.fields))
        rows = rows[calls["result"][rows] == 0]
        self.row = self.copy = self.original = np.zeros(0, np.int64)
        if len(rows):
            copied = calls.lists_at(f"copied_{what}", rows)
            self.row, self.copy = rows[copied.owners], copied.items
            self.original = side_by_side(calls, rows, f"original_{what}", copied)
        keys = paired(self.row, self.original)
        order = np.argsort(keys)
        self._keys, self._copies = keys[order], self.copy[order]

    def of(self, rows: Array, originals: Array) -> Array:
        """The copy that each call made of each original, or 0."""
        return pick(self._copies, find(self._keys, paired(rows, originals)), 0)


class Nodes:
    """Indexed by a node's name. A name that no call made has graph 0."""

    def __init__(self, trace: Trace) -> None:
        calls, count = trace.calls, len(trace.handles["node"])
        rows = np.flatnonzero(calls.where(lambda op: op.verb in ("run", "add")))
        rows = rows[(calls.at("node", rows) != 0) & (calls["result"][rows] == 0)]
        self.node_copies, self.graph_copies = Copies(calls, "nodes"), Copies(calls, "graphs")
        self.made = first_rows(calls.at("node", rows), rows, count, NONE)
        """The call that added, captured or copied it."""
        self.graph = field_at(calls, "graph", self.made)
        self.origin = np.zeros(count, np.int32)
        """The node that it is a copy of, or 0."""
        self.written = self.made
        """The call that describes it: `made`, or for a copy that of its first original."""
        self.generation = repeated(0, count)
        """How many copies lie between it and its first original."""
        if len(self.node_copies.row):
            self._add_copies()
        self.kind = KIND_OF_OPERATION[field_at(calls, "operation", self.written)]
        """A code of NODE_KIND."""
        self._place_copies()
        destroyed = succeeded(calls, "destroy_node")
        self.removed = repeated(NEVER, count)
        if len(destroyed):
            self.removed = first_rows(calls.at("node", destroyed), destroyed, count, NEVER)

        known = np.flatnonzero(self.graph).astype(np.int32)
        known = known[np.argsort(paired(self.graph[known], self.written[known]), kind="stable")]
        sizes = np.bincount(self.graph[known], minlength=len(trace.handles["graph"]))
        self.of_graph = Ragged.from_lengths(sizes, known)
        """For each graph's name, all the nodes that it ever had, in creation order."""
        self.index = np.full(count, NONE, np.int32)
        """The number that users see. It stays when an earlier node is removed."""
        self.index[known] = ranks(sizes)

    def __len__(self) -> int:
        return len(self.made)

    def _add_copies(self) -> None:
        copies = self.node_copies
        first = first_rows(copies.copy, np.arange(len(copies.copy)), len(self), NONE)
        names = np.flatnonzero((first >= 0) & (self.made < 0))
        self.made[names] = copies.row[first[names]]
        originals = copies.original[first[names]]
        # An original is older than its copy, so no chain of them is a circle.
        older = self.made[originals] < self.made[names]
        self.origin[names] = np.where(older, originals, 0)
        first, steps = chain_ends(np.where(self.origin, self.origin, np.arange(len(self))))
        self.written, self.generation = self.made[first], steps.astype(np.int32)

    def copies_by_generation(self) -> list[Array]:
        """The copies of originals, then the copies of those, and so on."""
        names = np.flatnonzero(self.generation)
        groups = grouped(self.generation[names], 1)
        return [names[groups[generation]] for generation in range(1, len(groups))]

    def _place_copies(self) -> None:
        for names in self.copies_by_generation():
            graphs = self.graph_copies.of(self.made[names], self.graph[self.origin[names]])
            self.graph[names] = np.where(self.kind[names] >= 0, graphs, 0)
