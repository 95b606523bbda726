"""The happens-before relation among *lanes* of ordered calls, such as streams and the host."""

from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import CallRows, HandleIds
from graphreel.model.arrays import NEVER, NONE, Timeline, pack_pair, take_or

MOST_STEPS = 100_000_000
_STEPS_FOR_A_ROUND = 1000
_LAST = NEVER - 1


class OrderLinks(NamedTuple):
    """All of one lane up to a row comes before all of another lane from a row on."""

    from_lane: HandleIds
    from_row: CallRows
    to_lane: HandleIds
    to_row: CallRows


class _Flow:
    def __init__(self, links: OrderLinks) -> None:
        order = np.argsort(pack_pair(links.to_lane, links.to_row), kind="stable")
        self._links = links = OrderLinks(*(column[order] for column in links))
        self._arrivals = Timeline(links.to_lane, links.to_row)
        self._feeder = self._arrivals.latest(links.from_lane, links.from_row)
        self.is_exact, self.steps = True, 0

    def latest(self, lane: int, lanes: HandleIds, rows: CallRows) -> CallRows:
        links = self._links
        floor = pack_pair(links.to_lane, 1)
        known = np.where(links.from_lane == lane, links.from_row, NONE)
        # No path needs to visit a lane twice, so a few rounds are enough in most programs. For
        # long chains of lanes, `ancestor` looks twice as far back in each round.
        ancestor = self._feeder
        for _ in range(MOST_STEPS // (len(known) + _STEPS_FOR_A_ROUND) + 32):
            self.steps += len(known) + _STEPS_FOR_A_ROUND
            known = np.maximum.accumulate(floor + known) - floor
            fed = take_or(known, self._feeder)
            if (fed <= known).all():
                break
            ancestor = take_or(ancestor, ancestor)
            known = np.maximum(np.maximum(known, fed), take_or(known, ancestor))
        else:
            self.is_exact = False
        return take_or(known, self._arrivals.latest(lanes, rows))


class HappensBefore:
    def __init__(self, links: OrderLinks) -> None:
        self._links = links
        self._flows: dict[bool, _Flow] = {}

    def _flow(self, backwards: bool) -> _Flow:
        if backwards not in self._flows:
            from_lane, from_row, to_lane, to_row = links = self._links
            mirrored = OrderLinks(to_lane, _LAST - to_row, from_lane, _LAST - from_row)
            self._flows[backwards] = _Flow(mirrored if backwards else links)
        return self._flows[backwards]

    @property
    def is_exact(self) -> bool:
        """False once a chain of lanes was too long to follow, so that some order went unseen."""
        return all(flow.is_exact for flow in self._flows.values())

    @property
    def steps(self) -> int:
        """The work that the questions have taken so far."""
        return sum(flow.steps for flow in self._flows.values())

    def last_before(self, lane: int, lanes: HandleIds, rows: CallRows) -> CallRows:
        """The last row of `lane` that comes before each row of another lane, or NONE."""
        return self._flow(backwards=False).latest(lane, lanes, rows)

    def first_after(self, lane: int, lanes: HandleIds, rows: CallRows) -> CallRows:
        """The first row of `lane` that comes after each row of another lane, or NEVER."""
        mirrored = self._flow(backwards=True).latest(lane, lanes, _LAST - rows)
        return np.where(mirrored >= 0, _LAST - mirrored, NEVER)
