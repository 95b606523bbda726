"""Launches and calls that come at the wrong time for an allocation node's memory."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import (
    call_site_keys,
    cite_allocation_node,
    function_name,
    launched_text,
    result_text,
    work_pointer_text,
)
from graphreel.analysis.faults.alloc_node_lifetimes import AllocNodeLifetimes
from graphreel.analysis.faults.run_failure import explained_calls
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    NONE,
    distinct,
    group_by,
)
from graphreel.model.dropped_calls import no_gap_after
from graphreel.model.pointers import FREED, is_whole_argument, may_be_padding
from graphreel.model.run import Run
from graphreel.spec.enums import INSTANTIATE_FLAGS


def _relaunches(run: Run, lifetimes: AllocNodeLifetimes) -> Iterator[Finding]:
    flags = run.executables.flags[run.calls.at("executable", lifetimes.launch)]
    is_live, earlier = lifetimes.before(lifetimes.allocation, lifetimes.launch)
    is_live &= no_gap_after(run, earlier) | (run.calls["result"][lifetimes.launch] > 0)
    again = np.flatnonzero(is_live & (flags & INSTANTIATE_FLAGS["AUTO_FREE_ON_LAUNCH"] == 0))
    rows = lifetimes.launch[again]
    for group in group_by(rows, call_site_keys(run, rows)):
        index, row = again[group[0]], int(rows[group[0]])
        evidence = [
            cite(run.trace, "launched", row, result_text(run, row)),
            cite_allocation_node(run, int(lifetimes.allocation[index]), ", which nothing frees"),
            cite(run.trace, "live since", earlier[index], "the launch before"),
        ]
        yield finding(
            "graph-memory",
            f"{launched_text(run, row)} was launched again with its memory still allocated",
            evidence,
            "free it in the graph or between launches, or instantiate with AutoFreeOnLaunch",
            count=len(distinct(rows[group])),
            explains=[run.calls.at("number", row)],
        )


def _uses_while_not_allocated(run: Run, lifetimes: AllocNodeLifetimes) -> Iterator[Finding]:
    is_live, earlier = lifetimes.before(lifetimes.touch.allocation, lifetimes.touched)
    dead = np.flatnonzero(~is_live & no_gap_after(run, lifetimes.touched))
    found = lifetimes.touch[dead]
    # A word in a struct that was dead when it was passed is padding, as with other memory.
    may_have_lived = (lifetimes.touched[dead] != found.row) & np.isin(
        found.allocation, lifetimes.allocation[lifetimes.outlives_launch]
    )
    dead = dead[~may_be_padding(run, found) & (may_have_lived | is_whole_argument(run, found))]
    rows = lifetimes.touched[dead]
    for group in group_by(rows, call_site_keys(run, rows)):
        index, row = dead[group[:1]], int(rows[group[0]])
        touch, freed = lifetimes.touch[index], int(earlier[index[0]])
        exec_ids = run.calls.at("executable", [row])
        evidence = [
            cite(run.trace, "used", row, work_pointer_text(run, row, touch, 0)),
            *(
                [cite(run.trace, "freed", freed, function_name(run, freed))]
                if freed != NONE
                else []
            ),
            cite_allocation_node(run, int(touch.allocation[0])),
        ]
        verb = "freed" if touch.arg_offset[0] == FREED else "used"
        when = "before its graph was launched" if freed == NONE else "after it was freed"
        yield finding(
            "graph-memory",
            f"an allocation node's memory is {verb} {when}",
            evidence,
            "the memory exists only from a launch of the allocating graph until its free",
            count=len(distinct(rows[group])),
            explains=[
                run.calls.at("number", row),
                *explained_calls(run, exec_ids, np.array([row]), np.array([row + 1])),
            ],
        )


@check("graph-memory")
def graph_memory(run: Run) -> Iterator[Finding]:
    if run.derived(Allocations).is_from_alloc_node.any():
        lifetimes = run.derived(AllocNodeLifetimes)
        yield from _relaunches(run, lifetimes)
        yield from _uses_while_not_allocated(run, lifetimes)
