"""Launches that nothing orders against work on another stream, on memory that they share."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import (
    call_site_keys,
    cite_allocation,
    cite_node_pointer,
    launched_text,
    stream_text,
    work_text,
)
from graphreel.analysis.faults.stream_races import StreamRaces, find_races
from graphreel.analysis.findings import Finding, Severity, Unchecked, cite, finding
from graphreel.format.array_types import Array
from graphreel.model.arrays import distinct, group_by
from graphreel.model.concurrent_work import concurrent_work
from graphreel.model.labels import work_label
from graphreel.model.pointers import FREED, pointer_label
from graphreel.model.run import Run
from graphreel.model.stream_order import StreamOrder


def _finding(run: Run, races: StreamRaces, group: Array) -> Finding:
    trace, index = run.trace, int(group[0])
    launch, other = int(races.launch[index]), int(races.other[index])
    graph, is_graph = (launched_text(run, launch), run.calls.at("executable", other) != 0)
    what = launched_text(run, other) if is_graph else work_label(trace, other)
    use, side = int(races.use[index]), races.side[index]
    param_row, place = int(races.sides.row[side]), int(races.sides.arg_offset[side])
    part, detail = pointer_label(trace, param_row, place), work_text(run, other)
    if is_graph:
        detail += f", {work_label(trace, param_row)}, {part}"
    elif place != FREED:
        detail += f", {part}"
    evidence = [
        cite(trace, "launched", launch, work_text(run, launch)),
        cite(trace, "unordered", other, detail),
        cite_node_pointer(run, races.used, use),
        cite_allocation(run, int(races.used.pointers.allocation[use])),
    ]
    earlier, later = (stream_text(run, row) for row in sorted((launch, other)))
    advice = f"record an event on {earlier} after its work and make {later} wait for it"
    severity: Severity = "error" if races.is_write[index] else "note"
    if severity == "error":
        sharing = f"and one {'frees' if place == FREED else 'writes'} memory that the other uses"
    else:
        sharing, advice = "and they may share memory", f"if either one writes there, {advice}"
    message = f"nothing orders {graph} against {what} on {stream_text(run, other)}, {sharing}"
    count = len(distinct(np.maximum(races.launch[group], races.other[group])))
    return finding("unordered-launch", message, evidence, advice, severity, count)


@check("unordered-launch")
def unordered_launches(run: Run) -> Iterator[Finding | Unchecked]:
    concurrent = concurrent_work(run)
    if concurrent is None:
        yield Unchecked("the order between streams: there are too many of them")
        return
    if not len(concurrent.row):
        return
    races = find_races(run, concurrent)
    del concurrent
    if not races.is_whole:
        yield Unchecked("some of the work that ran beside launches: it shares memory too often")
    if len(run.derived(StreamOrder).hidden_syncs):
        yield Unchecked(
            "order that rests on host callbacks or on flags in memory: it was taken on trust"
        )
    keys = (call_site_keys(run, races.launch), call_site_keys(run, races.other))
    # Two launches find each other, so the pair's key does not depend on which is which.
    merit = np.lexsort((races.other, np.maximum(races.launch, races.other), ~races.is_write))
    for group in group_by(np.argsort(merit), np.minimum(*keys), np.maximum(*keys)):
        yield _finding(run, races, group[races.is_write[group] == races.is_write[group[0]]])
