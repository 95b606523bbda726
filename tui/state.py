"""What is on show: a run, and the analyses of it that have arrived so far.

The analyses of two traces are imported on first use, which keeps them out of the first paint.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.analysis.diff.divergence import Divergence
from graphreel.analysis.findings import CheckReport, Evidence, Finding
from graphreel.format.fingerprints import has_fingerprints
from graphreel.format.trace import Trace
from graphreel.format.values import has_values
from graphreel.model.run import Run
from graphreel.report.calls_text import CallText
from graphreel.tui.node_values import NodeValues, node_values

if TYPE_CHECKING:
    from graphreel.analysis.compare.results import Comparison


def cites_reference(evidence: Evidence) -> bool:
    """Then its call and its node are not those of the trace on show."""
    return evidence.role in ("eager", "reference")


@dataclass(frozen=True, eq=False)
class ViewState:
    run: Run
    report: CheckReport | None = None
    """None until the checks are done."""
    other: Run | None = None
    """The second trace that the user opened."""
    pair: AlignedRuns | None = None
    reference: Run | None = None
    """If both traces were recorded with --values: the first, while `run` is the second."""
    comparison: "Comparison | None" = None
    check_error: str = ""
    comparing: str = ""
    """What is being done to get a `pair` or a `comparison`."""
    comparison_error: tuple[str, ...] = ()

    @property
    def trace(self) -> Trace:
        return self.run.trace

    @property
    def findings(self) -> list[Finding]:
        if not self.report:
            return []
        return [*(self.comparison.findings if self.comparison else ()), *self.report.findings]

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
            for number in {line.call for line in finding.evidence if not cites_reference(line)}:
                if (row := self.run.calls.row_of(number)) is not None:
                    found.setdefault(row, []).append(finding)
        return found

    @cached_property
    def findings_by_node(self) -> dict[int, list[Finding]]:
        found: dict[int, list[Finding]] = {}
        for finding in self.findings:
            for node in {line.node for line in finding.evidence if not cites_reference(line)} - {0}:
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


def first_state(trace: Trace, other: Trace | None) -> ViewState:
    if other is None:
        return ViewState(Run(trace))
    if has_fingerprints(trace) and has_fingerprints(other):
        from graphreel.analysis.compare.coverage import is_in_reverse

        if is_in_reverse(trace, other):
            trace, other = other, trace
        return ViewState(Run(other), reference=Run(trace), comparing="Comparing…")
    return ViewState(Run(trace), other=Run(other), comparing="Comparing…")


def compare_values(reference: Run, run: Run) -> "Comparison":
    from graphreel.analysis.compare.runs import compare_runs

    return compare_runs(reference, run)


def compare_calls(run: Run, other: Run) -> AlignedRuns:
    from graphreel.analysis.diff.runs import compare_runs

    return compare_runs(run, other)
