"""A launch's memory on the host. Pages come from the trace when they are first needed."""

import mmap
from bisect import bisect_right
from collections.abc import Iterator, Sequence

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import Addresses, Bytes, Indices, Mask
from graphreel.format.ragged import offsets_of, spans
from graphreel.format.records import PAGE_SIZE, Region
from graphreel.format.trace import Pages
from graphreel.format.values import CHUNK, Changes
from graphreel.model.run import Run

CHUNKS_PER_PAGE = PAGE_SIZE // CHUNK
_NO_RESERVE = 0x4000

Span = tuple[int, int]
"""A first address, and the one after the last."""


def join_changes(parts: Sequence[Changes]) -> Changes:
    """In the order of the chunks."""
    if not parts:
        return np.zeros(0, np.int64), np.zeros((0, CHUNK), "u1")
    chunks, content = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    if np.all(chunks[1:] > chunks[:-1]):
        return chunks, content
    order = np.argsort(chunks)
    return chunks[order], content[order]


def recorded_pages(run: Run) -> Pages:
    """For `run.derived`, so that all launches share one cache."""
    return Pages(run.trace)


class MemoryLayout:
    """Numbers the pages and chunks of some regions, which are sorted by address."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self.regions = regions
        self.starts = np.array([each.address for each in regions], np.int64)
        self.sizes = np.array([each.size for each in regions], np.int64)
        counts = -(-self.sizes // PAGE_SIZE)
        self.first_page = offsets_of(counts)
        self.page_region = np.repeat(np.arange(len(regions)), counts)
        self.page_offset = np.arange(counts.sum()) - self.first_page[self.page_region]
        self.page_offset *= PAGE_SIZE
        """In its region."""
        self.page_size = np.minimum(self.sizes[self.page_region] - self.page_offset, PAGE_SIZE)
        self.chunk_count = len(self.page_region) * CHUNKS_PER_PAGE
        self._starts: list[int] = self.starts.tolist()

    def region_at(self, address: int) -> int | None:
        index = bisect_right(self._starts, address) - 1
        inside = index >= 0 and address < self._starts[index] + self.regions[index].size
        return index if inside else None

    def end_of(self, address: int) -> int:
        """The end of the region that holds the address."""
        region = self.regions[self.region_at(address) or 0]
        return region.address + region.size

    def holds(self, addresses: Addresses) -> Mask:
        if not self.regions:
            return np.zeros(len(addresses), bool)
        indices = np.searchsorted(self.starts, addresses, "right") - 1
        return np.asarray((indices >= 0) & (addresses < (self.starts + self.sizes)[indices]))

    def position(self, span: Span) -> int:
        """Where the span starts, in bytes from the first chunk. It must lie in one region."""
        region = self.region_at(span[0])
        if region is None or span[1] > self._starts[region] + self.regions[region].size:
            raise TraceError("the trace's record of values names memory that it does not hold")
        return int(self.first_page[region]) * PAGE_SIZE + span[0] - self._starts[region]

    def chunks_of(self, span: Span) -> Indices:
        chunks = self.chunk_slice(span)
        return np.arange(chunks.start, chunks.stop)

    def chunk_slice(self, span: Span) -> slice:
        start = self.position(span)
        return slice(start // CHUNK, -(-(start + span[1] - span[0]) // CHUNK))

    def pages_of(self, span: Span) -> slice:
        start = self.position(span)
        return slice(start // PAGE_SIZE, -(-(start + span[1] - span[0]) // PAGE_SIZE))

    def page_spans(self, pages: Indices) -> Iterator[Span]:
        return self.spans(spans(pages * CHUNKS_PER_PAGE, np.full(len(pages), CHUNKS_PER_PAGE)))

    def addresses(self, chunks: Indices) -> Addresses:
        pages, inside = np.divmod(chunks, CHUNKS_PER_PAGE)
        return np.asarray(
            self.starts[self.page_region[pages]] + self.page_offset[pages] + inside * CHUNK
        )

    def spans(self, chunks: Indices, gap: int = 0) -> Iterator[Span]:
        """The runs of some sorted chunks. Those at most `gap` bytes apart are one."""
        if not len(chunks):
            return
        regions, addresses = self.page_region[chunks // CHUNKS_PER_PAGE], self.addresses(chunks)
        breaks = np.flatnonzero((np.diff(regions) != 0) | (np.diff(addresses) > CHUNK + gap))
        firsts, lasts = np.append(0, breaks + 1), np.append(breaks, len(chunks) - 1)
        stops = np.minimum(addresses[lasts] + CHUNK, (self.starts + self.sizes)[regions[lasts]])
        for start, stop in zip(addresses[firsts].tolist(), stops.tolist(), strict=True):
            if start < stop:
                yield start, stop

    def numbers(self, after: bool = False) -> Indices:
        """The trace's number for each page, before the launch or after it."""
        lists = (each.after if after and each.after else each.before for each in self.regions)
        return np.frombuffer(b"".join(lists), "<u4")

    def changed_pages(self) -> Indices:
        """Those that the launch changed in the recording."""
        return np.flatnonzero(self.numbers() != self.numbers(after=True))


class MemoryImage:
    def __init__(self, layout: MemoryLayout, pages: Pages, after: bool = False) -> None:
        """It starts as recorded before the launch, or `after` it."""
        self.layout, self._pages, self._numbers = layout, pages, layout.numbers(after)
        size = layout.chunk_count * CHUNK
        arena = mmap.mmap(-1, size + 1, mmap.MAP_PRIVATE | _NO_RESERVE)
        self._bytes = np.frombuffer(arena, "u1", size)
        self._chunks = self._bytes.reshape(-1, CHUNK)
        self._missing = self._numbers != 0

    def _load(self, pages: Indices) -> None:
        for page in dict.fromkeys(pages[self._missing[pages]].tolist()):
            content = self._bytes[page * PAGE_SIZE : (page + 1) * PAGE_SIZE]
            self._pages.read(self._numbers[page : page + 1], content)
            content[self.layout.page_size[page] :] = 0
            self._missing[page] = False

    def reload(self, pages: Indices) -> None:
        """They become as recorded again."""
        self._missing[pages] = True

    def read(self, span: Span) -> Bytes:
        """A view, so later changes show in it."""
        start = self.layout.position(span)
        stop = start + span[1] - span[0]
        first, last = start // PAGE_SIZE, -(-stop // PAGE_SIZE)
        if self._missing[first:last].any():
            self._load(np.arange(first, last))
        return self._bytes[start:stop]

    def is_zero(self, span: Span) -> bool:
        """Whether it was recorded as all zeros. A span that leaves its region is not."""
        if self.layout.region_at(span[0]) is None or span[1] > self.layout.end_of(span[0]):
            return False
        # Only the first and the last page can hold other buffers too.
        if self._numbers[self.layout.pages_of(span)][1:-1].any():
            return False
        ends = (
            (span[0], min(span[0] + PAGE_SIZE, span[1])),
            (max(span[1] - PAGE_SIZE, span[0]), span[1]),
        )
        return not any(self.read(each).any() for each in ends)

    def take(self, chunks: Indices) -> Bytes:
        self._load(chunks // CHUNKS_PER_PAGE)
        return np.asarray(self._chunks[chunks])

    def put(self, changes: Changes) -> None:
        chunks, content = changes
        if len(chunks) and chunks.max() >= len(self._chunks):
            raise TraceError("the trace's record of values names memory that it does not hold")
        self._load(chunks // CHUNKS_PER_PAGE)
        self._chunks[chunks] = content
