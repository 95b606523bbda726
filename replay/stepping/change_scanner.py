"""Finds the chunks of memory that changed since the last look."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol

import numpy as np

from graphreel.analysis.values.memory import CHUNKS_PER_PAGE, MemoryLayout
from graphreel.format.array_types import Bytes
from graphreel.format.records import PAGE_SIZE
from graphreel.format.values import CHUNK, Changes
from graphreel.replay.backends.base import Backend, RuntimeCallError
from graphreel.replay.worker.address_space import host_memory
from graphreel.replay.worker.chunk_scanner import ChunkScanner, PageRuns
from graphreel.replay.worker.snapshot_memory import SnapshotMemory

__all__ = ["HostScanner", "PageRuns", "scanner_for"]

_READ_PAGES = 128


class ChangeScanner(Protocol):
    """Both scans wait for the device, and so raise the fault of a node that had one."""

    def changes(self, scope: PageRuns) -> Iterator[Changes]: ...

    def catch_up(self, scope: PageRuns) -> None:
        """Takes the memory as it is now for the last look."""

    def close(self) -> None: ...


class DeviceScanner(ChunkScanner):
    def __init__(self, backend: Backend, layout: MemoryLayout, memory: SnapshotMemory) -> None:
        starts = np.array([memory.actual(region) for region in layout.regions], np.int64)
        super().__init__(backend, starts[layout.page_region] + layout.page_offset, layout.page_size)
        self._memory = memory

    def changes(self, scope: PageRuns) -> Iterator[Changes]:
        self._memory.read_arrays()
        return super().changes(scope)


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
        kept: Bytes = self._copy[page * PAGE_SIZE :][: -(-len(now) // CHUNK) * CHUNK]
        differs = np.zeros(len(kept), bool)
        np.not_equal(now, kept[: len(now)], out=differs[: len(now)])
        kept[: len(now)] = now
        chunks = np.flatnonzero(differs.reshape(-1, CHUNK).any(axis=1))
        changes = page * CHUNKS_PER_PAGE + chunks, kept.reshape(-1, CHUNK)[chunks]
        return -(-len(now) // PAGE_SIZE), changes

    def changes(self, scope: PageRuns) -> Iterator[Changes]:
        self._memory.read_arrays()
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

    def close(self) -> None:
        del self._copy


def scanner_for(backend: Backend, layout: MemoryLayout, memory: SnapshotMemory) -> ChangeScanner:
    """The slow one serves HIP, a driver that refuses the PTX, and a GPU that is all but full."""
    if backend.vendor == "cuda" and layout.chunk_count:
        with suppress(RuntimeCallError):
            return DeviceScanner(backend, layout, memory)
    return HostScanner(backend, layout, memory)
