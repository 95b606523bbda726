"""The timeline's GPU tracks: each node of a sampled launch, inside the modules that hold it."""

from collections.abc import Iterator
from heapq import heappop, heappush

import numpy as np

from graphreel.format.array_types import Indices, Nanoseconds
from graphreel.model.arrays import NONE, differs_from_previous, distinct, factorize, pack_pair
from graphreel.model.facts import FactColumn, Facts
from graphreel.model.gpu_times import GpuTimes
from graphreel.model.labels import location_label
from graphreel.model.run import Run
from graphreel.model.scopes import path_prefixes
from graphreel.model.work_titles import work_titles
from graphreel.report.export.trace_events import slice_head, slices, track_names

_DEEPEST = 12


def _lanes(starts: Nanoseconds, ends: Nanoseconds) -> Indices:
    """The lowest lane that is free for each node, since a track's slices must not overlap."""
    lanes, running, free = np.zeros(len(starts), np.int64), list[tuple[int, int]](), list[int]()
    order = np.argsort(starts, kind="stable")
    for entry, start, end in zip(
        order.tolist(), starts[order].tolist(), ends[order].tolist(), strict=True
    ):
        while running and running[0][0] <= start:
            heappush(free, heappop(running)[1])
        lanes[entry] = lane = heappop(free) if free else len(running)
        heappush(running, (end, lane))
    return lanes


def _levels(paths: FactColumn) -> Iterator[FactColumn]:
    """Each path cut to its first part, then to two parts, and so on. A shorter path has none."""
    prefixes = list(map(path_prefixes, paths.labels))
    for depth in range(min(max(map(len, prefixes), default=0), _DEEPEST)):
        yield FactColumn.of(["".join(each[depth : depth + 1]) for each in prefixes], paths.indices)


def gpu_events(run: Run, pid: int, title: str, offset: int) -> Iterator[bytes]:
    if not len(times := run.derived(GpuTimes)):
        return
    starts = (times.start + offset).clip(0)
    tids = _lanes(starts, starts + times.duration) + (pid << 20)
    order = np.lexsort((starts, tids))
    tids, starts, ends = tids[order], starts[order], starts[order] + times.duration[order]
    nodes, param_rows = times.node[order], times.param_row[order]
    calls = run.calls["number"][run.launches.row[times.launch[order]]]
    tracks = {tid: f"lane {tid - (pid << 20)}" for tid in distinct(tids).tolist()}
    yield from track_names(pid, title, tracks)

    facts, rows = run.derived(Facts), run.nodes.first_param_row[nodes]
    launches = run.calls.at("executable", run.launches.row[times.launch[order]])
    names = [f"executable {each}" for each in range(len(run.executables))]
    is_new = differs_from_previous(tids) | differs_from_previous(calls)
    # Of slices that begin together, Perfetto takes the earlier in the file as the outer one.
    for level in FactColumn.of(names, launches), *_levels(facts.groups(rows)):
        first = np.flatnonzero(is_new | differs_from_previous(level.indices))
        last, kept = np.append(first[1:], len(tids)) - 1, level.indices[first] != NONE
        first, last = first[kept], last[kept]
        heads = [slice_head(pid, name, {}) for name in level.labels]
        which, members = level.indices[first], {"call": calls[first]}
        yield from slices(heads, which, members, tids[first], starts[first], ends[last])

    first, which = factorize(pack_pair(nodes, param_rows))
    columns = {name: each.texts() for name, each in facts.of_calls(rows[first]).items()}
    columns["line"] = [location_label(run.trace, row) for row in rows[first].tolist()]
    columns["node"] = list(map(str, run.nodes.number[nodes[first]].tolist()))
    heads = [
        slice_head(pid, name, {key: texts[index] for key, texts in columns.items()})
        for index, name in enumerate(work_titles(run.trace, param_rows[first]))
    ]
    members = {"call": calls, "graph": run.nodes.graph[nodes]}
    yield from slices(heads, which, members, tids, starts, ends)
