"""The memory that a graph launch shares with work that can run at the same time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.ragged import spans
from graphreel.model.address_ranges import RangeOverlaps, capped, count_overlaps
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    Timeline,
    batch_slices,
    differs_from_previous,
    distinct,
    find_sorted,
    hash_rows,
    pack_pair,
)
from graphreel.model.concurrent_work import ConcurrentWork
from graphreel.model.node_pointers import NodePointers, launched_entries, launched_pointers
from graphreel.model.pointers import SOURCE, Pointers, find_pointers, may_be_padding
from graphreel.model.run import Run

_MOST_WRITES = 2_000_000
_MOST_NOTES = 50_000


@dataclass(frozen=True)
class StreamRaces:
    used: NodePointers
    sides: Pointers
    """All that were searched. The arrays below have an entry for each race."""
    launch: Array
    use: Array
    """The launch's node and pointer, as a place in `used`."""
    other: Array
    side: Array
    """The other work's pointer. Its row is a node's if that work is a launch too."""
    is_write: Array
    is_whole: bool


class _Targets:
    """Each distinct piece of memory that an executable uses from a stream, with its launches.

    A program that updates its graphs holds the same few pointers over and over.
    """

    def __init__(self, run: Run, used: NodePointers, writes: Array) -> None:
        launches = run.launches
        kept = np.flatnonzero(launches.result <= 0)
        lanes = pack_pair(launches.executable[kept], launches.stream[kept])
        self._lanes = distinct(lanes)
        self._launches = Timeline(find_sorted(self._lanes, lanes), launches.row[kept])
        self._rows = launches.row[kept][self._launches.order]
        first, stop = (
            np.searchsorted(self._lanes, pack_pair(used.executable + n, 0)) for n in (0, 1)
        )
        counts = capped(stop - first, len(used) + _MOST_WRITES)
        use, lane = np.repeat(np.arange(len(used)), counts), spans(first, counts)
        first, counts = self._launches.index_ranges(lane, used.start[use], used.stop[use])
        use, lane, first, stop = (each[counts > 0] for each in (use, lane, first, first + counts))
        found = used.pointers
        keys = hash_rows(
            lane, found.address[use], found.size[use], writes[use], found.arg_offset[use] == SOURCE
        )
        order = np.lexsort((first, keys))
        is_new = differs_from_previous(keys[order])
        self._target = target = np.cumsum(is_new) - 1
        self._use, self._first, stop = use[order], first[order], stop[order]
        self._stretches = Timeline(target, self._first)
        reach = pack_pair(target, stop)
        longest = np.where(reach == np.maximum.accumulate(reach), np.arange(len(reach)), 0)
        self._longest, self._stop = np.maximum.accumulate(longest), stop
        self.use, self._lane = self._use[is_new], lane[order][is_new]
        self.stream = self._lanes[self._lane] & 0xFFFF_FFFF

    def uses_of(self, targets: Array) -> Array:
        return distinct(self._use[targets[self._target]])

    def launched(self, targets: Array, starts: Array, stops: Array) -> tuple[Array, Array, Array]:
        """Which targets had a launch within their rows, one such launch, and the use it ran."""
        first, counts = self._launches.index_ranges(self._lane[targets], starts, stops)
        latest = self._stretches.latest(targets, np.maximum(first + counts - 1, 0))
        stretch = self._longest[latest]
        hits = np.flatnonzero((counts > 0) & (latest >= 0) & (self._stop[stretch] > first))
        stretch = stretch[hits]
        return hits, self._rows[np.maximum(first[hits], self._first[stretch])], self._use[stretch]


def _outermost(used: NodePointers) -> Array:
    """Of the nodes that hold one pointer for the same launches, a mask of the first and the last.

    A target is known by its first use, and cited by its last.
    """
    found, kept = used.pointers, np.zeros(len(used), bool)
    kinds = (found.is_write | used.in_own_capture) + 2 * (found.arg_offset == SOURCE)
    keys = hash_rows(
        pack_pair(used.executable, kinds),
        pack_pair(used.start, used.stop),
        found.address,
        found.size,
    )
    order = np.lexsort((used.entry, keys))
    starts = differs_from_previous(keys[order])
    kept[order[starts | np.roll(starts, -1)]] = True
    return kept


