"""Captures in which a forked stream was never joined back."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import call_site_keys, result_text, stream_text
from graphreel.analysis.faults.failed_captures import calls_without_graph, capture_text
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.format.array_types import CallRows
from graphreel.model.arrays import NEVER, Timeline, find_sorted, group_by, take_or
from graphreel.model.happens_before import HappensBefore, OrderLinks
from graphreel.model.labels import node_label
from graphreel.model.run import Run
from graphreel.model.stream_order import event_links
from graphreel.spec.effects import Effect
from graphreel.spec.enums import RESULT
from graphreel.text import counted

_STREAMS_SHOWN = 4


def _unjoined_streams(run: Run, capture: int) -> list[tuple[int, int]]:
    """For each stream that the first stream never waited for: its fork, and its last node's row."""
    calls, captures = run.calls, run.captures
    rows = np.arange(captures.begin[capture], captures.end[capture])
    rows = rows[(calls.at("graph", rows) == captures.graph[capture]) & (calls["result"][rows] == 0)]
    records, waits = (
        rows[calls.mask(effect)[rows]]
        for effect in (Effect.RECORDS_EVENT, Effect.STREAM_WAITS_FOR_EVENT)
    )
    nodes, forks = rows[calls.at("node", rows) != 0], captures.joins[capture]
    links = event_links(run, records, waits), _dependency_links(run, rows, nodes)
    order = HappensBefore(OrderLinks(*map(np.concatenate, zip(*links, strict=True))))
    streams = calls.at("stream", forks)
    last = Timeline(calls.at("stream", nodes), nodes).latest(streams, captures.end[capture])
    last = take_or(nodes, last)
    is_loose = (
        order.first_after(captures.stream[capture], streams, np.maximum(last, forks)) == NEVER
    )
    # A stream that did nothing has nothing to wait for, unless there is no better culprit.
    if np.any(is_loose & (last >= 0)):
        is_loose &= last >= 0
    return list(zip(forks[is_loose].tolist(), last[is_loose].tolist(), strict=True))


def _dependency_links(run: Run, rows: CallRows, nodes: CallRows) -> OrderLinks:
    """The joins that a program makes by hand, with cuStreamUpdateCaptureDependencies."""
    calls = run.calls
    rows = rows[calls.mask("set_capture_dependencies")[rows]]
    dependencies = calls.lists_at("dependencies", rows)
    earlier, later = run.nodes.created[dependencies.items], rows[dependencies.owners]
    is_captured = find_sorted(nodes, earlier) >= 0
    earlier, later = earlier[is_captured], later[is_captured]
    return OrderLinks(calls.at("stream", earlier), earlier, calls.at("stream", later), later)


@check("capture-unjoined")
def unjoined_captures(run: Run) -> Iterator[Finding]:
    calls, trace, captures = run.calls, run.trace, run.captures
    unjoined = np.flatnonzero(captures.result == RESULT["STREAM_CAPTURE_UNJOINED"])
    ends = captures.end[unjoined]
    forks = captures.joins.take(unjoined)
    shapes = np.bincount(forks.owners, calls.at("stack", forks.items), len(unjoined))
    for group in group_by(ends, call_site_keys(run, ends), shapes):
        capture, end = int(unjoined[group[0]]), int(ends[group[0]])
        evidence, streams = [], []
        loose = _unjoined_streams(run, capture)
        for fork, last in loose[:_STREAMS_SHOWN]:
            streams.append(stream_text(run, fork))
            evidence.append(cite(trace, "forked", fork, f"{streams[-1]} entered the capture"))
            if last >= 0:
                node = calls.at("node", last)
                detail = f"{node_label(run, node)}, which nothing waits for"
                evidence.append(cite(trace, "last node", last, detail, node))
        if len(loose) > _STREAMS_SHOWN:
            streams.append(counted(len(loose) - _STREAMS_SHOWN, "more stream"))
        evidence.append(cite(trace, "ended", end, result_text(run, end)))
        who, origin = " and ".join(streams) or "a branch", stream_text(run, end)
        yield finding(
            "capture-unjoined",
            f"{who} never joined {capture_text(run, capture)}",
            evidence,
            f"record an event on {who} after its last work, and make {origin} wait for it",
            count=len(group),
            explains=[calls.at("number", end), *calls_without_graph(run, end)],
        )
