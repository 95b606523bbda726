"""Works out from the model what the worker needs to know."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphreel.format.array_types import CallRows
from graphreel.format.records import Snapshot
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import distinct, find_sorted, take_or
from graphreel.model.graph import Graph
from graphreel.model.pointers import SOURCE, find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.replay.protocol import LaunchToRestore, RecentLaunches, ReplayJob
from graphreel.replay.unreplayable import (
    HOST_FUNCTION,
    address_set,
    launch_memory,
    missing_code,
    node_memory,
    rows_of_kind,
    unreplayable_nodes,
    unrestored_inputs,
)
from graphreel.spec.enums import DEVICE_FAULTS, NODE_KIND


def _last_launch_of_nodes(run: Run) -> CallRows:
    nodes, launches = run.exec_nodes, run.launches
    last = take_or(launches.row, launches.timeline.latest(nodes.executable, nodes.stop - 1))
    is_launched = (last >= nodes.start) & (nodes.param_row >= 0)
    last_launches = np.zeros(len(run.calls), np.int32)
    np.maximum.at(last_launches, nodes.param_row[is_launched], last[is_launched])
    return last_launches


def _launches_to_watch(run: Run) -> CallRows:
    """The first launch after each instantiation and each update, accepted or not."""
    rows = np.concatenate([run.calls.rows("instantiate"), run.executables.updates])
    launches = run.launches
    following = launches.timeline.next(run.calls["executable"][rows], rows)
    return np.asarray(launches.row[np.unique(following[following >= 0])])


def _frees_of_other_graphs(run: Run) -> CallRows:
    """The free nodes whose memory another graph allocated."""
    calls = run.calls
    rows = np.flatnonzero(calls.where(lambda op: op.kind == "free"))
    found = find_pointers(run, rows[calls.at("node", rows) != 0])
    alloc_rows = run.derived(Allocations).allocated[found.allocation]
    return np.asarray(found.row[calls.at("graph", alloc_rows) != calls.at("graph", found.row)])


def _unfreed_allocations(run: Run, param_rows: CallRows) -> tuple[int, ...]:
    """A graph can free an address and then allocate it again."""
    alive: dict[int, int] = {}
    for row in distinct(rows_of_kind(run, param_rows, "alloc", "free")).tolist():
        if run.calls.operation(row).allocates:
            alive[run.calls.value("address", row)] = row
        else:
            alive.pop(run.calls.value("address", row), None)
    return tuple(alive.values())


def _recorded_fault(run: Run, launch_row: int, snapshot: Snapshot) -> int:
    """The device was healthy for the snapshot before the launch, and not for the one after it."""
    later = (each for each in run.trace.definitions.snapshots if each.call > snapshot.call)
    if any(each.after for each in snapshot.regions) or any(later):
        return 0
    results = run.calls["result"][launch_row:]
    faults = results[np.isin(results, DEVICE_FAULTS)]
    return int(faults[0]) if len(faults) else 0


def _reasons_not_to_run(
    run: Run, launch_row: int, param_rows: CallRows, snapshot: Snapshot
) -> Iterator[str]:
    calls = run.calls
    freed = calls.at("address", rows_of_kind(run, param_rows, "free")).tolist()
    if not _recorded_fault(run, launch_row, snapshot):
        if calls["result"][launch_row]:
            yield "it failed in the recording"
        if any(e.size and not e.after and e.address not in freed for e in snapshot.regions):
            yield "the memory after it was not recorded"
    for row, why in unreplayable_nodes(run, param_rows, snapshot.regions).items():
        if why != HOST_FUNCTION:
            yield f"the node of call {calls.value('number', row):,} cannot run: {why}"
    for kernel_id in distinct(calls.at("kernel", rows_of_kind(run, param_rows, "kernel"))).tolist():
        if why := missing_code(run.trace, kernel_id):
            yield why


def _work_follows_a_host_function(graph: Graph) -> bool:
    outermost, *inner = graph.walk()
    is_host = outermost.kinds == NODE_KIND["host"]
    is_followed = bool(is_host[outermost.dependencies.items].any())
    return is_followed or any(NODE_KIND["host"] in each.kinds for each in inner)


def _launch_to_restore(
    run: Run, snapshot_index: int, launch_row: int, graph: Graph, param_rows: CallRows
) -> LaunchToRestore:
    """`param_rows` can have more than the graph, if later launches run on the same memory."""
    calls, snapshot = run.calls, run.trace.definitions.snapshots[snapshot_index]

    def distinct_values(field: str, kind: str) -> frozenset[int]:
        return frozenset(calls.at(field, rows_of_kind(run, param_rows, kind)).tolist())

    doubts = [*unrestored_inputs(run, launch_row, param_rows, snapshot)]
    if _work_follows_a_host_function(graph):
        doubts.append("its host functions do nothing in a replay")
    return LaunchToRestore(
        snapshot_index,
        distinct_values("kernel", "kernel"),
        distinct_values("condition", "conditional"),
        node_memory(run, rows_of_kind(run, param_rows, "alloc")),
        why_unreplayable=next(_reasons_not_to_run(run, launch_row, param_rows, snapshot), ""),
        doubt="; ".join(doubts),
        has_host_function=bool(len(rows_of_kind(run, param_rows, "host"))),
        recorded_fault=_recorded_fault(run, launch_row, snapshot),
        unfreed_allocations=_unfreed_allocations(run, param_rows),
    )


def _launches_with_snapshots(run: Run) -> dict[int, LaunchToRestore]:
    calls, snapshots = run.calls, run.trace.definitions.snapshots
    rows = find_sorted(calls["number"], np.array([each.call for each in snapshots], np.int64))
    indices = np.flatnonzero((rows >= 0) & calls.mask("launch_graph")[rows])
    rows, exec_ids = rows[indices], calls.at("executable", rows[indices])
    exists = run.exec_versions.current(exec_ids, rows) >= 0
    graphs = iter(run.executables_at(exec_ids[exists], rows[exists]))
    launches = {}
    for index, row, has_graph in zip(indices.tolist(), rows.tolist(), exists, strict=True):
        graph = next(graphs) if has_graph else run.graph(0)
        launches[row] = _launch_to_restore(run, index, row, graph, graph.all_param_rows())
    return launches


def _plan_recent(
    run: Run, rows: CallRows, starting_row: int, snapshot_index: int
) -> RecentLaunches:
    """The nodes may have been updated since, and real code must still find all its memory."""
    nodes, regions = run.exec_nodes, run.trace.definitions.snapshots[snapshot_index].regions
    is_used = (nodes.executable == run.calls["executable"][starting_row]) & (nodes.param_row >= 0)
    is_used &= (nodes.stop > rows[0]) & (nodes.start <= rows[-1])
    param_rows = nodes.param_row[is_used]
    graph = run.executable(run.calls.value("executable", starting_row), starting_row)
    needs = _launch_to_restore(run, snapshot_index, starting_row, graph, param_rows)

    found = find_pointers(run, distinct(param_rows[nodes.start[is_used] > starting_row]))
    found = found[~may_be_padding(run, found)]
    if not launch_memory(run, param_rows, regions).overlaps(found.address, found.end).all():
        why = "after an update, the graph points to memory outside the starting snapshot"
        needs = replace(needs, why_unreplayable=needs.why_unreplayable or why)

    on_host = address_set((each.address, each.size) for each in regions if each.on_host)
    found = find_pointers(run, param_rows, on_host, dead=True)
    if (found.arg_offset >= 0).any() or needs.has_host_function:
        doubt = "the host may have written to memory that its kernels or host functions use"
        needs = replace(needs, doubt=needs.doubt or doubt)
    host_sources = frozenset(found.address[found.arg_offset == SOURCE].tolist())
    return RecentLaunches(rows, starting_row, needs, host_sources)


def _recent_launches(run: Run, restored: dict[int, LaunchToRestore]) -> Iterator[RecentLaunches]:
    calls, launches = run.calls, run.launches
    restored_rows: dict[int, list[int]] = defaultdict(list)
    for row in sorted(restored):
        restored_rows[calls.value("executable", row)].append(row)
    first_recent = calls.after_last_gap()
    for exec_id, own in restored_rows.items():
        since = np.array([max(first_recent, own[0])])
        rows = launches.row[launches.timeline.between([exec_id], since, [len(calls)]).items]
        if len(rows := np.setdiff1d(rows[calls["result"][rows] <= 0], own)):
            yield _plan_recent(run, rows, own[0], restored[own[0]].snapshot)


def plan_job(run: Run, memory: bool, relocate: bool, left_out: frozenset[int]) -> ReplayJob:
    """`left_out` holds the numbers of calls."""
    restored = _launches_with_snapshots(run) if memory and run.trace.definitions.snapshots else {}
    return ReplayJob(
        _last_launch_of_nodes(run),
        frozenset(_launches_to_watch(run).tolist()),
        restored,
        relocate,
        frozenset(row for number in left_out if (row := run.calls.row_of(number)) is not None),
        recent_launches=tuple(_recent_launches(run, restored)) if run.trace.header.keep else (),
        frees_of_other_graphs=tuple(_frees_of_other_graphs(run).tolist()) if restored else (),
    )
