"""Picks the part of a trace that a user names. What matches nothing lists what there is."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from graphreel.analysis.call_filter import CallFilter, select_calls
from graphreel.analysis.findings import Finding
from graphreel.analysis.trimming.times import extent_text, time_span
from graphreel.analysis.updates.wording import listed
from graphreel.errors import GraphreelError
from graphreel.format.array_types import (
    CallNumbers,
    CallRows,
)
from graphreel.model.arrays import NEVER, Timeline, differs_from_previous
from graphreel.model.nvtx_ranges import NvtxRanges
from graphreel.model.run import Run
from graphreel.text import counted

_MOST_LISTED = 12


@dataclass(frozen=True)
class Selection:
    """A call must pass every test that is set."""

    graph: int | None = None
    launch: int | None = None
    """Counted from 1, or backwards from -1."""
    calls: tuple[int | None, int | None] | None = None
    """The first and the last number."""
    time: str | None = None
    mark: str | None = None
    """The name of NVTX or ROCTX ranges, or a pattern with `*`."""


def numbers_text(numbers: CallNumbers) -> str:
    """`1 to 4, 7 and 9`, of sorted numbers."""
    starts = np.flatnonzero(differs_from_previous(numbers - np.arange(len(numbers))))
    stops = np.append(starts[1:], len(numbers))[: _MOST_LISTED + 1]
    # Between commas, `123, 6,484` would read as three numbers.
    form = "," if len(starts) < 3 else ""
    spans = [
        f"{numbers[start]:{form}}" + (f" to {numbers[stop - 1]:{form}}" if stop - start > 1 else "")
        for start, stop in zip(starts, stops, strict=False)
    ]
    more = [f"{len(numbers) - stops[-1]:,} more"] if stops[-1] < len(numbers) else []
    return listed(spans + more, len(spans) + 1)


def check_graph(run: Run, graph_id: int) -> None:
    if graph_id not in (ids := np.flatnonzero(run.graphs.created >= 0)).tolist():
        known = f"Its graphs: {numbers_text(ids)}." if len(ids) else "It has no graphs."
        raise GraphreelError(f"the trace has no graph {graph_id}", known)


def _of_graph(run: Run, graph_id: int) -> CallRows:
    check_graph(run, graph_id)
    return np.union1d(
        select_calls(run, CallFilter(graphs=(graph_id,))), [run.graphs.created[graph_id]]
    )


def _of_launch(run: Run, number: int) -> CallRows:
    rows = run.launches.row
    if not 0 < abs(number) <= len(rows):
        if not len(rows):
            raise GraphreelError("the trace has no graph launch", "Select with --graph or --calls.")
        known = f"It has {counted(len(rows), 'graph launch')}, counted from 1."
        raise GraphreelError(f"the trace has no launch {number:,}", known)
    return np.array([rows[number - (number > 0)]])


def _of_numbers(run: Run, span: tuple[int | None, int | None]) -> CallRows:
    if not len(rows := select_calls(run, CallFilter(first=span[0], last=span[1]))):
        numbers = run.calls["number"]
        known = f"Its calls: {numbers_text(numbers)}." if len(numbers) else "It has no calls."
        raise GraphreelError("the trace has no call with such a number", known)
    return rows


def _of_time(run: Run, text: str) -> CallRows:
    (first, last), starts = time_span(run.trace, text), run.calls["start"]
    rows = np.flatnonzero((starts <= last) & (starts + run.calls["duration"] >= first))
    if not len(rows):
        raise GraphreelError(f"the trace has no call at {text}", extent_text(run.trace))
    return rows


def _of_mark(run: Run, pattern: str) -> CallRows:
    ranges, rows = run.derived(NvtxRanges), np.arange(len(run.calls))
    fits = [name == pattern for name in ranges.names]
    fits = (
        fits if any(fits) else [fnmatchcase(name.lower(), pattern.lower()) for name in ranges.names]
    )
    if not any(fits):
        names = listed([f"'{name}'" for name in sorted(ranges.names)], _MOST_LISTED)
        known = f"Its ranges: {names}." if names else "The program marked none with NVTX or ROCTX."
        raise GraphreelError(f"the trace has no marked range '{pattern}'", known)
    chosen, mask = np.array(fits)[ranges.name_index], np.zeros(len(rows), bool)
    for pushed in True, False:
        own, threads = chosen & (ranges.is_pushed == pushed), run.calls["thread"] * pushed
        keys, ends = ranges.thread[own] * pushed, np.minimum(ranges.end[own], NEVER - 1)
        _, begun = Timeline(keys, ranges.begin[own]).index_ranges(threads, 0, rows + 1)
        _, ended = Timeline(keys, ends).index_ranges(threads, 0, rows)
        mask |= begun > ended
    return np.flatnonzero(mask)


def select_rows(run: Run, selection: Selection) -> CallRows:
    parts = [
        *([] if selection.graph is None else [_of_graph(run, selection.graph)]),
        *([] if selection.launch is None else [_of_launch(run, selection.launch)]),
        *([] if selection.calls is None else [_of_numbers(run, selection.calls)]),
        *([] if selection.time is None else [_of_time(run, selection.time)]),
        *([] if selection.mark is None else [_of_mark(run, selection.mark)]),
    ]
    passed = np.zeros(len(run.calls), np.int8)
    for part in parts:
        passed[part] += 1
    if parts and passed.max() < len(parts):
        spans = (run.calls["number"][part[[0, -1]]] for part in parts)
        each = listed([f"calls {first:,} to {last:,}" for first, last in spans], len(parts))
        raise GraphreelError("no call passes all the selectors", f"Alone, they match {each}.")
    return np.flatnonzero(passed == len(parts))


def select_finding(findings: Sequence[Finding], wanted: str, call: int | None = None) -> Finding:
    """By its code, or by its position in `check`'s report, from 1."""
    word = wanted.strip().lower().replace("_", "-")
    for position, finding in enumerate(findings, 1):
        if word in (finding.code, str(position)) and call in (None, finding.call, *finding.calls):
            return finding
    lines = [f"{position}. {finding.headline}" for position, finding in enumerate(findings, 1)]
    more = [f"and {len(lines) - _MOST_LISTED:,} more"] if len(lines) > _MOST_LISTED else []
    known = "\n".join(["It has:", *lines[:_MOST_LISTED], *more]) if lines else "It has none."
    at = "" if call is None else f" at call {call:,}"
    raise GraphreelError(f"the trace has no finding '{wanted}'{at}", known)
