"""Captures that did not give a graph, and the call that is to blame for each."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis import evidence_text
from graphreel.analysis.checks.registry import check
from graphreel.analysis.findings import Evidence, Finding, cite, finding
from graphreel.format.array_types import Array
from graphreel.format.totals import has_failed
from graphreel.model.arrays import NEVER, NONE, Timeline, group_by, take_or
from graphreel.model.happens_before import HappensBefore
from graphreel.model.labels import node_label
from graphreel.model.nodes import successful_rows
from graphreel.model.run import Run
from graphreel.model.stream_order import event_links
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
    "CAPTURED_EVENT": "a captured event is only an edge: the host cannot query it or wait for it",
}
_BREAKING = [RESULT[name] for name in _ADVICE]
_MOST_EXPLAINED = 1000


def _capture_text(run: Run, capture: int) -> str:
    return f"the capture of {run.label('graph', run.captures.graph[capture])}"


def _cite_begin(run: Run, capture: int) -> Evidence:
    row = run.captures.begin[capture]
    mode = CAPTURE_MODE.name_of(int(run.captures.mode[capture])).lower().replace("_", "-")
    where = (
        f"{evidence_text.stream_text(run, row)}, {evidence_text.thread_text(run, row)}, {mode} mode"
    )
    return cite(run.trace, "began", row, where)


class CaptureInvalidations:
    """For each capture, when it was first seen to be invalid and which call made it so, or NONE."""

    def __init__(self, run: Run) -> None:
        calls, captures = run.calls, run.captures
        self.failed = failed = np.flatnonzero(has_failed(calls["result"]))
        signs = failed[calls["result"][failed] == _INVALIDATED]
        signs = np.union1d(signs, np.flatnonzero(calls["capture"] == CAPTURE_STATUS["INVALIDATED"]))
        self.seen = np.where(captures.result == _INVALIDATED, captures.end, NEVER)
        owners = _captures_of_streams(run, signs)
        np.minimum.at(self.seen, owners[owners >= 0], signs[owners >= 0])
        self.seen[np.isin(captures.result, [0, _UNJOINED, _WRONG_THREAD])] = NEVER
        self.culprit = np.full(len(captures), NONE)
        if not len(failed):
            return

        # A capture that made a node after a call was not broken by it.
        sound = captures.begin.copy()
        made = np.flatnonzero(
            (calls["node"] != 0) & (calls["capture"] != 0) & (calls["result"] == 0)
        )
        owners = captures.of_rows(made)
        np.maximum.at(sound, owners[owners >= 0], made[owners >= 0])
        breaking = failed[np.isin(calls["result"][failed], _BREAKING)]
        plain = failed[calls["result"][failed] != _INVALIDATED]
        until = np.minimum(self.seen, captures.end)
        # Each is better evidence than the one before. Another thread's call may return late.
        for rows, since in ((plain, sound), (breaking, captures.begin), (breaking, sound)):
            following = np.append(rows, NEVER)[np.searchsorted(rows, since)]
            self.culprit = np.where(following < until, following, self.culprit)
        # A program that gives up at the culprit never ends its capture.
        given_up = (captures.end == NEVER) & (self.seen == NEVER) & np.isin(self.culprit, breaking)
        given_up &= self.culprit > sound
        self.culprit[(self.seen == NEVER) & ~given_up] = NONE
        self.seen[given_up] = self.culprit[given_up]


def _captures_of_streams(run: Run, rows: Array) -> Array:
    """The capture that each call's stream took part in. An invalid capture hides its graph."""
    captures = run.captures
    entries = np.append(captures.begin, captures.joins.items)
    owners = np.append(np.arange(len(captures)), captures.joins.owners)
    streams = run.calls["stream"]
    found = take_or(owners, Timeline(streams[entries], entries).latest(streams[rows], rows))
    return np.where(rows <= take_or(captures.end, found), found, NONE)


