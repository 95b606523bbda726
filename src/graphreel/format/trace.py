"""A trace in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import Array
from graphreel.format.calls import Calls
from graphreel.format.container import decompress_into
from graphreel.format.lazy import compressed_blob
from graphreel.format.records import PAGE_SIZE, PAGES_PER_BLOB, Definitions, Frame, Header


@dataclass(eq=False)
class Trace:
    header: Header
    calls: Calls
    definitions: Definitions
    handles: dict[str, Array]
    """For each kind of handle, the raw value that each id had in the program."""
    blobs: Mapping[str, bytes] = field(default_factory=dict)
    """Large things, read on demand: `image/N`, `pages/N`, and what a replay attaches."""
    path: Path | None = None

    def stack(self, row: int) -> list[Frame]:
        """The call's frames, innermost first."""
        return self.frames_of(self.calls.at("stack", row))

    def frames_of(self, stack: int) -> list[Frame]:
        return [self.definitions.frames[index] for index in self.definitions.stacks[stack]]

    def source(self, row: int) -> Frame | None:
        return self.source_of(self.calls.at("stack", row))

    def source_of(self, stack: int) -> Frame | None:
        """The frame to show for a call: the user's innermost, else the best that there is."""
        frames = self.frames_of(stack)
        return min(frames, key=lambda frame: (not frame.own, not frame.line), default=None)

    def image(self, number: int) -> bytes | None:
        return self.blobs.get(f"image/{number}")


def _run_bounds(numbers: Array) -> list[int]:
    """Where each run starts, and the last ends. A run is zeros, or neighbours in one blob."""
    if len(numbers) < 2:
        return [*range(len(numbers) + 1)]
    before, after = numbers[:-1], numbers[1:]
    continues = np.where(before % PAGES_PER_BLOB, after == before + 1, (before == 0) & (after == 0))
    return [0, *(np.flatnonzero(~continues) + 1).tolist(), len(numbers)]


class Pages:
    """Recorded memory. Equal pages are stored once, and page 0 is all zeros."""

    def __init__(self, trace: Trace, cached_blobs: int = 16) -> None:
        self._blobs = trace.blobs
        self._group = lru_cache(maxsize=cached_blobs)(self._read_group)

    def _read_group(self, number: int) -> Array:
        content = self._blobs.get(f"pages/{number}", b"")
        whole = len(content) // PAGE_SIZE
        return np.frombuffer(content, "u1", whole * PAGE_SIZE).reshape(whole, PAGE_SIZE)

    def _read_whole_group(self, number: int, out: Array) -> bool:
        """Saves a copy. It works for a full group in a finished trace."""
        if (label := f"pages/{number}") not in self._blobs:
            return False
        stored = compressed_blob(self._blobs, label)
        return stored is not None and decompress_into(stored, out.reshape(-1).data)

    def read(self, numbers: Array, out: Array | None = None) -> Array:
        """The pages' bytes, end to end, at the start of `out` if one is given."""
        size = len(numbers) * PAGE_SIZE
        pages = (np.empty(size, "u1") if out is None else out[:size]).reshape(-1, PAGE_SIZE)
        for first, stop in pairwise(_run_bounds(numbers)):
            if not (number := int(numbers[first])):
                pages[first:stop] = 0
                continue
            group, index = divmod(number - 1, PAGES_PER_BLOB)
            is_whole = out is not None and stop - first == PAGES_PER_BLOB
            if is_whole and self._read_whole_group(group, pages[first:stop]):
                continue
            stored = self._group(group)[index : index + stop - first]
            if len(stored) < stop - first:
                raise TraceError(f"the trace lacks page {number + len(stored)} of its memory")
            pages[first:stop] = stored
        return pages.reshape(-1)
