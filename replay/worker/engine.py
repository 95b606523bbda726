"""The task that replays a trace's calls."""

import gc
from time import perf_counter_ns

from graphreel.format.array_types import CallRows
from graphreel.format.calls import NOT_REPLAYED
from graphreel.replay.backends.base import Backend
from graphreel.replay.protocol import (
    ROW,
    Attempt,
    Finished,
    ReplayJob,
    SharedResults,
    SkipReason,
    WorkerFolder,
)
from graphreel.replay.targets import Target
from graphreel.replay.worker.caller import Skip
from graphreel.replay.worker.context import ReplayContext
from graphreel.replay.worker.step_table import StepTable
from graphreel.replay.worker.threads import run_on_recorded_threads
from graphreel.spec.enums import DEVICE_FAULTS

_BLOCK_ROWS = 1 << 16


class _Engine:
    def __init__(self, table: StepTable, folder: WorkerFolder, shared: SharedResults) -> None:
        self._table, self._folder, self._results = table, folder, shared
        self._reasons: dict[tuple[str, str], int] = {}
        rows = table.attempt.rows
        self.rows = rows[table.steps[rows].astype(bool)]
        self.next_row = len(table.steps)
        # The results of calls that only rebuild are already known, and go here.
        self._discarded = SharedResults(len(table.steps))

    def _reason_code(self, skip: Skip) -> int:
        if (key := (skip.kind, skip.text)) not in self._reasons:
            self._reasons[key] = len(self._reasons) + 1
            self._folder.send(SkipReason(skip.kind, skip.text, code=self._reasons[key]))
        return self._reasons[key]

    def _make_calls(self, rows: CallRows, shared: SharedResults) -> bool:
        """Returns False once the device has faulted, after which every call would fail."""
        state, clock = self._results.state.data, perf_counter_ns
        results, ended, reasons = (
            shared.columns[name].data for name in ("result", "ended", "reason")
        )
        for row, step in zip(rows.tolist(), self._table.steps[rows].tolist(), strict=True):
            state[ROW] = row
            try:
                results[row] = result = step(row)
                has_faulted = result and result in DEVICE_FAULTS
            except Skip as skip:
                results[row], reasons[row] = NOT_REPLAYED, self._reason_code(skip)
                has_faulted = skip.has_faulted
            ended[row] = clock()
            if has_faulted:
                self.next_row = max(row + 1, self._table.attempt.resume)
                return False
        return True

    def run_span(self, start: int, stop: int) -> bool:
        for first in range(start, stop, _BLOCK_ROWS):
            rows = self.rows[first : min(first + _BLOCK_ROWS, stop)]
            if rows[0] < (resume := self._table.attempt.resume):
                if not self._make_calls(rows[rows < resume], self._discarded):
                    return False
                rows = rows[rows >= resume]
            if not self._make_calls(rows, self._results):
                return False
        return True


def run(backend: Backend, target: Target, folder: WorkerFolder) -> None:
    gc.disable()
    trace = folder.get_trace()
    shared = folder.shared_results(len(trace.calls))
    job, attempt = folder.get("job"), folder.get("attempt")
    assert isinstance(job, ReplayJob) and isinstance(attempt, Attempt)
    context = ReplayContext(trace, backend, target, job, folder.send, shared.heartbeat, folder.path)
    engine = _Engine(StepTable(context, job, attempt, shared, folder.send), folder, shared)
    run_on_recorded_threads(
        trace.calls["thread"][engine.rows], backend.enter_thread, engine.run_span
    )
    folder.send(Finished(engine.next_row))
