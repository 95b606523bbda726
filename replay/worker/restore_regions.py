"""Maps the memory that snapshots are restored to: at the recorded addresses, if they are free."""

import ctypes
import mmap
from collections.abc import Callable, Iterable

import numpy as np

from graphreel.errors import GraphreelError
from graphreel.format.array_types import Bytes
from graphreel.replay.backends.base import Backend, RuntimeCallError
from graphreel.replay.worker.ranges import MappedRange, RangeMap
from graphreel.text import size_text

_DEVICE_PAGE = 2 << 20
# NVIDIA's driver takes addresses from the system in these steps, and honours no finer request.
_RESERVATION_STEP = 32 << 20
_MAP_FIXED = 0x10


def merge_pages(
    ranges: Iterable[MappedRange], page_size: Callable[[MappedRange], int]
) -> list[MappedRange]:
    """Whole pages. Where the program used an address both ways, pinned memory serves for both."""
    merged: list[MappedRange] = []
    for each in sorted(ranges, key=lambda each: each.address):
        step = page_size(each)
        start = each.address // step * step
        new = MappedRange(start, -(-each.end // step) * step - start, kind=each.kind)
        while merged and (
            new.address < merged[-1].end
            or (new.address == merged[-1].end and new.kind == merged[-1].kind)
        ):
            last = merged.pop()
            start, kind = min(last.address, new.address), max(last.kind, new.kind)
            new = MappedRange(start, max(last.end, new.end) - start, kind=kind)
        merged.append(new)
    return merged


def _map_host_memory(address: int, size: int) -> None:
    """Over addresses that the runtime has reserved for this."""
    allocate = ctypes.CDLL(None).mmap
    allocate.restype, allocate.argtypes = ctypes.c_uint64, [ctypes.c_uint64] * 6
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    if allocate(address, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, 0, 0) != address:
        raise MemoryError


def _reserve(backend: Backend, wanted: int, size: int) -> int:
    try:
        return backend.reserve(wanted, size)
    except RuntimeCallError:
        return backend.reserve(0, size)


def _check_free_memory(backend: Backend, regions: list[MappedRange]) -> None:
    needed = sum(region.size for region in regions if region.kind == "device")
    if needed > (free := backend.free_memory()):
        raise GraphreelError(
            f"the trace needs {size_text(needed)} of GPU memory, "
            f"and device {backend.ordinal} has {size_text(free)} free",
            "Choose another GPU with --device, or replay only the calls with --no-memory.",
        )


def map_restore_regions(
    backend: Backend, wanted: Iterable[MappedRange], relocate: bool
) -> RangeMap:
    """Each wanted range is of the kind `device` or `pinned`."""
    regions = merge_pages(
        (each for each in wanted if each.size),
        lambda each: mmap.PAGESIZE if each.kind == "pinned" else _DEVICE_PAGE,
    )
    _check_free_memory(backend, regions)
    # All addresses are reserved before any is used, since using one can make the runtime take more.
    reservations, mapped = RangeMap(), RangeMap()
    without_kinds = (MappedRange(each.address, each.size) for each in regions)
    for span in merge_pages(without_kinds, lambda _: _RESERVATION_STEP):
        span.actual = _reserve(backend, 0 if relocate else span.address, span.size)
        reservations.add(span)
    for region in regions:
        reservation = reservations.find(region.address)
        assert reservation
        region.actual, region.backed = reservation.translate(region.address), region.size
    refused = [each for each in regions if each.is_moved and each.kind == "device" and not relocate]
    ranges = [(each.address, each.size) for each in refused]
    from_pool = set(refused[: backend.claim_from_pool(ranges)] if refused else ())
    for region in regions:
        if region in from_pool:
            region.actual = region.address
        elif region.kind == "pinned":
            _map_host_memory(region.actual, region.size)
            backend.pin(region.actual, region.size)
        else:
            backend.map_new_memory(region.actual, region.size)
        mapped.add(region)
    return mapped


class Relocation:
    """Patches the 8-aligned words that point into memory that moved, or just past its end.

    It can take a number for a pointer, and it misses a pointer that is packed or encoded.
    """

    def __init__(self, ranges: Iterable[MappedRange]) -> None:
        """Ranges that did not move count too: the start of one is not the end of its neighbour."""
        table = sorted((each.address, each.end, each.actual) for each in ranges if each.size)
        self._starts, self._ends, actuals = np.array(table, np.uint64).reshape(-1, 3).T
        self._shifts = actuals - self._starts
        has_moved = self._shifts != 0
        self._bounds = None
        if has_moved.any():
            self._bounds = self._starts[has_moved].min(), self._ends[has_moved].max()

    def __bool__(self) -> bool:
        return self._bounds is not None

    def patch(self, content: Bytes) -> None:
        """`content` starts at an aligned address."""
        if self._bounds is None:
            return
        words, (lowest, highest) = content[: len(content) // 8 * 8].view("<u8"), self._bounds
        # Two bytes of zeros at a word's top are rare among weights, so one pass settles most parts.
        if words.min(initial=highest + 1) > highest:
            return
        near = np.flatnonzero((words >= lowest) & (words <= highest))
        indices = np.searchsorted(self._starts, words[near], "right") - 1
        is_inside = words[near] <= self._ends[indices]
        words[near[is_inside]] += self._shifts[indices[is_inside]]
