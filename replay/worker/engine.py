"""The task that replays a trace's calls."""

import gc
from time import perf_counter_ns

from graphreel.format.calls import NOT_REPLAYED
from graphreel.format.ragged import Array
from graphreel.replay.backends.base import Backend
from graphreel.replay.job import ROW, Attempt, Board, Finished, Folder, Job, Reason
from graphreel.replay.targets import Target
from graphreel.replay.worker.caller import Skip
from graphreel.replay.worker.exclusions import DEVICE_FAULTS
from graphreel.replay.worker.session import Session
from graphreel.replay.worker.threads import in_turn
from graphreel.replay.worker.wiring import Wiring

_BLOCK_ROWS = 1 << 16


class _Engine:
    def __init__(self, session: Session, folder: Folder, board: Board) -> None:
        self._session, self._folder, self._board = session, folder, board
        self._reasons: dict[tuple[str, str], int] = {}
        rows = session.attempt.rows
        self.rows = rows[session.steps[rows].astype(bool)]
        self.next_row = len(session.steps)
        # The results of calls that only rebuild are already known, and go here.
        self._spare = Board(len(session.steps))

    def _code(self, skip: Skip) -> int:
        if (key := (skip.kind, skip.text)) not in self._reasons:
            self._reasons[key] = len(self._reasons) + 1
            self._folder.send(Reason(skip.kind, skip.text, code=self._reasons[key]))
        return self._reasons[key]

    def _make(self, rows: Array, board: Board) -> bool:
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


def run(backend: Backend, target: Target, folder: Folder) -> None:
    gc.disable()
    trace = folder.get_trace()
    board = folder.board(len(trace.calls))
    job, attempt = folder.get("job"), folder.get("attempt")
    assert isinstance(job, Job) and isinstance(attempt, Attempt)
    wiring = Wiring(trace, backend, target, job, folder.send, board.pulse, folder.path)
    engine = _Engine(Session(wiring, job, attempt, board, folder.send), folder, board)
    in_turn(trace.calls["thread"][engine.rows], backend.enter_thread, engine.work)
    folder.send(Finished(engine.next_row))
