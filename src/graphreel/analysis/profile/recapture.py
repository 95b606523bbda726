"""How often each line captured, what that cost the host, and what differed each time."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from graphreel.analysis.profile.capture_changes import CHANGES, CaptureChanges
from graphreel.analysis.profile.results import (
    CaptureCost,
    CaptureLine,
    SkippedCapture,
)
from graphreel.analysis.profile.totals import call_number, totals_by
from graphreel.format.array_types import Nanoseconds
from graphreel.model.arrays import (
    NEVER,
    NONE,
    Timeline,
    indices_by_key,
)
from graphreel.model.framework_captures import FrameworkCaptures
from graphreel.model.labels import location_label
from graphreel.model.run import Run

DETAILS_OF_A_KIND = 30
_TRACEBACK_FRAME = re.compile(r'File "(?:[^"\n]*/)?([^"/\n]*)", line (\d+), in .*')
_SEPARATORS = ": \n"


def _host_times(run: Run) -> Nanoseconds:
    calls, captures, versions = run.calls, run.captures, run.exec_versions
    ends = np.where(captures.end == NEVER, captures.begin, captures.end)
    times = calls.at("start", ends) + calls.at("duration", ends) - calls.at("start", captures.begin)
    owners = Timeline(captures.graph, captures.begin).latest(versions.graph, versions.row)
    loading = calls.at("duration", versions.row[owners != NONE])
    total: Nanoseconds = times + np.bincount(owners[owners != NONE], loading, len(captures))
    return total.clip(0, 1 << 60).astype(np.int64)


def capture_lines(run: Run) -> Iterator[CaptureLine]:
    if not len(captures := run.captures):
        return
    changes, times = CaptureChanges(run), _host_times(run)
    reasons, groups = run.derived(FrameworkCaptures).reasons, totals_by(changes.lines, times)
    members = indices_by_key(groups.group_of, 0)
    for group, first in enumerate(groups.first.tolist()):
        own, seen, costs = members[group], Counter[int](), []
        numbers = run.calls["number"][captures.begin[own]]
        columns = own, numbers, captures.graph[own], times[own], changes.changed[own]
        for capture, call, graph, time, change in zip(*(c.tolist() for c in columns), strict=True):
            seen[change] += 1
            detail = changes.detail(capture) if seen[change] <= DETAILS_OF_A_KIND else None
            reason = reasons[capture] or None
            costs.append(CaptureCost(call, graph, time, CHANGES[change], detail, reason))
        source = run.trace.source(int(captures.begin[first]))
        yield CaptureLine(source, len(costs), int(groups.total[group]), costs)


def _one_line(reason: str) -> str:
    """Of a Python traceback in it, the innermost line is enough."""
    text, *frames = _TRACEBACK_FRAME.split(reason)
    place = f" {frames[-3]}:{frames[-2]}: {frames[-1]}" if frames else ""
    return " ".join(f"{text.rstrip(_SEPARATORS)}{place}".split())


def skipped_captures(run: Run) -> list[SkippedCapture]:
    rows: dict[tuple[str, str], list[int]] = {}
    for row, reason in run.derived(FrameworkCaptures).skips:
        rows.setdefault((location_label(run.trace, row), _one_line(reason)), []).append(row)
    return [
        SkippedCapture(run.trace.source(own[0]), call_number(run, own[0]), len(own), reason)
        for (_, reason), own in rows.items()
    ]
