"""Launches and calls that come at the wrong time in the life of an allocation node's memory."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis import evidence_text
from graphreel.analysis.checks.registry import check
from graphreel.analysis.faults.run_failure import explained_calls
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.format.array_types import Array
from graphreel.format.ragged import spans
from graphreel.model.address_ranges import capped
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
from graphreel.model.labels import work_label
from graphreel.model.node_pointers import launched_pointers
from graphreel.model.pointers import FREED, find_pointers, is_whole_argument, may_be_padding
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec.enums import INSTANTIATE_FLAGS, NODE_KIND

_MOST_PAIRS = 5_000_000


class _Lives:
    """When launches and calls made and freed each allocation node's memory."""

    def __init__(self, run: Run) -> None:
        self._run, calls = run, run.calls
        allocations, contents = run.derived(Allocations), run.exec_nodes
        memory = allocations.addresses_of(allocations.is_from_alloc_node)
        entries = np.flatnonzero(run.nodes.kind[contents.node] == NODE_KIND["alloc"])
        made = find_sorted(allocations.allocated, contents.param_row[entries])
        entries, made = entries[made >= 0], made[made >= 0]
        used = launched_pointers(run, memory)
        used = used[allocations.is_from_alloc_node[used.pointers.allocation]]
        # What a graph does with its own memory is a matter of its edges.
        makers = distinct(hash_rows(contents.executable[entries], made))
        is_own = find_sorted(makers, hash_rows(used.executable, used.pointers.allocation)) >= 0
        own_frees = used[is_own & (used.pointers.arg_offset == FREED)]
        freed = distinct(hash_rows(own_frees.executable, own_frees.pointers.allocation))
        stays = find_sorted(freed, hash_rows(contents.executable[entries], made)) < 0

        self.launch, places = self._launches(entries)
        self.made, self.stays = made[places], stays[places]
        rows, places = self._launches(used.entry[~is_own])
        eager = find_pointers(run, run.derived(eager_work), memory)
        eager = eager[allocations.is_from_alloc_node[eager.allocation]]
        self.touch = used.pointers[np.flatnonzero(~is_own)[places]] + eager
        self.touched = np.append(rows, eager.row)
        """The launch or the call of each touch."""
        frees = np.flatnonzero(self.touch.arg_offset == FREED)
        plain = calls.rows("free")
        plain = plain[calls["result"][plain] == 0]
        plain_owners = allocations.segment_at(calls.at("address", plain).astype(np.int64), plain)
        worked = calls["result"][self.launch] <= 0
        self._rows = np.concatenate([self.launch[worked], self.touched[frees], plain])
        owners = np.concatenate([self.made[worked], self.touch.allocation[frees], plain_owners])
        self._is_live = np.append(self.stays[worked], np.zeros(len(frees) + len(plain), bool))
        self._events = Timeline(owners, self._rows)

    def _launches(self, entries: Array) -> tuple[Array, Array]:
        contents, timeline = self._run.exec_nodes, self._run.launches.timeline
        first, counts = timeline.index_ranges(
            contents.executable[entries], contents.start[entries], contents.stop[entries]
        )
        counts = capped(counts, _MOST_PAIRS)
        rows = self._run.launches.row[timeline.order[spans(first, counts)]]
        return rows, np.repeat(np.arange(len(entries)), counts)

    def before(self, allocations: Array, rows: Array) -> tuple[Array, Array]:
        """Whether each allocation was live just before each row, and the call that made it so."""
        events = self._events.latest(allocations, rows - 1)
        return take_or(self._is_live, events, False), take_or(self._rows, events)


def _relaunches(run: Run, lives: _Lives) -> Iterator[Finding]:
    flags = run.executables.flags[run.calls.at("executable", lives.launch)]
    is_live, earlier = lives.before(lives.made, lives.launch)
    is_live &= no_gap_after(run, earlier) | (run.calls["result"][lives.launch] > 0)
    again = np.flatnonzero(is_live & (flags & INSTANTIATE_FLAGS["AUTO_FREE_ON_LAUNCH"] == 0))
    rows = lives.launch[again]
    for group in group_by(rows, evidence_text.call_site_keys(run, rows)):
        index, row = again[group[0]], int(rows[group[0]])
        evidence = [
            cite(run.trace, "launched", row, evidence_text.result_text(run, row)),
            evidence_text.cite_allocation_node(
                run, int(lives.made[index]), ", which nothing frees"
            ),
            cite(run.trace, "live since", earlier[index], "the launch before"),
        ]
        yield finding(
            "graph-memory",
            f"{evidence_text.launched_text(run, row)} was launched again with its memory "
            "still allocated",
            evidence,
            "free it in the graph or between launches, or instantiate with AutoFreeOnLaunch",
            count=len(distinct(rows[group])),
            explains=[run.calls.at("number", row)],
        )


def _dead_touches(run: Run, lives: _Lives) -> Iterator[Finding]:
    is_live, earlier = lives.before(lives.touch.allocation, lives.touched)
    dead = np.flatnonzero(~is_live & no_gap_after(run, lives.touched))
    found = lives.touch[dead]
    # A word in a struct that was dead when it was passed is a leftover, as with other memory.
    may_have_lived = (lives.touched[dead] != found.row) & np.isin(
        found.allocation, lives.made[lives.stays]
    )
    dead = dead[~may_be_padding(run, found) & (may_have_lived | is_whole_argument(run, found))]
    rows = lives.touched[dead]
    for group in group_by(rows, evidence_text.call_site_keys(run, rows)):
        index, row = dead[group[:1]], int(rows[group[0]])
        touch, freed = lives.touch[index], int(earlier[index[0]])
        how = (
            f"{work_label(run.trace, int(touch.row[0]))}, "
            f"{evidence_text.pointer_text(run, touch, 0)}"
        )
        names = run.calls.at("executable", [row])
        evidence = [
            cite(
                run.trace,
                "used",
                row,
                f"{evidence_text.launched_text(run, row)}: {how}" if names[0] else how,
            ),
            *(
                [cite(run.trace, "freed", freed, evidence_text.function_name(run, freed))]
                if freed != NONE
                else []
            ),
            evidence_text.cite_allocation_node(run, int(touch.allocation[0])),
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
                *explained_calls(run, names, np.array([row]), np.array([row + 1])),
            ],
        )


@check("graph-memory")
def graph_memory(run: Run) -> Iterator[Finding]:
    if run.derived(Allocations).is_from_alloc_node.any():
        lives = _Lives(run)
        yield from _relaunches(run, lives)
        yield from _dead_touches(run, lives)
