"""A trace, and all that follows from its calls."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from graphreel.format.array_types import CallRows, ExecIds
from graphreel.format.trace import Trace
from graphreel.model.arrays import NEVER, index_within
from graphreel.model.captures import Captures
from graphreel.model.exec_nodes import ExecNodeHistory
from graphreel.model.exec_versions import ExecVersions
from graphreel.model.executables import Executables
from graphreel.model.graph import Graph
from graphreel.model.graph_tables import GraphTables
from graphreel.model.graph_versions import GraphVersions
from graphreel.model.launches import Launches
from graphreel.model.work_limits import WorkLimits
from graphreel.spec import VENDORS
from graphreel.spec.releases import named_rules, newest_rules

_Table = TypeVar("_Table")
_END = NEVER - 1


class Run(GraphTables):
    """Each table is built on first use, and kept."""

    def __init__(self, trace: Trace, hip: str | None = None) -> None:
        """`hip` names the release of HIP that predictions follow, such as "6.4"."""
        super().__init__(trace)
        self.predicted_rules = {each: newest_rules(each) for each in VENDORS}
        """For each vendor, the release that predictions follow."""
        self.predicted_rules[self.vendor] = self.rules
        if hip is not None:
            self.predicted_rules["hip"] = named_rules("hip", hip)
        self.limits = WorkLimits()
        self._derived: dict[object, Any] = {}

    def derived(self, build: Callable[["Run"], _Table]) -> _Table:
        """`build(run)`, computed once. Analyses share their tables through this."""
        if build not in self._derived:
            self._derived[build] = build(self)
        table: _Table = self._derived[build]
        return table

    @cached_property
    def captures(self) -> Captures:
        return Captures(self.calls)

    @cached_property
    def executables(self) -> Executables:
        return Executables(self.trace)

    @cached_property
    def exec_versions(self) -> ExecVersions:
        return ExecVersions(self, self.executables)

    @cached_property
    def exec_nodes(self) -> ExecNodeHistory:
        return ExecNodeHistory(self.exec_versions)

    @cached_property
    def launches(self) -> Launches:
        return Launches(self.calls, self.executables)

    def graph(self, graph_id: int, row: int = _END) -> Graph:
        """A graph after the call at `row`. One that was destroyed stays as it last was."""
        rows = np.array([min(row, _END)])
        return GraphVersions(self, np.array([graph_id]), rows).at(np.array([0]), rows)[0]

    def executable(self, exec_id: int, row: int = _END) -> Graph:
        """What an executable graph would run after the call at `row`.

        The edges and the order of the nodes are those that it was instantiated with. The graph's
        id, the nodes and their numbers are those of the latest graph that it accepted.
        """
        if self.exec_versions.current(exec_id, row := min(row, _END)) < 0:
            return self.graph(0)
        return self.executables_at(np.array([exec_id]), np.array([row]))[0]

    def executables_at(self, exec_ids: ExecIds, rows: CallRows) -> list[Graph]:
        """`executable` for each id and row. Each must have been instantiated by then."""
        versions, history = self.exec_versions, self.exec_nodes
        structures = versions.instantiated_version[versions.instantiation[exec_ids]]
        offsets = versions.graph_versions.nodes.offsets
        sizes = offsets[structures + 1] - offsets[structures]
        exec_ids, rows = np.repeat(exec_ids, sizes), np.repeat(rows, sizes)
        entries = history.entries(exec_ids, index_within(sizes), rows)
        nodes, param_rows = history.node[entries], history.param_row[entries]
        rows = versions.attribute_rows(exec_ids, nodes, rows)
        return versions.graph_versions.with_parameters(
            structures, nodes, param_rows, history.enabled[entries], rows
        )


def run_of(graph: Graph) -> Run | None:
    """The run that a graph comes from, if it comes from a trace."""
    return graph.run if isinstance(graph.run, Run) else None


def recorded_release(run: Run) -> str:
    """`CUDA 13.0`."""
    own = (each for each in run.trace.header.runtimes if each.vendor == run.vendor and each.version)
    return next((each.release for each in own), f"an unknown release of {run.vendor.upper()}")
