"""How often each line captured, what that cost the host, and what differed each time."""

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
        before = np.searchsorted(run.launches.row, captures.begin[own])
        columns = own, numbers, captures.graph[own], times[own], before, changes.changed[own]
        for capture, call, graph, time, launches, change in zip(
            *(c.tolist() for c in columns), strict=True
        ):
            seen[change] += 1
            detail = changes.detail(capture) if seen[change] <= DETAILS_OF_A_KIND else None
            reason = reasons[capture] or None
            costs.append(CaptureCost(call, graph, time, launches, CHANGES[change], detail, reason))
        source = run.trace.source(int(captures.begin[first]))
        yield CaptureLine(source, len(costs), int(groups.total[group]), costs)


def skipped_captures(run: Run) -> list[SkippedCapture]:
    rows: dict[tuple[str, str], list[int]] = {}
    for row, reason in run.derived(FrameworkCaptures).skips:
        rows.setdefault((location_label(run.trace, row), " ".join(reason.split())), []).append(row)
    return [
        SkippedCapture(run.trace.source(own[0]), call_number(run, own[0]), len(own), reason)
        for (_, reason), own in rows.items()
    ]
