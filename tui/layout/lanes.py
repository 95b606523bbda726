"""Edges as lanes, with one node on each row.

A lane leaves a node downwards, and reaches each node that depends on it. Many nodes with the same
dependents feed one lane instead, so a fan of any width takes three columns:

    ●
    ├─●▸╮
    ├─●▸┤
    ●▸──┤
    ●───╯
"""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import Indices
from graphreel.format.ragged import Ragged
from graphreel.model.arrays import NONE, distinct, hash_rows, indices_by_key, list_sums, pack_pair

FEWEST_TO_SHARE = 4
# By whether a line leaves the cell upwards, downwards, to the left and to the right.
_JUNCTIONS = dict(
    zip(("ur", "ul", "ulr", "udr", "udl", "udlr", "dr", "dl"), "╰╯┴├┤┼╭╮", strict=True)
)


class LaneRow(NamedTuple):
    """`above`, `below` and `inputs` have a bit for each lane."""

    column: int
    above: int
    below: int
    inputs: int
    feeds: int = NONE
    """The shared lane that the node's edges go into."""


def drawing_order(dependencies: Ragged) -> Indices:
    """Each node after its dependencies, a branch at a time. A cycle is entered at its oldest."""
    count, sources, targets = len(dependencies), dependencies.items, dependencies.owners
    follows = np.zeros(count, bool)
    follows[targets[sources == targets - 1]] = True
    if follows[1:].all() and np.all(sources < targets):
        return np.arange(count)
    by_source = indices_by_key(sources, count)
    dependents, offsets = targets[by_source.items].tolist(), by_source.offsets.tolist()
    waiting = dependencies.lengths.tolist()
    ready = np.flatnonzero(dependencies.lengths == 0)[::-1].tolist()
    order: list[int] = []
    stuck = (node for node in range(count) if waiting[node] > 0)
    while len(order) < count:
        order.append(node := ready.pop() if ready else next(stuck))
        waiting[node] = 0
        for dependent in dependents[offsets[node] : offsets[node + 1]][::-1]:
            waiting[dependent] -= 1
            if not waiting[dependent]:
                ready.append(dependent)
    return np.array(order, np.int64)


def _lowest(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


def _free_from(taken: int, first: int) -> int:
    return first + _lowest(~(taken >> first))


def _beside(feeds: int, inputs: int, ending: int, taken: int) -> int:
    """A column with all the inputs on one side and the shared lane on the other, or NONE."""
    left, right = _lowest(inputs), inputs.bit_length() - 1
    if right < feeds:
        column = right if inputs and ending >> right else _free_from(taken, right + 1)
        return column if column < feeds else NONE
    if left > feeds:
        column = left if ending >> left & 1 else _free_from(taken, feeds + 1)
        return column if column <= left else NONE
    return NONE


def _new_shared_lane(inputs: int, ending: int, taken: int) -> int:
    first, right = _free_from(taken, 0), inputs.bit_length() - 1
    if inputs and _free_from(taken, first + 1) < _lowest(inputs):
        return first
    column = right if inputs and ending >> right else _free_from(taken, right + 1)
    return _free_from(taken, column + 1)


def _sharers(dependents: Ragged) -> Indices:
    """A number that nodes have in common if they are to feed one lane, or NONE."""
    hashes = list_sums(hash_rows(dependents.items), dependents.offsets)
    _, groups, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    return np.where((sizes[groups] >= FEWEST_TO_SHARE) & (dependents.lengths > 0), groups, NONE)


class Lanes:
    """The edges go from rows to later rows. Any other is left out."""

    def __init__(self, count: int, sources: Indices, targets: Indices) -> None:
        edges = distinct(pack_pair(sources, targets)[sources < targets])
        sources, targets = edges >> 32, edges & 0xFFFF_FFFF
        dependents = Ragged.from_lengths(np.bincount(sources, minlength=count), targets)
        by_target = indices_by_key(targets, count)
        last = np.full(count, NONE)
        last[sources] = targets
        # The inside of a chain looks like its start, and is not worked out.
        linked = np.zeros(count + 1, bool)
        alone = (dependents.lengths[sources] == 1) & (by_target.lengths[targets] == 1)
        linked[targets[alone & (sources + 1 == targets)]] = True
        self._known: list[int] = np.flatnonzero(~(linked[:-1] & linked[1:])).tolist()
        dependencies = Ragged(by_target.offsets, sources[by_target.items])
        self._rows = list(self._lay_out(dependencies, last.tolist(), _sharers(dependents).tolist()))
        self.width = max(
            ((row.below | 1 << row.column).bit_length() for row in self._rows), default=0
        )

    def _lay_out(
        self, dependencies: Ragged, last: list[int], sharers: list[int]
    ) -> Iterator[LaneRow]:
        sources, offsets = dependencies.items.tolist(), dependencies.offsets.tolist()
        lane_of: dict[int, int] = {}
        shared: dict[int, int] = {}
        active = under_leaf = lane = 0
        for node in self._known:
            lane_of[node - 1] = lane
            inputs = ending = 0
            own = sources[offsets[node] : offsets[node + 1]]
            for source in own:
                inputs |= (bit := 1 << lane_of[source])
                if last[source] == node:
                    ending |= bit
            # A node right under another hangs from it, so none goes under a leaf.
            taken, column, feeds = active | under_leaf, NONE, NONE
            if (group := sharers[node]) >= 0:
                feeds = (
                    shared[group] if group in shared else _new_shared_lane(inputs, ending, taken)
                )
                column = _beside(feeds, inputs, ending, taken | 1 << feeds)
            if column < 0:
                feeds, column = (
                    NONE,
                    _lowest(ending if len(own) == 1 and ending else ~taken | ending),
                )
            else:
                shared[group] = feeds
            lane = column if feeds < 0 else feeds
            lane_of[node], is_leaf = lane, last[node] < 0
            above, active = active, active & ~ending | (not is_leaf) << lane
            under_leaf = is_leaf << column
            yield LaneRow(column, above, active, inputs, feeds)

    def __getitem__(self, row: int) -> LaneRow:
        index = bisect_right(self._known, row) - 1
        known = self._rows[index]
        if self._known[index] == row:
            return known
        return LaneRow(known.column, known.below, known.below, 1 << known.column)


def cells(row: LaneRow, lanes: range) -> Iterator[tuple[str, str]]:
    """Each lane's character and the one after it. The node's own, if there is a node, is empty."""
    joined = row.inputs | sum(1 << lane for lane in (row.column, row.feeds) if lane >= 0)
    left, right = _lowest(joined), joined.bit_length() - 1
    for lane in lanes:
        up, down = row.above >> lane & 1, row.below >> lane & 1
        gap = "─" if left <= lane < right else " "
        if lane == row.column < row.feeds:
            gap = "▸"
        elif 0 <= row.feeds <= lane == row.column - 1:
            gap = "◂"
        if lane == row.column:
            yield "", gap
        elif joined >> lane & 1:
            ways = (
                "u" * up + "d" * down + ("l" if lane > left else "") + ("r" if lane < right else "")
            )
            yield _JUNCTIONS[ways], gap
        else:
            yield "│" if up else "─" if left < lane < right else " ", gap
