"""The tables that describe a trace's graphs. `run.Run` adds executables and launches to them."""

from functools import cached_property

from graphreel.format.trace import Trace
from graphreel.model.edges import Edges
from graphreel.model.graphs import Graphs
from graphreel.model.nodes import Nodes
from graphreel.model.parameters import KernelAttributes, NodeParameters
from graphreel.spec.releases import nearest_rules


class GraphTables:
    """Each table is built on first use, and kept."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.calls = trace.calls
        self.vendor = trace.header.vendor
        versions = (each.version for each in trace.header.runtimes if each.vendor == self.vendor)
        self.rules = nearest_rules(self.vendor, max(versions, default=0))
        """The rules of the runtime release that made the trace."""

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
