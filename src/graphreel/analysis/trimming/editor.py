"""Takes calls, nodes and edges out of a trace, so that what is left is still a program."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from graphreel.analysis.faults.call_diagnosis import diagnose
from graphreel.analysis.trimming.capture_edges import CapturedCall, capture_edges
from graphreel.analysis.trimming.prerequisites import Prerequisites
from graphreel.format.array_types import (
    CallRows,
    Mask,
)
from graphreel.format.calls import Calls, Column
from graphreel.format.ragged import Ragged
from graphreel.model.arrays import indices_by_key, take_or
from graphreel.model.run import Run
from graphreel.spec import Effect

_EDGE_FIELDS = "node", "graph", "result", "dependents", "edge_data"

Edge = tuple[int, int]
"""The row that lists it, and its index in that row's `dependencies`."""


@dataclass(frozen=True)
class Removal:
    """What is taken out."""

    rows: frozenset[int] = frozenset()
    edges: frozenset[Edge] = frozenset()

    @classmethod
    def union(cls, removals: list["Removal"]) -> "Removal":
        rows = frozenset(row for removal in removals for row in removal.rows)
        return cls(rows, frozenset(edge for removal in removals for edge in removal.edges))


class TraceEditor:
    """A call goes with all that need it. A node's dependents inherit its dependencies."""

    def __init__(self, run: Run) -> None:
        self._run, calls = run, run.calls
        self._dependencies = {
            row: calls.value("dependencies", row)
            for row in np.flatnonzero(calls.lists("dependencies").lengths).tolist()
        }
        self._edge_fields = cache(lambda row: [calls.value(name, row) for name in _EDGE_FIELDS])
        edits = calls.rows(Effect.EDITS_EDGES)
        self._edited = set(calls["graph"][edits].tolist())
        """Graphs with edges that were made apart from their nodes."""
        self._pruned = set(calls["graph"][calls.rows("remove_edges")].tolist())
        """Graphs whose edges cannot be taken out one by one."""
        self._captures: list[tuple[int, list[CapturedCall]]] = []
        links = [run.derived(Prerequisites).of(np.arange(len(calls))), *self._read_captures()]
        links += self._unexplained_failures()
        # Adding an edge twice fails, and so does removing one that is not there.
        edits = edits[np.isin(calls["graph"][edits], [*self._pruned])]
        links += [(edits[:-1], edits[1:]), (edits[1:], edits[:-1])]
        self._dependent, self._needed = map(np.concatenate, zip(*links, strict=True))

    def _read_captures(self) -> Iterator[tuple[CallRows, CallRows]]:
        """A capture whose edges do not follow from its events alone keeps all its events."""
        calls, captures = self._run.calls, self._run.captures
        joining = calls.mask("wait_event") & (calls["graph"] != 0)
        rows = np.flatnonzero((calls["capture"] != 0) | joining)
        members = indices_by_key(captures.of_rows(rows) + 1, len(captures) + 1)
        for capture, begin in enumerate(captures.begin.tolist()):
            own = rows[members[capture + 1]]
            steps, origin = (
                [CapturedCall.at(calls, row) for row in own.tolist()],
                captures.stream[capture],
            )
            replayed = capture_edges(int(origin), steps)
            made = replayed.dependencies.items()
            is_plain = not (
                replayed.outside or calls["result"][own].any() or captures.result[capture]
            )
            is_plain &= not len(calls.lists("edge_data").take(own).items)
            if is_plain and all({*self._dependencies.get(row, ())} == {*now} for row, now in made):
                self._captures.append((int(origin), steps))
            else:
                others = own[(calls["node"][own] == 0) | (captures.result[capture] != 0)]
                yield np.full(len(others), begin), others

    def _unexplained_failures(self) -> Iterator[tuple[CallRows, CallRows]]:
        """Nothing tells which part of its graph made such a call fail, so all of it stays."""
        run, calls = self._run, self._run.calls
        rows = calls.rows("instantiate", Effect.COPIES_GRAPH)
        roots = run.graphs.root[np.maximum(calls["graph"], run.nodes.graph[calls["node"]])]
        for row in rows[calls["result"][rows] != 0].tolist():
            if not diagnose(run, row):
                graph = calls["source_graph"][row] or calls["graph"][row]
                self._pruned.add(int(graph))
                earlier = np.flatnonzero(roots[:row] == run.graphs.root[graph])
                yield np.full(len(earlier), row), earlier

    def needed_by(self, rows: CallRows) -> Mask:
        """A mask of the rows, and of all that cannot go while they stay."""
        mask = np.zeros(len(self._run.calls), bool)
        mask[rows] = True
        while len(more := self._needed[mask[self._dependent] & ~mask[self._needed]]):
            mask[more] = True
        return mask

    def edges(self) -> list[Edge]:
        """Those that the program listed itself. A capture's go with its events."""
        calls = self._run.calls
        listing = calls.where(lambda op: op.verb == "add" or op.name == "add_edges")
        listing &= (calls["result"] == 0) & ~np.isin(calls["graph"], [*self._pruned])
        rows = np.flatnonzero(listing).tolist()
        return [
            (row, index) for row in rows for index in range(len(self._dependencies.get(row, ())))
        ]

    def _remove_dependents(self, removed: Mask) -> tuple[Mask, Mask]:
        """Adds what needs a call that is removed. Returns masks of the lost nodes and graphs."""
        calls, nodes, graphs = self._run.calls, self._run.nodes, self._run.graphs
        lost_nodes, lost_graphs = np.zeros(len(nodes), bool), np.zeros(len(graphs), bool)
        while True:
            count = removed.sum() + lost_nodes.sum() + lost_graphs.sum()
            removed[self._dependent[removed[self._needed]]] = True
            lost_nodes |= take_or(removed, nodes.created, False) | lost_nodes[nodes.cloned_from]
            lost_nodes |= lost_graphs[nodes.graph]
            lost_graphs |= take_or(removed, graphs.created, False) | lost_graphs[graphs.cloned_from]
            removed |= lost_nodes[calls["node"]] | lost_nodes[calls["source_node"]]
            removed |= lost_graphs[calls["graph"]] | lost_graphs[calls["source_graph"]]
            if count == removed.sum() + lost_nodes.sum() + lost_graphs.sum():
                return lost_nodes, lost_graphs

    def _recaptured(self, removed: Mask) -> dict[int, list[int]] | None:
        """The dependencies of captured nodes, or None if a capture would now fail."""
        captured: dict[int, list[int]] = {}
        for origin, steps in self._captures:
            replayed = capture_edges(origin, [step for step in steps if not removed[step.row]])
            if not replayed.joined:
                return None
            removed[replayed.outside] = True
            captured |= replayed.dependencies
        return captured

    def _edge_columns(
        self, lost: Mask, removal: Removal, captured: dict[int, list[int]]
    ) -> dict[str, Column]:
        calls = self._run.calls
        inherited: dict[int, list[int]] = {}
        lists: dict[str, list[list[int]]] = {
            name: [[] for _ in range(len(calls))]
            for name in ("dependencies", "dependents", "edge_data")
        }
        for row in sorted(self._dependencies.keys() | captured.keys()):
            node, graph, result, targets, data = self._edge_fields(row)
            edges: dict[tuple[int, int], int] = {}
            for index, source in enumerate(self._dependencies.get(row, ())):
                target = targets[index] if index < len(targets) else 0
                if (row, index) in removal.edges or lost[target]:
                    continue
                if not lost[source]:
                    edges[source, target] = data[index] if index < len(data) else 0
                elif graph not in self._edited:
                    edges |= {
                        (each, 0): edges.get((each, 0), 0) for each in inherited.get(source, ())
                    }
            if row in captured and {*captured[row]} != {source for source, _ in edges}:
                edges = {(source, 0): 0 for source in captured[row]}
            if result:
                sources = self._dependencies.get(row, [])
            else:
                sources, data = [source for source, _ in edges], [*edges.values()]
                targets = [target for _, target in edges if target]
            inherited[node] = lists["dependencies"][row] = sources
            lists["dependents"][row], lists["edge_data"][row] = targets, data if any(data) else []
        return {
            name: Ragged.from_lists(each, calls.lists(name).items.dtype)
            for name, each in lists.items()
        }

    def _copied(self, what: str, lost: Mask) -> dict[str, Column]:
        copies, originals = (
            self._run.calls.lists(f"{each}_{what}") for each in ("copied", "original")
        )
        if not np.array_equal(copies.offsets, originals.offsets):
            return {}
        kept = ~lost[copies.items]
        lengths = np.bincount(copies.owners[kept], minlength=len(copies))
        return {
            f"copied_{what}": Ragged.from_lengths(lengths, copies.items[kept]),
            f"original_{what}": Ragged.from_lengths(lengths, originals.items[kept]),
        }

    def apply(self, removal: Removal) -> tuple[CallRows, Calls] | None:
        """The rows that are left, and their calls. None if they could not be made."""
        calls, removed = self._run.calls, np.zeros(len(self._run.calls), bool)
        removed[[*removal.rows]] = True
        while True:
            lost_nodes, lost_graphs = self._remove_dependents(removed)
            count = removed.sum()
            if (captured := self._recaptured(removed)) is None:
                return None
            if count == removed.sum():
                break
        columns = self._edge_columns(lost_nodes, removal, captured)
        columns |= self._copied("nodes", lost_nodes) | self._copied("graphs", lost_graphs)
        for name in "error_node", "error_from_node":
            columns[name] = calls[name] * ~lost_nodes[calls[name]]
        edited = calls.replace(**columns)
        removed |= calls.mask("add_edges") & (edited.lists("dependencies").lengths == 0)
        return np.flatnonzero(~removed), edited.take(np.flatnonzero(~removed))
