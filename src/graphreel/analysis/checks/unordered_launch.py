"""Launches that nothing orders against work on another stream, on memory that they share."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import (
    call_site_keys,
    cite_allocation,
    cite_node_pointer,
    function_name,
    launched_text,
    pointer_text,
    stream_text,
    work_text,
)
from graphreel.analysis.faults.access import access_of
from graphreel.analysis.faults.run_failure import explained_calls
from graphreel.analysis.faults.stream_races import StreamRaces, find_races
from graphreel.analysis.findings import Finding, Severity, Unchecked, cite, finding
from graphreel.format.array_types import CallRows, Indices, Mask
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, Timeline, distinct, group_by, next_rows, take_or
from graphreel.model.concurrent_work import concurrent_work
from graphreel.model.labels import scoped_work_label, work_label
from graphreel.model.node_pointers import launched_pointers
from graphreel.model.pointers import FREED, find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.model.stream_order import StreamOrder, eager_work, frees_without_wait
from graphreel.spec.frameworks import READ

_MOST_NOTES = 200


def _flag_writers(run: Run) -> CallRows:
    """The work whose kernels can write to pinned memory, where the host may be polling a flag."""
    allocations = run.derived(Allocations)
    pinned = allocations.addresses_of(allocations.on_host)
    used, eager = (
        launched_pointers(run, pinned),
        find_pointers(run, run.derived(eager_work), pinned),
    )
    can_write = [
        (each.arg_offset >= 0) & (access_of(run, each) != READ) & ~may_be_padding(run, each)
        for each in (used.pointers, eager)
    ]
    launches = run.launches.row[np.isin(run.launches.executable, used.executable[can_write[0]])]
    return np.union1d(launches, eager.row[can_write[1]])


def _host_may_have_polled(run: Run, earlier: CallRows, later: CallRows) -> Mask:
    writers, streams = run.derived(_flag_writers), run.calls["stream"]
    if not len(writers):
        return np.zeros(len(earlier), bool)
    return np.less(next_rows(streams[writers], writers, streams[earlier], earlier - 1), later)


def _finding(run: Run, races: StreamRaces, group: Indices, is_certain: bool) -> Finding:
    trace, index = run.trace, int(group[0])
    launch, other = int(races.launch[index]), int(races.other[index])
    graph, is_graph = launched_text(run, launch), run.calls.at("executable", other) != 0
    what = launched_text(run, other) if is_graph else work_label(trace, other)
    use, side = int(races.use[index]), int(races.side[index])
    detail, frees = work_text(run, other), races.sides.arg_offset[side] == FREED
    if is_graph:
        detail += f", {scoped_work_label(run, int(races.sides.row[side]))}"
    if is_graph or not frees:
        detail += f", {pointer_text(run, races.sides, side)}"
    evidence = [
        cite(trace, "launched", launch, work_text(run, launch)),
        cite(trace, "unordered", other, detail),
        cite_node_pointer(run, races.used, use),
        cite_allocation(run, int(races.used.pointers.allocation[use])),
    ]
    earlier, later = (stream_text(run, row) for row in sorted((launch, other)))
    advice = f"record an event on {earlier} after its work and make {later} wait for it"
    sharing = f"one {'frees' if frees else 'writes'} memory that the other uses"
    if not races.is_write[index]:
        sharing, advice = "they may share memory", f"if either one writes there, {advice}"
    elif not is_certain:
        advice = f"unless the host waited for a flag in pinned memory between the two, {advice}"
    message = f"nothing orders {graph} against {what} on {stream_text(run, other)}, and {sharing}"
    count = len(distinct(np.maximum(races.launch[group], races.other[group])))
    severity: Severity = "error" if is_certain else "note"
    return finding("unordered-launch", message, evidence, advice, severity, count)


@check("unordered-launch")
def unordered_launches(run: Run) -> Iterator[Finding | Unchecked]:
    concurrent = concurrent_work(run)
    if not len(concurrent.row):
        return
    races = find_races(run, concurrent)
    del concurrent
    if not races.is_whole:
        yield Unchecked(
            "some of the work that ran beside launches, since it shares memory so often"
        )
    if len(run.derived(StreamOrder).hidden_syncs):
        yield Unchecked(
            "ordering through host callbacks or memory flags, which was assumed to be correct"
        )
    earlier, later = np.minimum(races.launch, races.other), np.maximum(races.launch, races.other)
    is_certain = races.is_write.copy()
    if is_certain.any():
        is_certain &= ~_host_may_have_polled(run, earlier, later)
    keys = call_site_keys(run, races.launch), call_site_keys(run, races.other)
    merit, notes = np.lexsort((races.other, later, ~races.is_write, ~is_certain)), 0
    # Two launches find each other, so the pair's key does not depend on which is which.
    for group in group_by(np.argsort(merit), np.minimum(*keys), np.maximum(*keys)):
        first = group[0]
        notes += not is_certain[first]
        if notes > _MOST_NOTES:
            yield Unchecked(f"more notes of unordered-launch than the first {_MOST_NOTES}")
            return
        alike = group[races.is_write[group] == races.is_write[first]]
        yield _finding(run, races, alike, bool(is_certain[first]))


@check("unordered-launch")
def frees_during_launches(run: Run) -> Iterator[Finding]:
    """The host frees stream-ordered memory at once, without the wait that other frees make."""
    allocations, (rows, freed) = run.derived(Allocations), run.derived(frees_without_wait)
    if not len(rows) or not len(run.launches):
        return
    used = launched_pointers(run, allocations.addresses_of(freed))
    used = used[~may_be_padding(run, used.pointers)]
    frees = Timeline(freed, rows).between(used.pointers.allocation, used.start, NEVER)
    used, rows = used[frees.owners], rows[frees.items]
    launches = take_or(run.launches.row, run.launches.timeline.latest(used.executable, rows))
    racing = np.flatnonzero((launches >= used.start) & (launches < used.stop))
    racing = racing[run.derived(StreamOrder).assumed_finished(launches[racing]) > rows[racing]]
    for group in group_by(rows[racing], call_site_keys(run, rows[racing])):
        index = racing[group[0]]
        row, launch = int(rows[index]), int(launches[index])
        evidence = [
            cite(run.trace, "freed", row, f"{function_name(run, row)} does not wait for the GPU"),
            cite(run.trace, "launched", launch, work_text(run, launch)),
            cite_node_pointer(run, used, index),
            cite_allocation(run, int(used.pointers.allocation[index])),
        ]
        yield finding(
            "unordered-launch",
            f"pool memory was freed while {launched_text(run, launch)} could still be using it",
            evidence,
            f"free it with cudaFreeAsync on {stream_text(run, launch)}, or wait for the launch",
            count=len(distinct(rows[racing[group]])),
            explains=explained_calls(
                run, used.executable[[index]], launches[[index]], rows[[index]]
            ),
        )
