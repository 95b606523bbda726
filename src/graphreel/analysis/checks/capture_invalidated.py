"""Captures that a call invalidated, and which call that was."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import (
    call_site_keys,
    function_name,
    later_text,
    result_text,
    stream_text,
    thread_text,
)
from graphreel.analysis.faults.failed_captures import (
    calls_without_graph,
    capture_text,
    captures_of_streams,
    cite_begin,
)
from graphreel.analysis.findings import Evidence, Finding, cite, finding
from graphreel.format.totals import has_failed
from graphreel.model.arrays import NEVER, NONE, group_by, next_in
from graphreel.model.labels import handle_label
from graphreel.model.nodes import successful_rows
from graphreel.model.run import Run
from graphreel.spec.effects import Effect
from graphreel.spec.enums import CAPTURE_MODE, CAPTURE_STATUS, RESULT

_INVALIDATED = RESULT["STREAM_CAPTURE_INVALIDATED"]
_UNJOINED = RESULT["STREAM_CAPTURE_UNJOINED"]
_WRONG_THREAD = RESULT["STREAM_CAPTURE_WRONG_THREAD"]
_ADVICE = {
    "STREAM_CAPTURE_UNSUPPORTED": "move this call before or after the capture",
    "STREAM_CAPTURE_MERGE": "a capture cannot wait for an event of another capture",
    "STREAM_CAPTURE_UNMATCHED": "end the capture on the stream that began it",
    "STREAM_CAPTURE_ISOLATION": "wait for the event before the capture begins, or record it inside",
    "STREAM_CAPTURE_IMPLICIT": "use the capturing stream, or create it as non-blocking: the "
    "default stream waits for every blocking stream",
    "CAPTURED_EVENT": "the host cannot query or wait for an event that a capture recorded",
}
_BREAKING = [RESULT[name] for name in _ADVICE]


class CaptureInvalidations:
    """For each capture, when it was first seen to be invalid and which call made it so, or NONE."""

    def __init__(self, run: Run) -> None:
        calls, captures = run.calls, run.captures
        self.failed = failed = np.flatnonzero(has_failed(calls["result"]))
        notices = failed[calls["result"][failed] == _INVALIDATED]
        notices = np.union1d(
            notices, np.flatnonzero(calls["capture"] == CAPTURE_STATUS["INVALIDATED"])
        )
        self.seen = np.where(captures.result == _INVALIDATED, captures.end, NEVER)
        owners = captures_of_streams(run, notices)
        np.minimum.at(self.seen, owners[owners >= 0], notices[owners >= 0])
        self.seen[np.isin(captures.result, [0, _UNJOINED, _WRONG_THREAD])] = NEVER
        self.culprit = np.full(len(captures), NONE)
        if not len(failed):
            return

        # A capture that made a node after a call was not broken by it.
        last_valid = captures.begin.copy()
        captured = np.flatnonzero(
            (calls["node"] != 0) & (calls["capture"] != 0) & (calls["result"] == 0)
        )
        owners = captures.of_rows(captured)
        np.maximum.at(last_valid, owners[owners >= 0], captured[owners >= 0])
        breaking = failed[np.isin(calls["result"][failed], _BREAKING)]
        plain = failed[calls["result"][failed] != _INVALIDATED]
        until = np.minimum(self.seen, captures.end)
        # Each is better evidence than the one before. Another thread's call may return late.
        for rows, since in (
            (plain, last_valid),
            (breaking, captures.begin),
            (breaking, last_valid),
        ):
            following = next_in(rows, since)
            self.culprit = np.where(following < until, following, self.culprit)
        # A program that gives up at the culprit never ends its capture.
        given_up = (captures.end == NEVER) & (self.seen == NEVER) & np.isin(self.culprit, breaking)
        given_up &= self.culprit > last_valid
        self.culprit[(self.seen == NEVER) & ~given_up] = NONE
        self.seen[given_up] = self.culprit[given_up]


def _subject(run: Run, row: int) -> Iterator[Evidence]:
    """Where the event or executable of the invalidating call came from."""
    calls = run.calls
    if calls.operation(row).has(Effect.STREAM_WAITS_FOR_EVENT | Effect.WAITS_FOR_EVENT):
        records = successful_rows(calls, Effect.RECORDS_EVENT)
        records = records[(records < row) & (calls.at("event", records) == calls.at("event", row))]
        for record in records[-1:].tolist():
            where = "in a capture" if calls.at("capture", record) else "outside the capture"
            event = handle_label(run.trace, "event", calls.at("event", row))
            detail = f"{event} on {stream_text(run, record)}, {where}"
            yield cite(run.trace, "recorded", record, detail)
    elif (executable := calls.at("executable", row)) and run.executables.instantiated[
        executable
    ] >= 0:
        label = f"{handle_label(run.trace, 'executable', executable)}, which that call was given"
        yield cite(run.trace, "made", run.executables.instantiated[executable], label)


def _advice(run: Run, capture: int, row: int) -> str:
    calls, operation = run.calls, run.calls.operation(row)
    result = RESULT.name_of(int(calls["result"][row]))
    if result != "STREAM_CAPTURE_UNSUPPORTED":
        return _ADVICE.get(
            result,
            "fix this call: any call that fails on a capturing stream invalidates the capture",
        )
    if calls.at("thread", row) != run.captures.thread[capture]:
        if (
            operation.name != "synchronize_device"
            and run.captures.mode[capture] == CAPTURE_MODE["GLOBAL"]
        ):
            return "pause that thread during the capture, or capture in thread-local mode"
        return "pause that thread during the capture, or let it wait for its own stream only"
    if operation.has(Effect.SYNCHRONIZES_OR_QUERIES):
        return "captured work does not run, so wait for results or read them after the launch"
    if operation.destroys or operation.frees:
        return (
            "release it before or after the capture; if a finalizer did it, collect garbage first"
        )
    if operation.allocates:
        return "allocate before the capture, or on the stream (cudaMallocAsync, hipMallocAsync)"
    return _ADVICE[result]


def _invalidated(run: Run, capture: int, count: int) -> Finding:
    calls, trace, invalidations = run.calls, run.trace, run.derived(CaptureInvalidations)
    row, end = int(invalidations.culprit[capture]), int(run.captures.end[capture])
    seen, failed = int(invalidations.seen[capture]), invalidations.failed
    failed = failed[(failed >= (row if row >= 0 else seen)) & (failed <= end)]
    repeats = failed[(calls["result"][failed] == _INVALIDATED) & (failed != row)]
    later = later_text(len(repeats) - 1, "call")
    reported = [cite(trace, "reported", at, result_text(run, at) + later) for at in repeats[:1]]
    what = capture_text(run, capture)
    if row < 0:
        message = f"{what} was broken by a call that is not in the trace"
        evidence = [*(reported or [cite(trace, "reported", seen)]), cite_begin(run, capture)]
        advice = (
            "look just before that line, and on other threads, for a call that waits for the GPU"
        )
    else:
        elsewhere = calls.at("thread", row) != run.captures.thread[capture]
        on_thread = f" on {thread_text(run, row)}" if elsewhere else ""
        message = f"{function_name(run, row)}{on_thread} broke {what}"
        cause = cite(trace, "broke it", row, result_text(run, row))
        evidence = [cause, *_subject(run, row), cite_begin(run, capture), *reported]
        advice = _advice(run, capture, row)
    explains = [*calls.at("number", failed), *calls_without_graph(run, end)]
    return finding("capture-invalidated", message, evidence, advice, count=count, explains=explains)


@check("capture-invalidated")
def invalidated_captures(run: Run) -> Iterator[Finding]:
    if not run.captures.result.any():
        return
    invalidations = run.derived(CaptureInvalidations)
    broken = np.flatnonzero(invalidations.seen < NEVER)
    rows = np.where(invalidations.culprit >= 0, invalidations.culprit, invalidations.seen)[broken]
    for group in group_by(rows, call_site_keys(run, rows)):
        yield _invalidated(run, int(broken[group[0]]), len(group))
