"""The task that replays a trace's calls."""

import gc
from time import perf_counter_ns

from graphreel.format.array_types import Array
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
from graphreel.replay.worker.exclusions import DEVICE_FAULTS
from graphreel.replay.worker.step_table import StepTable
from graphreel.replay.worker.threads import run_on_recorded_threads

_BLOCK_ROWS = 1 << 16


class _Engine:
    def __init__(self, session: StepTable, folder: WorkerFolder, board: SharedResults) -> None:
        self._session, self._folder, self._board = session, folder, board
        self._reasons: dict[tuple[str, str], int] = {}
        rows = session.attempt.rows
        self.rows = rows[session.steps[rows].astype(bool)]
        self.next_row = len(session.steps)
        # The results of calls that only rebuild are already known, and go here.
        self._spare = SharedResults(len(session.steps))

    def _code(self, skip: Skip) -> int:
        if (key := (skip.kind, skip.text)) not in self._reasons:
            self._reasons[key] = len(self._reasons) + 1
            self._folder.send(SkipReason(skip.kind, skip.text, code=self._reasons[key]))
        return self._reasons[key]

    def _make(self, rows: Array, board: SharedResults) -> bool:
        """Returns False once the device has faulted, after which every call would fail."""
        state, clock = self._board.state.data, perf_counter_ns
        results, ended, reasons = (
            board.columns[name].data for name in ("result", "ended", "reason")
        )
        for row, step in zip(rows.tolist(), self._session.steps[rows].tolist(), strict=True):
            state[ROW] = row
            try:
                results[row] = result = step(row)
            except Skip as skip:
                results[row], reasons[row], result = NOT_REPLAYED, self._code(skip), 0
            ended[row] = clock()
            if result and result in DEVICE_FAULTS:
                self.next_row = max(row + 1, self._session.attempt.resume)
                return False
        return True

    def work(self, start: int, stop: int) -> bool:
        for first in range(start, stop, _BLOCK_ROWS):
            rows = self.rows[first : min(first + _BLOCK_ROWS, stop)]
            if rows[0] < (resume := self._session.attempt.resume):
                if not self._make(rows[rows < resume], self._spare):
                    return False
                rows = rows[rows >= resume]
            if not self._make(rows, self._board):
                return False
        return True


def run(backend: Backend, target: Target, folder: WorkerFolder) -> None:
    gc.disable()
    trace = folder.get_trace()
    board = folder.shared_results(len(trace.calls))
    job, attempt = folder.get("job"), folder.get("attempt")
    assert isinstance(job, ReplayJob) and isinstance(attempt, Attempt)
    wiring = ReplayContext(trace, backend, target, job, folder.send, board.heartbeat, folder.path)
    engine = _Engine(StepTable(wiring, job, attempt, board, folder.send), folder, board)
    run_on_recorded_threads(trace.calls["thread"][engine.rows], backend.enter_thread, engine.work)
    folder.send(Finished(engine.next_row))
