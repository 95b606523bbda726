"""Pairs what a launch dispatched with the nodes that should have run."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from graphreel.analysis.diff.contrast_text import repeating_unit
from graphreel.analysis.diff.expected_dispatches import DispatchCache, ExpectedLaunch, ExpectedNode
from graphreel.analysis.diff.unsupported import rows_of
from graphreel.format.calls import Calls
from graphreel.format.replayed import Dispatch, Observation, SkipRemark
from graphreel.model.arrays import find_sorted
from graphreel.model.run import Run


@dataclass
class DispatchMatch:
    found: int
    """How many nodes ran as they should."""
    wrong: list[tuple[ExpectedNode | None, Dispatch | None]]
    """A node and what ran in its place. Either can be missing."""
    lost: list[tuple[int, int]]
    """Pairs of nodes, of which the second did not come after the first."""


def _pasts(dispatches: list[Dispatch]) -> list[int]:
    """For each dispatch, a bit for each one that it came after."""
    pasts: list[int] = []
    for dispatch in dispatches:
        past = 0
        for earlier in dispatch.after:
            past |= pasts[earlier] | 1 << earlier
        pasts.append(past)
    return pasts


def _is_piece(found: Dispatch, transfers: list[Dispatch]) -> bool:
    """Whether it is a later piece of one of the transfers, which a runtime may split."""
    return any(
        each.kind == found.kind
        and each.destination < found.destination
        and (each.shape[1:] != (1, 1) or found.destination < each.destination + each.shape[0])
        for each in transfers
    )


class DispatchMatcher:
    def __init__(self, asked: Run, replayed: Calls, remarks: list[SkipRemark]) -> None:
        """`asked` says what should run. The others are of the replay that saw the launches."""
        self._asked, self._kernels = asked, asked.trace.definitions.kernels
        self.describe = DispatchCache(asked)
        self._unmade, self._altered = np.zeros((2, len(asked.calls)), bool)
        for remark in remarks:
            (self._altered if remark.kind == "dropped" else self._unmade)[
                rows_of(asked, remark)
            ] = True
        refused = replayed.where(lambda op: op.verb in ("add", "run")) & (replayed["result"] > 0)
        rows = find_sorted(asked.calls["number"], replayed["number"][refused])
        self._unmade[rows[rows >= 0]] = True

    def key(self, work: Dispatch) -> Hashable:
        if work.kind == "kernel":
            return self._kernels[work.kernel].name, work.shape[:6], work.content.rstrip(b"\0")
        return work.kind, work.destination, repeating_unit(work.content)

    def _sort(self, work: Dispatch) -> str:
        return self._kernels[work.kernel].name if work.kind == "kernel" else work.kind

    def _fits(self, found: Dispatch, work: ExpectedNode, starts: set[int]) -> bool:
        """For two with one key. The rest of a split transfer is among those with `starts`."""
        wanted = self.describe(work.param_row)
        if wanted.kind == "kernel":
            return found.shape[6:] == wanted.shape[6:] or bool(self._altered[work.param_row])
        if found.source not in (0, wanted.source):
            return False
        if wanted.shape[1:] != (1, 1) or len(found.shape) != 3:
            return True
        size, whole = found.shape[0], wanted.shape[0]
        return size == whole or (size < whole and found.destination + size in starts)

    def _pair_leftovers(
        self, missing: list[ExpectedNode], extra: list[Dispatch]
    ) -> list[tuple[ExpectedNode | None, Dispatch | None]]:
        """A transfer alone means nothing: hardware reports none, and a runtime makes its own."""
        spare: defaultdict[str, list[Dispatch]] = defaultdict(list)
        for each in reversed(extra):
            spare[self._sort(each)].append(each)
        wrong: list[tuple[ExpectedNode | None, Dispatch | None]] = []
        for work in missing:
            wanted = self.describe(work.param_row)
            other = spare[self._sort(wanted)].pop() if spare[self._sort(wanted)] else None
            if not self._unmade[work.param_row] and (
                other or (wanted.kind == "kernel" and not work.optional)
            ):
                wrong.append((work, other))
        left = (each for others in spare.values() for each in others if each.kind == "kernel")
        return wrong + [(None, each) for each in left]

    def match(self, observation: Observation, row: int) -> DispatchMatch:
        dispatches, expected = observation.dispatches, ExpectedLaunch.of_launch(self._asked, row)
        keys = [self.key(each) for each in dispatches]
        waiting: defaultdict[Hashable, list[int]] = defaultdict(list)
        for place in reversed(range(len(keys))):
            waiting[keys[place]].append(place)
        starts = {each.destination for each in dispatches}
        found: dict[int, int] = {}
        missing: list[ExpectedNode] = []
        transfers: list[Dispatch] = []
        for work in sorted(expected.work(), key=lambda work: work.optional):
            places = waiting[self.key(wanted := self.describe(work.param_row))]
            for index in reversed(range(len(places))):
                if self._fits(dispatches[places[index]], work, starts):
                    found[work.node] = places.pop(index)
                    transfers += [wanted] * (wanted.kind != "kernel")
                    break
            else:
                missing.append(work)
        extra = [
            dispatches[place]
            for place in sorted(place for places in waiting.values() for place in places)
            if dispatches[place].kind == "kernel"
            or (
                missing
                and dispatches[place].destination
                and not _is_piece(dispatches[place], transfers)
            )
        ]
        lost = [] if observation.order == "unknown" else _lost(expected, found, keys, dispatches)
        return DispatchMatch(len(found), self._pair_leftovers(missing, extra), lost)


def _lost(
    expected: ExpectedLaunch,
    found: dict[int, int],
    keys: list[Hashable],
    dispatches: list[Dispatch],
) -> list[tuple[int, int]]:
    """Equal dispatches cannot be told apart, so any one of them may satisfy a dependency."""
    members: defaultdict[Hashable, int] = defaultdict(int)
    pasts: defaultdict[Hashable, int] = defaultdict(int)
    for place, (key, past) in enumerate(zip(keys, _pasts(dispatches), strict=True)):
        members[key] |= 1 << place
        pasts[key] |= past
    return [
        (before, after)
        for before, after in expected.dependencies(found.__contains__)
        if not pasts[keys[found[after]]] & members[keys[found[before]]]
    ]
