"""Every piece of memory that the program was given, from the call that made it to its free."""

from functools import cached_property
from typing import get_args

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.ragged import spans
from graphreel.model.address_ranges import (
    AddressSet,
    LiveRanges,
    RangeOverlaps,
    as_addresses,
    capped,
)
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
from graphreel.model.run import Run
from graphreel.spec import OPERATIONS
from graphreel.spec.operation import MemoryKind

MEMORY_KINDS: tuple[MemoryKind, ...] = get_args(MemoryKind)
_KIND_OF = np.array(
    [MEMORY_KINDS.index(op.allocates) if op.allocates else NONE for op in OPERATIONS]
)
_BLOCK, _GRAPH = MEMORY_KINDS.index("block"), MEMORY_KINDS.index("graph")
_MOST_PAIRS = 20_000_000
# torch.compile fills its graphs' pool from here, outside any capture.
_POOL_MANAGER = "cudagraph_trees.py"


class Allocations:
    """In the order in which they were made.

    A *block* is a piece of a framework's allocator, and lies in a *segment*, which is an allocation
    of the driver's. An allocation node's memory has the kind `graph` and is never `freed` here,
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
        if (pitched := calls.mask("allocate_pitched")[rows] & (size == 0)).any():
            size[pitched] = as_addresses(calls.at("pitch", rows) * calls.at("height", rows))[
                pitched
            ]
        real = (address > 0) & (size > 0)
        self.allocated: Array = rows[real]
        self.address, self.size = address[real], size[real]
        self.end = self.address + self.size
        self.kind = _KIND_OF[calls["operation"][self.allocated]]
        """An index into KINDS."""
        self.kind[calls.at("node", self.allocated) != 0] = _GRAPH
        self.is_block = self.kind == _BLOCK
        self.is_from_alloc_node = self.kind == _GRAPH
        self.on_host = self.is_kind("pinned") | (
            self.is_block & (calls.at("device", self.allocated) < 0)
        )
        self._start = self._returns()
        self.freed, self._stop = self._ends()
        """The call that freed it, or NEVER."""

    def __len__(self) -> int:
        return len(self.allocated)

    def is_kind(self, kind: MemoryKind) -> Array:
        mask: Array = self.kind == MEMORY_KINDS.index(kind)
        return mask

    def _returns(self) -> Array:
        """While one thread waits for memory, another can free the very address that it will get."""
        calls = self._run.calls
        if len(self._run.trace.definitions.threads) < 2:
            return self.allocated
        returned = calls.at("start", self.allocated) + calls.at("duration", self.allocated)
        starts = calls.at("start", np.arange(len(calls)))
        last_entered = np.searchsorted(np.maximum.accumulate(starts, out=starts), returned) - 1
        rows: Array = np.maximum(self.allocated, last_entered)
        return rows

    def _frees(self, addresses: Array) -> tuple[Array, Array]:
        """Each free's row, and which of the sorted addresses it names. An unmap names many."""
        calls = self._run.calls
        rows = np.flatnonzero(calls.where(lambda op: op.frees))
        rows = rows[(calls["result"][rows] == 0) & (calls.at("node", rows) == 0)]
        begins = as_addresses(calls.at("address", rows))
        sizes = np.where(calls.mask("unmap_memory")[rows], as_addresses(calls.at("size", rows)), 1)
        first = np.searchsorted(addresses, begins)
        counts = capped(np.searchsorted(addresses, begins + sizes) - first, _MOST_PAIRS)
        return np.repeat(rows, counts), spans(first, counts)

    def _ends(self) -> tuple[Array, Array]:
        calls, addresses = self._run.calls, distinct(self.address)
        keys = 2 * find_sorted(addresses, self.address) + self.is_block
        timeline = Timeline(keys, self._start)
        rows, places = self._frees(addresses)
        owners = timeline.latest(2 * places + calls.mask("free_block")[rows], rows - 1)
        freed = np.full(len(self), NEVER)
        freed[owners[owners >= 0][::-1]] = rows[owners >= 0][::-1]
        freed[self.is_from_alloc_node] = NEVER
        # Memory can also go unseen, with its context. Then its address is given out again.
        replaced = take_or(self._start, timeline.next(keys, self._start), NEVER)
        stop = np.minimum(freed, replaced)
        if len(nodes := np.flatnonzero(self.is_from_alloc_node)):
            stop[nodes] = self._overlaid(nodes)
        return freed, stop

    def _overlaid(self, which: Array) -> Array:
        """The row at which a later allocation first takes any part of each one, or NEVER."""
        driver = np.flatnonzero(~self.is_block)
        examples, shapes = factorize(hash_rows(self.address[driver], self.size[driver]))
        examples = driver[examples]
        ranges = [(0 * each, self.address[each], self.end[each]) for each in (which, examples)]
        places, met = RangeOverlaps(*ranges).pairs(_MOST_PAIRS)
        rows = np.full(len(which), NEVER)
        later = next_rows(shapes, self._start[driver], met, self._start[which][places])
        np.minimum.at(rows, places, later)
        return rows

    def _layer(self, members: Array) -> tuple[Array, LiveRanges]:
        own = np.flatnonzero(members)
        return own, LiveRanges(self.address[own], self.end[own], self._start[own], self._stop[own])

    @cached_property
    def _segments(self) -> tuple[Array, LiveRanges]:
        return self._layer(~self.is_block)

    @cached_property
    def _blocks(self) -> tuple[Array, LiveRanges]:
        return self._layer(self.is_block)

    def segment_at(self, addresses: Array, rows: Array) -> Array:
        """The driver's allocation that holds each address at each row, or NONE."""
        members, occupancy = self._segments
        return take_or(members, occupancy.at(addresses, rows))

    def at(self, addresses: Array, rows: Array) -> Array:
        """The block that holds each address at each row, else the driver's allocation, or NONE."""
        members, occupancy = self._blocks
        if not len(members):
            return self.segment_at(addresses, rows)
        found = take_or(members, occupancy.at(addresses, rows))
        rest = np.flatnonzero(found < 0)
        found[rest] = self.segment_at(addresses[rest], rows[rest])
        return found

    def holds(self, which: Array, addresses: Array, rows: Array) -> Array:
        """Whether each of these allocations is alive at its row, and has the address in it."""
        inside = (self.address[which] <= addresses) & (addresses < self.end[which])
        mask: Array = inside & (self._start[which] <= rows) & (rows < self._stop[which])
        return mask

    def addresses_of(self, which: Array) -> AddressSet:
        return AddressSet(self.address[which], self.end[which])

    @cached_property
    def all_addresses(self) -> AddressSet:
        return AddressSet(self.address, self.end)

    @cached_property
    def segment(self) -> Array:
        """The driver's allocation around a block. Any other allocation is its own segment."""
        segments, blocks = np.arange(len(self)), np.flatnonzero(self.is_block)
        found = self.segment_at(self.address[blocks], self.allocated[blocks])
        segments[blocks] = np.where(found >= 0, found, blocks)
        return segments

    @cached_property
    def capture(self) -> Array:
        """The capture during which it was made, or NONE."""
        captures, rows = self._run.captures, self.allocated
        threads = self._run.calls.at("thread", rows)
        own = Timeline(captures.thread, captures.begin).latest(threads, rows)
        # PyTorch runs a captured backward pass on a thread of its own.
        latest = np.searchsorted(captures.begin, rows) - 1
        found = np.where(rows < take_or(captures.end, own), own, latest)
        return np.where(rows < take_or(captures.end, found), found, NONE)

    @cached_property
    def is_captured(self) -> Array:
        """Whether it is a block that a capture allocated, and so one that its graph writes."""
        mask: Array = self.is_block & (self.capture >= 0) & ~self.on_host
        return mask

    @cached_property
    def is_temporary(self) -> Array:
        """Whether its capture freed it, too."""
        mask: Array = self.is_captured & (
            self.freed < take_or(self._run.captures.end, self.capture)
        )
        return mask

    @cached_property
    def _is_managed(self) -> Array:
        definitions = self._run.trace.definitions
        frames = {n for n, f in enumerate(definitions.frames) if f.file.endswith(_POOL_MANAGER)}
        if not frames:
            return np.zeros(len(self), bool)
        stacks = np.array([not frames.isdisjoint(stack) for stack in definitions.stacks])
        mask: Array = stacks[self._run.calls.at("stack", self.allocated)]
        return mask

    @cached_property
    def is_graph_pool(self) -> Array:
        """Whether it is a segment that a framework keeps for its graphs."""
        # A block that was made for another stream during a capture does not make its segment one.
        telling = self.is_temporary | self._is_managed | (self.capture[self.segment] >= 0)
        return np.bincount(self.segment[self.is_captured & telling], minlength=len(self)) > 0

    @cached_property
    def in_graph_pool(self) -> Array:
        """Whether it is a block that stays reserved for graphs after it is freed."""
        reserved = (self.capture >= 0) | self._is_managed | self.is_graph_pool[self.segment]
        mask: Array = self.is_block & reserved
        return mask

    @cached_property
    def is_cached_segment(self) -> Array:
        """Whether it is any other segment, in which nothing may use the space between blocks."""
        hosts = np.bincount(self.segment[self.is_block & ~self.in_graph_pool], minlength=len(self))
        mask: Array = (hosts > 0) & ~self.is_block & ~self.is_graph_pool
        return mask
