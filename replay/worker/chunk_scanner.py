"""Finds on an NVIDIA GPU which chunks of memory have changed, by keeping a hash of each."""

from collections.abc import Iterator, Sequence
from importlib.resources import files

import numpy as np

from graphreel.format.array_types import Addresses, Sizes
from graphreel.format.records import PAGE_SIZE
from graphreel.format.values import CHUNK, Changes
from graphreel.replay.backends.base import Backend, address_of

MAX_CHUNKS_PER_SCAN = 1 << 15
"""The most chunks that come back at a time."""
_THREADS_PER_BLOCK = 256

PageRuns = Sequence[tuple[int, int]]
"""Runs of pages: the first of each, and the one after its last."""


class ChunkScanner:
    """The hashes take 1/128 of the memory. Both methods wait for the device."""

    def __init__(self, backend: Backend, page_addresses: Addresses, page_sizes: Sizes) -> None:
        self._backend = backend
        module = backend.load_module((files(__package__) / "chunk_scanner.ptx").read_bytes())
        self._function = backend.function(module, "scan")
        table = np.stack([page_addresses, page_sizes], 1).astype("<i8")
        self._counted = np.zeros(1, np.uint64)
        hash_bytes = 8 * len(table) * (PAGE_SIZE // CHUNK)
        pages, hashes, self._counter, numbers, content = map(
            backend.allocate,
            (table.nbytes, hash_bytes, 8, 4 * MAX_CHUNKS_PER_SCAN, CHUNK * MAX_CHUNKS_PER_SCAN),
        )
        backend.write(pages, table)
        backend.write(self._counter, self._counted)
        self._outputs, self._tables = (numbers, content), (pages, hashes, self._counter)
        self._arguments = np.array([pages, hashes, self._counter, 0, 0, numbers, content, 0], "<u8")
        self._pointers = address_of(self._arguments) + 8 * np.arange(len(self._arguments))

    def _scan(self, scope: PageRuns, most_chunks: int) -> int:
        """Returns how many chunks have changed."""
        counted_before = int(self._counted[0])
        self._arguments[3:5] = counted_before, most_chunks
        for first, stop in scope:
            self._arguments[7] = first
            shape = stop - first, 1, 1, _THREADS_PER_BLOCK, 1, 1
            arguments = address_of(self._pointers)
            self._backend.call("LaunchKernel", self._function, *shape, 0, 0, arguments, 0)
        self._backend.read(self._counter, self._counted)
        return int(self._counted[0]) - counted_before

    def changes(self, scope: PageRuns) -> Iterator[Changes]:
        """The chunks that changed since the last scan. They are numbered through all pages."""
        while count := self._scan(scope, MAX_CHUNKS_PER_SCAN):
            numbers = np.empty(min(count, MAX_CHUNKS_PER_SCAN), "<u4")
            content = np.empty((len(numbers), CHUNK), "u1")
            for address, out in zip(self._outputs, (numbers, content), strict=True):
                self._backend.read(address, out)
            yield numbers.astype(np.int64), content
            if count <= MAX_CHUNKS_PER_SCAN:
                return

    def catch_up(self, scope: PageRuns) -> None:
        """Scans, and discards the changes."""
        self._scan(scope, 0)

    def close(self) -> None:
        for address in *self._outputs, *self._tables:
            self._backend.free(address)
