"""Restores and compares only the pages that need it, by knowing what the device holds."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash
from msgspec.structs import replace

from graphreel.analysis.values.elements import is_rounding
from graphreel.format.array_types import Bytes, Indices, Mask
from graphreel.format.records import PAGE_SIZE, Kernel, Region, Snapshot
from graphreel.format.replayed import MemoryDifference
from graphreel.format.values import CHUNK
from graphreel.model.dtypes import words_of
from graphreel.model.guesses import guess_dtype
from graphreel.replay.backends.base import Backend, RuntimeCallError
from graphreel.replay.worker.chunk_scanner import ChunkScanner, PageRuns
from graphreel.replay.worker.page_pipeline import (
    RegionPart,
    ThreadBuffers,
    split_region,
)
from graphreel.replay.worker.ranges import MappedRange, RangeMap
from graphreel.replay.worker.snapshot_memory import SnapshotMemory, has_own_address, page_numbers

_SHOWN_BYTES = 16
_UNKNOWN_PAGE = -1
# Below this, reading all of it back is quicker than loading the kernel that hashes it.
WORTH_SCANNING = 32 << 20
# Scanning a gap of this size is as quick as starting the kernel once more.
_PAGES_WORTH_A_LAUNCH = 256


@dataclass(frozen=True)
class RegionDifference:
    region: Region
    summary: MemoryDifference
    digest: int
    """Of the replay's bytes that differ, to tell whether two replays gave the same."""
    parts: tuple[RegionPart, ...] = ()
    """Those with a difference."""


def _difference(
    region: Region, offset: int, expected: Bytes, found: Bytes
) -> RegionDifference | None:
    differs = found != expected
    if not (count := int(np.count_nonzero(differs))):
        return None
    first = int(differs.argmax()) // 8 * 8
    shown = (each[first : first + _SHOWN_BYTES].tobytes() for each in (expected, found))
    summary = MemoryDifference(
        region.address, region.size, region.symbol, count, offset + first, *shown
    )
    return RegionDifference(region, summary, xxhash.xxh3_64_intdigest(found.data))


def _differs_by_rounding(expected: Bytes, found: Bytes) -> bool:
    if not (differs := found != expected).any():
        return True
    dtype = guess_dtype(expected, differs, Kernel())
    one, other = dtype.bits(expected), dtype.bits(found)
    one, other = dtype.numbers(one[one != other]), dtype.numbers(other[one != other])
    if is_rounding(dtype, one, other):
        return True
    # A framework's allocation holds tensors of several types.
    return len(expected) > PAGE_SIZE and all(
        _differs_by_rounding(expected[at : at + PAGE_SIZE], found[at : at + PAGE_SIZE])
        for at in range(0, len(expected), PAGE_SIZE)
    )


