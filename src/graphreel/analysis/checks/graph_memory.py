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
from graphreel.analysis.faults.run_failure import explained_calls
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.format.array_types import CallRows, Indices, Mask
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    NONE,
    Timeline,
    distinct,
    find_sorted,
    group_by,
    hash_rows,
    take_or,
)
from graphreel.model.dropped_calls import no_gap_after
from graphreel.model.node_pointers import launched_pointers, launches_of
from graphreel.model.pointers import FREED, find_pointers, is_whole_argument, may_be_padding
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec.enums import INSTANTIATE_FLAGS, NODE_KIND


class _Lifetimes:
    """When launches and calls allocated and freed each allocation node's memory."""

    def __init__(self, run: Run) -> None:
        self._run, calls = run, run.calls
        allocations, history = run.derived(Allocations), run.exec_nodes
        memory = allocations.addresses_of(allocations.is_from_alloc_node)
        entries = np.flatnonzero(run.nodes.kind[history.node] == NODE_KIND["alloc"])
        allocation = find_sorted(allocations.allocated, history.param_row[entries])
        entries, allocation = entries[allocation >= 0], allocation[allocation >= 0]
        used = launched_pointers(run, memory)
        used = used[allocations.is_from_alloc_node[used.pointers.allocation]]
        # What a graph does with its own memory is a matter of its edges.
        allocators = distinct(hash_rows(history.executable[entries], allocation))
        is_own = find_sorted(allocators, hash_rows(used.executable, used.pointers.allocation)) >= 0
        own_frees = used[is_own & (used.pointers.arg_offset == FREED)]
        freed = distinct(hash_rows(own_frees.executable, own_frees.pointers.allocation))
        outlives_launch = find_sorted(freed, hash_rows(history.executable[entries], allocation)) < 0

        indices, self.launch = self._launches(entries)
        self.allocation, self.outlives_launch = allocation[indices], outlives_launch[indices]
        indices, rows = self._launches(used.entry[~is_own])
        eager = find_pointers(run, run.derived(eager_work), memory)
        eager = eager[allocations.is_from_alloc_node[eager.allocation]]
        self.touch = used.pointers[np.flatnonzero(~is_own)[indices]] + eager
        self.touched = np.append(rows, eager.row)
        """The launch or the call of each touch."""
        frees = np.flatnonzero(self.touch.arg_offset == FREED)
        frees_by_host = calls.rows("free")
        frees_by_host = frees_by_host[calls["result"][frees_by_host] == 0]
        freed_by_host = allocations.segment_at(
            calls.at("address", frees_by_host).astype(np.int64), frees_by_host
        )
        worked = calls["result"][self.launch] <= 0
        self._rows = np.concatenate([self.launch[worked], self.touched[frees], frees_by_host])
        owners = np.concatenate(
            [self.allocation[worked], self.touch.allocation[frees], freed_by_host]
        )
        self._is_live = np.append(
            self.outlives_launch[worked], np.zeros(len(frees) + len(frees_by_host), bool)
        )
        self._events = Timeline(owners, self._rows)

    def _launches(self, entries: Indices) -> tuple[Indices, CallRows]:
        history = self._run.exec_nodes
        lifetimes = history.executable[entries], history.start[entries], history.stop[entries]
        return launches_of(self._run, *lifetimes)

    def before(self, allocations: Indices, rows: CallRows) -> tuple[Mask, CallRows]:
        """Whether each allocation was live just before each row, and the call that made it so."""
        events = self._events.latest(allocations, rows - 1)
        return take_or(self._is_live, events, False), take_or(self._rows, events)


def _relaunches(run: Run, lifetimes: _Lifetimes) -> Iterator[Finding]:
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


def _uses_while_not_allocated(run: Run, lifetimes: _Lifetimes) -> Iterator[Finding]:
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
        lifetimes = _Lifetimes(run)
        yield from _relaunches(run, lifetimes)
        yield from _uses_while_not_allocated(run, lifetimes)
