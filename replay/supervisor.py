"""Runs a job to its end, with a new worker after each crash or hang."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from graphreel.errors import GraphreelError
from graphreel.format.array_types import Array
from graphreel.format.calls import IN_FLIGHT, NOT_REPLAYED
from graphreel.format.replayed import (
    MemoryComparison,
    Observation,
    Replayed,
    RuntimeFailure,
    UnreadLaunch,
)
from graphreel.model.run import Run
from graphreel.replay.process import check_soft_gpu, failure_to_start, run_worker
from graphreel.replay.protocol import (
    ROW,
    Attempt,
    Finished,
    Label,
    SkipReason,
    Started,
    WorkerFolder,
)
from graphreel.replay.recovery import rows_after_crash
from graphreel.replay.targets import Target

MAX_WORKERS = 20


@dataclass
class WorkerReports:
    """All that the workers reported."""

    columns: dict[str, Array]
    started: Started | None = None
    labels: dict[str, None] = field(default_factory=dict)
    reasons: list[SkipReason] = field(default_factory=list)
    replayed: Replayed = field(default_factory=Replayed)

    def gather(self, folder: WorkerFolder, resume: int) -> Finished | None:
        finished, codes = None, self.columns["reason"]
        for message in folder.take_messages():
            match message:
                case GraphreelError():
                    raise message
                case Started():
                    self.started = message
                case Label():
                    self.labels[message.text] = None
                case SkipReason(code=0):
                    if not resume:
                        self.reasons.append(message)
                case SkipReason():
                    rows = np.flatnonzero(codes == message.code)
                    self.reasons.append(SkipReason(message.kind, message.text, rows))
                case Observation():
                    self.replayed.observations.append(message)
                case UnreadLaunch():
                    self.replayed.unread.append(message)
                case MemoryComparison():
                    self.replayed.comparisons.append(message)
                case Finished():
                    finished = message
        codes[:] = 0
        return finished


def supervise(
    run: Run, folder: WorkerFolder, target: Target, timeout: float, progress: Callable[[int], None]
) -> WorkerReports:
    count = len(run.calls)
    shared = folder.shared_results(count)
    reports, results = WorkerReports(shared.columns), shared.columns["result"]
    results[:] = NOT_REPLAYED
    attempt = Attempt(np.arange(count))
    for _ in range(MAX_WORKERS):
        folder.put("attempt", attempt)
        worker_exit = run_worker(folder, target, "engine", shared, timeout, progress)
        finished = reports.gather(folder, attempt.resume)
        check_soft_gpu(target, worker_exit)
        row, crashed = int(shared.state[ROW]), attempt.crashed
        if finished:
            resume = finished.next_row
        elif not reports.started:
            raise failure_to_start(target, worker_exit)
        elif row < 0:
            raise GraphreelError(
                f"the runtime failed before the first call ({worker_exit.detail})",
                "If the trace holds kernel code, try --no-memory.",
            )
        else:
            resume, crashed = max(row + 1, attempt.resume), (*crashed, row)
            results[row] = IN_FLIGHT
            number = int(run.calls["number"][row])
            failure = RuntimeFailure(
                number, "hang" if worker_exit.hung else "crash", worker_exit.detail
            )
            reports.replayed.faults.append(failure)
        if resume >= count:
            return reports
        attempt = Attempt(rows_after_crash(run, results, resume), resume, crashed)
    why = f"the runtime had already failed {MAX_WORKERS} times"
    reports.reasons.append(SkipReason("dependent", why, np.arange(attempt.resume, count)))
    return reports
