"""The log of calls."""

from collections.abc import Sequence

import numpy as np

from graphreel.analysis.call_filter import fold_repeats
from graphreel.format.array_types import CallRows, Counts
from graphreel.model.arrays import find_sorted
from graphreel.report.calls_text import result_text
from graphreel.spec.enums import NOT_FAILURES
from graphreel.text import counted, duration_text
from graphreel.tui.labels import clock_text
from graphreel.tui.layout.folded import Folded
from graphreel.tui.lines import Line, cell, joined, line, spread, tail
from graphreel.tui.marks import finding_mark
from graphreel.tui.rows.base import FoldedRows
from graphreel.tui.state import ViewState

_WIDE = 110


def result_style(result: int) -> str:
    return "dim" if result in NOT_FAILURES or result < -1 else "error"


def folded_calls(state: ViewState, rows: CallRows) -> tuple[Folded, Counts]:
    """With each stretch's period."""
    stretches = np.array(list(fold_repeats(state.run, rows)), np.int64).reshape(-1, 3)
    if not len(stretches):
        return Folded.flat(0), np.zeros(1, np.int64)
    starts, _, periods = stretches.T
    return Folded(np.append(starts, len(rows)), periods > 0, periods > 0), periods


class CallListRows(FoldedRows):
    def __init__(self, state: ViewState, rows: CallRows) -> None:
        self.state, self.rows = state, rows
        self.folded, self.periods = Folded.flat(len(rows)), np.zeros(1, np.int64)
        self.matches: CallRows = np.zeros(0, np.int64)
        self._digits = len(f"{state.run.calls['number'][-1]:,}") if len(rows) else 0
        definitions = state.trace.definitions
        self._has_threads = len(definitions.threads) > 1
        own = [len(frame.place) for frame in definitions.frames if frame.own]
        self._location_width = max(own, default=24)
        self._cells: dict[int, tuple[int, int, str, str, str]] = {}

    def row_at(self, entry: int) -> int:
        return int(self.rows[self.folded.indices(entry).start])

    def prepare(self, lines: range, cursor: int) -> bool:
        """Calls are put into words much faster together than one by one."""
        rows = [self.row_at(y) for y in lines]
        if missing := [row for row in rows if row not in self._cells]:
            self._cells |= zip(missing, self.state.call_text.cells(np.array(missing)), strict=True)
        self._cells = {row: self._cells[row] for row in rows}
        return False

    def _start(
        self, number: str, clock: str, thread: str, location: str, style: str = "location"
    ) -> Line:
        width = min(self._location_width, self.width * 3 // 10)
        columns = [
            cell((number, "dim"), max(self._digits, 4), right=True),
            cell((clock, "dim"), 15 if self.width >= _WIDE else 0),
            cell((thread, "dim"), 3 if self._has_threads else 0, right=True),
            cell((tail(location, width), style), width),
        ]
        return line(joined(columns, "  "), "  ")

    def heading(self) -> Sequence[Line]:
        return [
            line("  ", self._start("call", "time", "thr", "source", "dim"), ("function", "dim"))
        ]

    def _fold_line(self, y: int) -> Line:
        indices, calls = self.folded.indices(y), self.state.run.calls
        period, first, last = (
            self.periods[self.folded.stretch(y)],
            *self.rows[[indices[0], indices[-1]]],
        )
        what = "the call above" if period == 1 else f"the {period:,} calls above"
        rounds = counted(len(indices) // period, "more time")
        more = f"  {what}, {rounds}, up to call {calls['number'][last]:,}"
        marked = (
            each[0] for row, each in self.state.findings_by_row.items() if first <= row <= last
        )
        sign = next((finding_mark(each).span for each in marked), " ")
        count = cell(("┋", "strong"), max(self._digits, 4), right=True)
        return line(
            sign, " ", count, (f"  × {len(indices) // period + 1:,}", "heading"), (more, "dim")
        )

    def line(self, y: int) -> Line:
        if self.folded.is_closed(y):
            return self._fold_line(y)
        run, row = self.state.run, self.row_at(y)
        number, thread, location, function, details = self._cells[row]
        findings, result = self.state.findings_by_row.get(row), int(run.calls["result"][row])
        is_match = find_sorted(self.matches, np.array(row)) >= 0
        sign = finding_mark(findings[0]).span if findings else ("»" if is_match else " ", "heading")
        outcome = result_text(result) if result else ""
        text = line(
            *(sign, " ", self._start(f"{number:,}", clock_text(run, row), str(thread), location)),
            (function, "heading" if is_match else "text"),
            ("  " + details.removesuffix(f"= {outcome}"), "dim"),
        )
        took = duration_text(int(run.calls["duration"][row])) if self.width >= _WIDE else ""
        return spread(
            text, (outcome, result_style(result)) if result else (took, "dim"), self.width
        )
