"""The memory that nothing has written when a launch, or one of its nodes, starts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphreel.analysis.values.memory import MemoryImage, MemoryLayout, Span
from graphreel.analysis.values.stored_pointers import may_be_tables, stored_addresses
from graphreel.analysis.values.views import outside
from graphreel.format import ragged
from graphreel.format.array_types import CallRows, Indices
from graphreel.model.address_ranges import AddressSet, as_addresses
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NONE, distinct
from graphreel.model.dropped_calls import no_gap_after
from graphreel.model.facts import Facts
from graphreel.model.guesses import is_collective
from graphreel.model.pointers import DESTINATION, FREED, SOURCE, Pointers, find_pointers
from graphreel.model.run import Run
from graphreel.spec.effects import Effect


@dataclass(frozen=True)
class UnwrittenBuffer:
    step: int
    """From the start of this step on, the program cannot rely on what the spans hold."""
    call: int
    """The call that allocated it."""
    whole: Span
    spans: list[Span]

    @property
    def extent(self) -> Span:
        return self.spans[0][0], self.spans[-1][1]


def result_spans(run: Run, launch_row: int, rows: CallRows, layout: MemoryLayout) -> list[Span]:
    """The buffers that the program can read after the launch. `rows` are its nodes' param rows."""
    allocations, found = run.derived(Allocations), find_pointers(run, rows)
    is_block = allocations.is_block & layout.holds(allocations.address)
    is_kept = (allocations.allocated < launch_row) & (launch_row < allocations.freed)
    # torch.compile frees a graph's outputs after the capture, and makes them anew at each launch.
    is_kept[found.allocation] |= (allocations.is_captured & ~allocations.is_temporary)[
        found.allocation
    ]
    blocks = np.flatnonzero(is_block & is_kept)
    starts = allocations.address[blocks].tolist()
    ends = map(min, allocations.end[blocks].tolist(), map(layout.end_of, starts))
    in_use = np.union1d(blocks, found.allocation[is_block[found.allocation]])
    divided = allocations.addresses_of(
        np.union1d(in_use, found.allocation[found.arg_offset == FREED])
    )
    region_ends = layout.starts + layout.sizes
    is_whole = ~divided.overlaps(layout.starts, region_ends)
    regions = zip(layout.starts[is_whole].tolist(), region_ends[is_whole].tolist(), strict=True)
    return sorted([*zip(starts, ends, strict=True), *regions])


def _possible_writes(run: Run) -> Pointers:
    """Of all work and all nodes up to the last launch with memory, sorted by allocation."""
    is_work = run.calls.where(lambda op: op.kind and not op.allocates and not op.frees)
    last_call = max((each.call for each in run.trace.definitions.snapshots), default=0)
    rows = np.flatnonzero(is_work[: run.calls.row_of(last_call)])
    found = find_pointers(run, rows, keep=lambda part: part.arg_offset != SOURCE)
    return found[np.argsort(found.allocation, kind="stable")]


def _other_uses(run: Run, launch_row: int, own_rows: CallRows, which: Indices) -> Pointers:
    """The pointers into these allocations that any other work or graph had before the launch."""
    found = run.derived(_possible_writes)
    first, stop = np.searchsorted(found.allocation, np.array([which, which + 1], np.int32))
    found = found[ragged.spans(first, stop - first)]
    return found[(found.row < launch_row) & ~np.isin(found.row, own_rows)]


def _in_tables(run: Run, launch_row: int, own_rows: CallRows, memory: MemoryImage) -> Indices:
    """The allocations that an earlier kernel could write through a table of pointers."""
    allocations = run.derived(Allocations)
    is_live = (allocations.allocated < launch_row) & (launch_row < allocations.freed)
    live = np.flatnonzero(is_live & allocations.is_block)
    live = live[may_be_tables(run, launch_row, allocations.address[live]) != NONE]
    uses = _other_uses(
        run, launch_row, own_rows, live[memory.layout.holds(allocations.address[live])]
    )
    targets = stored_addresses(run, launch_row, memory, uses.address[uses.arg_offset >= 0])
    return allocations.at(targets, np.full(len(targets), launch_row))


def _collective_rows(run: Run) -> CallRows:
    """A collective can get its pointers through memory, where the trace does not show them."""
    kernel_ids = np.flatnonzero([is_collective(each) for each in run.trace.definitions.kernels])
    return (
        np.flatnonzero(np.isin(run.calls["kernel"], kernel_ids)) if len(kernel_ids) else kernel_ids
    )


def _shared_addresses(run: Run, launch_row: int) -> AddressSet:
    """The memory that another process or library could have written before the launch."""
    calls, allocations = run.calls, run.derived(Allocations)
    rows = calls.rows(Effect.SHARES_MEMORY, "bind_multicast")
    rows = rows[rows < launch_row]
    physical = calls.at("physical", allocations.allocated)
    is_shared = (physical != 0) & np.isin(physical, calls.at("physical", rows))
    segments = allocations.segment_at(as_addresses(calls.at("address", rows)), rows)
    is_shared[segments[segments != NONE]] = True
    is_shared |= allocations.is_kind("shared")
    return allocations.addresses_of(is_shared & (launch_row < allocations.freed))


