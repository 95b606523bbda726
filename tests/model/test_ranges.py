"""The searches over ranges and lanes, against the plainest way of doing the same."""

import random

import numpy as np
import pytest

from graphreel.model.address_ranges import AddressSet, LiveRanges, RangeOverlaps, count_overlaps
from graphreel.model.arrays import NEVER, NONE
from graphreel.model.happens_before import HappensBefore, OrderLinks

SEEDS = pytest.mark.parametrize("seed", range(25))


def columns(rows, count):
    return tuple(np.array(rows, np.int64).reshape(-1, count).T)


def some_ranges(choose):
    begins = [choose.randrange(60) for _ in range(choose.randrange(25))]
    return [(choose.randrange(3), begin, begin + choose.randint(1, 12)) for begin in begins]


@SEEDS
def test_occupancy_finds_the_range_that_lives_at_an_address(seed):
    choose, boxes = random.Random(seed), []
    for _ in range(seed * 8):
        begin, start = choose.randrange(90), choose.randrange(40)
        end, stop = begin + choose.choice([1, 2, 7, 40]), start + choose.randint(1, 6)
        if not any(begin < e and b < end and start < t and s < stop for b, e, s, t in boxes):
            boxes.append((begin, end, start, stop))
    asked = [(address, row) for address in range(135) for row in range(47)]
    expected = [
        next((n for n, (b, e, s, t) in enumerate(boxes) if b <= address < e and s <= row < t), NONE)
        for address, row in asked
    ]
    assert LiveRanges(*columns(boxes, 4)).at(*columns(asked, 2)).tolist() == expected


@SEEDS
def test_overlaps_are_each_found_once(seed):
    choose = random.Random(seed)
    left, right = some_ranges(choose), some_ranges(choose)
    meeting = [
        (i, j, group == other)
        for i, (group, begin, end) in enumerate(left)
        for j, (other, b, e) in enumerate(right)
        if begin < e and b < end
    ]
    expected = [(i, j) for i, j, same in meeting if same]
    sides = columns(left, 3), columns(right, 3)
    assert sorted(zip(*RangeOverlaps(*sides).pairs(10_000), strict=True)) == expected
    assert count_overlaps(*sides).tolist() == [
        sum(i == n for i, _ in expected) for n in range(len(left))
    ]
    met = AddressSet(*sides[1][1:]).overlaps(*sides[0][1:])
    assert set(np.flatnonzero(met)) == {i for i, _, _ in meeting}


@SEEDS
def test_precedence_follows_every_chain_of_links(seed):
    choose, lanes, rows = random.Random(seed), range(6), range(40)
    starts = [choose.randrange(35) for _ in range(seed)]
    links = [
        (choose.choice(lanes), row, choose.choice(lanes), row + choose.randint(0, 4))
        for row in starts
    ]

    def reached(lane, row):
        first = {}
        for _ in range(len(links) + 1):
            for source, at, target, to in links:
                if (source == lane and row <= at) or first.get(source, NEVER) <= at:
                    first[target] = min(to, first.get(target, NEVER))
        return first

    after = {(lane, row): reached(lane, row) for lane in lanes for row in rows}
    precedence, asked = (
        HappensBefore(OrderLinks(*columns(links, 4))),
        [each for each in after if each[0]],
    )
    assert precedence.first_after(0, *columns(asked, 2)).tolist() == [
        after[each].get(0, NEVER) for each in asked
    ]
    assert precedence.last_before(0, *columns(asked, 2)).tolist() == [
        max((at for at in rows if after[0, at].get(lane, NEVER) <= row), default=NONE)
        for lane, row in asked
    ]
