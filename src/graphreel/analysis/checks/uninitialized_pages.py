"""Launches that read a range which got new pages, and no contents since."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import (
    call_site_keys,
    cite_node_pointer,
    launched_text,
    memory_text,
    tensor_name,
)
from graphreel.analysis.faults.access import access_of, reach_of
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.format.array_types import Addresses, Indices, Mask
from graphreel.model.address_ranges import AddressSet
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    NEVER,
    Timeline,
    distinct,
    factorize,
    group_by,
    hash_rows,
    take_or,
)
from graphreel.model.dropped_calls import no_gap_after
from graphreel.model.mappings import Mappings
from graphreel.model.node_pointers import NodePointers, launched_pointers
from graphreel.model.pointers import DESTINATION, Pointers, find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec.frameworks import READ
from graphreel.text import counted

_LEFT_OUT = "uses of memory that was mapped again"


def _remappings(run: Run) -> Indices:
    """The mappings of new pages that come after some memory was unmapped."""
    allocations = run.derived(Allocations)
    is_mapped = allocations.is_kind("mapped")
    is_late = is_mapped & (allocations.allocated > allocations.freed[is_mapped].min(initial=NEVER))
    if is_late.any():
        is_late &= run.derived(Mappings).has_new_pages & no_gap_after(run, allocations.allocated)
    return np.flatnonzero(is_late)


def _written_ranges(run: Run, found: Pointers, mapped: AddressSet) -> tuple[Addresses, Addresses]:
    """The most that each pointer can write: its block, or else all the pages that follow."""
    allocations, is_kernel = run.derived(Allocations), found.arg_offset >= 0
    in_block = is_kernel & allocations.is_block[found.allocation]
    following = mapped.ends[np.searchsorted(mapped.begins, found.address, "right") - 1]
    # A 2D copy's size stops at its first gap.
    is_open = is_kernel | (run.calls.at("height", found.row) > 1)
    ends = np.where(is_open, np.maximum(following, found.end), found.end)
    return (
        np.where(in_block, allocations.address[found.allocation], found.address),
        np.where(in_block, allocations.end[found.allocation], ends),
    )


class _FirstLaunches:
    """Each pointer of a node with each remapping of its address, and the first launch after it."""

    def __init__(self, run: Run, used: NodePointers, remappings: Indices) -> None:
        allocations, found = run.derived(Allocations), used.pointers
        points = np.zeros(len(found), np.int64), found.address, found.address + 1
        use, mapping = run.limits.overlaps(points, allocations.ranges_of(remappings), _LEFT_OUT)
        mapping = remappings[mapping]
        starts = np.maximum(used.start[use], allocations.allocated[mapping])
        stops = np.minimum(used.stop[use], allocations.freed[mapping])
        launch, counts = run.launches.between(used.executable[use], starts, stops)
        order = np.flatnonzero(counts > 0)
        order = order[np.lexsort((found.row[use[order]], launch[order]))]
        self.used, self.mapping, self.launch = used[use[order]], mapping[order], launch[order]
        """In the order in which the nodes ran."""


def _written_before(
    run: Run, first: _FirstLaunches, reads: Indices, eager: Pointers, mapped: AddressSet
) -> Mask:
    """Whether anything may have written into each read's buffer since its pages were mapped."""
    found, mapped_at = first.used.pointers, run.derived(Allocations).allocated[first.mapping[reads]]
    ends = reach_of(run, found[reads], distinct(found.address))
    examples, buffer = factorize(hash_rows(found.address[reads], ends))
    buffers = np.zeros(len(examples), np.int64), found.address[reads[examples]], ends[examples]

    def writes_into_buffers(writes: Pointers) -> tuple[Indices, Indices]:
        ranges = np.zeros(len(writes), np.int64), *_written_ranges(run, writes, mapped)
        return run.limits.overlaps(ranges, buffers, _LEFT_OUT)

    epochs = np.searchsorted(distinct(mapped_at), eager.row)
    eager = eager[factorize(hash_rows(eager.address, eager.size, eager.allocation, epochs))[0]]
    write, written = writes_into_buffers(eager)
    timeline = Timeline(written, eager.row[write])
    by_eager_work = timeline.index_ranges(buffer, mapped_at, first.launch[reads])[1] > 0
    # A node's index tells when it ran. A node that only may read cannot vouch for itself.
    nodes = np.flatnonzero(access_of(run, found) != READ)
    write, written = writes_into_buffers(found[nodes])
    timeline, since = Timeline(written, nodes[write]), np.searchsorted(first.launch, mapped_at)
    mask: Mask = by_eager_work | (timeline.index_ranges(buffer, since, reads)[1] > 0)
    return mask


def _were_uploaded(run: Run, found: Pointers, eager: Pointers) -> Mask:
    """Whether a copy had filled the buffer before its node was made, as it does for a table."""
    copies = eager[(eager.arg_offset == DESTINATION) & run.calls.mask("memcpy")[eager.row]]
    keys = hash_rows(copies.allocation, copies.address)
    return np.isin(hash_rows(found.allocation, found.address), keys)


def _finding(run: Run, first: _FirstLaunches, group: Indices, old: int, is_sure: bool) -> Finding:
    allocations, trace, index = run.derived(Allocations), run.trace, int(group[0])
    launch, mapping, used = int(first.launch[index]), int(first.mapping[index]), first.used
    name = tensor_name(run, used.pointers, index)
    others = len(distinct(used.pointers.address[group])) - 1
    more = f"; also for {counted(others, 'more buffer')}" if others else ""
    evidence = [
        cite(trace, "unmapped", allocations.freed[old], memory_text(run, old)),
        cite(trace, "mapped", allocations.allocated[mapping], "new pages at the same address"),
        cite(trace, "launched", launch, f"nothing had written there since{more}"),
        cite_node_pointer(run, used, index),
    ]
    return finding(
        "uninitialized",
        f"{launched_text(run, launch)} {'reads' if is_sure else 'may read'} "
        f"{f'`{name}`' if name else 'a buffer'}, which lost its contents when it got new pages",
        evidence,
        "save the contents before the unmap and copy them back afterwards, or compute them again",
        "error" if is_sure else "warning",
        len(distinct(first.launch[group])),
    )


@check("uninitialized")
def reads_of_new_pages(run: Run) -> Iterator[Finding]:
    if not len(run.launches) or not len(remappings := _remappings(run)):
        return
    allocations = run.derived(Allocations)
    mapped = allocations.addresses_of(remappings)
    first = _FirstLaunches(run, launched_pointers(run, mapped), remappings)
    found = first.used.pointers
    old = allocations.segment_at(found.address, found.row)
    # A buffer counts if it is older than the pages, and the program still has it.
    is_lost = take_or(allocations.freed, old, NEVER) < allocations.allocated[first.mapping]
    is_lost &= ~allocations.is_block[found.allocation] | (
        allocations.freed[found.allocation] > first.launch
    )
    if not is_lost.any():
        return
    eager = find_pointers(run, run.derived(eager_work), mapped)
    eager = eager[access_of(run, eager) != READ]
    access = access_of(run, found)
    is_read = (access == READ) | ((access == 0) & _were_uploaded(run, found, eager))
    reads = np.flatnonzero(is_lost & is_read)
    reads = reads[~may_be_padding(run, found[reads])]
    reads = reads[~_written_before(run, first, reads, eager, mapped)]
    for group in group_by(reads, call_site_keys(run, allocations.freed[old[reads]])):
        own = reads[group]
        is_sure = bool(np.any(access[own] == READ))
        own = own[(access[own] == READ) == is_sure]
        yield _finding(run, first, own, int(old[own[0]]), is_sure)
