"""Every piece of memory that the program was given, from the call that made it to its free."""

from functools import cached_property
from typing import get_args

import numpy as np

from graphreel.format.array_types import Addresses, Array, CallRows, Indices, Mask
from graphreel.format.ragged import spans
from graphreel.model.address_ranges import AddressSet, GroupedRanges, LiveRanges, as_addresses
from graphreel.model.arrays import (
    NEVER,
    NONE,
    Timeline,
    distinct,
    factorize,
    find_sorted,
    hash_rows,
    next_rows,
    take_or,
)
from graphreel.model.framework_captures import made_in_managed_pool
from graphreel.model.run import Run
from graphreel.spec import OPERATIONS
from graphreel.spec.effects import Effect
from graphreel.spec.frameworks import SHARED_POOL
from graphreel.spec.operation import MemoryKind

MEMORY_KINDS: tuple[MemoryKind, ...] = get_args(MemoryKind)
_KIND_OF = np.array(
    [MEMORY_KINDS.index(op.allocates) if op.allocates else NONE for op in OPERATIONS]
)
_BLOCK, _GRAPH = MEMORY_KINDS.index("block"), MEMORY_KINDS.index("graph")


class Allocations:
    """In the order in which they were made.

    A *block* comes from a framework's allocator, and lies in a *segment*, which comes from the
    driver. An allocation node's memory has the kind `graph` and is never `freed` here,
    since launches make and free it again and again.
    """

    def __init__(self, run: Run) -> None:
        self._run, calls = run, run.calls
        rows = np.flatnonzero(calls.where(lambda op: op.allocates))
        rows = rows[calls["result"][rows] == 0]
        address, size = (
            as_addresses(calls.at("address", rows)),
            as_addresses(calls.at("size", rows)),
        )
        if len(unsized := rows[size == 0]):
            size[size == 0] = as_addresses(calls.at("pitch", unsized) * calls.at("height", unsized))
        real = (address > 0) & (size > 0)
        self.allocated: CallRows = rows[real]
        self.address, self.size = address[real], size[real]
        self.end = self.address + self.size
        self.kind = _KIND_OF[calls["operation"][self.allocated]]
        """An index into MEMORY_KINDS."""
        self.kind[calls.at("node", self.allocated) != 0] = _GRAPH
        self.is_block = self.kind == _BLOCK
        self.is_from_alloc_node = self.kind == _GRAPH
        self.on_host = self.is_kind("pinned") | (
            self.is_block & (calls.at("device", self.allocated) < 0)
        )
        self._start = self._return_rows()
        self.freed, self._stop = self._ends()
        """The call that freed it, or NEVER."""

    def __len__(self) -> int:
        return len(self.allocated)

    def is_kind(self, kind: MemoryKind) -> Mask:
        mask: Mask = self.kind == MEMORY_KINDS.index(kind)
        return mask

    def _return_rows(self) -> CallRows:
        """The row at which each allocation returned. Until then, another thread can free it."""
        calls = self._run.calls
        if len(self._run.trace.definitions.threads) < 2:
            return self.allocated
        returned = calls.at("start", self.allocated) + calls.at("duration", self.allocated)
        starts = calls.at("start", np.arange(len(calls)))
        last_entered = np.searchsorted(np.maximum.accumulate(starts, out=starts), returned) - 1
        rows: CallRows = np.maximum(self.allocated, last_entered)
        return rows

    def _frees(self, addresses: Addresses) -> tuple[CallRows, Indices]:
        """Each free's row, and which of the sorted addresses it frees. An unmap has many."""
        calls = self._run.calls
        rows = np.flatnonzero(calls.where(lambda op: op.frees))
        rows = rows[(calls["result"][rows] == 0) & (calls.at("node", rows) == 0)]
        begins = as_addresses(calls.at("address", rows))
        sizes = np.where(calls.mask("unmap_memory")[rows], as_addresses(calls.at("size", rows)), 1)
        first = np.searchsorted(addresses, begins)
        counts = np.searchsorted(addresses, begins + sizes) - first
        counts = self._run.limits.counts(counts, "addresses in unmapped ranges")
        return np.repeat(rows, counts), spans(first, counts)

    def _ends(self) -> tuple[CallRows, CallRows]:
        calls, addresses = self._run.calls, distinct(self.address)
        keys = 2 * find_sorted(addresses, self.address) + self.is_block
        timeline = Timeline(keys, self._start)
        rows, indices = self._frees(addresses)
        freeing = timeline.latest(2 * indices + calls.mask("free_block")[rows], rows - 1)
        freed = np.full(len(self), NEVER)
        freed[freeing[freeing >= 0][::-1]] = rows[freeing >= 0][::-1]
        freed[self.is_from_alloc_node] = NEVER
        # Memory can also be freed with its context, unseen. Then its address is given out again.
        replaced = take_or(self._start, timeline.next(keys, self._start), NEVER)
        stop = np.minimum(freed, replaced)
        if len(nodes := np.flatnonzero(self.is_from_alloc_node)):
            stop[nodes] = self._first_reuse(nodes)
        return freed, stop

    def _first_reuse(self, which: Indices) -> CallRows:
        """The row at which a later allocation first takes any part of each one, or NEVER."""
        driver = np.flatnonzero(~self.is_block)
        examples, shapes = factorize(hash_rows(self.address[driver], self.size[driver]))
        examples = driver[examples]
        left, right = (self.ranges_of(each) for each in (which, examples))
        indices, overlapped = self._run.limits.overlaps(
            left, right, "allocation nodes that share addresses"
        )
        rows = np.full(len(which), NEVER)
        later = next_rows(shapes, self._start[driver], overlapped, self._start[which][indices])
        np.minimum.at(rows, indices, later)
        return rows

    def _live_ranges(self, members: Mask) -> tuple[Indices, LiveRanges]:
        own = np.flatnonzero(members)
        return own, LiveRanges(self.address[own], self.end[own], self._start[own], self._stop[own])

    @cached_property
    def _segments(self) -> tuple[Indices, LiveRanges]:
        return self._live_ranges(~self.is_block)

    @cached_property
    def _blocks(self) -> tuple[Indices, LiveRanges]:
        return self._live_ranges(self.is_block)

    def segment_at(self, addresses: Addresses, rows: CallRows) -> Indices:
        """The driver's allocation that holds each address at each row, or NONE."""
        members, live = self._segments
        return take_or(members, live.at(addresses, rows))

    def at(self, addresses: Addresses, rows: CallRows) -> Indices:
        """The block that holds each address at each row, else the driver's allocation, or NONE."""
        members, live = self._blocks
        if not len(members):
            return self.segment_at(addresses, rows)
        found = take_or(members, live.at(addresses, rows))
        rest = np.flatnonzero(found < 0)
        found[rest] = self.segment_at(addresses[rest], rows[rest])
        return found

    def holds(self, which: Indices, addresses: Addresses, rows: CallRows) -> Mask:
        """Whether each of these allocations is alive at its row, and has the address in it."""
        inside = (self.address[which] <= addresses) & (addresses < self.end[which])
        mask: Mask = inside & (self._start[which] <= rows) & (rows < self._stop[which])
        return mask

    def life(self, allocation: int) -> tuple[int, int]:
        """The first row at which it is alive, and the first at which it no longer is."""
        return int(self._start[allocation]), int(self._stop[allocation])

    def ranges_of(self, which: Indices, groups: Array | int = 0) -> GroupedRanges:
        return np.broadcast_to(groups, len(which)), self.address[which], self.end[which]

    def addresses_of(self, which: Indices) -> AddressSet:
        return AddressSet(self.address[which], self.end[which])

    @cached_property
    def all_addresses(self) -> AddressSet:
        return AddressSet(self.address, self.end)

    @cached_property
    def segment(self) -> Indices:
        """The driver's allocation around a block. Any other allocation is its own segment."""
        segments, blocks = np.arange(len(self)), np.flatnonzero(self.is_block)
        found = self.segment_at(self.address[blocks], self.allocated[blocks])
        segments[blocks] = np.where(found >= 0, found, blocks)
        return segments

    @cached_property
    def capture(self) -> Indices:
        """The capture during which it was made, or NONE."""
        captures, rows = self._run.captures, self.allocated
        threads = self._run.calls.at("thread", rows)
        own = Timeline(captures.thread, captures.begin).latest(threads, rows)
        # PyTorch runs a captured backward pass on a thread of its own.
        latest = np.searchsorted(captures.begin, rows) - 1
        found = np.where(rows < take_or(captures.end, own), own, latest)
        return np.where(rows < take_or(captures.end, found), found, NONE)

    @cached_property
    def is_captured(self) -> Mask:
        """Whether it is a block that a capture allocated, and so one that its graph writes."""
        mask: Mask = self.is_block & (self.capture >= 0) & ~self.on_host
        return mask

    @cached_property
    def is_temporary(self) -> Mask:
        """Whether it is a block that one capture both allocated and freed."""
        mask: Mask = self.is_captured & (self.freed < take_or(self._run.captures.end, self.capture))
        return mask

    @cached_property
    def _is_from_graph_manager(self) -> Mask:
        return made_in_managed_pool(self._run, self.allocated)

    @cached_property
    def in_shared_pool(self) -> Mask:
        """Whether it is a block whose allocator keeps nothing for a graph, as CuPy's does not."""
        flags = self._run.calls.at("flags", self.allocated)
        # A pinned segment that also serves blocks outside captures shows this by itself.
        is_eager = self.is_block & self.on_host & (self.capture < 0)
        serves_eager = np.bincount(self.segment[is_eager], minlength=len(self)) > 0
        mask: Mask = self.is_block & ((flags & SHARED_POOL != 0) | serves_eager[self.segment])
        return mask

    @cached_property
    def is_graph_pool(self) -> Mask:
        """Whether it is a segment that a framework keeps for its graphs."""
        # A block that was made for another stream during a capture does not make its segment one.
        is_proof = self.is_temporary | self._is_from_graph_manager
        is_proof |= self.capture[self.segment] >= 0
        is_proof &= self.is_captured & ~self.in_shared_pool
        return np.bincount(self.segment[is_proof], minlength=len(self)) > 0

    @cached_property
    def in_graph_pool(self) -> Mask:
        """Whether it is a block that stays reserved for graphs after it is freed."""
        reserved = (self.capture >= 0) | self._is_from_graph_manager
        reserved |= self.is_graph_pool[self.segment]
        mask: Mask = self.is_block & reserved & ~self.in_shared_pool
        return mask

    @cached_property
    def is_cached_segment(self) -> Mask:
        """Whether it is any other segment, in which nothing may use the space between blocks."""
        blocks = self.is_block & ~self.in_graph_pool
        has_blocks = np.bincount(self.segment[blocks], minlength=len(self)) > 0
        mask: Mask = has_blocks & ~self.is_block & ~self.is_graph_pool
        return mask

    @cached_property
    def has_fixed_address(self) -> Mask:
        """Whether the program chose its address, by mapping or registering memory there."""
        mask: Mask = self._run.calls.mask(Effect.FIXED_ADDRESS)[self.allocated]
        return mask
