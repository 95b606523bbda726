"""Finds the chunks of memory that changed since the last look."""

from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from typing import Protocol

import numpy as np

from graphreel.analysis.values.memory import CHUNKS_PER_PAGE, Layout
from graphreel.format.ragged import Array
from graphreel.format.records import PAGE_SIZE
from graphreel.format.values import CHUNK, Changes
from graphreel.replay.backends.base import Backend, RuntimeCallError, address_of
from graphreel.replay.worker.snapshots import RecordedMemory
from graphreel.replay.worker.space import host_memory

ROOM = 1 << 15
"""The most chunks that come back at a time."""
_READ_BYTES = 8 << 20


class Scanner(Protocol):
    """Both methods wait for the device, and so raise the fault of a node that had one."""

    def changes(self) -> Iterator[Changes]: ...

    def catch_up(self) -> None:
        """Takes the memory as it is now for the last look."""


class DeviceScanner:
    """Keeps a hash of each chunk on the GPU, which is 1/128 of the memory."""

    def __init__(self, backend: Backend, layout: Layout, memory: RecordedMemory) -> None:
        self._backend, self._pages = backend, len(layout.page_region)
        module = backend.load_module((files(__package__) / "scan.ptx").read_bytes())
        self._function = backend.function(module, "scan")
        starts = np.array([memory.actual(region) for region in layout.regions], np.int64)
        table = np.stack([starts[layout.page_region] + layout.page_offset, layout.page_size], 1)
        self._counted = np.zeros(1, np.uint64)
        pages, hashes, self._counter, numbers, content = map(
            backend.allocate, (table.nbytes, 8 * layout.chunk_count, 8, 4 * ROOM, CHUNK * ROOM)
        )
        backend.write(pages, table)
        backend.write(self._counter, self._counted)
        self._outputs = numbers, content
        self._arguments = np.array([pages, hashes, self._counter, 0, 0, numbers, content], "<u8")
        self._pointers = address_of(self._arguments) + 8 * np.arange(len(self._arguments))

    def _scan(self, room: int) -> int:
        self._arguments[3:5] = base = int(self._counted[0]), room
        shape = self._pages, 1, 1, 256, 1, 1
        self._backend.call(
            "LaunchKernel", self._function, *shape, 0, 0, address_of(self._pointers), 0
        )
        self._backend.read(self._counter, self._counted)
        return int(self._counted[0]) - base[0]

    def changes(self) -> Iterator[Changes]:
        while count := self._scan(ROOM):
            numbers = np.empty(min(count, ROOM), "<u4")
            content = np.empty((len(numbers), CHUNK), "u1")
            for address, out in zip(self._outputs, (numbers, content), strict=True):
                self._backend.read(address, out)
            yield numbers.astype(np.int64), content
            if count <= ROOM:
                return

    def catch_up(self) -> None:
        self._scan(0)


class HostScanner:
    """Reads all the memory back each time, and keeps a copy. It needs nothing on the device."""

    def __init__(self, backend: Backend, layout: Layout, memory: RecordedMemory) -> None:
        self._backend, self._layout, self._memory = backend, layout, memory
        self._copy = host_memory(layout.chunk_count * CHUNK + 1)

    def changes(self) -> Iterator[Changes]:
        self._backend.synchronize()
        for region, page in zip(self._layout.regions, self._layout.first_page, strict=False):
            for offset in range(0, region.size, _READ_BYTES):
                now = self._memory.current(region, offset, min(_READ_BYTES, region.size - offset))
                start = int(page) * PAGE_SIZE + offset
                kept: Array = self._copy[start : start + -(-len(now) // CHUNK) * CHUNK]
                differs = np.zeros(len(kept), bool)
                np.not_equal(now, kept[: len(now)], out=differs[: len(now)])
                if len(chunks := np.flatnonzero(differs.reshape(-1, CHUNK).any(axis=1))):
                    kept[: len(now)] = now
                    first = page * CHUNKS_PER_PAGE + offset // CHUNK
                    yield first + chunks, kept.reshape(-1, CHUNK)[chunks]

    def catch_up(self) -> None:
        for _ in self.changes():
            pass


def scanner_for(backend: Backend, layout: Layout, memory: RecordedMemory) -> Scanner:
    """The slow one serves HIP, a driver that refuses the PTX, and a GPU that is all but full."""
    if backend.vendor == "cuda" and layout.chunk_count:
        with suppress(RuntimeCallError):
            return DeviceScanner(backend, layout, memory)
    return HostScanner(backend, layout, memory)
