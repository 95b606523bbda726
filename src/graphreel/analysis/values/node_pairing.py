"""Pairs the nodes of two launches, and the memory of two nodes by its role."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from graphreel.analysis.diff.sequences import align
from graphreel.analysis.values.stepped import StepCursor, SteppedLaunch
from graphreel.analysis.values.views import (
    BufferView,
    all_views,
    indirect_views,
    views_of,
    written_windows,
)
from graphreel.format.values import Buffer, NodePointer

ViewPair = tuple[BufferView, BufferView]


def _work(stepped: SteppedLaunch, step: int) -> tuple[str, str]:
    run, row = stepped.run, stepped.row(step)
    kernel = run.trace.definitions.kernels[run.calls["kernel"][row]]
    return run.calls.operation(row).kind or "", kernel.name


def pair_steps(one: SteppedLaunch, other: SteppedLaunch) -> list[tuple[int, int]]:
    """Nodes that do the same work pair up, and so do those that stand in each other's place.

    Where a library does one job in more nodes than before, the last of each has its result.
    """
    numbers: dict[tuple[str, str], int] = {}
    tokens = [
        np.array([numbers.setdefault(_work(each, n), len(numbers)) for n in range(len(each))], int)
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


def _roles(stepped: SteppedLaunch) -> dict[tuple[str, int, int], Buffer]:
    """A standing buffer is known by its name, or as the Nth allocation of its size."""
    seen, roles = Counter[tuple[str, int]](), {}
    for buffer in sorted(stepped.lasting_buffers, key=lambda each: each.call or 0):
        seen[buffer.symbol, buffer.size] += 1
        roles[buffer.symbol, buffer.size, seen[buffer.symbol, buffer.size]] = buffer
    return roles


def _shifted(view: BufferView, buffer: Buffer) -> BufferView:
    shift = buffer.address - view.buffer.address
    return BufferView(buffer, view.origin + shift, view.start + shift, view.stop + shift)


class ViewMatcher:
    def __init__(self, one: SteppedLaunch, other: SteppedLaunch) -> None:
        self._sides = one, other
        roles, other_roles = _roles(one), _roles(other)
        twins = [(roles[role], other_roles[role]) for role in roles.keys() & other_roles.keys()]
        self._twins = {id(a): b for a, b in twins}, {id(b): a for a, b in twins}

    def _same_arguments(self, steps: tuple[int, int]) -> Iterator[tuple[NodePointer, NodePointer]]:
        one, other = (each.values for each in self._sides)
        by_role = {each.role: each for each in other.steps[steps[1]].pointers}
        pairs = [(a, by_role[a.role]) for a in one.steps[steps[0]].pointers if a.role in by_role]
        addresses: set[tuple[int, int]] = set()
        reached: tuple[set[int], set[int]] = set(), set()
        for a, b in sorted(pairs, key=lambda pair: not (pair[0].is_sure and pair[1].is_sure)):
            if not (a.is_sure and b.is_sure):
                left, right = one.buffers[a.buffer], other.buffers[b.buffer]
                is_alike = a.address - left.address == b.address - right.address
                if not is_alike or a.buffer in reached[0] or b.buffer in reached[1]:
                    continue
            if (a.address, b.address) not in addresses:
                addresses.add((a.address, b.address))
                reached[0].add(a.buffer)
                reached[1].add(b.buffer)
                yield a, b

    def _by_role(self, cursors: tuple[StepCursor, StepCursor]) -> tuple[list[ViewPair], int]:
        pointers = list(self._same_arguments((cursors[0].step, cursors[1].step)))
        direct = [
            views_of(self._sides[n].values.buffers, [pair[n] for pair in pointers]) for n in (0, 1)
        ]
        pairs, strangers = list(zip(*direct, strict=True)), 0
        done: set[tuple[int, int]] = set()
        for side in 0, 1:
            for view in indirect_views(cursors[side], direct[side]):
                if not (twin := self._twins[side].get(id(view.buffer))):
                    strangers += 1
                    continue
                pair = (_shifted(view, twin), view) if side else (view, _shifted(view, twin))
                if (pair[0].start, pair[0].stop) not in done:
                    done.add((pair[0].start, pair[0].stop))
                    pairs.append(pair)
        return pairs, strangers

    def _by_size(self, cursors: tuple[StepCursor, StepCursor]) -> tuple[list[ViewPair], int]:
        """Another kernel takes other arguments, but its results are as large."""
        outputs, others = (
            [view for view in all_views(each) if any(written_windows(each, view))]
            for each in cursors
        )
        pairs = []
        for view in outputs:
            if twin := next((each for each in others if each.extent == view.extent), None):
                others.remove(twin)
                pairs.append((view, twin))
        return pairs, len(outputs) - len(pairs) + len(others)

    def views(self, cursors: tuple[StepCursor, StepCursor]) -> tuple[list[ViewPair], int]:
        """The memory that two steps have in the same role, and how many outputs have no twin."""
        one, other = (_work(each.stepped, each.step) for each in cursors)
        return self._by_role(cursors) if one == other else self._by_size(cursors)
