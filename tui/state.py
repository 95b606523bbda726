"""What is on show: a run, and the analyses of it that have arrived so far."""

from dataclasses import dataclass
from functools import cached_property

from graphreel.analysis.checks.runner import CheckReport
from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.analysis.diff.divergence import Divergence
from graphreel.analysis.findings import Finding
from graphreel.format.trace import Trace
from graphreel.format.values import has_values
from graphreel.model.run import Run
from graphreel.report.calls_text import CallText
from graphreel.tui.node_values import NodeValues, node_values


@dataclass(frozen=True, eq=False)
class ViewState:
    run: Run
    report: CheckReport | None = None
    """None until the checks are done."""
    other: Run | None = None
    """The second trace that the user opened."""
    pair: AlignedRuns | None = None
    check_error: str = ""
    comparing: str = ""
    """What is being done to get a `pair`."""
    comparison_error: tuple[str, ...] = ()

    @property
    def trace(self) -> Trace:
        return self.run.trace

    @property
    def findings(self) -> list[Finding]:
        return self.report.findings if self.report else []

    @property
    def divergences(self) -> list[Divergence]:
        return self.pair.diff.divergences if self.pair else []

    def values_at(self, row: int, node: int = 0) -> NodeValues | None:
        """Of the launch at the row, or else of the most telling one, if the trace has any."""
        if not has_values(self.trace):
            return None
        every = [
            each for each in node_values(self.run, self.pair) if not node or node in each.steps
        ]
        return min(every, key=lambda each: each.stepped.launch_row != row, default=None)

    @cached_property
    def call_text(self) -> CallText:
        return CallText(self.run)

    @cached_property
    def findings_by_row(self) -> dict[int, list[Finding]]:
        found: dict[int, list[Finding]] = {}
        for finding in self.findings:
            for number in finding.calls:
                if (row := self.run.calls.row_of(number)) is not None:
                    found.setdefault(row, []).append(finding)
        return found

    @cached_property
    def findings_by_node(self) -> dict[int, list[Finding]]:
        found: dict[int, list[Finding]] = {}
        for finding in self.findings:
            for node in {line.node for line in finding.evidence} - {0}:
                found.setdefault(node, []).append(finding)
        return found

    @cached_property
    def divergences_by_node(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for index, divergence in enumerate(self.divergences):
            if node := self.node_of(divergence):
                found.setdefault(node, []).append(index)
        return found

    def node_of(self, divergence: Divergence) -> int:
        """The node that it is about. For a verdict, that is the one that either side blamed."""
        pair, row = self.pair, self.run.calls.row_of(divergence.call or 0)
        if divergence.node or divergence.kind != "verdict" or not pair or row is None:
            return divergence.node
        blamed = [self.run.calls["error_node"][row]]
        if pair.same_ids and pair.partner[row] >= 0:
            blamed.append(pair.second.calls["error_node"][pair.partner[row]])
        graphs = self.run.nodes.graph
        return next((int(node) for node in blamed if node < len(graphs) and graphs[node]), 0)
