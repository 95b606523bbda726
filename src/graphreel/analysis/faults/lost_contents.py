"""Finds the nodes that read a buffer which got new pages, before anything wrote it again."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from graphreel.analysis.faults.access import access_of, reach_of
from graphreel.format.array_types import Addresses, CallRows, Indices, Mask
from graphreel.format.ragged import spans
from graphreel.model.address_ranges import AddressSet
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    NEVER,
    Timeline,
    distinct,
    factorize,
    find_sorted,
    hash_rows,
    next_in,
    pack_pair,
    take_or,
)
from graphreel.model.dropped_calls import is_whole_between
from graphreel.model.mappings import Mappings
from graphreel.model.node_pointers import NodePointers, launched_pointers
from graphreel.model.pointers import DESTINATION, Pointers, find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec.frameworks import READ

_LEFT_OUT = "uses of memory that was mapped again"
_ROUNDS = 0, 8, 128, 2048, NEVER
"""The first launches after a mapping settle most buffers, so launches are searched in rounds."""


class LostReads(NamedTuple):
    """In the order in which the nodes ran."""

    used: NodePointers
    launch: CallRows
    old: Indices
    """The mapping that had the contents."""
    new: Indices
    is_sure: Mask
    """Whether the node is known to read."""


def _remappings(run: Run) -> Indices:
    """The mappings of new pages that come after some memory was unmapped."""
    allocations = run.derived(Allocations)
    is_mapped = allocations.is_kind("mapped")
    is_late = is_mapped & (allocations.allocated > allocations.freed[is_mapped].min(initial=NEVER))
    if is_late.any():
        is_late &= run.derived(Mappings).has_new_pages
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


class _Buffers:
    """Each distinct address that nodes point to, up to where its buffer can reach."""

    def __init__(self, run: Run, found: Pointers, mapped: AddressSet) -> None:
        self._run, self._mapped = run, mapped
        self.begin = distinct(found.address)
        self._end = self.begin + 1
        np.maximum.at(self._end, self.of(found), reach_of(run, found, self.begin))

    def of(self, found: Pointers) -> Indices:
        return find_sorted(self.begin, found.address)

    def written_by(self, writes: Pointers) -> tuple[Indices, Indices]:
        """Pairs of a pointer and a buffer that it can write into."""
        ranges = _written_ranges(self._run, writes, self._mapped)
        return self._run.limits.overlaps(
            (np.zeros(len(writes), np.int64), *ranges),
            (np.zeros(len(self.begin), np.int64), self.begin, self._end),
            _LEFT_OUT,
        )


class _Search:
    def __init__(
        self, run: Run, remappings: Indices, used: NodePointers, mapped: AddressSet
    ) -> None:
        self._run, self._allocations, self._remappings = run, run.derived(Allocations), remappings
        self._mapped_at = self._allocations.allocated[remappings]
        self._buffers = _Buffers(run, used.pointers, mapped)
        # Of an executable's nodes that use a buffer in the same way, the first decides.
        used = used[np.argsort(used.pointers.row, kind="stable")]
        found, access = used.pointers, access_of(run, used.pointers)
        self._kinds = hash_rows(found.address, found.size, found.allocation, access)
        first, _ = factorize(hash_rows(used.executable, used.start, used.stop, self._kinds))
        self._used, self._access, self._kinds = used[first], access[first], self._kinds[first]

        eager = find_pointers(run, run.derived(eager_work), mapped)
        self._eager = eager = eager[access_of(run, eager) != READ]
        epochs = np.searchsorted(self._mapped_at, eager.row)
        eager = eager[factorize(hash_rows(eager.address, eager.size, eager.allocation, epochs))[0]]
        write, buffer = self._buffers.written_by(eager)
        self._eager_writes = Timeline(buffer, eager.row[write])

    def _not_restored(self) -> Indices:
        """Pairs of a buffer and a mapping, after which no eager work wrote it before any launch."""
        begins = self._buffers.begin
        points = np.zeros(len(begins), np.int64), begins, begins + 1
        ranges = self._allocations.ranges_of(self._remappings)
        buffer, index = self._run.limits.overlaps(points, ranges, _LEFT_OUT)
        starts = self._mapped_at[index]
        _, writes = self._eager_writes.index_ranges(
            buffer, starts, next_in(self._run.launches.row, starts)
        )
        return np.compress(writes == 0, pack_pair(buffer, self._remappings[index]))

    def _uses_of(self, buffers: Indices) -> Indices:
        """The pointers to these buffers, and all that can write into them."""
        found = self._used.pointers
        is_kept = np.isin(self._buffers.of(found), buffers)
        writers = np.flatnonzero(self._access != READ)
        examples, alike = factorize(self._kinds[writers])
        write, buffer = self._buffers.written_by(found[writers[examples]])
        is_kept[writers] |= np.isin(alike, write[np.isin(buffer, buffers)])
        return np.flatnonzero(is_kept)

    def _run_by(self, uses: Indices, launches: Indices) -> tuple[Indices, CallRows, Indices]:
        """Each use with each of these launches that ran it on new pages, and with their mapping."""
        run, used = self._run, self._used
        rows, exec_ids = run.launches.row[launches], run.launches.executable[launches]
        timeline = Timeline(exec_ids, rows)
        first, counts = timeline.index_ranges(
            used.executable[uses], used.start[uses], used.stop[uses]
        )
        counts = run.limits.counts(counts, _LEFT_OUT)
        uses, rows = np.repeat(uses, counts), rows[timeline.order[spans(first, counts)]]
        mappings = self._allocations.segment_at(used.pointers.address[uses], rows)
        is_new = find_sorted(self._remappings, mappings) >= 0
        return uses[is_new], rows[is_new], mappings[is_new]

    def first_uses(self) -> tuple[Indices, CallRows, Indices]:
        """The uses that can be a buffer's first after a mapping, in the order in which they ran."""
        launches, allocated = self._run.launches, self._allocations.allocated
        epochs = np.searchsorted(self._mapped_at, launches.row)
        firsts, _ = factorize(hash_rows(launches.last_change, epochs))
        ranks = firsts - np.searchsorted(epochs, epochs[firsts])
        unsettled, parts = self._not_restored(), []
        for start, stop in pairwise(_ROUNDS):
            some = firsts[(epochs[firsts] > 0) & (start <= ranks) & (ranks < stop)]
            uses, rows, mappings = part = self._run_by(self._uses_of(unsettled >> 32), some)
            parts.append(part)
            # All the launches between the mapping and such a use have been searched.
            distances = np.subtract(
                *(np.searchsorted(launches.row, at) for at in (rows, allocated[mappings]))
            )
            settled = pack_pair(self._buffers.of(self._used.pointers)[uses], mappings)[
                distances < stop
            ]
            unsettled = unsettled[find_sorted(distinct(settled), unsettled) < 0]
        uses, rows, mappings = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((uses, rows))
        order = order[factorize(hash_rows(self._kinds[uses[order]], mappings[order]))[0]]
        return uses[order], rows[order], mappings[order]

    def _were_uploaded(self, found: Pointers) -> Mask:
        """Whether a copy had filled the buffer in its first mapping, as one does for a table."""
        eager, is_copy = self._eager, self._run.calls.mask("memcpy")[self._eager.row]
        copies = eager[is_copy & (eager.arg_offset == DESTINATION)]
        keys, copied = (hash_rows(each.allocation, each.address) for each in (found, copies))
        return np.isin(keys, copied)

    def lost_reads(self) -> LostReads:
        run, allocations, buffers = self._run, self._allocations, self._buffers
        uses, launches, new = self.first_uses()
        found, access, mapped_at = (
            self._used.pointers[uses],
            self._access[uses],
            allocations.allocated[new],
        )
        old = allocations.segment_at(found.address, found.row)
        # A buffer counts if it is older than the pages, and the program still has it.
        is_lost = take_or(allocations.freed, old, NEVER) < mapped_at
        is_lost &= ~allocations.is_block[found.allocation] | (
            allocations.freed[found.allocation] > launches
        )
        is_read = (access == READ) | ((access == 0) & self._were_uploaded(found))
        reads = np.flatnonzero(is_lost & is_read)
        reads = reads[is_whole_between(run, allocations.freed[old[reads]], launches[reads])]
        reads = reads[~may_be_padding(run, found[reads])]

        buffer = buffers.of(found[reads])
        _, by_eager_work = self._eager_writes.index_ranges(
            buffer, mapped_at[reads], launches[reads]
        )
        # An index tells when a node ran. A node that only may read cannot vouch for itself.
        writers = np.flatnonzero(access != READ)
        write, written = buffers.written_by(found[writers])
        since = np.searchsorted(launches, mapped_at[reads])
        _, by_nodes = Timeline(written, writers[write]).index_ranges(buffer, since, reads)
        reads = reads[by_eager_work + by_nodes == 0]
        used = self._used[uses[reads]]
        return LostReads(used, launches[reads], old[reads], new[reads], access[reads] == READ)


def find_lost_reads(run: Run) -> LostReads | None:
    if not len(run.launches) or not len(remappings := _remappings(run)):
        return None
    mapped = run.derived(Allocations).addresses_of(remappings)
    used = launched_pointers(run, mapped)
    return _Search(run, remappings, used, mapped).lost_reads() if len(used) else None
