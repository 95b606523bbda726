"""Captures that were ended on another thread than the one that began them."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import call_site_keys, result_text, thread_text
from graphreel.analysis.faults.failed_captures import (
    calls_without_graph,
    capture_text,
    captures_of_streams,
    cite_begin,
)
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.model.arrays import group_by
from graphreel.model.run import Run
from graphreel.spec.enums import RESULT


@check("capture-wrong-thread")
def captures_on_wrong_threads(run: Run) -> Iterator[Finding]:
    calls = run.calls
    ends = np.flatnonzero(calls["result"] == RESULT["STREAM_CAPTURE_WRONG_THREAD"])
    owners = captures_of_streams(run, ends) if len(ends) else ends
    ends, owners = ends[owners >= 0], owners[owners >= 0]
    for group in group_by(ends, call_site_keys(run, ends)):
        end, capture = int(ends[group[0]]), int(owners[group[0]])
        threads = (thread_text(run, run.captures.begin[capture]), thread_text(run, end))
        ended = cite(run.trace, "ended", end, f"{threads[1]}: {result_text(run, end)}")
        yield finding(
            "capture-wrong-thread",
            f"{capture_text(run, capture)} began on {threads[0]} and was ended on {threads[1]}",
            [ended, cite_begin(run, capture)],
            "end it on the thread that began it, or begin it in relaxed mode",
            count=len(group),
            explains=[calls.at("number", end), *calls_without_graph(run, end)],
        )
