"""What the checks of captures that gave no graph share."""

import numpy as np

from graphreel.analysis.evidence_text import stream_text, thread_text
from graphreel.analysis.findings import Evidence, cite
from graphreel.format.array_types import CallRows, Indices
from graphreel.format.totals import has_failed
from graphreel.model.arrays import NONE, Timeline, next_in, take_or
from graphreel.model.labels import handle_label
from graphreel.model.run import Run
from graphreel.spec.effects import Effect
from graphreel.spec.enums import CAPTURE_MODE


def capture_text(run: Run, capture: int) -> str:
    return f"the capture of {handle_label(run.trace, 'graph', run.captures.graph[capture])}"


def cite_begin(run: Run, capture: int) -> Evidence:
    row = run.captures.begin[capture]
    mode = CAPTURE_MODE.name_of(int(run.captures.mode[capture])).lower().replace("_", "-")
    where = f"{stream_text(run, row)}, {thread_text(run, row)}, {mode} mode"
    return cite(run.trace, "began", row, where)


def captures_of_streams(run: Run, rows: CallRows) -> Indices:
    """The capture that each call's stream took part in. An invalid capture hides its graph."""
    captures = run.captures
    entries = np.append(captures.begin, captures.joins.items)
    owners = np.append(np.arange(len(captures)), captures.joins.owners)
    streams = run.calls["stream"]
    found = take_or(owners, Timeline(streams[entries], entries).latest(streams[rows], rows))
    return np.where(rows <= take_or(captures.end, found), found, NONE)


def calls_without_graph(run: Run, end: int) -> list[int]:
    """The numbers of the calls that failed because the capture that ended here gave no graph."""
    calls = run.calls
    next_begin = int(next_in(run.captures.begin, np.array(end)))
    rows = np.arange(end + 1, min(next_begin, len(calls)))
    rows = rows[has_failed(calls["result"][rows]) & (calls.at("graph", rows) == 0)]
    takes_graph = calls.where(
        lambda op: op.has(Effect.LOADS_GRAPH | Effect.COPIES_GRAPH) or op.destroys == "graph"
    )
    numbers: list[int] = calls.at("number", rows[takes_graph[rows]]).tolist()
    return numbers
