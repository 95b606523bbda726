"""Takes calls, nodes and edges out of a trace, so that what is left is still a program."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from graphreel.analysis.faults.call_diagnosis import diagnose
from graphreel.analysis.trimming.capture_edges import CapturedCall, capture_edges
from graphreel.analysis.trimming.prerequisites import Prerequisites
from graphreel.format.array_types import Array
from graphreel.format.calls import Calls, Column
from graphreel.format.ragged import Ragged
from graphreel.model.arrays import indices_by_key, take_or
from graphreel.model.run import Run

_EDGE_FIELDS = "node", "graph", "result", "dependents", "edge_data"

Edge = tuple[int, int]
"""The row that lists it, and its place in that row's `dependencies`."""


@dataclass(frozen=True)
class Removal:
    """What is taken out."""

    rows: frozenset[int] = frozenset()
    edges: frozenset[Edge] = frozenset()

    @classmethod
    def union(cls, cuts: list["Removal"]) -> "Removal":
        rows = frozenset(row for cut in cuts for row in cut.rows)
        return cls(rows, frozenset(edge for cut in cuts for edge in cut.edges))


class TraceEditor:
    """A call goes with all that need it. A node's dependents inherit its dependencies."""

    def __init__(self, run: Run) -> None:
        self._run, calls = run, run.calls
        self._dependencies = {
            row: calls.value("dependencies", row)
            for row in np.flatnonzero(calls.lists("dependencies").lengths).tolist()
        }
        self._edge_fields = cache(lambda row: [calls.value(name, row) for name in _EDGE_FIELDS])
        edits = calls.rows("add_edges", "remove_edges")
        self._edited = set(calls["graph"][edits].tolist())
        """Graphs with edges that were made apart from their nodes."""
        self._pruned = set(calls["graph"][calls.rows("remove_edges")].tolist())
        """Graphs whose edges cannot be taken out one by one."""
        self._captures: list[tuple[int, list[CapturedCall]]] = []
        ties = [run.derived(Prerequisites).of(np.arange(len(calls))), *self._read_captures()]
        ties += self._unexplained_failures()
        # Adding an edge twice fails, and so does removing one that is not there.
        edits = edits[np.isin(calls["graph"][edits], [*self._pruned])]
        ties += [(edits[:-1], edits[1:]), (edits[1:], edits[:-1])]
        self._dependent, self._needed = map(np.concatenate, zip(*ties, strict=True))

    def _read_captures(self) -> Iterator[tuple[Array, Array]]:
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
            course = capture_edges(int(origin), steps)
            made = course.dependencies.items()
            is_plain = not (
                course.outside or calls["result"][own].any() or captures.result[capture]
            )
            is_plain &= not len(calls.lists("edge_data").take(own).items)
            if is_plain and all({*self._dependencies.get(row, ())} == {*now} for row, now in made):
                self._captures.append((int(origin), steps))
            else:
                others = own[(calls["node"][own] == 0) | (captures.result[capture] != 0)]
                yield np.full(len(others), begin), others

    def _unexplained_failures(self) -> Iterator[tuple[Array, Array]]:
        """Nothing tells which part of its graph made such a call fail, so all of it stays."""
        run, calls = self._run, self._run.calls
        rows = calls.rows("instantiate", "clone_graph", "add_child_node")
        subjects = run.graphs.root[np.maximum(calls["graph"], run.nodes.graph[calls["node"]])]
        for row in rows[calls["result"][rows] != 0].tolist():
            if not diagnose(run, row):
                graph = calls["source_graph"][row] or calls["graph"][row]
                self._pruned.add(int(graph))
                earlier = np.flatnonzero(subjects[:row] == run.graphs.root[graph])
                yield np.full(len(earlier), row), earlier

    def needed_by(self, rows: Array) -> Array:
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
        return [(row, at) for row in rows for at in range(len(self._dependencies.get(row, ())))]

    def _remove_dependents(self, gone: Array) -> tuple[Array, Array]:
        """Adds what needs a call that is gone. Returns masks of the lost nodes and graphs."""
        calls, nodes, graphs = self._run.calls, self._run.nodes, self._run.graphs
        lost_nodes, lost_graphs = np.zeros(len(nodes), bool), np.zeros(len(graphs), bool)
        while True:
            count = gone.sum() + lost_nodes.sum() + lost_graphs.sum()
            gone[self._dependent[gone[self._needed]]] = True
            lost_nodes |= take_or(gone, nodes.created, False) | lost_nodes[nodes.cloned_from]
            lost_nodes |= lost_graphs[nodes.graph]
            lost_graphs |= take_or(gone, graphs.created, False) | lost_graphs[graphs.cloned_from]
            gone |= lost_nodes[calls["node"]] | lost_nodes[calls["source_node"]]
            gone |= lost_graphs[calls["graph"]] | lost_graphs[calls["source_graph"]]
            if count == gone.sum() + lost_nodes.sum() + lost_graphs.sum():
                return lost_nodes, lost_graphs

    def _recaptured(self, gone: Array) -> dict[int, list[int]] | None:
        """The dependencies of captured nodes, or None if a capture would now fail."""
        captured: dict[int, list[int]] = {}
        for origin, steps in self._captures:
            course = capture_edges(origin, [step for step in steps if not gone[step.row]])
            if not course.joined:
                return None
            gone[course.outside] = True
            captured |= course.dependencies
        return captured

    def _rewired(
        self, lost: Array, cut: Removal, captured: dict[int, list[int]]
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
            for at, source in enumerate(self._dependencies.get(row, ())):
                target = targets[at] if at < len(targets) else 0
                if (row, at) in cut.edges or lost[target]:
                    continue
                if not lost[source]:
                    edges[source, target] = data[at] if at < len(data) else 0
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
            lists["dependents"][row], lists["edge_data"][row] = targets, data * any(data)
        return {
            name: Ragged.from_lists(each, calls.lists(name).items.dtype)
            for name, each in lists.items()
        }

    def _copied(self, what: str, lost: Array) -> dict[str, Column]:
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

    def apply(self, cut: Removal) -> tuple[Array, Calls] | None:
        """The rows that are left, and their calls. None if they could not be made."""
        calls, gone = self._run.calls, np.zeros(len(self._run.calls), bool)
        gone[[*cut.rows]] = True
        while True:
            lost_nodes, lost_graphs = self._remove_dependents(gone)
            count = gone.sum()
            if (captured := self._recaptured(gone)) is None:
                return None
            if count == gone.sum():
                break
        columns = self._rewired(lost_nodes, cut, captured)
        columns |= self._copied("nodes", lost_nodes) | self._copied("graphs", lost_graphs)
        for name in "error_node", "error_from_node":
            columns[name] = calls[name] * ~lost_nodes[calls[name]]
        edited = calls.replace(**columns)
        gone |= calls.mask("add_edges") & (edited.lists("dependencies").lengths == 0)
        return np.flatnonzero(~gone), edited.take(np.flatnonzero(~gone))
