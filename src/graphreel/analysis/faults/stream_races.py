"""The memory that a graph launch shares with work that can run at the same time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphreel.analysis.faults.access import access_of, is_only_output, reach_of
from graphreel.analysis.faults.struct_junk import lie_before_junk
from graphreel.format.array_types import Accesses, Addresses, CallRows, Indices, Mask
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
from graphreel.model.pointers import Pointers, find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.spec.frameworks import READ, WRITTEN

_MOST_WRITES = 2_000_000
_FEW_PAIRS = 50_000
_LEFT_OUT = "pairs of pointers that launches share with work on other streams"


@dataclass(frozen=True)
class StreamRaces:
    used: NodePointers
    sides: Pointers
    """All that were searched. The arrays below have an entry for each race."""
    launch: CallRows
    use: Indices
    """The launch's node and pointer, as an index into `used`."""
    other: CallRows
    side: Indices
    """The other work's pointer. Its row is a node's if that work is a launch too."""
    is_write: Mask
    is_whole: bool
    """False if there were too many pairs, so that only the first of each pointer are here."""


class _Targets:
    """Each distinct piece of memory that an executable uses from a stream, with its launches.

    A program that updates its graphs holds the same few pointers over and over.
    """

    def __init__(self, run: Run, used: NodePointers, access: Accesses) -> None:
        launches = run.launches
        kept = np.flatnonzero(launches.result <= 0)
        lanes = pack_pair(launches.executable[kept], launches.stream[kept])
        self._lanes = distinct(lanes)
        self._launches = Timeline(find_sorted(self._lanes, lanes), launches.row[kept])
        self._rows = launches.row[kept][self._launches.order]
        first, stop = (
            np.searchsorted(self._lanes, pack_pair(used.executable + n, 0)) for n in (0, 1)
        )
        counts = run.limits.counts(stop - first, _LEFT_OUT)
        use, lane = np.repeat(np.arange(len(used)), counts), spans(first, counts)
        first, counts = self._launches.index_ranges(lane, used.start[use], used.stop[use])
        use, lane, first, stop = (each[counts > 0] for each in (use, lane, first, first + counts))
        found = used.pointers
        keys = hash_rows(lane, found.address[use], found.size[use], access[use])
        order = np.lexsort((first, keys))
        is_new = differs_from_previous(keys[order])
        self._target = target = np.cumsum(is_new) - 1
        self._use, self._first, stop = use[order], first[order], stop[order]
        self._ranges = Timeline(target, self._first)
        reach = pack_pair(target, stop)
        longest = np.where(reach == np.maximum.accumulate(reach), np.arange(len(reach)), 0)
        self._longest, self._stop = np.maximum.accumulate(longest), stop
        self.use, self._lane = self._use[is_new], lane[order][is_new]
        self.stream = self._lanes[self._lane] & 0xFFFF_FFFF

    def uses_of(self, targets: Mask) -> Indices:
        return distinct(self._use[targets[self._target]])

    def launched(
        self, targets: Indices, starts: CallRows, stops: CallRows
    ) -> tuple[Indices, CallRows, Indices]:
        """Which targets had a launch within their rows, one such launch, and the use it ran."""
        first, counts = self._launches.index_ranges(self._lane[targets], starts, stops)
        latest = self._ranges.latest(targets, np.maximum(first + counts - 1, 0))
        longest = self._longest[latest]
        hits = np.flatnonzero((counts > 0) & (latest >= 0) & (self._stop[longest] > first))
        longest = longest[hits]
        return hits, self._rows[np.maximum(first[hits], self._first[longest])], self._use[longest]


