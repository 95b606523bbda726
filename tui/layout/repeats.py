"""Finds the blocks that a graph repeats, such as a transformer's layers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphreel.format.array_types import Counts, Hashes, Indices, Mask
from graphreel.format.ragged import Ragged, spans
from graphreel.model.arrays import hash_rows

_PERIODS_TRIED = 6
_PHRASE = 6
_FEWEST_HIDDEN = 4
_SHORTEST_PAIR = 8


class Repeat(NamedTuple):
    """Nodes that fold into one row: the later rounds of a block, or the one round of a module."""

    start: int
    period: int
    rounds: int
    inner: tuple["Repeat", ...] = ()
    """Those inside the first round."""
    module: str = ""

    @property
    def first_hidden(self) -> int:
        return self.start if self.module else self.start + self.period

    def shifted(self, by: int) -> "Repeat":
        inner = tuple(each.shifted(by) for each in self.inner)
        return self._replace(start=self.start + by, inner=inner)

    @property
    def stop(self) -> int:
        return self.start + self.period * self.rounds


def _common_distances(keys: Hashes) -> list[int]:
    order = np.argsort(keys, kind="stable")
    counts = np.bincount(np.diff(order)[keys[order[1:]] == keys[order[:-1]]])
    seen = np.flatnonzero(counts)
    # Weighted, since a long block has few rounds in which to show its length.
    best: list[int] = seen[np.argsort(-counts[seen] * np.sqrt(seen))[:_PERIODS_TRIED]].tolist()
    return [*best, *seen[:2].tolist()]


def _periods(keys: Hashes) -> list[int]:
    """A block may hold each of its kernels many times, but seldom a whole phrase of them."""
    phrases = hash_rows(*sliding_window_view(keys, min(_PHRASE, len(keys))).T)
    return sorted({*_common_distances(keys), *_common_distances(phrases)})


def _stretches(keys: Hashes, dependencies: Ragged, period: int) -> Indices:
    """Start, stop and period of each stretch whose nodes are like those a period before them."""
    lengths, sources = dependencies.lengths, dependencies.items
    labelled = keys[period:] == keys[:-period]
    alike = labelled & (lengths[period:] == lengths[:-period])
    nodes = np.flatnonzero(alike)
    was, now = (
        sources[spans(dependencies.offsets[nodes + by], lengths[nodes])] for by in (0, period)
    )
    # An edge moves on with the block, or comes from the same node as in the round before.
    alike[np.repeat(nodes, lengths[nodes])[(now != was + period) & (now != was)]] = False
    starts, stops = np.flatnonzero(np.diff(alike, prepend=False, append=False)).reshape(-1, 2).T
    stops = stops + period
    # What the very first node hangs from does not matter, if it completes a round.
    starts = starts - ((starts > 0) & labelled[starts - 1] & ((stops - starts + 1) % period == 0))
    return np.stack([starts, stops, np.full(len(starts), period)], axis=1)


def _is_worth_folding(size: Counts | int, period: Counts | int) -> Mask:
    rounds = np.asarray(size) // period
    is_repeat = (rounds > 2) | ((rounds == 2) & (period >= _SHORTEST_PAIR))
    return np.asarray(is_repeat & ((rounds - 1) * period >= _FEWEST_HIDDEN))


def _choose(stretches: Indices, low: int, high: int) -> Iterator[Repeat]:
    """Those that cover most come first, and the others take what is left."""
    starts, stops = stretches[:, 0].clip(low, high), stretches[:, 1].clip(low, high)
    periods = stretches[:, 2]
    kept = np.flatnonzero(_is_worth_folding(stops - starts, periods))
    kept = kept[np.argsort(((starts - stops) + periods)[kept], kind="stable")]
    taken, candidates = bytearray(high - low + 1), stretches[kept]
    taken[-1] = 1
    for start, stop, period in candidates.tolist():
        if (free := taken.find(0, max(start, low) - low)) < 0:
            continue
        start, size = low + free, min(stop - low, taken.find(1, free)) - free
        if size > 0 and _is_worth_folding(size, period):
            size -= size % period
            taken[free : free + size] = b"\1" * size
            inner = (
                sorted(_choose(candidates, start, start + period))
                if period > _FEWEST_HIDDEN
                else []
            )
            yield Repeat(start, period, size // period, tuple(inner))


def find_repeats(keys: Hashes, dependencies: Ragged) -> list[Repeat]:
    """Nodes are in drawing order. Rounds are alike in their keys and in the edges into them."""
    found = (
        [_stretches(keys, dependencies, period) for period in _periods(keys)] if len(keys) else []
    )
    return sorted(_choose(np.concatenate(found), 0, len(keys))) if found else []
