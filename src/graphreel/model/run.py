"""A trace, and all that follows from its calls."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.trace import Trace
from graphreel.model.arrays import NEVER, index_within
from graphreel.model.captures import Captures
from graphreel.model.edges import Edges
from graphreel.model.exec_nodes import ExecNodeHistory
from graphreel.model.executables import Executables, ExecVersions
from graphreel.model.graph import Graph
from graphreel.model.graph_versions import GraphVersions
from graphreel.model.graphs import Graphs
from graphreel.model.labels import handle_label, node_label
from graphreel.model.launches import Launches
from graphreel.model.nodes import Nodes
from graphreel.model.parameters import KernelAttributes, NodeParameters

_Part = TypeVar("_Part")
_END = NEVER - 1


class Run:
    """Each part is built on first use, and kept."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.calls = trace.calls
        self.vendor = trace.header.vendor
        self._derived: dict[object, Any] = {}

    def derived(self, build: Callable[["Run"], _Part]) -> _Part:
        """`build(run)`, worked out once. Analyses share their tables through this."""
        if build not in self._derived:
            self._derived[build] = build(self)
        part: _Part = self._derived[build]
        return part

    @cached_property
    def nodes(self) -> Nodes:
        return Nodes(self.trace)

    @cached_property
    def edges(self) -> Edges:
        return Edges(self.trace, self.nodes)

    @cached_property
    def graphs(self) -> Graphs:
        return Graphs(self.trace, self.nodes)

    @cached_property
    def parameters(self) -> NodeParameters:
        return NodeParameters(self.calls, self.nodes)

    @cached_property
    def attributes(self) -> KernelAttributes:
        return KernelAttributes(self.calls, self.nodes)

    @cached_property
    def captures(self) -> Captures:
        return Captures(self.calls)

    @cached_property
    def executables(self) -> Executables:
        return Executables(self)

    @cached_property
    def exec_versions(self) -> ExecVersions:
        return ExecVersions(self)

    @cached_property
    def exec_nodes(self) -> ExecNodeHistory:
        return ExecNodeHistory(self)

    @cached_property
    def launches(self) -> Launches:
        return Launches(self.calls, self.executables)

    def graph(self, name: int, row: int = _END) -> Graph:
        """A graph after the call at `row`. One that was destroyed stays as it last was."""
        rows = np.array([min(row, _END)])
        return GraphVersions(self, np.array([name]), rows).at(np.array([0]), rows)[0]

    def executable(self, name: int, row: int = _END) -> Graph:
        """What an executable would run after the call at `row`.

        The edges and the order are those that it was instantiated with. The name, the nodes and
        their numbers are those of the latest graph that it accepted.
        """
        if self.exec_versions.current(name, row := min(row, _END)) < 0:
            return self.graph(0)
        return self.executables_at(np.array([name]), np.array([row]))[0]

    def executables_at(self, names: Array, rows: Array) -> list[Graph]:
        """`executable` for each name and row. Each must have been made by then."""
        loads, contents = self.exec_versions, self.exec_nodes
        versions = loads.instantiated_version[loads.instantiation[names]]
        sizes = (
            loads.graph_versions.nodes.offsets[versions + 1]
            - loads.graph_versions.nodes.offsets[versions]
        )
        names, rows = np.repeat(names, sizes), np.repeat(rows, sizes)
        entries = contents.entries(names, index_within(sizes), rows)
        nodes, holders = contents.node[entries], contents.param_row[entries]
        rows = loads.attribute_rows(names, nodes, rows)
        return loads.graph_versions.with_parameters(
            versions, nodes, holders, contents.enabled[entries], rows
        )

    def label(self, kind: str, name: int) -> str:
        """What users see for a handle: `graph 2`, `default stream`, `node 17 (softmax)`."""
        return node_label(self, name) if kind == "node" else handle_label(self.trace, kind, name)
