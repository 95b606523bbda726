"""Finds the chunks of memory that changed since the last look."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Protocol

import numpy as np

from graphreel.analysis.values.memory import CHUNKS_PER_PAGE, MemoryLayout
from graphreel.format.array_types import Array
from graphreel.format.records import PAGE_SIZE
from graphreel.format.values import CHUNK, Changes
from graphreel.replay.backends.base import Backend, RuntimeCallError, address_of
from graphreel.replay.worker.address_space import host_memory
from graphreel.replay.worker.snapshot_memory import SnapshotMemory

MAX_CHUNKS_PER_SCAN = 1 << 15
"""The most chunks that come back at a time."""
_READ_PAGES = 128

PageRuns = Sequence[tuple[int, int]]
"""Runs of pages: the first of each, and the one after its last."""


class ChangeScanner(Protocol):
    """Both methods wait for the device, and so raise the fault of a node that had one."""

    def changes(self, scope: PageRuns) -> Iterator[Changes]: ...

    def catch_up(self, scope: PageRuns) -> None:
        """Takes the memory as it is now for the last look."""


class DeviceScanner:
    """Keeps a hash of each chunk on the GPU, which is 1/128 of the memory."""

    def __init__(self, backend: Backend, layout: MemoryLayout, memory: SnapshotMemory) -> None:
        self._backend = backend
        module = backend.load_module((files(__package__) / "scan.ptx").read_bytes())
        self._function = backend.function(module, "scan")
        starts = np.array([memory.actual(region) for region in layout.regions], np.int64)
        table = np.stack([starts[layout.page_region] + layout.page_offset, layout.page_size], 1)
        self._counted = np.zeros(1, np.uint64)
        pages, hashes, self._counter, numbers, content = map(
            backend.allocate,
            (
                table.nbytes,
                8 * layout.chunk_count,
                8,
                4 * MAX_CHUNKS_PER_SCAN,
                CHUNK * MAX_CHUNKS_PER_SCAN,
            ),
        )
        backend.write(pages, table)
        backend.write(self._counter, self._counted)
        self._outputs = numbers, content
        self._arguments = np.array([pages, hashes, self._counter, 0, 0, numbers, content, 0], "<u8")
        self._pointers = address_of(self._arguments) + 8 * np.arange(len(self._arguments))

    def _scan(self, scope: PageRuns, room: int) -> int:
        self._arguments[3:5] = base = int(self._counted[0]), room
        for first, stop in scope:
            self._arguments[7] = first
            shape, given = (stop - first, 1, 1, 256, 1, 1), address_of(self._pointers)
            self._backend.call("LaunchKernel", self._function, *shape, 0, 0, given, 0)
        self._backend.read(self._counter, self._counted)
        return int(self._counted[0]) - base[0]

    def changes(self, scope: PageRuns) -> Iterator[Changes]:
        while count := self._scan(scope, MAX_CHUNKS_PER_SCAN):
            numbers = np.empty(min(count, MAX_CHUNKS_PER_SCAN), "<u4")
            content = np.empty((len(numbers), CHUNK), "u1")
            for address, out in zip(self._outputs, (numbers, content), strict=True):
                self._backend.read(address, out)
            yield numbers.astype(np.int64), content
            if count <= MAX_CHUNKS_PER_SCAN:
                return

    def catch_up(self, scope: PageRuns) -> None:
        self._scan(scope, 0)


class HostScanner:
    """Reads the memory back each time, and keeps a copy. It needs nothing on the device."""

    def __init__(self, backend: Backend, layout: MemoryLayout, memory: SnapshotMemory) -> None:
        self._backend, self._layout, self._memory = backend, layout, memory
        self._copy = host_memory(layout.chunk_count * CHUNK + 1)

    def _compare(self, page: int, most: int) -> tuple[int, Changes]:
        """Returns how many pages it took, which are of one region."""
        layout = self._layout
        region, offset = layout.regions[layout.page_region[page]], int(layout.page_offset[page])
        now = self._memory.current(region, offset, min(most * PAGE_SIZE, region.size - offset))
        kept: Array = self._copy[page * PAGE_SIZE :][: -(-len(now) // CHUNK) * CHUNK]
        differs = np.zeros(len(kept), bool)
        np.not_equal(now, kept[: len(now)], out=differs[: len(now)])
        kept[: len(now)] = now
        chunks = np.flatnonzero(differs.reshape(-1, CHUNK).any(axis=1))
        changes = page * CHUNKS_PER_PAGE + chunks, kept.reshape(-1, CHUNK)[chunks]
        return -(-len(now) // PAGE_SIZE), changes

    def changes(self, scope: PageRuns) -> Iterator[Changes]:
        self._backend.synchronize()
        for page, stop in scope:
            while page < stop:
                count, changes = self._compare(page, min(stop - page, _READ_PAGES))
                page += count
                if len(changes[0]):
                    yield changes

    def catch_up(self, scope: PageRuns) -> None:
        for _ in self.changes(scope):
            pass


def scanner_for(backend: Backend, layout: MemoryLayout, memory: SnapshotMemory) -> ChangeScanner:
    """The slow one serves HIP, a driver that refuses the PTX, and a GPU that is all but full."""
    if backend.vendor == "cuda" and layout.chunk_count:
        with suppress(RuntimeCallError):
            return DeviceScanner(backend, layout, memory)
    return HostScanner(backend, layout, memory)
