"""The buffers that differ between two runs, side by side, from the symptom back to the cause."""

from collections.abc import Sequence

from graphreel.analysis.compare.results import BufferState, Comparison
from graphreel.model.facts import Facts
from graphreel.model.run import Run
from graphreel.tui.labels import work_text
from graphreel.tui.lines import Line, halves, joined, line, spread
from graphreel.tui.marks import DIVERGES
from graphreel.tui.rows.base import Rows

_LINES = 4
"""What the step is; then for each side the work, the tensor and its first values."""


def when_text(state: BufferState) -> str:
    return f"launch {state.launch:,}" if state.launch else f"call {state.call:,}"


def value_spans(state: BufferState, other: BufferState) -> Line:
    """Those that differ from the other side's stand out."""
    others = [*other.first_values, *[""] * len(state.first_values)]
    pairs = zip(state.first_values, others, strict=False)
    return joined(((own, "dim" if own == theirs else "warning") for own, theirs in pairs), "  ")


def step_role(comparison: Comparison, index: int) -> str:
    if index == len(comparison.way_back) - 1:
        return "first difference"
    return "its input" if index else "noticed"


class WayBackRows(Rows):
    def __init__(self, comparison: Comparison, reference: Run, run: Run) -> None:
        self.comparison, self._runs = comparison, (reference, run)

    def __len__(self) -> int:
        return len(self.comparison.way_back)

    @property
    def height(self) -> int:
        return _LINES * len(self)

    def lines_of(self, entry: int) -> range:
        return range(_LINES * entry, _LINES * (entry + 1))

    def entry_at(self, y: int) -> int:
        return y // _LINES

    def heading(self) -> Sequence[Line]:
        names = self.comparison.reference.name, self.comparison.trace.name
        left, right = (
            line((name, "heading"), (f"  {run.trace.path.name}" if run.trace.path else "", "dim"))
            for name, run in zip(names, self._runs, strict=True)
        )
        return [halves(left, ("│", "faint"), right, self.width)]

    def _side(self, part: int, run: Run, state: BufferState, other: BufferState) -> Line:
        half, row = (self.width - 3) // 2, run.calls.row_of(state.call) or 0
        if part == 1:
            node = f"node {run.nodes.number[state.node]} " if state.node else ""
            return spread(line(node, work_text(run, row)), (when_text(state), "dim"), half)
        if part == 2:
            location = state.source.place if state.source else ""
            fits = len(state.tensor) + len(location) < half
            return spread(state.tensor, (location if fits else "", "location"), half)
        return value_spans(state, other)

    def line(self, y: int) -> Line:
        index, part = divmod(y, _LINES)
        step, (reference, run) = self.comparison.way_back[index], self._runs
        if not part:
            role = step_role(self.comparison, index), "note" if index < len(self) - 1 else "error"
            scope = run.derived(Facts).scope_text(run.calls.row_of(step.trace.call) or 0)
            return joined([role, (scope, "module"), (step.difference, "strong")], "  ")
        left = self._side(part, reference, step.reference, step.trace)
        right = self._side(part, run, step.trace, step.reference)
        return halves(left, (DIVERGES, "error") if part == 2 else ("│", "faint"), right, self.width)
