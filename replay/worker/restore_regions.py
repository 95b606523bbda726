"""Memory for snapshots: at the recorded addresses if they are free, else relocated."""

import ctypes
import mmap
from collections.abc import Callable, Iterable

import numpy as np

from graphreel.errors import GraphreelError
from graphreel.format.array_types import Array
from graphreel.replay.backends.base import Backend, RuntimeCallError
from graphreel.replay.worker.ranges import MappedRange, RangeMap
from graphreel.text import size_text

_MAPPING = 2 << 20
# NVIDIA's driver takes addresses from the system in these steps, and honours no finer wish.
_RESERVATION = 32 << 20
_MAP_FIXED = 0x10


def _merged(ranges: Iterable[MappedRange], page: Callable[[MappedRange], int]) -> list[MappedRange]:
    """Whole pages. Where the program used an address both ways, pinned memory serves for both."""
    merged: list[MappedRange] = []
    for each in sorted(ranges, key=lambda each: each.address):
        step = page(each)
        home = MappedRange(each.address // step * step, 0, kind=each.kind)
        home.size = -(-each.end // step) * step - home.address
        while merged and home.address < merged[-1].end + (home.kind == merged[-1].kind):
            last = merged.pop()
            start, kind = min(last.address, home.address), max(last.kind, home.kind)
            home = MappedRange(start, max(last.end, home.end) - start, kind=kind)
        merged.append(home)
    return merged


def _map_host(address: int, size: int) -> None:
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


def map_restore_regions(
    backend: Backend, wanted: Iterable[MappedRange], relocate: bool
) -> RangeMap:
    """Each wanted range is of the kind `device` or `pinned`."""
    merged = _merged(
        (each for each in wanted if each.size),
        lambda each: mmap.PAGESIZE if each.kind == "pinned" else _MAPPING,
    )
    needed = sum(home.size for home in merged if home.kind == "device")
    if needed > (free := backend.free_memory()):
        raise GraphreelError(
            f"the trace needs {size_text(needed)} of GPU memory, "
            f"and device {backend.ordinal} has {size_text(free)} free",
            "Pick another GPU with --device, or replay the calls alone with --no-memory.",
        )
    # All addresses are taken before any is used, since using one can make the runtime take more.
    spans, homes = RangeMap(), RangeMap()
    for span in _merged(
        (MappedRange(each.address, each.size) for each in merged), lambda _: _RESERVATION
    ):
        span.actual = _reserve(backend, 0 if relocate else span.address, span.size)
        spans.add(span)
    refused = {span for span in spans if span.actual != span.address and not relocate}
    lost = [
        each for each in merged if spans.find(each.address) in refused and each.kind == "device"
    ]
    pooled = backend.claim_from_pool([(each.address, each.size) for each in lost]) if lost else 0
    for home in merged:
        span_around = spans.find(home.address)
        assert span_around
        home.actual, home.backed = span_around.translate(home.address), home.size
        if home in lost[:pooled]:
            home.actual = home.address
        elif home.kind == "pinned":
            _map_host(home.actual, home.size)
            backend.pin(home.actual, home.size)
        else:
            backend.map_new_memory(home.actual, home.size)
        homes.add(home)
    return homes


class Relocation:
    """Patches the 8-aligned words that point into memory that moved, or just past its end.

    It can take a number for a pointer, and it misses a pointer that is packed or encoded.
    """

    def __init__(self, places: Iterable[MappedRange]) -> None:
        """Those that stayed count too: the start of one is not the end of its neighbour."""
        ranges = sorted((each.address, each.end, each.actual) for each in places if each.size)
        self._starts, self._ends, actuals = np.array(ranges, np.uint64).reshape(-1, 3).T
        self._shifts = actuals - self._starts

    def __bool__(self) -> bool:
        return bool(self._shifts.any())

    def patch(self, content: Array) -> None:
        """`content` is bytes that start at an aligned address."""
        if not self:
            return
        words = content[: len(content) // 8 * 8].view("<u8")
        near = np.flatnonzero(words - self._starts[0] <= self._ends.max() - self._starts[0])
        places = np.searchsorted(self._starts, words[near], "right") - 1
        inside = words[near] <= self._ends[places]
        words[near[inside]] += self._shifts[places[inside]]
