"""What the worker needs to know from the model."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphreel.format.array_types import Array
from graphreel.model.arrays import distinct, take_or
from graphreel.model.kernels import short_name
from graphreel.model.pointers import find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.replay.protocol import LaunchToRestore, RecentLaunches, ReplayJob
from graphreel.replay.unreplayable import (
    LAUNCHES_A_GRAPH,
    USES_GRAPH_MEMORY,
    Extents,
    graph_launchers,
    graph_memory_readers,
    has_textures,
    node_memory,
    waits_for_processes,
)
from graphreel.spec.enums import NODE_KIND

_WAITING_KINDS = ("wait_semaphore", "signal_semaphore", "memcpy_batch")


def _needed_until(run: Run) -> Array:
    contents, launches = run.exec_nodes, run.launches
    last = take_or(launches.row, launches.timeline.latest(contents.executable, contents.stop - 1))
    launched = (last >= contents.start) & (contents.param_row >= 0)
    needed = np.zeros(len(run.calls), np.int32)
    np.maximum.at(needed, contents.param_row[launched], last[launched])
    return needed


def _watched(run: Run) -> Array:
    """The first launch after each instantiation and each update, accepted or not."""
    rows = np.concatenate([run.calls.rows("instantiate"), run.executables.updates])
    launches = run.launches
    following = launches.timeline.next(run.calls["executable"][rows], rows)
    return np.asarray(launches.row[np.unique(following[following >= 0])])


def _is_any_outside(addresses: Array, ranges: list[tuple[int, int]]) -> bool:
    asked = set(addresses.tolist())
    return any(all(not start <= each < start + size for start, size in ranges) for each in asked)


def _restore(run: Run, index: int, row: int, filled: Extents) -> LaunchToRestore:
    graph = run.executable(int(run.calls["executable"][row]), row)
    kinds = np.concatenate([each.kinds for each in graph.walk()])
    return _for_nodes(run, index, row, kinds, graph.all_param_rows(), filled)


def _for_nodes(
    run: Run, index: int, row: int, kinds: Array, holders: Array, filled: Extents = ()
) -> LaunchToRestore:
    """`filled` is the graph memory of the launches that are restored before this one."""
    calls, definitions = run.calls, run.trace.definitions
    snapshot = definitions.snapshots[index]

    def of_kind(*names: str) -> Array:
        return holders[np.isin(kinds, [NODE_KIND[name] for name in names])]

    kernels = frozenset(calls["kernel"][of_kind("kernel")].tolist())
    own = node_memory(run, of_kind("alloc"))
    ranges = [*own, *((region.address, region.size) for region in snapshot.regions)]

    obstacles = []
    if calls["result"][row] or any(each.size and not each.after for each in snapshot.regions):
        obstacles.append("it did not end well in the recording")
    for kernel in (definitions.kernels[each] for each in sorted(kernels)):
        if waits_for_processes(kernel):
            obstacles.append(f"{short_name(kernel)} waits for other processes")
        elif f"image/{kernel.image}" not in run.trace.blobs or kernel.parameters is None:
            obstacles.append(f"the trace lacks the code or the layout of {short_name(kernel)}")
    if len(of_kind(*_WAITING_KINDS)):
        obstacles.append("it has a node that no replay can make")
    if _is_any_outside(calls["source"][of_kind("memcpy")], ranges):
        obstacles.append("it copies from memory that was not recorded")
    if len(graph_launchers(run, holders)):
        obstacles.append(LAUNCHES_A_GRAPH)
    readers = graph_memory_readers(run, holders, own)
    if len(readers) and len(graph_memory_readers(run, readers, [*own, *filled])):
        obstacles.append(USES_GRAPH_MEMORY)
    caveats = {
        USES_GRAPH_MEMORY: len(readers),
        "its host nodes ran as stand-ins that write nothing": len(of_kind("host")),
        "the program's textures are not restored": has_textures(run, row),
    }
    return LaunchToRestore(
        index,
        kernels,
        frozenset(calls["condition"][of_kind("conditional")].tolist()),
        own,
        obstacles[0] if obstacles else "",
        "; ".join(text for text, holds in caveats.items() if holds),
    )


def _restores(run: Run) -> dict[int, LaunchToRestore]:
    restores, filled = {}, set[tuple[int, int]]()
    for index, snapshot in enumerate(run.trace.definitions.snapshots):
        row = run.calls.row_of(snapshot.call)
        if row is not None and run.calls.operation(row).name == "launch_graph":
            restores[row] = restore = _restore(run, index, row, filled)
            filled.update(() if restore.why_unreplayable else restore.node_memory)
    return restores


def _rerun(run: Run, rows: Array, baselines: dict[int, LaunchToRestore]) -> RecentLaunches:
    """The nodes may have been updated since, and real code must still find all its memory."""
    contents, baseline = run.exec_nodes, min(baselines)
    own = (contents.executable == run.calls["executable"][baseline]) & (contents.param_row >= 0)
    own &= (contents.stop > rows[0]) & (contents.start <= rows[-1])
    kinds, holders = run.nodes.kind[contents.node[own]], contents.param_row[own]
    restore = _for_nodes(run, baselines[baseline].snapshot, baseline, kinds, holders)
    regions = run.trace.definitions.snapshots[restore.snapshot].regions
    ranges = [*restore.node_memory, *((each.address, each.size) for each in regions)]
    updated = distinct(holders[contents.start[own] > baseline])
    if len(updated) and not restore.why_unreplayable:
        found = find_pointers(run, updated)
        if _is_any_outside(found.address[~may_be_padding(run, found)], ranges):
            restore = replace(
                restore, why_unreplayable="an update led it to memory that its baseline lacks"
            )
    return RecentLaunches(rows, baseline, restore)


def _reruns(run: Run, restores: dict[int, LaunchToRestore]) -> Iterator[RecentLaunches]:
    calls, launches = run.calls, run.launches
    by_executable: dict[int, dict[int, LaunchToRestore]] = defaultdict(dict)
    for row, restore in restores.items():
        by_executable[int(calls["executable"][row])][row] = restore
    first = calls.after_last_gap()
    for name, baselines in by_executable.items():
        since = np.array([max(first, min(baselines))])
        rows = launches.row[launches.timeline.between([name], since, [len(calls)]).items]
        if len(rows := np.setdiff1d(rows[calls["result"][rows] <= 0], [*baselines])):
            yield _rerun(run, rows, baselines)


def plan_job(run: Run, memory: bool, relocate: bool, left_out: frozenset[int]) -> ReplayJob:
    rows = frozenset(row for number in left_out if (row := run.calls.row_of(number)) is not None)
    watched = frozenset(_watched(run).tolist())
    restores = _restores(run) if memory else {}
    reruns = tuple(_reruns(run, restores)) if run.trace.header.keep else ()
    return ReplayJob(_needed_until(run), watched, restores, relocate, rows, recent_launches=reruns)
