"""A trace, and all that follows from its calls."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from graphreel.format.trace import Trace
from graphreel.model.arrays import NEVER
from graphreel.model.captures import Captures
from graphreel.model.contents import Contents
from graphreel.model.edges import Edges
from graphreel.model.executables import Executables, Loads
from graphreel.model.graph import Graph
from graphreel.model.graphs import Graphs
from graphreel.model.labels import handle_label, node_label
from graphreel.model.launches import Launches
from graphreel.model.nodes import Nodes
from graphreel.model.parameters import Attributes, Parameters
from graphreel.model.versions import Versions, filled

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
    def parameters(self) -> Parameters:
        return Parameters(self.calls, self.nodes)

    @cached_property
    def attributes(self) -> Attributes:
        return Attributes(self.calls, self.nodes)

    @cached_property
    def captures(self) -> Captures:
        return Captures(self.calls)

    @cached_property
    def executables(self) -> Executables:
        return Executables(self)

    @cached_property
    def loads(self) -> Loads:
        return Loads(self)

    @cached_property
    def contents(self) -> Contents:
        return Contents(self)

    @cached_property
    def launches(self) -> Launches:
        return Launches(self.calls, self.executables)

    def graph(self, name: int, row: int = _END) -> Graph:
        """A graph after the call at `row`. One that was destroyed stays as it last was."""
        row = min(row, _END)
        return Versions(self, np.array([name]), np.array([row])).at(0, row)

    def executable(self, name: int, row: int = _END) -> Graph:
        """What an executable would run after the call at `row`.

        The edges and the order are those that it was instantiated with. The name, the nodes and
        their numbers are those of the latest graph that it accepted.
        """
        loads, contents, row = self.loads, self.contents, min(row, _END)
        if (held := int(loads.held(name, row))) < 0:
            return self.graph(0)
        entries = contents.at(name, row)
        nodes, holders = contents.node[entries], contents.holder[entries]
        structure = loads.versions.structure(int(loads.base[held]))
        rows = loads.attribute_rows(name, nodes, row)
        return filled(self, structure, nodes, holders, contents.enabled[entries], rows)

    def label(self, kind: str, name: int) -> str:
        """What users see for a handle: `graph 2`, `default stream`, `node 17 (softmax)`."""
        return node_label(self, name) if kind == "node" else handle_label(self.trace, kind, name)
