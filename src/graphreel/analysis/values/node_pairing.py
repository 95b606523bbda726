"""Pairs the nodes of two launches, and the buffers of two nodes."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from graphreel.analysis.diff.sequences import align
from graphreel.analysis.values.differing_elements import ViewPair
from graphreel.analysis.values.stepped import StepCursor, SteppedLaunch
from graphreel.analysis.values.views import (
    BufferView,
    all_views,
    argument_views,
    indirect_views,
    written_windows,
)
from graphreel.format.values import Buffer, NodePointer

_Cursors = tuple[StepCursor, StepCursor]
_Matched = tuple[list[ViewPair], tuple[list[BufferView], list[BufferView]]]
"""The pairs, and each side's outputs that have no partner."""


def _work(stepped: SteppedLaunch, step: int) -> tuple[str, str]:
    return stepped.run.calls.operation(stepped.row(step)).kind or "", stepped.kernel(step).name


def pair_steps(one: SteppedLaunch, other: SteppedLaunch) -> list[tuple[int, int]]:
    """Nodes with the same kind and kernel pair up, and so do those that replace each other.

    Where a library does one job in more nodes than before, the last of each has its result.
    """
    ids: dict[tuple[str, str], int] = {}
    tokens = [
        np.array([ids.setdefault(_work(each, n), len(ids)) for n in range(len(each))], int)
        for each in (one, other)
    ]
    pairs = list(zip(*(each.tolist() for each in align(*tokens)), strict=True))
    if 4 * len(pairs) < min(len(one), len(other)) and len(one) != len(other):
        return []
    for (left, right), (next_left, next_right) in pairwise(
        [(-1, -1), *pairs, (len(one), len(other))]
    ):
        gaps = next_left - left - 1, next_right - right - 1
        count = gaps[0] if gaps[0] == gaps[1] else min(*gaps, 1)
        pairs += [(next_left - back, next_right - back) for back in range(1, count + 1)]
    return sorted(pairs)


def _buffer_keys(stepped: SteppedLaunch) -> dict[tuple[str, int, int], Buffer]:
    """A lasting buffer is known by its symbol, or as the Nth allocation of its size."""
    seen, keys = Counter[tuple[str, int]](), {}
    for buffer in sorted(stepped.lasting_buffers, key=lambda each: each.call or 0):
        seen[buffer.symbol, buffer.size] += 1
        keys[buffer.symbol, buffer.size, seen[buffer.symbol, buffer.size]] = buffer
    return keys


class ViewMatcher:
    def __init__(self, one: SteppedLaunch, other: SteppedLaunch) -> None:
        self._sides = one, other
        keys, other_keys = _buffer_keys(one), _buffer_keys(other)
        self._partners: tuple[dict[int, tuple[Buffer, int]], ...] = {}, {}
        """For each side, by a buffer's identity: the other side's buffer, and the distance."""
        for key in keys.keys() & other_keys.keys():
            self._link(keys[key], other_keys[key], other_keys[key].address - keys[key].address)

    def _link(self, one: Buffer, other: Buffer, shift: int) -> None:
        self._partners[0][id(one)], self._partners[1][id(other)] = (other, shift), (one, -shift)

    def partner(self, side: int, view: BufferView) -> BufferView | None:
        """The same memory in the other run."""
        buffer, shift = self._partners[side].get(id(view.buffer), (None, 0))
        return view.moved(shift, buffer) if buffer else None

    def _same_arguments(self, steps: tuple[int, int]) -> Iterator[tuple[NodePointer, NodePointer]]:
        one, other = (each.values for each in self._sides)
        by_role = {each.role: each for each in other.steps[steps[1]].pointers}
        pairs = [(a, by_role[a.role]) for a in one.steps[steps[0]].pointers if a.role in by_role]
        addresses: set[tuple[int, int]] = set()
        reached: tuple[set[int], set[int]] = set(), set()
        for a, b in sorted(pairs, key=lambda pair: not (pair[0].is_sure and pair[1].is_sure)):
            left, right = one.buffers[a.buffer], other.buffers[b.buffer]
            is_alike = a.address - left.address == b.address - right.address
            if a.is_sure and b.is_sure:
                if is_alike:
                    self._link(left, right, b.address - a.address)
            elif not is_alike or a.buffer in reached[0] or b.buffer in reached[1]:
                continue
            if (a.address, b.address) not in addresses:
                addresses.add((a.address, b.address))
                reached[0].add(a.buffer)
                reached[1].add(b.buffer)
                yield a, b

    def _by_argument(self, cursors: _Cursors) -> _Matched:
        pointers = list(self._same_arguments((cursors[0].step, cursors[1].step)))
        direct = [
            argument_views(each.stepped, each.step, [pair[n] for pair in pointers])
            for n, each in enumerate(cursors)
        ]
        pairs = list(zip(*direct, strict=True))
        unmatched: tuple[list[BufferView], list[BufferView]] = [], []
        done: set[tuple[int, int]] = set()
        for side in 0, 1:
            for view in indirect_views(cursors[side], direct[side]):
                if not (partner := self.partner(side, view)):
                    unmatched[side].append(view)
                    continue
                pair = (partner, view) if side else (view, partner)
                if (pair[0].start, pair[0].stop) not in done:
                    done.add((pair[0].start, pair[0].stop))
                    pairs.append(pair)
        return pairs, unmatched

    def _by_size(self, cursors: _Cursors) -> _Matched:
        """Another kernel takes other arguments, but its results are as large."""
        outputs, others = (
            [view for view in all_views(each) if any(written_windows(each, view))]
            for each in cursors
        )
        pairs = []
        for view in list(outputs):
            if partner := next((each for each in others if each.extent == view.extent), None):
                outputs.remove(view)
                others.remove(partner)
                pairs.append((view, partner))
        return pairs, (outputs, others)

    def views(self, cursors: _Cursors) -> _Matched:
        one, other = (_work(each.stepped, each.step) for each in cursors)
        return self._by_argument(cursors) if one == other else self._by_size(cursors)
