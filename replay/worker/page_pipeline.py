"""Decompresses recorded pages on every core, so that a model of real size moves in a second."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import numpy as np

from graphreel.format.array_types import Bytes, Indices, Mask
from graphreel.format.records import PAGE_SIZE, PAGES_PER_BLOB, Region
from graphreel.format.trace import Pages, Trace
from graphreel.replay.backends.base import Backend

T = TypeVar("T")

PART_BYTES = PAGES_PER_BLOB * PAGE_SIZE
# Neighbouring parts can share a blob, which each thread must decompress for itself.
_FEWEST_PAGES_PER_TASK, _MOST_PAGES_PER_TASK = 4 * PAGES_PER_BLOB, 32 * PAGES_PER_BLOB
# More threads than this only wait for the bus.
_MOST_THREADS = 24


def host_view(address: int, size: int) -> Bytes:
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)), (size,))


def pinned_buffer(backend: Backend, size: int) -> Bytes:
    with backend.relaxed():
        return host_view(backend.allocate_pinned(size), size)


@dataclass(frozen=True)
class RegionPart:
    """Pages that follow each other in a region. They have at most PART_BYTES."""

    region: Region
    first_page: int
    page_numbers: Indices

    @property
    def offset(self) -> int:
        return self.first_page * PAGE_SIZE

    @property
    def size(self) -> int:
        return min(len(self.page_numbers) * PAGE_SIZE, self.region.size - self.offset)


def split_region(region: Region, page_numbers: Indices, is_wanted: Mask) -> Iterator[RegionPart]:
    edges = np.flatnonzero(np.diff(is_wanted, prepend=False, append=False))
    for first, stop in edges.reshape(-1, 2).tolist():
        # A part that is one whole blob is decompressed straight into pinned memory.
        to_next_blob = -(max(int(page_numbers[first]), 1) - 1) % PAGES_PER_BLOB or PAGES_PER_BLOB
        for start, end in pairwise(
            [first, *range(first + to_next_blob, stop, PAGES_PER_BLOB), stop]
        ):
            yield RegionPart(region, start, page_numbers[start:end])


class ThreadBuffers:
    """One thread's reader and pinned memory."""

    def __init__(self, trace: Trace, backend: Backend, cached_blobs: int = 4) -> None:
        self._backend, self._pages = backend, Pages(trace, cached_blobs)

    @cached_property
    def _recorded(self) -> Bytes:
        return pinned_buffer(self._backend, PART_BYTES)

    @cached_property
    def downloads(self) -> Bytes:
        return pinned_buffer(self._backend, PART_BYTES)

    def read(self, part: RegionPart) -> Bytes:
        """The recorded bytes, which the next call overwrites."""
        return self._pages.read(part.page_numbers, self._recorded)[: part.size]


def _tasks(parts: list[RegionPart], thread_count: int) -> Iterator[list[RegionPart]]:
    share = sum(len(part.page_numbers) for part in parts) // (2 * thread_count)
    pages_per_task = min(max(share, _FEWEST_PAGES_PER_TASK), _MOST_PAGES_PER_TASK)
    task, page_count = [], 0
    for part in parts:
        task.append(part)
        if (page_count := page_count + len(part.page_numbers)) >= pages_per_task:
            yield task
            task, page_count = [], 0
    if task:
        yield task


class PagePipeline:
    """Reading, checking, decompressing and copying all release the GIL."""

    def __init__(self, trace: Trace, backend: Backend, heartbeat: Callable[[], None]) -> None:
        self._trace, self._backend, self._heartbeat = trace, backend, heartbeat
        self._per_thread = threading.local()
        # A few pages need no other thread, and the next launch often needs the same blobs.
        self._small_job_buffers = ThreadBuffers(trace, backend, cached_blobs=64)
        self._thread_count = min(len(os.sched_getaffinity(0)), _MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._thread_count, initializer=backend.enter_thread)

    def _buffers(self) -> ThreadBuffers:
        if not hasattr(self._per_thread, "buffers"):
            self._per_thread.buffers = ThreadBuffers(self._trace, self._backend)
        buffers: ThreadBuffers = self._per_thread.buffers
        return buffers

    def map(
        self, work: Callable[[RegionPart, ThreadBuffers], T], parts: Iterable[RegionPart]
    ) -> list[T]:
        def run_task(task: list[RegionPart]) -> list[T]:
            self._heartbeat()
            buffers = self._buffers()
            return [work(part, buffers) for part in task]

        tasks = list(_tasks(list(parts), self._thread_count))
        if len(tasks) == 1:
            return [work(part, self._small_job_buffers) for part in tasks[0]]
        return [result for task in self._pool.map(run_task, tasks) for result in task]