class _Search:
    """A *side* is a pointer of the other work: those of launched nodes, then the eager ones."""

    def __init__(self, run: Run, concurrent: ConcurrentWork) -> None:
        allocations, names = run.derived(Allocations), run.calls.at("executable", concurrent.row)
        plain = np.flatnonzero(names == 0)
        # The side with fewer calls says where to look for the other's pointers.
        if names.any() or len(plain) > len(run.derived(launched_entries)):
            used = launched_pointers(run)
            within = allocations.addresses_of(distinct(used.pointers.allocation))
            eager = find_pointers(run, concurrent.row[plain], within)
        else:
            eager = find_pointers(run, concurrent.row[plain])
            used = launched_pointers(
                run, allocations.addresses_of(distinct(eager.allocation)), keep=_outermost
            )
        self.used = used
        self.sides = sides = used.pointers + eager
        self._concurrent, self._eager_work = concurrent, plain[eager.call_index].astype(np.int32)
        self._launches = Timeline(names, concurrent.row) if names.any() else None
        is_own = np.append(used.in_own_capture, np.zeros(len(eager), bool))
        self.writes = sides.is_write | is_own
        self._targets = _Targets(run, used, self.writes[: len(used)])

        self._allocations, self._is_own = allocations, is_own
        self.is_whole = True

    def sure_ends(self) -> Array:
        ends, whole = self.sides.end, self._is_own & (self.sides.arg_offset >= 0)
        ends[whole] = self._allocations.end[self.sides.allocation[whole]]
        return ends

    def far_ends(self) -> Array:
        """In an allocation with many buffers, each ends where the next begins, if not before."""
        sides, ends = self.sides, self.sure_ends()
        known = np.append(distinct(self.used.pointers.address), np.iinfo(np.int64).max)
        for batch in batch_slices(len(ends)):
            far = known[np.searchsorted(known, sides.address[batch], "right")]
            far = np.minimum(far, self._allocations.end[sides.allocation[batch]])
            np.maximum(ends[batch], far, out=ends[batch], where=sides.arg_offset[batch] >= 0)
        return ends

    def _launch_sides(
        self, left: Array, right: Array, ends: Array, most: int
    ) -> tuple[Array, Array]:
        """The uses that meet a target on another stream, each with the launches that ran it."""
        if self._launches is None:
            return right[:0], right[:0]
        targets, used, begins = self._targets, self.used, self.sides.address
        every = targets.stream, begins[targets.use], ends[targets.use]
        wanted = every[0][right], every[1][right], every[2][right]
        anywhere = count_overlaps((0 * every[0], *every[1:]), (0 * wanted[0], *wanted[1:]))
        chosen = targets.uses_of((anywhere > count_overlaps(every, wanted)) & left[targets.use])
        first, counts = self._launches.index_ranges(
            used.executable[chosen], used.start[chosen], used.stop[chosen]
        )
        fewer = capped(counts, most)
        self.is_whole &= fewer.sum() == counts.sum()
        return np.repeat(chosen, fewer), self._launches.order[spans(first, fewer)]

    def pairs(self, left: Array, right: Array, ends: Array, most: int) -> Iterator[Array]:
        """For two masks of sides, in batches: launches, uses, other work and its sides."""
        targets, concurrent, begins = self._targets, self._concurrent, self.sides.address
        wanted = np.flatnonzero(right[targets.use])
        side, work = self._launch_sides(left, wanted, ends, most)
        eager = np.flatnonzero(left[len(self.used) :])
        side, work = (
            np.concatenate([side, len(self.used) + eager], dtype=np.int32),
            np.concatenate([work, self._eager_work[eager]], dtype=np.int32),
        )
        del eager
        overlaps = RangeOverlaps(
            (concurrent.stream[work], begins[side], ends[side]),
            (targets.stream[wanted], begins[targets.use[wanted]], ends[targets.use[wanted]]),
        )
        self.is_whole &= overlaps.count <= most
        places, found = overlaps.pairs(most)
        del overlaps
        for batch in batch_slices(len(places)):
            some = work[places[batch]]
            hits, launch, use = targets.launched(
                wanted[found[batch]], concurrent.start[some], concurrent.stop[some]
            )
            yield np.array(
                [launch, use, concurrent.row[some[hits]], side[places[batch]][hits]], np.int32
            )


def _credible(run: Run, sides: Pointers, pairs: Array, is_write: bool) -> Array:
    _, use, other, side = pairs
    kept = (sides.arg_offset[use] != SOURCE) | (sides.arg_offset[side] != SOURCE)
    kept &= ~may_be_padding(run, sides[use]) & ~may_be_padding(run, sides[side])
    if not is_write:
        # PyTorch sets up its random state on the capturing stream, just before every capture.
        param_rows, streams = sides.row[use], run.calls["stream"]
        kept &= (other >= param_rows) | (streams[other] != streams[param_rows])
    return pairs[:, kept]


def find_races(run: Run, concurrent: ConcurrentWork) -> StreamRaces:
    search = _Search(run, concurrent)
    writes, sides, anything = search.writes, search.sides, np.ones(len(search.sides), bool)
    found = [
        _credible(run, sides, pairs, is_write=True)
        for left, right in ((writes, anything), (~writes, writes))
        for pairs in search.pairs(left, right, search.sure_ends(), _MOST_WRITES)
    ]
    known_writes, is_whole = sum(each.shape[1] for each in found), search.is_whole
    notes = search.pairs(anything, anything, search.far_ends(), _MOST_NOTES)
    found += [_credible(run, sides, pairs, is_write=False) for pairs in notes]
    launch, use, other, side = np.concatenate(found, axis=1)
    is_write = np.arange(len(launch)) < known_writes
    return StreamRaces(search.used, sides, launch, use, other, side, is_write, is_whole)
