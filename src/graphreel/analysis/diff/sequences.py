"""Lines up two long sequences of tokens that are mostly the same."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Protocol

import numpy as np

from graphreel.format.array_types import Array, Indices, Mask
from graphreel.format.ragged import offsets_of, spans
from graphreel.model.arrays import hash_rows

_ANCHOR = 4
"""So many equal tokens in a row show that the sequences are in step again."""
_SMALL_GAP = 64
_HINTS_AHEAD, _CANDIDATES, _VOTERS = 64, 3, 2048

_Starts = tuple[int, int]
_Block = tuple[int, int, int]
"""Where tokens start on each side, and how many there are."""


class Sliced(Protocol):
    def __getitem__(self, indices: slice, /) -> Array: ...


def _agreement(sides: Sequence[Sliced], block: _Block) -> Mask:
    here, there, size = block
    mask: Mask = sides[0][here : here + size] == sides[1][there : there + size]
    return mask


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
    return hash_rows(*(padded[shift : shift + len(tokens) + 1] for shift in range(_ANCHOR)))


def _nearest_anchors(left: Array, right: Array) -> list[_Starts]:
    """A few ways to get in step, as the tokens to pass over on each side, the fewest first."""
    window = 32
    while True:
        _, here, there = np.intersect1d(left[:window], right[:window], return_indices=True)
        whole = window >= max(len(left), len(right))
        if len(here) and ((here + there).min() <= window or whole):
            order = np.argsort(here + there, kind="stable")
            _, firsts = np.unique((here - there)[order], return_index=True)
            best = order[np.sort(firsts)[:_CANDIDATES]]
            return list(zip(here[best].tolist(), there[best].tolist(), strict=True))
        window *= 4


def _voted(tokens: Sequence[Array], hints: Sequence[Sliced], starts: _Starts) -> list[_Starts]:
    """The shift under which most of the coming tokens meet an equal one with an equal hint."""
    keys = []
    for own, own_hints, start in zip(tokens, hints, starts, strict=True):
        coming = slice(start, min(start + _VOTERS, len(own)))
        keys.append(hash_rows(own[coming], own_hints[coming]))
    _, here, there = np.intersect1d(keys[0], keys[1], return_indices=True)
    if not len(here):
        return []
    shift = int(np.bincount(here - there + _VOTERS).argmax()) - _VOTERS
    return [(starts[0] + max(shift, 0), starts[1] + max(-shift, 0))]


def _likeliest(
    tokens: Sequence[Array], hints: Sequence[Sliced], gap: _Starts, nearest: list[_Starts]
) -> _Starts:
    """Picks the way to get in step under which most hints agree.

    In a loop, a call that is missing on one side looks like an extra part of an iteration on the
    other. A missing iteration shows only at the next iteration that is unlike the others.
    """

    def size_at(here: int, there: int) -> int:
        return _equal_run(tokens[0][here:][:_HINTS_AHEAD], tokens[1][there:])

    if not hints or not (size := size_at(*nearest[0])):
        return nearest[0]
    if _agreement(hints, (*nearest[0], size)).all() and size == _HINTS_AHEAD:
        return nearest[0]
    candidates = [each for each in nearest + _voted(tokens, hints, gap) if size_at(*each) >= size]
    return max(candidates, key=lambda each: int(_agreement(hints, (each[0], each[1], size)).sum()))


def _blocks(left: Array, right: Array, hints: Sequence[Sliced]) -> list[_Block]:
    start = _equal_run(left, right)
    blocks = [(0, 0, start)]
    if start < min(len(left), len(right)):
        left_anchors, right_anchors = _anchors(left), _anchors(right)
        here = there = start
        while here < len(left) and there < len(right):
            nearest = _nearest_anchors(left_anchors[here:], right_anchors[there:])
            starts = [(here + one, there + other) for one, other in nearest]
            ahead, other_ahead = _likeliest((left, right), hints, (here, there), starts)
            gaps = left[here:ahead], right[there:other_ahead]
            if all(0 < len(each) <= _SMALL_GAP for each in gaps):
                matcher = SequenceMatcher(None, gaps[0].tolist(), gaps[1].tolist(), autojunk=False)
                blocks += [(here + a, there + b, n) for a, b, n in matcher.get_matching_blocks()]
            size = _equal_run(left[ahead:], right[other_ahead:])
            blocks.append((ahead, other_ahead, size))
            here, there = ahead + size, other_ahead + size
    return blocks


def _better_later(
    tokens: Sequence[Array], hints: Sequence[Sliced], old: _Block, here: int, there: int
) -> int:
    """How many of the block's last pairs should give way to pairs that end at here and there."""
    start, other_start, size = old
    movable = _equal_run(tokens[0][here - size : here][::-1], tokens[1][there - size : there][::-1])
    if not movable:
        return 0
    before = _agreement(hints, (start + size - movable, other_start + size - movable, movable))
    after = _agreement(hints, (here - movable, there - movable, movable))
    return int(offsets_of((after.astype(np.int8) - before)[::-1]).argmax())


def _with_gaps_moved(
    blocks: list[_Block], tokens: Sequence[Array], hints: Sequence[Sliced]
) -> list[_Block]:
    """Among tokens that repeat, `_blocks` puts a gap last. The hints can show a better place."""
    moved: list[_Block] = []
    here, there, size = len(tokens[0]), len(tokens[1]), 0
    for earlier in reversed(blocks):
        start, other_start, length = earlier
        count = 0
        if (start + length == here) != (other_start + length == there):
            count = _better_later(tokens, hints, earlier, here, there)
        moved.append((here - count, there - count, size + count))
        here, there, size = start, other_start, length - count
    return [(here, there, size), *reversed(moved)]


def align(left: Array, right: Array, *, hints: Sequence[Sliced] = ()) -> tuple[Indices, Indices]:
    """The indices of the tokens that are paired, rising on both sides.

    Where the tokens allow several ways, it takes the one in which more of the hints agree.
    """
    blocks = _blocks(left, right, hints)
    if hints:
        blocks = _with_gaps_moved(blocks, (left, right), hints)
    starts, other_starts, sizes = np.array(blocks, np.int64).T
    return spans(starts, sizes), spans(other_starts, sizes)
