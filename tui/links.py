"""Where a link leads, and what back and forward return to. Calls are rows of the first trace."""

from dataclasses import dataclass
from typing import Literal

from graphreel.model.arrays import NEVER
from graphreel.model.run import Run
from graphreel.spec import Vendor
from graphreel.spec.effects import Effect

END = NEVER - 1


@dataclass(frozen=True)
class AtOverview:
    item: int = 0


@dataclass(frozen=True)
class AtGraph:
    kind: Literal["graph", "executable"] = "graph"
    id: int = 0
    """0 leaves the choice to the view."""
    row: int = END
    node: int = 0


@dataclass(frozen=True)
class AtUpdate:
    row: int | None = None
    comparing: bool = False


@dataclass(frozen=True)
class AtDivergence:
    index: int | None = None
    """In the diff's list."""
    line: int | None = None
    """In the list of aligned calls."""


@dataclass(frozen=True)
class AtCall:
    row: int | None = None


@dataclass(frozen=True)
class AtAllocation:
    index: int | None = None


@dataclass(frozen=True)
class AtProfile:
    entry: int | None = None


@dataclass(frozen=True)
class ReplayOn:
    """Leads to the divergences of a replay that has yet to be made."""

    vendor: Vendor
    device: int | str | None = None


@dataclass(frozen=True)
class ShowElements:
    """Leads to the values after a node, in the launch at a row."""

    node: int
    row: int


Link = (
    AtOverview
    | AtGraph
    | AtUpdate
    | AtDivergence
    | AtCall
    | AtAllocation
    | AtProfile
    | ReplayOn
    | ShowElements
)


def node_link(run: Run, node: int, row: int | None = None) -> AtGraph | None:
    """A node as the call at `row` met it: in the executable that it used, or else in its graph."""
    if not (graph := int(run.nodes.graph[node])):
        return None
    root = int(run.graphs.root[graph])
    if row is not None and (executable := int(run.calls["executable"][row])):
        held = int(run.exec_versions.current(executable, row))
        if held >= 0 and run.exec_versions.graph[held] == root:
            return AtGraph("executable", executable, row, node)
    last = min(int(run.nodes.removed[node]), int(run.graphs.released[graph])) - 1
    param_rows = run.parameters.param_rows
    # A graph is best seen whole, unless the node was to change.
    if (
        row is None
        or row < run.nodes.created[node]
        or param_rows(node, row) == param_rows(node, last)
    ):
        row = last
    return AtGraph("graph", root, min(row, last), node)


def call_link(run: Run, row: int) -> Link | None:
    """What a call made or used."""
    calls, operation = run.calls, run.calls.operation(row)
    if row in run.executables.updates:
        return AtUpdate(row)
    if link := node_link(run, int(calls["node"][row]), row):
        return link
    if (executable := int(calls["executable"][row])) and run.executables.instantiated[
        executable
    ] >= 0:
        return AtGraph("executable", executable, row)
    if graph := int(calls["graph"][row]):
        is_start = operation.has(Effect.CREATES_GRAPH) and not operation.has(Effect.COPIES_GRAPH)
        return AtGraph("graph", graph, END if is_start else row)
    return None
