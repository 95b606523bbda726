"""Whether the run ended in a device fault, a crash or a hang, and which work was running then."""

import signal
from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphreel.format.array_types import CallRows, ExecIds
from graphreel.format.calls import IN_FLIGHT
from graphreel.model.arrays import NONE, Timeline, group_by
from graphreel.model.run import Run
from graphreel.model.stream_order import StreamOrder
from graphreel.spec.effects import Effect
from graphreel.spec.enums import DEVICE_FAULTS, RESULT

_CRASHES = {
    *(signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL),
    *(signal.SIGFPE, signal.SIGTRAP, signal.SIGSYS),
}
_SECOND = 1_000_000_000
_SHORT_QUEUE = 16


@dataclass(frozen=True)
class RunFailure:
    code: Literal["device-fault", "crash", "hang"]
    row: int
    """The call that reported it or never returned, or NONE."""
    unfinished: CallRows
    """The rows of the work that the host had not seen finish."""
    waited: int = 0
    """For how many nanoseconds a hang lasted."""


def _unfinished(run: Run, row: int) -> CallRows:
    return run.derived(StreamOrder).unfinished(row)


def _last_polls(run: Run) -> list[tuple[int, int]]:
    """For each thread that ended in a loop of "not ready": its first call, and how long it ran."""
    calls = run.calls
    is_poll = calls["result"] == RESULT["NOT_READY"]
    if not len(polls := np.flatnonzero(is_poll)):
        return []
    others = np.flatnonzero(~is_poll & (calls["result"] != IN_FLIGHT))
    last_other = np.full(int(calls["thread"].max()) + 1, NONE)
    last_other[calls["thread"][others]] = others
    polls = polls[polls > last_other[calls["thread"][polls]]]
    loops = (polls[group] for group in group_by(polls, calls["thread"][polls]))
    return [(int(loop[0]), int(np.ptp(calls.at("start", loop[[0, -1]])))) for loop in loops]


def _hang_threshold(run: Run, row: int, unfinished: CallRows) -> int:
    """After how long a call counts as hung. This includes the time that a process takes to die."""
    calls, ending, operation = run.calls, run.trace.header.ending, run.calls.operation(row)
    is_stopped = ending.requested or ending.how == "running"
    # Someone who stops a long queue of work, or a slow start, has not shown that it hangs.
    if (
        not operation.has(Effect.SYNCHRONIZES_OR_QUERIES | Effect.MAY_BLOCK)
        or not len(unfinished)
        or (is_stopped and len(unfinished) > _SHORT_QUEUE)
    ):
        return 30 * _SECOND
    if (ending.how, ending.code) == ("signal", signal.SIGABRT):
        return 10 * _SECOND
    alike = (
        (calls["stack"] == calls.at("stack", row))
        & calls.mask(operation.name)
        & (calls["result"] == 0)
    )
    if alike.any():
        return max(2 * _SECOND, 5 * int(calls.at("duration", alike).max()))
    return _SECOND if is_stopped else 3 * _SECOND // 2


def _hang(run: Run, in_flight: CallRows) -> RunFailure | None:
    ending = run.trace.header.ending
    # A watchdog aborts, but no hang ends in any of the other signals.
    is_crash = ending.how == "signal" and ending.code in _CRASHES - {signal.SIGABRT}
    if is_crash or (ending.how, ending.code) == ("exit", 0) or run.trace.header.stopped:
        return None
    waits = [(row, ending.time - int(run.calls.at("start", row))) for row in in_flight.tolist()]
    for row, waited in sorted([*waits, *_last_polls(run)]):
        if waited < _SECOND:
            continue
        unfinished = _unfinished(run, row)
        if waited >= _hang_threshold(run, row, unfinished):
            return RunFailure("hang", row, unfinished, waited)
    return None


def find_failure(run: Run) -> RunFailure | None:
    calls, ending = run.calls, run.trace.header.ending
    failed = np.flatnonzero(calls["result"] > 0)
    if len(faults := failed[np.isin(calls["result"][failed], DEVICE_FAULTS)]):
        return RunFailure("device-fault", int(faults[0]), _unfinished(run, int(faults[0])))
    in_flight = np.flatnonzero(calls["result"] == IN_FLIGHT)
    if hang := _hang(run, in_flight):
        return hang
    if ending.how != "signal" or ending.code not in _CRASHES or ending.requested:
        return None
    row = int(in_flight[-1]) if len(in_flight) else NONE
    seen = not run.trace.header.stopped
    return RunFailure("crash", row, _unfinished(run, len(calls)) if seen else in_flight[:0])


def explained_calls(run: Run, executables: ExecIds, starts: CallRows, stops: CallRows) -> list[int]:
    """The number of the call that the run's failure is blamed on, if these launches explain it.

    They do if one of the executables was launched within its rows, and had not finished by then.
    """
    if not (failure := run.derived(find_failure)):
        return []
    running = Timeline(run.calls.at("executable", failure.unfinished), failure.unfinished)
    blamed = running.index_ranges(executables, starts, stops)[1].any()
    return [int(run.calls.at("number", blamed_row(run, failure)))] if blamed else []


def blamed_row(run: Run, failure: RunFailure) -> int:
    """The call that died, else the last unfinished graph launch, else the last work or call."""
    calls, rows = run.calls, failure.unfinished
    is_wait = failure.row >= 0 and calls.operation(failure.row).has(Effect.SYNCHRONIZES_OR_QUERIES)
    if failure.code == "crash" and failure.row >= 0 and not is_wait:
        return failure.row
    launches = rows[calls.at("executable", rows) != 0]
    for candidates in (launches, rows[calls.at("kernel", rows) != 0], rows):
        if len(candidates):
            return int(candidates[-1])
    return failure.row if failure.row >= 0 else len(calls) - 1
