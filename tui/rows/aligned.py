"""Two traces side by side, call by call."""

from collections.abc import Sequence

import numpy as np

from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.analysis.updates.explanation import recorded_result
from graphreel.format.calls import NOT_REPLAYED
from graphreel.model.arrays import distinct, find_sorted, take_or
from graphreel.model.run import Run
from graphreel.report.calls_text import function_label
from graphreel.report.diff import group_divergences
from graphreel.tui.labels import side_text, work_text
from graphreel.tui.layout.alignment import interleaved
from graphreel.tui.lines import Line, cell, clipped, halves, joined, line, restyled, spread
from graphreel.tui.marks import DIVERGES
from graphreel.tui.rows.base import Rows
from graphreel.tui.rows.calls import result_style


class AlignedRows(Rows):
    def __init__(self, pair: AlignedRuns) -> None:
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
                take_or(
                    own[np.argsort(rows[own])],
                    find_sorted(run.calls["number"], np.array(wanted, np.int64)),
                )
            )
        self.is_paired = (self.sides[1] >= 0) & (pair.partner[self.sides[0]] == self.sides[1])
        is_extra = ~take_or(self.is_paired, lines[1], True)
        self.line_of = np.where(is_extra, lines[1], lines[0]).clip(0)
        """For each divergence."""
        self._order = np.argsort(self.line_of, kind="stable")
        self._sorted = self.line_of[self._order]
        self.diverging = distinct(self.line_of)
        self.causes = group_divergences(pair.diff)
        self._digits = max(len(f"{run.calls['number'].max(initial=0):,}") for run in self.runs)

    def __len__(self) -> int:
        return len(self.sides[0])

    def divergences_at(self, y: int) -> list[int]:
        found: list[int] = self._order[slice(*np.searchsorted(self._sorted, [y, y + 1]))].tolist()
        return found

    def _halves(self, left: Line, middle: Line, right: Line) -> Line:
        return halves(left, middle, right, self.width)

    def heading(self) -> Sequence[Line]:
        texts = zip(*map(side_text, self.runs), strict=True)
        return [
            self._halves(line((left, style)), line(("│", "faint")), line((right, style)))
            for (left, right), style in zip(texts, ("heading", "dim"), strict=True)
        ]

    def _side(self, run: Run, row: int, has_other_result: bool, remark: Line) -> Line:
        if row < 0:
            return []
        calls, half = run.calls, (self.width - 3) // 2
        operation, result = calls.operation(row), int(calls["result"][row])
        name = function_label(run, row), "text"
        if result == NOT_REPLAYED:
            name, remark = (
                (operation.name, "dim"),
                line(("not replayed", "warning" if remark else "dim")),
            )
        elif operation.replay == "setup" and run.trace.header.origin:
            name = operation.name, "dim"
        elif result or has_other_result:
            remark = line((recorded_result(run, row), result_style(result) if result else "good"))
        work = restyled(work_text(run, row), "dim") if operation.kind == "kernel" else []
        number = cell((f"{calls['number'][row]:,}", "dim"), self._digits, right=True)
        return spread(
            joined([number, name, work], " "), clipped(remark, half - self._digits - 8), half
        )

    def line(self, y: int) -> Line:
        rows = [int(side[y]) for side in self.sides]
        kinds = {self.pair.diff.divergences[each].kind for each in self.divergences_at(y)}
        results = {
            recorded_result(run, row) for run, row in zip(self.runs, rows, strict=True) if row >= 0
        }
        differ, remark = (
            bool(kinds) and bool(self.is_paired[y]) and len(results) > 1,
            line((", ".join(sorted(kinds)), "warning")),
        )
        left = self._side(self.runs[0], rows[0], differ, remark if rows[1] < 0 else [])
        right = self._side(self.runs[1], rows[1], differ, remark)
        return self._halves(
            left,
            line((DIVERGES, "error") if kinds else ("│" if self.is_paired[y] else "╎", "faint")),
            right,
        )