def _never_written(
    run: Run, launch_row: int, own_rows: CallRows, which: Indices
) -> Iterator[tuple[int, list[Span]]]:
    """Each live allocation, less what copies and fills wrote. A kernel may have written it all."""
    allocations, launches = run.derived(Allocations), run.launches
    exec_id, allocated = run.calls.at("executable", launch_row), allocations.allocated[which]
    earlier = launches.row[(launches.executable == exec_id) & (launches.row < launch_row)]
    collectives = run.derived(_collective_rows)
    since = np.append(earlier, collectives[collectives < launch_row]).max(initial=NONE)
    if not len(which := which[(allocated > since) & no_gap_after(run, allocated)]):
        return
    ranges = allocations.address[which], allocations.end[which]
    if not len(which := which[~_shared_addresses(run, launch_row).overlaps(*ranges)]):
        return
    uses = _other_uses(run, launch_row, own_rows, which)
    is_one_row = run.calls.at("height", uses.row) * run.calls.at("depth", uses.row).clip(1) == 1
    is_exact = (uses.arg_offset == DESTINATION) & is_one_row
    for allocation in np.setdiff1d(which, uses.allocation[~is_exact]).tolist():
        own = uses[uses.allocation == allocation]
        whole = int(allocations.address[allocation]), int(allocations.end[allocation])
        written = zip(own.address.tolist(), own.end.tolist(), strict=True)
        yield allocation, list(outside([whole], written))


def unwritten_buffers(
    run: Run, launch_row: int, step_rows: list[list[int]], memory: MemoryImage
) -> list[UnwrittenBuffer]:
    """`step_rows` has the param rows of each step's nodes, and `memory` is before the launch."""
    allocations, layout = run.derived(Allocations), memory.layout
    rows = np.array([row for own in step_rows for row in own], np.int64)
    steps = np.repeat(np.arange(len(step_rows)), list(map(len, step_rows)))
    found = find_pointers(run, rows)
    found = found[layout.holds(found.address) & (found.arg_offset != FREED)]
    found = found[~allocations.on_host[found.allocation]]
    used, first_use = np.unique(found.allocation, return_index=True)
    first_step = dict(zip(used.tolist(), steps[found.call_index[first_use]].tolist(), strict=True))

    # Memory that a graph allocates is new in each launch, as is a capture's temporary.
    is_fresh = allocations.is_from_alloc_node[used] & np.isin(allocations.allocated[used], rows)
    captures = distinct(run.captures.of_rows(rows))
    is_own_block = allocations.is_captured[used] & np.isin(allocations.capture[used], captures)
    is_fresh |= is_own_block & allocations.is_temporary[used]
    spans = {n: [(int(allocations.address[n]), int(allocations.end[n]))] for n in used[is_fresh]}

    is_live = ~is_fresh & (allocations.freed[used] > launch_row)
    is_plain = allocations.is_kind("device")[used] & ~np.isin(
        used, allocations.segment[allocations.is_block]
    )
    candidates = used[
        (is_live | is_own_block) & ~is_fresh & (allocations.is_block[used] | is_plain)
    ]
    never_written = dict(_never_written(run, launch_row, rows, candidates))
    if allocations.is_block[list(never_written)].any():
        for allocation in _in_tables(run, launch_row, rows, memory).tolist():
            never_written.pop(allocation, None)
    for allocation, own in never_written.items():
        # The driver's new memory is zeros. Anything else was written through a stored pointer.
        if allocations.is_block[allocation] or all(map(memory.is_zero, own)):
            spans[allocation] = own

    buffers = []
    for allocation, own in spans.items():
        start, tensor = int(allocations.address[allocation]), None
        if allocations.is_block[allocation]:
            tensor = run.derived(Facts).tensor_of(allocation)
        if not layout.holds(np.array([start]))[0]:
            continue
        stop = min(int(allocations.end[allocation]), layout.end_of(start))
        if own := [(first, min(last, stop)) for first, last in own if first < stop]:
            call = int(run.calls.at("number", allocations.allocated[allocation]))
            whole = start, min(tensor.address + tensor.size, stop) if tensor else stop
            step = _first_step_after(allocations, allocation, rows, steps, first_step[allocation])
            buffers.append(UnwrittenBuffer(step, call, whole, own))
    return sorted(buffers, key=lambda each: each.step)


def _first_step_after(
    allocations: Allocations, allocation: int, rows: CallRows, steps: Indices, first_use: int
) -> int:
    """A node can write a buffer through a stored pointer before any node points to it."""
    if not allocations.is_captured[allocation] and not allocations.is_from_alloc_node[allocation]:
        return 0
    earlier = steps[(rows < allocations.allocated[allocation]) & (steps < first_use)]
    return int(earlier.max(initial=-1)) + 1
