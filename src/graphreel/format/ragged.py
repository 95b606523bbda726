"""Many lists in two arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphreel.format.array_types import (
    Array,
    Counts,
    Indices,
)


def offsets_of(lengths: ArrayLike) -> Indices:
    counts = np.asarray(lengths)
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:], dtype=np.int64)
    return offsets


def spans(starts: Indices, lengths: Counts) -> Indices:
    """`range(start, start + length)` for each pair, end to end."""
    lengths = lengths.astype(np.int64, copy=False)
    offsets = offsets_of(lengths)
    indices: Indices = np.repeat(starts.astype(np.int64, copy=False) - offsets[:-1], lengths)
    indices += np.arange(offsets[-1])
    return indices


def windows(items: Array, dtype: DTypeLike) -> Array:
    """The value of a wider type that starts at each item. It copies nothing."""
    items, wide = np.ascontiguousarray(items), np.dtype(dtype)
    count = len(items) - wide.itemsize // items.itemsize + 1
    return np.ndarray(max(count, 0), wide, items, strides=(items.itemsize,))


@dataclass(frozen=True, eq=False)
class Ragged:
    """List `i` is `items[offsets[i]:offsets[i + 1]]`."""

    offsets: Indices
    items: Array

    @classmethod
    def from_lengths(cls, lengths: ArrayLike, items: Array) -> "Ragged":
        return cls(offsets_of(lengths), items)

    @classmethod
    def from_lists(cls, lists: Iterable[Sequence[int]], dtype: DTypeLike) -> "Ragged":
        each = list(lists)
        items = np.array([item for one in each for item in one], dtype)
        return cls.from_lengths([len(one) for one in each], items)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Array:
        return self.items[self.offsets[index] : self.offsets[index + 1]]

    @property
    def lengths(self) -> Counts:
        lengths: Counts = self.offsets[1:] - self.offsets[:-1]
        return lengths

    @property
    def owners(self) -> Indices:
        """For each item, the index of its list."""
        return np.arange(len(self)).repeat(self.lengths)

    def take(self, indices: Indices) -> "Ragged":
        starts = self.offsets[indices]
        lengths = self.offsets[indices + 1] - starts
        return Ragged.from_lengths(lengths, self.items[spans(starts, lengths)])