def _outermost(used: NodePointers) -> Mask:
    """Of the nodes that hold one pointer for the same launches, a mask of the first and the last.

    A target is known by its first use, and cited by its last.
    """
    found, kept = used.pointers, np.zeros(len(used), bool)
    kinds = access_of(used.run, found) + 4 * used.in_own_capture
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
        allocations, exec_ids = run.derived(Allocations), run.calls.at("executable", concurrent.row)
        plain = np.flatnonzero(exec_ids == 0)
        # The side with fewer calls says where to look for the other's pointers.
        if exec_ids.any() or len(plain) > len(run.derived(launched_entries)):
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
        self._launches = Timeline(exec_ids, concurrent.row) if exec_ids.any() else None
        is_own = np.append(used.in_own_capture, np.zeros(len(eager), bool))
        self.access = np.concatenate(
            [access_of(run, sides[batch]) for batch in batch_slices(len(sides))]
        )
        self.access[is_own] = WRITTEN
        self._targets = _Targets(run, used, self.access[: len(used)])
        self._run, self._allocations, self._is_own = run, allocations, is_own
        self.is_whole = True

    def sure_ends(self) -> Addresses:
        ends, whole = self.sides.end, self._is_own & (self.sides.arg_offset >= 0)
        ends[whole] = self._allocations.end[self.sides.allocation[whole]]
        return ends

    def far_ends(self) -> Addresses:
        ends, known = self.sure_ends(), distinct(self.used.pointers.address)
        for batch in batch_slices(len(ends)):
            np.maximum(ends[batch], reach_of(self._run, self.sides[batch], known), out=ends[batch])
        return ends

    def _launch_sides(
        self, left: Mask, right: Indices, ends: Addresses, most: int
    ) -> tuple[Indices, Indices]:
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

    def pairs(self, left: Mask, right: Mask, ends: Addresses, most: int) -> Iterator[Indices]:
        """For two masks of sides, in batches: launches, uses, other work and its sides."""
        targets, concurrent, begins = self._targets, self._concurrent, self.sides.address
        if not len(wanted := np.flatnonzero(right[targets.use])) or not left.any():
            return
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
        indices, found = overlaps.pairs(most)
        del overlaps
        for batch in batch_slices(len(indices)):
            some = work[indices[batch]]
            hits, launch, use = targets.launched(
                wanted[found[batch]], concurrent.start[some], concurrent.stop[some]
            )
            yield np.array(
                [launch, use, concurrent.row[some[hits]], side[indices[batch]][hits]], np.int32
            )


def _credible(run: Run, sides: Pointers, pairs: Indices, is_write: bool) -> Indices:
    _, use, other, side = pairs
    kept = ~may_be_padding(run, sides[use]) & ~may_be_padding(run, sides[side])
    if is_write:
        kept &= ~lie_before_junk(run, sides[side])
        # One kernel on two streams often writes the two halves of a buffer, told by an offset.
        kernels = (run.calls.at("kernel", sides.row[each]) for each in (use, side))
        kept &= ~(
            np.equal(*kernels) & is_only_output(run, sides[use]) & is_only_output(run, sides[side])
        )
    # PyTorch sets up its random state on the capturing stream, just before every capture.
    param_rows, streams = sides.row[use], run.calls["stream"]
    is_setup = (other < param_rows) & (streams[other] == streams[param_rows])
    if is_write:
        is_setup &= (sides.row[side] == other) & (sides.arg_offset[side] >= 0)
    kept &= ~is_setup
    return pairs[:, kept]


def find_races(run: Run, concurrent: ConcurrentWork) -> StreamRaces:
    search = _Search(run, concurrent)
    writes, reads, sides = search.access & WRITTEN != 0, search.access == READ, search.sides
    anything = np.ones(len(sides), bool)
    # In a program that races in every step, the first pairs of each pointer say enough.
    for most in _FEW_PAIRS, _MOST_WRITES:
        search.is_whole = True
        found = [
            _credible(run, sides, pairs, is_write=True)
            for left, right in ((writes, anything), (~writes, writes))
            for pairs in search.pairs(left, right, search.sure_ends(), most)
        ]
        if (known_writes := sum(each.shape[1] for each in found)) or search.is_whole:
            break
    else:
        run.limits.report(_LEFT_OUT, _MOST_WRITES)
    ends = search.far_ends()
    found += [
        _credible(run, sides, pairs, is_write=False)
        for left, right in ((~reads, anything), (reads, ~reads))
        for pairs in search.pairs(left, right, ends, _FEW_PAIRS)
    ]
    launch, use, other, side = np.concatenate([*found, np.zeros((4, 0), np.int32)], axis=1)
    is_write = np.arange(len(launch)) < known_writes
    return StreamRaces(search.used, sides, launch, use, other, side, is_write, search.is_whole)
