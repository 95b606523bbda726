"""Searches in many ranges of addresses at once. A range is [begin, end)."""

import numpy as np

from graphreel.format.array_types import Addresses, Array, CallRows, Counts, Indices, Mask
from graphreel.format.ragged import spans
from graphreel.model.arrays import NONE, Timeline, batch_slices, distinct, pack_pair, take_or

_LIMIT = 1 << 57


def as_addresses(values: Array) -> Addresses:
    """Signed, so that sums and differences are safe. What no machine can address becomes 0."""
    return np.where(values < _LIMIT, values, 0).astype(np.int64)


class AddressSet:
    """The union of some ranges."""

    def __init__(self, begins: Addresses, ends: Addresses) -> None:
        begins, ends = np.sort(begins), np.sort(ends)
        gaps = np.flatnonzero(begins[1:] > ends[:-1])
        self.begins = np.concatenate([begins[:1], begins[gaps + 1]])
        self.ends = np.concatenate([ends[gaps], ends[-1:]])

    def __bool__(self) -> bool:
        return len(self.begins) > 0

    def overlaps(self, begins: Addresses, ends: Addresses) -> Mask:
        before = np.searchsorted(self.begins, ends) - 1
        return take_or(self.ends, before, 0) > begins


class LiveRanges:
    """Ranges that each live for some rows, and never overlap while they do.

    It is an interval tree laid out as a heap. The ranges of one tree node share an address, so at
    most one of them lives at any row, and a query costs one search for each level.
    """

    def __init__(
        self, begins: Addresses, ends: Addresses, starts: CallRows, stops: CallRows
    ) -> None:
        self._bounds = distinct(np.concatenate([begins, ends]))
        self._leaves = 1 << len(self._bounds).bit_length()
        self._low = np.searchsorted(self._bounds, begins, "right") + self._leaves
        self._high = np.searchsorted(self._bounds, ends) + self._leaves
        self._stops = stops
        levels = np.frexp(self._low ^ self._high)[1]
        tree_nodes = self._low >> levels
        self._timeline = Timeline(tree_nodes, starts)
        self._levels = []
        for level in np.flatnonzero(np.bincount(levels)).tolist():
            own, size = levels == level, len(self._bounds) + 2
            opened = np.bincount(self._low[own] - self._leaves, minlength=size)
            closed = np.bincount(self._high[own] + 1 - self._leaves, minlength=size)
            self._levels.append((level, np.cumsum(opened - closed) > 0))

    def at(self, addresses: Addresses, rows: CallRows) -> Indices:
        """The range that holds each address at each row, or NONE."""
        found = np.full(len(addresses), NONE)
        intervals = np.searchsorted(self._bounds, addresses, "right")
        for level, is_covered in self._levels:
            if not len(asked := np.flatnonzero(is_covered[intervals] & (found < 0))):
                continue
            leaves, when = intervals[asked] + self._leaves, rows[asked]
            each = self._timeline.latest(leaves >> level, when)
            holds = (self._low[each] <= leaves) & (leaves <= self._high[each])
            found[asked] = np.where(holds & (when < self._stops[each]), each, NONE)
        return found


GroupedRanges = tuple[Array, Addresses, Addresses]
"""Ranges as (groups, begins, ends). Only those of the same group can overlap."""


def _as_sort_keys(left: GroupedRanges, right: GroupedRanges) -> list[Array]:
    """The begins and ends of both lists, as numbers that keep the groups apart."""
    bounds = distinct(np.concatenate([distinct(edge) for edge in (*left[1:], *right[1:])]))
    all_keys = []
    for groups, *edges in left, right:
        for edge in edges:
            keys = np.searchsorted(bounds, edge)
            for batch in batch_slices(len(keys)):
                keys[batch] = pack_pair(groups[batch], keys[batch])
            all_keys.append(keys)
    return all_keys


def count_overlaps(left: GroupedRanges, right: GroupedRanges) -> Counts:
    """For each range on the left, how many on the right overlap it."""
    begins, ends, other_begins, other_ends = _as_sort_keys(left, right)
    begun: Counts = np.searchsorted(np.sort(other_begins), ends)
    return begun - np.searchsorted(np.sort(other_ends), begins, "right")


class RangeOverlaps:
    """Which ranges of one list overlap which of another. `count` says how many pairs do."""

    def __init__(self, left: GroupedRanges, right: GroupedRanges) -> None:
        begins, ends, other_begins, other_ends = _as_sort_keys(left, right)
        # Of two ranges that overlap, one begins inside the other.
        self._right_in_left = _points_inside(other_begins, begins, ends)
        self._left_in_right = _points_inside(begins, other_begins + 1, other_ends)
        self.count = int(self._right_in_left[2].sum() + self._left_in_right[2].sum())

    def pairs(self, most: int) -> tuple[Indices, Indices]:
        """Indices into the two lists. Past `most` pairs, each range keeps only its first ones."""
        sides = []
        for order, first, counts in (self._right_in_left, self._left_in_right):
            counts = counts if self.count <= most else capped(counts, most // 2)
            sides.append((np.repeat(np.arange(len(counts)), counts), order[spans(first, counts)]))
        (left, right), (more_right, more_left) = sides
        return np.concatenate([left, more_left]), np.concatenate([right, more_right])


def _points_inside(
    points: Addresses, begins: Addresses, ends: Addresses
) -> tuple[Indices, Indices, Counts]:
    order = np.argsort(points, kind="stable").astype(np.int32)
    points = points[order]
    first, stop = (np.searchsorted(points, edge).astype(np.int32) for edge in (begins, ends))
    return order, first, np.maximum(stop - first, 0)


def capped(counts: Counts, total: int) -> Counts:
    """The largest counts cut down, though not to zero, until they sum to at most `total`."""
    cap = int(counts.max(initial=0))
    while cap > 1 and counts.sum() > total:
        cap //= 2
        counts = np.minimum(counts, cap)
    return counts