def _subject(run: Run, row: int) -> Iterator[Evidence]:
    """Where the thing came from that the culprit touched."""
    calls, name = run.calls, run.calls.operation(row).name
    if name in ("wait_event", "query_event", "synchronize_event"):
        records = successful_rows(calls, "record_event")
        records = records[(records < row) & (calls.at("event", records) == calls.at("event", row))]
        for record in records[-1:].tolist():
            where = "in a capture" if calls.at("capture", record) else "outside the capture"
            event = run.label("event", calls.at("event", row))
            detail = f"{event} on {evidence_text.stream_text(run, record)}, {where}"
            yield cite(run.trace, "recorded", record, detail)
    elif (executable := calls.at("executable", row)) and run.executables.instantiated[
        executable
    ] >= 0:
        label = f"{run.label('executable', executable)}, which that call names"
        yield cite(run.trace, "made", run.executables.instantiated[executable], label)


def _advice(run: Run, capture: int, row: int) -> str:
    calls, name = run.calls, run.calls.operation(row).name
    result = RESULT.name_of(int(calls["result"][row]))
    if result != "STREAM_CAPTURE_UNSUPPORTED":
        return _ADVICE.get(
            result, "a call that fails on a capturing stream ends the capture: mend it"
        )
    if calls.at("thread", row) != run.captures.thread[capture]:
        if name != "synchronize_device" and run.captures.mode[capture] == CAPTURE_MODE["GLOBAL"]:
            return "hold that thread back during the capture, or capture in thread-local mode"
        return "hold that thread back during the capture, or let it wait for its own stream only"
    if name.startswith(("synchronize", "query")):
        return "captured work does not run, so wait for results or read them after the launch"
    if name.startswith("destroy") or calls.operation(row).frees:
        return (
            "release it before or after the capture; if a finalizer did it, collect garbage first"
        )
    if calls.operation(row).allocates:
        return "allocate before the capture, or on the stream (cudaMallocAsync, hipMallocAsync)"
    return _ADVICE[result]


def _invalidated(run: Run, capture: int, count: int) -> Finding:
    calls, trace, breakages = run.calls, run.trace, run.derived(CaptureInvalidations)
    row, end = int(breakages.culprit[capture]), int(run.captures.end[capture])
    seen, failed = int(breakages.seen[capture]), breakages.failed
    failed = failed[(failed >= (row if row >= 0 else seen)) & (failed <= end)][:_MOST_EXPLAINED]
    echoes = failed[(calls["result"][failed] == _INVALIDATED) & (failed != row)]
    later = evidence_text.later_text(len(echoes) - 1, "call")
    reported = [
        cite(trace, "reported", at, evidence_text.result_text(run, at) + later) for at in echoes[:1]
    ]
    what = _capture_text(run, capture)
    if row < 0:
        message = f"{what} was broken by a call that is not in the trace"
        evidence = [*(reported or [cite(trace, "reported", seen)]), _cite_begin(run, capture)]
        advice = (
            "look just before that line, and on other threads, for a call that waits for the GPU"
        )
    else:
        elsewhere = calls.at("thread", row) != run.captures.thread[capture]
        on_thread = f" on {evidence_text.thread_text(run, row)}" if elsewhere else ""
        message = f"{evidence_text.function_name(run, row)}{on_thread} broke {what}"
        cause = cite(trace, "broke it", row, evidence_text.result_text(run, row))
        evidence = [cause, *_subject(run, row), _cite_begin(run, capture), *reported]
        advice = _advice(run, capture, row)
    explains = [*calls.at("number", failed), *_left_without_graph(run, end)]
    return finding("capture-invalidated", message, evidence, advice, count=count, explains=explains)


def _left_without_graph(run: Run, end: int) -> list[int]:
    """The numbers of the next calls that failed for want of a capture's graph."""
    calls, failed = run.calls, run.derived(CaptureInvalidations).failed
    rows = failed[failed > end][:8]
    rows = rows[calls.mask("instantiate", "update_graph", "destroy_graph", "clone_graph")[rows]]
    numbers: list[int] = calls.at("number", rows[calls.at("graph", rows) == 0]).tolist()
    return numbers


