"""Compares pointers of two separate runs by the allocations that they point into."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial

import numpy as np

from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.format.array_types import CallRows, Indices, Mask, Sizes, Words
from graphreel.model.address_ranges import as_addresses
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import find_sorted, take_or
from graphreel.model.guesses import look_like_addresses
from graphreel.model.labels import location_label


class PointerMatcher:
    """Rows are always those of the first run."""

    def __init__(self, pair: AlignedRuns) -> None:
        self._pair, self._runs = pair, (pair.first, pair.second)

    @cached_property
    def _tables(self) -> tuple[Allocations, Allocations]:
        return self._runs[0].derived(Allocations), self._runs[1].derived(Allocations)

    @cached_property
    def _partners(self) -> Indices:
        """For each allocation of the first run, the one that the paired call made, or NONE."""
        return find_sorted(self._tables[1].allocated, self._pair.partner[self._tables[0].allocated])

    def _locate(self, side: int, words: Words, rows: CallRows) -> tuple[Indices, Sizes]:
        """Each word's allocation, or NONE, and its offset into that."""
        table, addresses = self._tables[side], as_addresses(words)
        found = table.at(addresses, self._pair.partner[rows] if side else rows)
        return found, addresses - take_or(table.address, found, 0)

    def _texts(self, side: int, words: Words, rows: CallRows) -> Iterator[tuple[str, int]]:
        """Each with the number of the call that allocated."""
        run, (found, offsets) = self._runs[side], self._locate(side, words, rows)
        made = take_or(self._tables[side].allocated, found)
        location = cache(partial(location_label, run.trace))
        columns = words, made, offsets, take_or(run.calls["number"], made, 0)
        for word, row, offset, call in zip(*(each.tolist() for each in columns), strict=True):
            text = (
                f"byte {offset:,} of the allocation at {location(row)}" if row >= 0 else hex(word)
            )
            yield text, call

    def texts(self, left: Words, right: Words, rows: CallRows) -> Iterator[Sequence[str]]:
        for both in zip(self._texts(0, left, rows), self._texts(1, right, rows), strict=True):
            is_one_line = both[0][0] == both[1][0]
            yield [f"{text} (call {call:,})" if is_one_line else text for text, call in both]

    def compare(self, left: Words, right: Words, rows: CallRows) -> tuple[Mask, Mask]:
        """Which pairs of words are the same pointer, and which are different pointers."""
        same, different = np.zeros((2, len(rows)), bool)
        if not len(rows):
            return same, different
        (table, other_table), partner = self._tables, self._pair.partner
        found, offsets = self._locate(0, left, rows)
        # Nearly every pointer lies in the partner allocation, so the second run needs no search.
        if len(other_table):
            partners, addresses = take_or(self._partners, found), as_addresses(right)
            same = (partners >= 0) & (addresses - other_table.address[partners] == offsets)
            same &= other_table.holds(partners, addresses, partner[rows])
        rest = np.flatnonzero(~same)
        left, right, found, offsets = left[rest], right[rest], found[rest], offsets[rest]
        other_found, other_offsets = self._locate(1, right, rows[rest])
        inside = (found >= 0) & (other_found >= 0)
        has_no_partner = partner[take_or(table.allocated, found)] < 0
        # Host addresses and handles move from run to run, and there is no telling which is which.
        elsewhere = (found < 0) & (other_found < 0)
        elsewhere &= look_like_addresses(left) & look_like_addresses(right)
        same[rest] = inside & has_no_partner & (offsets == other_offsets) | elsewhere
        different[rest] = inside & ~same[rest]
        return same, different
