"""Two traces side by side, call by call."""

from collections.abc import Sequence

import numpy as np

from graphreel.analysis.diff.pair import Pair
from graphreel.analysis.diff.report import fold
from graphreel.analysis.updates.explanation import recorded_result
from graphreel.format.calls import NOT_REPLAYED
from graphreel.model.arrays import NONE, distinct, find, pick
from graphreel.model.run import Run
from graphreel.tui.layout.alignment import interleaved
from graphreel.tui.lines import Line, cell, clipped, inked, line, spread, width_of
from graphreel.tui.marks import DIVERGES
from graphreel.tui.rows.base import Rows
from graphreel.tui.rows.calls import result_ink
from graphreel.tui.words import side_text, work_text


class AlignedRows(Rows):
    def __init__(self, pair: Pair) -> None:
        self.pair, self.runs = pair, (pair.first, pair.second)
        counts = len(pair.first.calls), len(pair.second.calls)
        self.sides = interleaved(counts, pair.rows, pair.other_rows)
        divergences = pair.diff.divergences
        numbers = (
            [each.call or 0 for each in divergences],
            [each.other_call or 0 for each in divergences],
        )
        lines = []
        for run, rows, wanted in zip(self.runs, self.sides, numbers, strict=True):
            own = np.flatnonzero(rows >= 0)
            lines.append(
                pick(
                    own[np.argsort(rows[own])],
                    find(run.calls["number"], np.array(wanted, np.int64)),
                )
            )
        is_extra = (lines[1] >= 0) & (pick(self.sides[0], lines[1]) == NONE)
        self.line_of = np.where(is_extra, lines[1], lines[0]).clip(0)
        """For each divergence."""
        self.diverging = distinct(self.line_of)
        self.causes = fold(pair.diff)
        self._digits = max(len(f"{run.calls['number'].max(initial=0):,}") for run in self.runs)

    def __len__(self) -> int:
        return len(self.sides[0])

    def divergences_at(self, y: int) -> list[int]:
        found: list[int] = np.flatnonzero(self.line_of == y).tolist()
        return found

    def _halves(self, left: Line, middle: Line, right: Line) -> Line:
        half = (self.width - 3) // 2
        return line(cell(left, half), " ", middle, " ", cell(right, half))

    def heading(self) -> Sequence[Line]:
        texts = zip(*map(side_text, self.runs), strict=True)
        return [
            self._halves(line((left, ink)), line(("│", "faint")), line((right, ink)))
            for (left, right), ink in zip(texts, ("heading", "dim"), strict=True)
        ]

    def _side(self, run: Run, row: int, diverges: bool) -> Line:
        if row < 0:
            return []
        calls, half = run.calls, (self.width - 3) // 2
        function, result = (
            run.trace.definitions.symbols[calls["symbol"][row]],
            int(calls["result"][row]),
        )
        name = calls.operation(row).name if "::" in function else function
        work = inked(work_text(run, row), "dim") if calls.operation(row).kind == "kernel" else []
        number = cell((f"{calls['number'][row]:,}", "dim"), self._digits, right=True)
        text = line(
            number, " ", (name, "dim" if result == NOT_REPLAYED else "text"), " " * bool(work), work
        )
        if not result and not diverges:
            return text
        outcome = "skipped" if result == NOT_REPLAYED else recorded_result(run, row)
        room = max(half - width_of(text) - 1, half // 3)
        return spread(
            text, clipped((outcome, result_ink(result) if result else "good"), room), half
        )

    def line(self, y: int) -> Line:
        diverges = bool(find(self.diverging, np.array(y)) >= 0)
        left, right = (
            self._side(run, int(rows[y]), diverges)
            for run, rows in zip(self.runs, self.sides, strict=True)
        )
        return self._halves(left, line((DIVERGES, "error") if diverges else ("│", "faint")), right)
