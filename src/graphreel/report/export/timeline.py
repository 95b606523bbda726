"""A timeline in the Trace Event format, which Perfetto opens."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

import numpy as np

from graphreel.analysis.checks.runner import check_run
from graphreel.format.array_types import CallRows, Hashes, Indices, Nanoseconds
from graphreel.format.calls import IN_FLIGHT
from graphreel.model.arrays import NEVER, Timeline, distinct, factorize, hash_rows, take_or
from graphreel.model.facts import Facts, known
from graphreel.model.labels import handle_label, work_label
from graphreel.model.nvtx_ranges import NvtxRanges
from graphreel.model.run import Run
from graphreel.model.scopes import CallScopes
from graphreel.model.work_titles import work_titles
from graphreel.report.calls_text import function_label, result_text
from graphreel.report.export.gpu_tracks import gpu_events
from graphreel.report.export.trace_events import event, slice_head, slices, track_names
from graphreel.spec.effects import Effect
from graphreel.text import plain

_HANDLES = "stream", "graph", "executable", "event"


class _Process:
    """Its threads, its streams and its GPU times are each one process of the timeline."""

    def __init__(self, run: Run, label: str, index: int, offset: int) -> None:
        self._run, self._calls, self._label = run, run.calls, label
        self._threads, self._streams = 3 * index + 1, 3 * index + 2
        self._gpu, self._offset = 3 * index + 3, offset
        calls = run.calls
        self._start = calls["start"] + offset
        self._last = (
            max(
                int((calls["start"] + calls["duration"]).max(initial=0)),
                run.trace.header.ending.time,
            )
            + offset
        )
        self._end = np.where(
            calls["result"] == IN_FLIGHT, self._last, self._start + calls["duration"]
        )
        # A thread's id must be its own in the whole timeline.
        self._first_thread = self._threads << 20
        self._first_stream = self._streams << 20

    def _slices(
        self,
        pid: int,
        tids: Indices,
        rows: CallRows,
        ends: Nanoseconds,
        name_of: Callable[[int], str],
        keys: Hashes,
    ) -> Iterator[bytes]:
        """Rows with equal keys have one name."""
        calls = self._calls
        scopes = self._run.derived(CallScopes).indices(rows)
        first, which = factorize(
            hash_rows(keys, calls["stack"][rows], calls["result"][rows], scopes)
        )
        heads = [self._head(pid, name_of(row), row) for row in rows[first].tolist()]
        members = {"call": calls["number"][rows], **{name: calls[name][rows] for name in _HANDLES}}
        return slices(heads, which, members, tids, self._start[rows], ends)

    def _head(self, pid: int, name: str, row: int) -> str:
        frame, result = self._run.trace.source(row), int(self._calls["result"][row])
        kernel = self._calls["kernel"][row] and work_label(self._run.trace, row)
        facts: dict[str, object] = {
            "line": frame and frame.place,
            "kernel": kernel,
            **known(self._run.derived(Facts).of_calls(np.array([row]))),
            "result": result and result_text(result),
        }
        return slice_head(pid, name, facts)

    def _on_threads(self) -> Iterator[bytes]:
        calls = self._calls
        tids = calls["thread"].astype(np.int64) + self._first_thread
        tracks = {tid: f"thread {tid - self._first_thread}" for tid in distinct(tids).tolist()}
        yield from track_names(self._threads, f"{self._label}threads", tracks)
        ranges = self._run.derived(NvtxRanges)
        names = dict(zip(ranges.begin.tolist(), ranges.name_index.tolist(), strict=True))
        ends = take_or(self._end, np.where(ranges.end == NEVER, -1, ranges.end), self._last)
        pushed = ranges.begin[ranges.is_pushed]
        yield from self._slices(
            *(self._threads, tids[pushed], pushed, ends[ranges.is_pushed]),
            lambda row: ranges.names[names[row]],
            ranges.name_index[ranges.is_pushed],
        )
        for row, end in zip(
            ranges.begin[~ranges.is_pushed].tolist(), ends[~ranges.is_pushed], strict=True
        ):
            for phase, time in ("b", self._start[row]), ("e", end):
                name, key = plain(ranges.names[names[row]]), {"local": hex(row)}
                yield event(
                    ph=phase, pid=self._threads, cat="range", name=name, id2=key, ts=time / 1000
                )

        name_of = partial(function_label, self._run)
        rows = np.flatnonzero(~calls.mask(Effect.RANGE))
        keys = hash_rows(calls["symbol"][rows], calls["operation"][rows], calls["kernel"][rows])
        yield from self._slices(self._threads, tids[rows], rows, self._end[rows], name_of, keys)

    def _work_name(self, row: int) -> str:
        calls = self._calls
        if calls.operation(row).has(Effect.BEGINS_CAPTURE):
            return "capture"
        if calls["executable"][row]:
            return "graph launch"
        return work_titles(self._run.trace, np.array([row]))[0]

    def _on_streams(self) -> Iterator[bytes]:
        calls, captures = self._calls, self._run.captures
        waits = calls.mask(Effect.WAITS_FOR_STREAM) & calls.mask(Effect.SYNCHRONIZES)
        rows = np.flatnonzero(calls.where(lambda op: op.verb == "run") | waits)
        streams = calls["stream"][rows]
        # Two threads can be inside calls on one stream at once, and a track's slices must nest.
        following = take_or(rows, Timeline(streams, rows).next(streams, rows))
        ends = np.minimum(self._end[rows], take_or(self._start, following, self._last))
        closed = take_or(self._end, np.where(captures.end == NEVER, -1, captures.end), self._last)
        rows, ends = np.append(captures.begin, rows), np.append(closed, ends)
        streams = calls["stream"][rows].astype(np.int64)
        tracks = {
            stream + self._first_stream: handle_label(self._run.trace, "stream", stream)
            for stream in distinct(streams).tolist()
        }
        yield from track_names(self._streams, f"{self._label}streams (as submitted)", tracks)
        keys = hash_rows(calls["operation"][rows], calls["kernel"][rows])
        yield from self._slices(
            self._streams, streams + self._first_stream, rows, ends, self._work_name, keys
        )

    def _findings(self) -> Iterator[bytes]:
        for finding in check_run(self._run).findings:
            if (row := self._calls.row_of(finding.call or 0)) is not None:
                facts = {"call": finding.call, "message": plain(finding.headline)}
                name, time = f"{finding.severity}[{finding.code}]", self._start[row] / 1000
                yield event(ph="i", s="p", pid=self._threads, name=name, ts=time, args=facts)

    def events(self) -> Iterator[bytes]:
        yield from self._findings()
        yield from self._on_threads()
        yield from self._on_streams()
        yield from gpu_events(
            self._run, self._gpu, f"{self._label}GPU (sampled launches)", self._offset
        )


class TimelineWriter:
    """Takes one run, or each of a job's in turn."""

    def __init__(self, file: BinaryIO, started: int) -> None:
        self._file, self._started, self._count = file, started, 0
        file.write(b'{"displayTimeUnit":"ns","traceEvents":[\n')
        file.write(b'{"ph":"M","pid":1,"name":"process_sort_index","args":{"sort_index":0}}')

    def add(self, run: Run, label: str = "") -> None:
        offset = min(run.trace.header.started - self._started, 1 << 61)
        self._count += 1
        self._file.writelines(
            _Process(run, label and f"{label}: ", self._count - 1, offset).events()
        )

    def close(self) -> None:
        self._file.write(b"\n]}\n")
