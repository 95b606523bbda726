"""Restores the memory before a launch, and compares the memory after it."""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import Array
from graphreel.format.records import PAGE_SIZE, Region, Snapshot
from graphreel.format.replayed import MemoryDifference
from graphreel.format.trace import Pages, Trace
from graphreel.replay.backends.base import Backend
from graphreel.replay.worker.kernels import KernelLoader
from graphreel.replay.worker.ranges import MappedRange, RangeMap
from graphreel.replay.worker.restore_regions import Relocation, map_restore_regions

_STEP_PAGES = 128
_STEP = _STEP_PAGES * PAGE_SIZE
_SHOWN_BYTES = 16


def _view(address: int, size: int) -> Array:
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)), (size,))


def _range_of(region: Region) -> MappedRange:
    return MappedRange(region.address, region.size, kind="pinned" if region.on_host else "device")


class SnapshotMemory:
    """Gives all that some snapshots hold a place in the replay, for as long as that lasts."""

    def __init__(
        self,
        trace: Trace,
        backend: Backend,
        snapshots: Iterable[Snapshot],
        node_memory: Iterable[tuple[int, int]] = (),
        relocate: bool = False,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        """`node_memory` is what allocation nodes had. Their kernels use a home instead."""
        self._trace, self._backend, self._pulse, self._pages = trace, backend, pulse, Pages(trace)
        regions = {
            (each.address, each.size, each.on_host): each
            for snapshot in snapshots
            for each in snapshot.regions
            if not each.symbol
        }
        self._ranges = [
            *map(_range_of, regions.values()),
            *(MappedRange(*each) for each in node_memory),
        ]
        self.device_regions = {address for address, _, on_host in regions if not on_host}
        self.restore_regions = map_restore_regions(backend, self._ranges, relocate)
        self.is_relocated = any(home.actual != home.address for home in self.restore_regions)
        self.globals: dict[tuple[int, str], MappedRange] = {}
        self._loader_words: dict[tuple[int, str], tuple[Array, Array]] = {}
        self._twins: dict[int, int] = {}
        self._restored = RangeMap()
        self._regions: dict[int, Region] = {}

    def place_global(self, region: Region, kernels: KernelLoader) -> None:
        """Finds a device global in the replay's own module."""
        if (key := (region.image, region.symbol)) in self.globals:
            return
        address, size = self._backend.find_global(kernels.module(region.image), region.symbol)
        if size < region.size:
            raise TraceError(f"the trace holds more of the global {region.symbol} than it has")
        # Words that differ between two loads of one image are addresses that the loader set.
        if region.image not in self._twins:
            self._twins[region.image] = self._backend.load_module(
                self._trace.image(region.image) or b""
            )
        twin, _ = self._backend.find_global(self._twins[region.image], region.symbol)
        own, other = np.zeros((2, region.size // 8), np.uint64)
        if len(own):
            self._backend.read(address, own)
            self._backend.read(twin, other)
        places = np.flatnonzero(own != other)
        self._loader_words[key] = places, own[places]
        self.globals[key] = MappedRange(region.address, region.size, address, region.size)

    @cached_property
    def relocation(self) -> Relocation:
        """Valid once all globals are placed."""
        placed = (MappedRange(each.address, each.size, self.actual(each)) for each in self._ranges)
        return Relocation([*placed, *self.globals.values()])

    def actual(self, place: MappedRange | Region) -> int:
        if isinstance(place, Region) and place.symbol:
            return self.globals[place.image, place.symbol].actual
        home = self.restore_regions.find(place.address)
        return home.translate(place.address) if home else place.address

    @cached_property
    def _staging(self) -> tuple[Array, Array]:
        with self._backend.relaxed():
            both = _view(self._backend.allocate_pinned(2 * _STEP), 2 * _STEP)
        return both[:_STEP], both[_STEP:]

    def _parts(self, region: Region, listed: bytes) -> Iterator[tuple[int, Array]]:
        """The region's recorded bytes as they should be here, a part at a time, with offsets."""
        numbers = np.frombuffer(listed, "<u4")
        for first in range(0, len(numbers), _STEP_PAGES):
            offset = first * PAGE_SIZE
            part = self._pages.read(numbers[first : first + _STEP_PAGES], self._staging[0])
            part = part[: region.size - offset]
            self.relocation.patch(part[-(region.address + offset) % 8 :])
            if region.symbol:
                places, words = self._loader_words[region.image, region.symbol]
                here = (places >= offset // 8) & (places < (offset + len(part)) // 8)
                part[: len(part) // 8 * 8].view("<u8")[places[here] - offset // 8] = words[here]
            self._pulse()
            yield offset, part

    def _on_host(self, region: Region) -> bool:
        home = None if region.symbol else self.restore_regions.find(region.address)
        return bool(home and home.kind == "pinned")

    def restore(self, snapshot: Snapshot) -> None:
        for region in snapshot.regions:
            for offset, part in self._parts(region, region.before):
                self.put(region, offset, part)
            self._restored.add(_range_of(region))
            self._regions[region.address] = region

    def _restored_at(self, address: int, size: int) -> Region | None:
        found = self._restored.find(address)
        return self._regions[found.address] if found and address + size <= found.end else None

    def holds(self, address: int, size: int) -> bool:
        """Whether a snapshot has been restored to all these bytes."""
        return size <= _STEP and self._restored_at(address, size) is not None

    def _as_here(self, address: int, content: Array) -> Array:
        self.relocation.patch((patched := content.copy())[-address % 8 :])
        return patched

    def overwrite(self, address: int, content: Array) -> None:
        """Does nothing outside the memory that has been restored."""
        if region := self._restored_at(address, len(content)):
            self.put(region, address - region.address, self._as_here(address, content))

    def compare_at(self, address: int, content: Array) -> MemoryDifference | None:
        region = self._restored_at(address, len(content))
        assert region
        return self._compare(region, [(address - region.address, self._as_here(address, content))])

    def put(self, region: Region, offset: int, content: Array) -> None:
        address = self.actual(region) + offset
        if self._on_host(region):
            _view(address, len(content))[:] = content
        else:
            self._backend.write(address, content)

    def current(self, region: Region, offset: int, size: int) -> Array:
        """Up to 8 MiB of what the region holds now. The next call overwrites them."""
        address = self.actual(region) + offset
        if self._on_host(region):
            return _view(address, size)
        self._backend.read(address, self._staging[1][:size])
        return self._staging[1][:size]

    def compare(self, region: Region) -> MemoryDifference | None:
        return self._compare(region, self._parts(region, region.after))

    def _compare(
        self, region: Region, parts: Iterable[tuple[int, Array]]
    ) -> MemoryDifference | None:
        difference = None
        for offset, expected in parts:
            found = self.current(region, offset, len(expected))
            differs = found != expected
            if not (count := int(np.count_nonzero(differs))):
                continue
            if not difference:
                first = int(differs.argmax()) // 8 * 8
                shown = (each[first : first + _SHOWN_BYTES].tobytes() for each in (expected, found))
                difference = MemoryDifference(
                    region.address, region.size, region.symbol, 0, offset + first, *shown
                )
            difference.count += count
        return difference
