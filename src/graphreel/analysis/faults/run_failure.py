"""Whether the run came to a bad end, where, and which work was under way then."""

import signal
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.calls import IN_FLIGHT
from graphreel.model.arrays import NONE, distinct
from graphreel.model.run import Run
from graphreel.model.stream_order import StreamOrder
from graphreel.spec.enums import RESULT

# What the GPU reports of work that ran. After one of them, every call fails alike.
_FAULTS = """
    ILLEGAL_ADDRESS LAUNCH_TIMEOUT ASSERT HARDWARE_STACK_ERROR ILLEGAL_INSTRUCTION
    MISALIGNED_ADDRESS INVALID_ADDRESS_SPACE INVALID_PC LAUNCH_FAILED TENSOR_MEMORY_LEAK
    ECC_UNCORRECTABLE NVLINK_UNCORRECTABLE CONTAINED
"""
DEVICE_FAULTS = [RESULT[name] for name in _FAULTS.split()]
_CRASHES = {
    *(signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL),
    *(signal.SIGFPE, signal.SIGTRAP, signal.SIGSYS),
}
_WAITS = "synchronize", "query", "memcpy", "launch", "free"
_SECOND = 1_000_000_000
_MOST_THREADS = 32
_MOST_EXPLAINED = 1000


@dataclass(frozen=True)
class RunFailure:
    code: Literal["device-fault", "crash", "hang"]
    row: int
    """The call that reported it or never returned, or NONE."""
    unfinished: Array
    """The rows of the work that nothing had seen finish."""
    waited: int = 0
    """For how many nanoseconds a hang lasted."""


def _under_way(run: Run, row: int) -> Array:
    return run.derived(StreamOrder).unfinished(row)


def _last_polls(run: Run) -> Iterator[tuple[int, int]]:
    """For each thread that ended in a loop of "not ready": its first call, and how long it ran."""
    calls = run.calls
    is_poll = calls["result"] == RESULT["NOT_READY"]
    for thread in distinct(calls.at("thread", is_poll))[:_MOST_THREADS]:
        own = np.flatnonzero((calls["thread"] == thread) & (calls["result"] != IN_FLIGHT))
        if len(loop := own[own > own[~is_poll[own]].max(initial=NONE)]):
            yield int(loop[0]), int(calls.at("start", loop[-1]) - calls.at("start", loop[0]))


def _patience(run: Run, row: int, under_way: Array) -> int:
    """After how long a call counts as hung. The time includes that which a process takes to die."""
    calls, ending, name = run.calls, run.trace.header.ending, run.calls.operation(row).name
    is_stopped = ending.requested or ending.how == "running"
    # Someone who stops a long queue of work, or a slow start, has not shown that it hangs.
    if not name.startswith(_WAITS) or not len(under_way) or (is_stopped and len(under_way) > 16):
        return 30 * _SECOND
    if (ending.how, ending.code) == ("signal", signal.SIGABRT):
        return 10 * _SECOND
    alike = (calls["stack"] == calls.at("stack", row)) & calls.mask(name) & (calls["result"] == 0)
    if alike.any():
        return max(2 * _SECOND, 5 * int(calls.at("duration", alike).max()))
    return _SECOND if is_stopped else 3 * _SECOND // 2


def _hang(run: Run, in_flight: Array) -> RunFailure | None:
    ending = run.trace.header.ending
    # A watchdog aborts, but no hang ends in any of the other signals.
    is_crash = ending.how == "signal" and ending.code in _CRASHES - {signal.SIGABRT}
    if is_crash or (ending.how, ending.code) == ("exit", 0) or run.trace.header.stopped:
        return None
    rows = in_flight[:_MOST_THREADS].tolist()
    waits = [(row, ending.time - int(run.calls.at("start", row))) for row in rows]
    for row, waited in sorted([*waits, *_last_polls(run)]):
        under_way = _under_way(run, row)
        if waited >= _patience(run, row, under_way):
            return RunFailure("hang", row, under_way, waited)
    return None


def find_failure(run: Run) -> RunFailure | None:
    calls, ending = run.calls, run.trace.header.ending
    failed = np.flatnonzero(calls["result"] > 0)
    if len(faults := failed[np.isin(calls["result"][failed], DEVICE_FAULTS)]):
        return RunFailure("device-fault", int(faults[0]), _under_way(run, int(faults[0])))
    in_flight = np.flatnonzero(calls["result"] == IN_FLIGHT)
    if hang := _hang(run, in_flight):
        return hang
    if ending.how != "signal" or ending.code not in _CRASHES or ending.requested:
        return None
    row = int(in_flight[-1]) if len(in_flight) else NONE
    seen = not run.trace.header.stopped
    return RunFailure("crash", row, _under_way(run, len(calls)) if seen else in_flight[:0])


def explained_calls(run: Run, executables: Array, starts: Array, stops: Array) -> list[int]:
    """The number of the call that the run's failure is blamed on, if these launches explain it.

    They do if one of the executables was launched within its rows, and had not finished by then.
    """
    if not (failure := run.derived(find_failure)):
        return []
    rows = failure.unfinished[run.calls.at("executable", failure.unfinished) != 0][
        -_MOST_EXPLAINED:
    ]
    names = run.calls.at("executable", rows)
    blamed = any(
        np.any((executables == name) & (starts <= row) & (row < stops))
        for name, row in zip(names[::-1].tolist(), rows[::-1].tolist(), strict=True)
    )
    return [int(run.calls.at("number", blamed_row(run, failure)))] if blamed else []


def blamed_row(run: Run, failure: RunFailure) -> int:
    """The call that died, else the last graph launch under way, else the last work or call."""
    calls, rows = run.calls, failure.unfinished
    is_wait = failure.row >= 0 and calls.operation(failure.row).name.startswith(("sync", "query"))
    if failure.code == "crash" and failure.row >= 0 and not is_wait:
        return failure.row
    launches = rows[calls.at("executable", rows) != 0]
    for candidates in (launches, rows[calls.at("kernel", rows) != 0], rows):
        if len(candidates):
            return int(candidates[-1])
    return failure.row if failure.row >= 0 else len(calls) - 1
