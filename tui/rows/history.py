"""Each executable graph, followed by its updates."""

import numpy as np

from graphreel.analysis.updates.explanation import recorded_result
from graphreel.analysis.updates.history import UpdateHistory
from graphreel.model.arrays import NEVER, differs_from_previous, hash_rows, pack_pair
from graphreel.model.labels import handle_label, node_label
from graphreel.text import counted, shortened
from graphreel.tui.labels import call_label, source_location
from graphreel.tui.layout.folded import Folded
from graphreel.tui.lines import Line, cell, line, spread
from graphreel.tui.marks import finding_mark
from graphreel.tui.rows.base import FoldedRows
from graphreel.tui.state import ViewState

_FEWEST_TO_FOLD = 3
_CASES_EXPLAINED = 100


class HistoryRows(FoldedRows):
    """Updates in a row with one outcome fold into one entry."""

    def __init__(self, state: ViewState) -> None:
        self._state, self._run = state, (run := state.run)
        calls, made, updates = run.calls, run.executables.instantiated, run.executables.updates
        rows = np.concatenate([made[made >= 0], updates])
        order = np.argsort(pack_pair(calls["executable"][rows], rows))
        self.rows, self.is_update = rows[order], order >= len(rows) - len(updates)
        results = calls["result"][self.rows]
        self.refusals = np.flatnonzero(results != 0)
        keys = hash_rows(
            calls["executable"][self.rows],
            self.is_update,
            results,
            calls["update_result"][self.rows],
        )
        starts = differs_from_previous(keys)
        with_findings = np.flatnonzero(np.isin(self.rows, list(state.findings_by_row)))
        starts[with_findings], starts[np.minimum(with_findings + 1, len(starts) - 1)] = True, True
        bounds = np.append(np.flatnonzero(starts), len(rows))
        foldable = np.diff(bounds) >= _FEWEST_TO_FOLD
        self.folded = Folded(bounds, foldable, foldable) if len(rows) else Folded.flat(0)
        self._digits = len(f"{calls['number'].max(initial=0):,}")
        self._reasons: dict[int, str] = {}
        if len(self.refusals):
            history = run.derived(UpdateHistory)
            for fold in history.groups(history.refused, _CASES_EXPLAINED, changes=False):
                reasons = "; ".join(shortened([*map(str, fold.explanation.reasons)], 3))
                self._reasons |= dict.fromkeys(fold.rows.tolist(), reasons)

    def index_of(self, row: int | None) -> int:
        """That of a call, or by default of the first refusal, or else of the first update."""
        if row is not None and len(found := np.flatnonzero(self.rows == row)):
            return int(found[0])
        indices = self.refusals if len(self.refusals) else np.flatnonzero(self.is_update)
        return int(indices[self.rows[indices].argmin()]) if len(indices) else 0

    def _executable_line(self, row: int) -> Line:
        run = self._run
        exec_id = int(run.calls["executable"][row])
        _, launches = run.launches.timeline.index_ranges(exec_id, 0, NEVER)
        made = f"of graph {run.calls['graph'][row]}, {call_label(run, row)}"
        facts = f"  {made}, {counted(int(launches), 'launch')}"
        return spread(
            line((f"executable {exec_id}", "strong"), (facts, "dim")),
            (source_location(run, row), "location"),
            self.width,
        )

    def line(self, y: int) -> Line:
        run, indices = self._run, self.folded.indices(y)
        row, last = int(self.rows[indices[0]]), int(self.rows[indices[-1]])
        if not self.is_update[indices[0]]:
            return self._executable_line(row)
        result, count = (
            int(run.calls["result"][row]),
            (f"{len(indices):,} " if len(indices) > 1 else ""),
        )
        findings = self._state.findings_by_row.get(row)
        start = line(
            (" ✗ ", "error") if result else (" ✓ ", "good"),
            cell((call_label(run, row), "dim"), self._digits + 7),
        )
        tag = (
            (f"{mark.text}  ", mark.style)
            if findings and (mark := finding_mark(findings[0])).text
            else ""
        )
        rest = f"up to {call_label(run, last)} ▸  " if count else ""
        if result:
            outcome = (
                f"{count}{'refused' if result > 0 else 'unanswered'}: {recorded_result(run, row)}  "
            )
            return line(start, (outcome, "error"), tag, (rest, "dim"), self._reasons.get(row, ""))
        node, graph = int(run.calls["node"][row]), int(run.calls["graph"][row])
        what = node_label(run, node) if node else handle_label(run.trace, "graph", graph)
        return line(start, f"{count}accepted  ", tag, (rest or what, "dim"))