class MemoryComparer:
    def __init__(self, backend: Backend, memory: SnapshotMemory, total_bytes: int) -> None:
        """`total_bytes` is the sum over all the snapshots that will be restored."""
        self._backend, self._memory, self._total_bytes = backend, memory, total_bytes
        self._restored = RangeMap()
        self._regions: dict[MappedRange, Region] = {}
        self._held: dict[MappedRange, Indices] = {}
        """For each page of a scanned region: the recorded page that it holds, or _UNKNOWN_PAGE."""
        on_device = [each for each in memory.restore_regions if each.kind == "device"]
        pages = [np.arange(0, each.size, PAGE_SIZE) for each in on_device]
        pairs = list(zip(on_device, pages, strict=True))
        none = np.zeros(0, np.int64)
        self._recorded_pages = np.concatenate([none, *(each.address + at for each, at in pairs)])
        self._actual_pages = np.concatenate([none, *(each.actual + at for each, at in pairs)])

    @cached_property
    def _scanner(self) -> ChunkScanner | None:
        """None on HIP, and on a GPU that is too full for the hashes."""
        pages = self._actual_pages
        if self._backend.vendor == "cuda" and len(pages) and self._total_bytes >= WORTH_SCANNING:
            with suppress(RuntimeCallError):
                scanner = ChunkScanner(self._backend, pages, np.full(len(pages), PAGE_SIZE))
                scanner.catch_up([(0, len(pages))])
                return scanner
        return None

    def _scope(self, snapshot: Snapshot) -> PageRuns:
        """The pages of its regions. What changes elsewhere is found when a snapshot needs it."""
        ranges = sorted(
            (each.address, each.size) for each in filter(has_own_address, snapshot.regions)
        )
        starts, sizes = np.array(ranges, np.int64).reshape(-1, 2).T
        firsts = np.searchsorted(self._recorded_pages, starts - PAGE_SIZE, "right")
        stops = np.searchsorted(self._recorded_pages, starts + sizes)
        runs: list[tuple[int, int]] = []
        for first, stop in zip(firsts.tolist(), stops.tolist(), strict=True):
            if runs and first <= runs[-1][1] + _PAGES_WORTH_A_LAUNCH:
                runs[-1] = runs[-1][0], stop
            elif first < stop:
                runs.append((first, stop))
        return runs

    def _forget_changed_pages(self, snapshot: Snapshot) -> None:
        if not self._scanner or not self._held:
            return
        changed = [chunks for chunks, _ in self._scanner.changes(self._scope(snapshot))]
        if not changed:
            return
        pages, within = np.divmod(np.sort(np.concatenate(changed)), PAGE_SIZE // CHUNK)
        addresses, ranges = self._recorded_pages[pages] + within * CHUNK, [*self._held]
        bounds = np.searchsorted(addresses, [(e.address - CHUNK + 1, e.end) for e in ranges])
        for index in np.flatnonzero(bounds[:, 0] < bounds[:, 1]).tolist():
            restored = ranges[index]
            starts = addresses[slice(*bounds[index])] - restored.address
            # A region need not start where a chunk does, so a chunk can lie in two of its pages.
            offsets = np.append(starts, starts + CHUNK - 1).clip(0, restored.size - 1)
            self._held[restored][offsets // PAGE_SIZE] = _UNKNOWN_PAGE

    def _restored_range(self, address: int, size: int) -> MappedRange | None:
        found = self._restored.find(address)
        return found if found and address + size <= found.end else None

    def _lacks(self, region: Region, numbers: Indices) -> Mask:
        """Which pages of the region may hold something other than these recorded pages."""
        found = self._restored.find(region.address)
        if found in self._held and (found.address, found.size) == (region.address, region.size):
            return np.asarray(self._held[found] != numbers)
        return np.ones(len(numbers), bool)

    def _parts(self, snapshot: Snapshot, after: bool) -> list[RegionPart]:
        self._forget_changed_pages(snapshot)
        parts: list[RegionPart] = []
        for region in snapshot.regions:
            if len(numbers := page_numbers(region.after if after else region.before)):
                parts += split_region(region, numbers, self._lacks(region, numbers))
        return parts

    def restore(self, snapshot: Snapshot) -> None:
        parts = self._parts(snapshot, after=False)
        for region in snapshot.regions:
            restored = MappedRange(region.address, region.size)
            for displaced in self._restored.add(restored):
                del self._regions[displaced]
                self._held.pop(displaced, None)
            self._regions[restored] = region
        self._memory.restore(snapshot, parts)
        if not self._scanner:
            return
        self._scanner.catch_up(self._scope(snapshot))
        for region in snapshot.regions:
            found = self._restored_range(region.address, region.size)
            if found and has_own_address(region) and not self._memory.is_on_host(region):
                self._held[found] = page_numbers(region.before).astype(np.int64)

    def fill_outside(self, snapshot: Snapshot, byte: int) -> None:
        """Fills the device memory that is mapped here, and that the snapshot does not hold."""
        held = sorted(
            (each.address, each.size) for each in filter(has_own_address, snapshot.regions)
        )
        for mapped in (each for each in self._memory.restore_regions if each.kind == "device"):
            inside = (each for each in held if mapped.address <= each[0] < mapped.end)
            start = mapped.address
            for stop, size in *inside, (mapped.end, 0):
                if start < stop:
                    self._backend.fill(mapped.translate(start), stop - start, byte)
                start = stop + size

    def _both_sides(self, part: RegionPart, buffers: ThreadBuffers) -> tuple[Bytes, Bytes]:
        found = self._memory.current(part.region, part.offset, part.size, buffers.downloads)
        return self._memory.expected(part, buffers), found

    def compare(self, snapshot: Snapshot) -> list[RegionDifference]:
        """Holds the memory against that after the snapshot's launch."""

        def compare_part(part: RegionPart, buffers: ThreadBuffers) -> RegionDifference | None:
            return _difference(part.region, part.offset, *self._both_sides(part, buffers))

        self._memory.read_arrays()
        parts = self._parts(snapshot, after=True)
        by_region = defaultdict[int, list[tuple[RegionPart, RegionDifference]]](list)
        for part, found in zip(parts, self._memory.pipeline.map(compare_part, parts), strict=True):
            if found:
                by_region[part.region.address].append((part, found))
        differences = []
        for own in by_region.values():
            first, count = own[0][1], sum(found.summary.count for _, found in own)
            digest = hash(tuple(found.digest for _, found in own))
            differing = tuple(part for part, _ in own)
            summary = replace(first.summary, count=count)
            differences.append(RegionDifference(first.region, summary, digest, differing))
        return differences

    def is_rounding(self, difference: RegionDifference) -> bool:
        """The memory must not have changed since `compare` found the difference."""

        def test_part(part: RegionPart, buffers: ThreadBuffers) -> bool:
            return _differs_by_rounding(*self._both_sides(part, buffers))

        return all(self._memory.pipeline.map(test_part, difference.parts))

    def lacks_a_write(self, difference: RegionDifference) -> bool:
        """Whether a word that changed during the recorded launch is still as it was restored."""
        before = page_numbers(difference.region.before)

        def test_part(part: RegionPart, buffers: ThreadBuffers) -> bool:
            after, found = (words_of(each).copy() for each in self._both_sides(part, buffers))
            numbers = before[part.first_page :][: len(part.page_numbers)]
            restored = self._memory.expected(
                RegionPart(part.region, part.first_page, numbers), buffers
            )
            return bool(((found != after) & (found == words_of(restored))).any())

        return any(self._memory.pipeline.map(test_part, difference.parts))

    def holds(self, address: int, size: int) -> bool:
        """Whether a snapshot has been restored to all these bytes."""
        return self._restored_range(address, size) is not None

    def _relocated(self, address: int, content: Bytes) -> Bytes:
        self._memory.relocation.patch((patched := content.copy())[-address % 8 :])
        return patched

    def overwrite(self, address: int, content: Bytes) -> None:
        """Does nothing outside the memory that has been restored."""
        if found := self._restored_range(address, len(content)):
            offset = address - found.address
            self._memory.put(self._regions[found], offset, self._relocated(address, content))

    def compare_at(self, address: int, content: Bytes) -> MemoryDifference | None:
        restored = self._restored_range(address, len(content))
        assert restored
        region, offset = self._regions[restored], address - restored.address
        found = self._memory.current(region, offset, len(content), np.empty_like(content))
        difference = _difference(region, offset, self._relocated(address, content), found)
        return difference.summary if difference else None