@check("capture-invalidated")
def invalidated_captures(run: Run) -> Iterator[Finding]:
    if not run.captures.result.any():
        return
    breakages = run.derived(CaptureInvalidations)
    broken = np.flatnonzero(breakages.seen < NEVER)
    rows = np.where(breakages.culprit >= 0, breakages.culprit, breakages.seen)[broken]
    for group in group_by(rows, evidence_text.call_site_keys(run, rows)):
        yield _invalidated(run, int(broken[group[0]]), len(group))


def _loose_ends(run: Run, capture: int) -> Iterator[tuple[int, int]]:
    """For each stream whose work the first stream never waited for: its fork and its last node."""
    calls, captures = run.calls, run.captures
    rows = np.arange(captures.begin[capture], captures.end[capture])
    rows = rows[(calls.at("graph", rows) == captures.graph[capture]) & (calls["result"][rows] == 0)]
    records, waits = (rows[calls.mask(name)[rows]] for name in ("record_event", "wait_event"))
    precedence = HappensBefore(event_links(run, records, waits))
    forks = captures.joins[capture]
    streams, nodes = calls.at("stream", forks), rows[calls.at("node", rows) != 0]
    last = Timeline(calls.at("stream", nodes), nodes).latest(streams, captures.end[capture])
    last = take_or(nodes, last)
    joined = precedence.first_after(captures.stream[capture], streams, np.maximum(last, forks))
    loose = np.flatnonzero(joined == NEVER)
    # A stream that did nothing has nothing to wait for, unless there is no better culprit.
    for place in loose[last[loose] >= 0] if np.any(last[loose] >= 0) else loose:
        yield int(forks[place]), int(last[place])


@check("capture-unjoined")
def unjoined_captures(run: Run) -> Iterator[Finding]:
    calls, trace, captures = run.calls, run.trace, run.captures
    unjoined = np.flatnonzero(captures.result == _UNJOINED)
    ends = captures.end[unjoined]
    forks = captures.joins.take(unjoined)
    shapes = np.bincount(forks.owners, calls.at("stack", forks.items), len(unjoined))
    for group in group_by(ends, evidence_text.call_site_keys(run, ends), shapes):
        capture, end = int(unjoined[group[0]]), int(ends[group[0]])
        evidence, streams = [], []
        for fork, last in list(_loose_ends(run, capture))[:4]:
            streams.append(evidence_text.stream_text(run, fork))
            evidence.append(cite(trace, "forked", fork, f"{streams[-1]} entered the capture"))
            if last >= 0:
                node = calls.at("node", last)
                detail = f"{node_label(run, node)}, which nothing waits for"
                evidence.append(cite(trace, "last node", last, detail, node))
        evidence.append(cite(trace, "ended", end, evidence_text.result_text(run, end)))
        who, origin = " and ".join(streams) or "a branch", evidence_text.stream_text(run, end)
        yield finding(
            "capture-unjoined",
            f"{who} never joined {_capture_text(run, capture)}",
            evidence,
            f"record an event on {who} after its last work, and make {origin} wait for it",
            count=len(group),
            explains=[calls.at("number", end), *_left_without_graph(run, end)],
        )


@check("capture-wrong-thread")
def captures_on_wrong_threads(run: Run) -> Iterator[Finding]:
    calls = run.calls
    ends = np.flatnonzero(calls["result"] == _WRONG_THREAD)
    owners = _captures_of_streams(run, ends) if len(ends) else ends
    ends, owners = ends[owners >= 0], owners[owners >= 0]
    for group in group_by(ends, evidence_text.call_site_keys(run, ends)):
        end, capture = int(ends[group[0]]), int(owners[group[0]])
        threads = (
            evidence_text.thread_text(run, run.captures.begin[capture]),
            evidence_text.thread_text(run, end),
        )
        ended = cite(
            run.trace, "ended", end, f"{threads[1]}: {evidence_text.result_text(run, end)}"
        )
        yield finding(
            "capture-wrong-thread",
            f"{_capture_text(run, capture)} began on {threads[0]} and was ended on {threads[1]}",
            [ended, _cite_begin(run, capture)],
            "end it on the thread that began it, or begin it in relaxed mode",
            count=len(group),
            explains=[calls.at("number", end), *_left_without_graph(run, end)],
        )
