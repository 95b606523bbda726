"""Every node of every graph."""

import numpy as np

from graphreel.format.array_types import Array, CallRows, HandleIds, NodeIds
from graphreel.format.calls import DTYPES, Calls
from graphreel.format.ragged import Ragged
from graphreel.format.trace import Trace
from graphreel.model.arrays import (
    NEVER,
    NONE,
    chain_ends,
    constant_column,
    find_sorted,
    index_within,
    indices_by_key,
    pack_pair,
    take_or,
)
from graphreel.spec import OPERATIONS
from graphreel.spec.effects import Effect
from graphreel.spec.enums import NODE_KIND

KIND_OF_OPERATION = np.array([NODE_KIND[op.kind] if op.kind else NONE for op in OPERATIONS], "i1")


def successful_rows(calls: Calls, *operations: str | Effect) -> CallRows:
    """The rows at which one of the operations succeeded."""
    rows = calls.rows(*operations)
    return np.compress(calls["result"][rows] == 0, rows)


def field_at(calls: Calls, name: str, rows: CallRows, missing: int = 0) -> Array:
    """A field at each row, with `missing` where the row is NONE."""
    values = np.full(len(rows), missing, DTYPES[name])
    values[rows >= 0] = calls.at(name, rows[rows >= 0])
    return values


def first_rows(ids: HandleIds, rows: CallRows, count: int, missing: int) -> CallRows:
    """For each id below `count`, the first of its rows, which must rise."""
    first = np.full(count, missing, np.int32)
    first[ids[::-1]] = rows[::-1]
    first[0] = missing
    return first


def aligned_items(calls: Calls, rows: CallRows, name: str, like: Ragged) -> Array:
    """The items of a list field, cut or padded with zeros to the lengths of other lists."""
    values = np.zeros(len(like.items), DTYPES[name])
    if calls.has(name):
        lists, owners, indices = (
            calls.lists_at(name, rows),
            like.owners,
            index_within(like.lengths),
        )
        given = indices < lists.lengths[owners]
        values[given] = lists.items[(lists.offsets[owners] + indices)[given]]
    return values


class Clones:
    """What clones and child nodes copied, of `nodes` or of `graphs`, in the order of the calls."""

    def __init__(self, calls: Calls, what: str) -> None:
        rows = successful_rows(calls, Effect.COPIES_GRAPH)
        self.row = self.clone = self.original = np.zeros(0, np.int64)
        if len(rows):
            copied = calls.lists_at(f"copied_{what}", rows)
            self.row, self.clone = rows[copied.owners], copied.items
            self.original = aligned_items(calls, rows, f"original_{what}", copied)
        keys = pack_pair(self.row, self.original)
        order = np.argsort(keys)
        self._keys, self._clones = keys[order], self.clone[order]

    def of(self, rows: CallRows, originals: HandleIds) -> HandleIds:
        """The copy that each call made of each original, or 0."""
        return take_or(self._clones, find_sorted(self._keys, pack_pair(rows, originals)), 0)


class Nodes:
    """Indexed by a node's id. A node that no recorded call created has graph 0."""

    def __init__(self, trace: Trace) -> None:
        calls, count = trace.calls, len(trace.handles["node"])
        rows = np.flatnonzero(calls.where(lambda op: op.verb in ("run", "add")))
        rows = rows[(calls.at("node", rows) != 0) & (calls["result"][rows] == 0)]
        self.node_clones, self.graph_clones = Clones(calls, "nodes"), Clones(calls, "graphs")
        self.created = first_rows(calls.at("node", rows), rows, count, NONE)
        """The call that added, captured or copied it."""
        self.graph = field_at(calls, "graph", self.created)
        self.cloned_from = np.zeros(count, np.int32)
        """The node that it is a copy of, or 0."""
        self.first_param_row = self.created
        """The call that describes it: `created`, or for a clone that of its first original."""
        self.clone_depth = constant_column(0, count)
        """How many copies lie between it and its first original."""
        if len(self.node_clones.row):
            self._add_clones()
        self.kind = KIND_OF_OPERATION[field_at(calls, "operation", self.first_param_row)]
        """A code of NODE_KIND."""
        self._assign_clones_to_graphs()
        destroyed = successful_rows(calls, "destroy_node")
        self.removed = constant_column(NEVER, count)
        if len(destroyed):
            self.removed = first_rows(calls.at("node", destroyed), destroyed, count, NEVER)

        known = np.flatnonzero(self.graph).astype(np.int32)
        known = known[
            np.argsort(pack_pair(self.graph[known], self.first_param_row[known]), kind="stable")
        ]
        sizes = np.bincount(self.graph[known], minlength=len(trace.handles["graph"]))
        self.of_graph = Ragged.from_lengths(sizes, known)
        """For each graph, all the nodes that it ever had, in creation order."""
        self.number = np.full(count, NONE, np.int32)
        """The number that users see. It stays when an earlier node is removed."""
        self.number[known] = index_within(sizes)

    def __len__(self) -> int:
        return len(self.created)

    def _add_clones(self) -> None:
        clones = self.node_clones
        first = first_rows(clones.clone, np.arange(len(clones.clone)), len(self), NONE)
        ids = np.flatnonzero((first >= 0) & (self.created < 0))
        self.created[ids] = clones.row[first[ids]]
        originals = clones.original[first[ids]]
        # An original is older than its copy, so no chain of them is a circle.
        older = self.created[originals] < self.created[ids]
        self.cloned_from[ids] = np.where(older, originals, 0)
        first, steps = chain_ends(
            np.where(self.cloned_from, self.cloned_from, np.arange(len(self)))
        )
        self.first_param_row, self.clone_depth = self.created[first], steps.astype(np.int32)

    def clones_by_depth(self) -> list[NodeIds]:
        """The copies of originals, then the copies of those, and so on."""
        ids = np.flatnonzero(self.clone_depth)
        groups = indices_by_key(self.clone_depth[ids], 1)
        return [ids[groups[depth]] for depth in range(1, len(groups))]

    def _assign_clones_to_graphs(self) -> None:
        for ids in self.clones_by_depth():
            graphs = self.graph_clones.of(self.created[ids], self.graph[self.cloned_from[ids]])
            self.graph[ids] = np.where(self.kind[ids] >= 0, graphs, 0)
