"""Lines up two long sequences of tokens that are mostly the same."""

from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np

from graphreel.format.ragged import Array, spans
from graphreel.model.arrays import mixed

_ANCHOR = 4
"""So many equal tokens in a row show that the sequences are in step again."""
_SMALL_GAP = 64
_MOST_GAPS = 20_000

_Block = tuple[int, int, int]
"""Where equal tokens start on each side, and how many there are."""


def _equal_run(left: Array, right: Array) -> int:
    done, step, length = 0, 256, min(len(left), len(right))
    while done < length:
        stop = min(done + step, length)
        if len(unequal := np.flatnonzero(left[done:stop] != right[done:stop])):
            return done + int(unequal[0])
        done, step = stop, 4 * step
    return length


def _anchors(tokens: Array) -> Array:
    """A hash of each token and the next few. The end is an anchor too."""
    padded = np.concatenate([tokens, np.zeros(_ANCHOR, tokens.dtype)])
    return mixed(*(padded[shift : shift + len(tokens) + 1] for shift in range(_ANCHOR)))


def _nearest_anchor(left: Array, right: Array) -> tuple[int, int]:
    """The fewest tokens to pass over on each side."""
    window = 32
    while True:
        _, here, there = np.intersect1d(left[:window], right[:window], return_indices=True)
        whole = window >= max(len(left), len(right))
        if len(here) and ((here + there).min() <= window or whole):
            best = (here + there).argmin()
            return int(here[best]), int(there[best])
        window *= 4


def _blocks(left: Array, right: Array) -> list[_Block]:
    start = _equal_run(left, right)
    blocks = [(0, 0, start)]
    if start < min(len(left), len(right)):
        left_anchors, right_anchors = _anchors(left), _anchors(right)
        here = there = start
        for _ in range(_MOST_GAPS):
            ahead, other_ahead = _nearest_anchor(left_anchors[here:], right_anchors[there:])
            if min(ahead, other_ahead) > 0 and max(ahead, other_ahead) <= _SMALL_GAP:
                gaps = (
                    left[here : here + ahead].tolist(),
                    right[there : there + other_ahead].tolist(),
                )
                inside = SequenceMatcher(None, *gaps, autojunk=False).get_matching_blocks()
                blocks += [(here + a, there + b, size) for a, b, size in inside]
            here, there = here + ahead, there + other_ahead
            size = _equal_run(left[here:], right[there:])
            blocks.append((here, there, size))
            here, there = here + size, there + size
            if here == len(left) or there == len(right):
                break
    return blocks


def _better_later(tokens: Sequence[Array], hints: Sequence[Array], old: _Block, new: _Block) -> int:
    """How many of the old block's last pairs should give way to those of the new one."""

    def agreement(arrays: Sequence[Array], block: _Block) -> Array:
        here, there, size = block
        return np.equal(arrays[0][here : here + size], arrays[1][there : there + size])[::-1]

    if (before := agreement(hints, old)).all():
        return 0
    can_move = np.logical_and.accumulate(agreement(tokens, new))
    gains = np.cumsum(agreement(hints, new)[can_move].astype(np.int64) - before[can_move])
    return int(np.append(0, gains).argmax())


def _with_gaps_moved(
    blocks: list[_Block], tokens: Sequence[Array], hints: Sequence[Array]
) -> list[_Block]:
    """Among tokens that repeat, a gap comes last, though it could be anywhere. The hints tell."""
    moved: list[_Block] = []
    here, there, size = len(tokens[0]), len(tokens[1]), 0
    for earlier in reversed(blocks):
        start, other_start, length = earlier
        count = 0
        if (start + length == here) != (other_start + length == there):
            count = _better_later(tokens, hints, earlier, (here - length, there - length, length))
        moved.append((here - count, there - count, size + count))
        here, there, size = start, other_start, length - count
    return [(here, there, size), *reversed(moved)]


def align(left: Array, right: Array, *, hints: Sequence[Array] = ()) -> tuple[Array, Array]:
    """The places of the tokens that are paired, rising on both sides.

    Of two ways to pair as many, it takes the one in which more of the two sides' hints agree.
    """
    blocks = _blocks(left, right)
    if hints:
        blocks = _with_gaps_moved(blocks, (left, right), hints)
    starts, other_starts, sizes = np.array(blocks, np.int64).T
    return spans(starts, sizes), spans(other_starts, sizes)
