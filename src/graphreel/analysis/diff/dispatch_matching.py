"""Pairs what a launch dispatched with the nodes that should have run."""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from graphreel.analysis.diff.contrast_text import repeating_unit
from graphreel.analysis.diff.expected_dispatches import DispatchCache, ExpectedLaunch, ExpectedNode
from graphreel.analysis.diff.unsupported import rows_of
from graphreel.format.calls import Calls
from graphreel.format.replayed import Dispatch, Observation, SkipRemark
from graphreel.model.ancestors import ancestor_bitsets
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


def _is_later_piece(found: Dispatch, transfers: list[Dispatch]) -> bool:
    """Whether it is a later piece of one of the transfers, which a runtime may split."""
    return any(
        each.kind == found.kind
        and each.destination < found.destination
        and (each.shape[1:] != (1, 1) or found.destination < each.destination + each.shape[0])
        for each in transfers
    )


class DispatchMatcher:
    def __init__(self, recorded: Run, replayed: Calls, remarks: list[SkipRemark]) -> None:
        """`recorded` says what should run. The other two come from the replay."""
        self._recorded, self._kernels = recorded, recorded.trace.definitions.kernels
        self.describe = DispatchCache(recorded)
        self._not_created, self._altered = np.zeros((2, len(recorded.calls)), bool)
        for remark in remarks:
            (self._altered if remark.kind == "dropped" else self._not_created)[
                rows_of(recorded, remark)
            ] = True
        refused = replayed.where(lambda op: op.verb in ("add", "run")) & (replayed["result"] > 0)
        rows = find_sorted(recorded.calls["number"], replayed["number"][refused])
        self._not_created[rows[rows >= 0]] = True

    def key(self, work: Dispatch) -> Hashable:
        if work.kind == "kernel":
            return self._kernels[work.kernel].name, work.shape[:6], work.content.rstrip(b"\0")
        return work.kind, work.destination, repeating_unit(work.content)

    def _work_name(self, work: Dispatch) -> str:
        return self._kernels[work.kernel].name if work.kind == "kernel" else work.kind

    def _fits(self, found: Dispatch, work: ExpectedNode, starts: set[int]) -> bool:
        """Both have the same key. `starts` has the destinations of all observed dispatches."""
        wanted = self.describe(work.param_row)
        if wanted.kind == "kernel":
            return found.shape[6:] == wanted.shape[6:] or bool(self._altered[work.param_row])
        if found.source not in (0, wanted.source):
            return False
        if len(found.shape) != 3 or (wanted.kind == "memset" and wanted.shape[1:] != (1, 1)):
            return True
        size, whole = found.shape[0], wanted.shape[0]
        if found.shape[1:] != (1, 1):
            return found.shape == wanted.shape
        if wanted.shape[1:] != (1, 1):
            # A runtime can copy row by row, or all rows at once if they have no gaps.
            is_split = size == whole and len(starts) >= wanted.shape[1]
            return is_split or size == math.prod(wanted.shape)
        return size == whole or (size < whole and found.destination + size in starts)

    def _pair_leftovers(
        self, missing: list[ExpectedNode], extra: list[Dispatch], old: set[Hashable]
    ) -> list[tuple[ExpectedNode | None, Dispatch | None]]:
        """A missing or extra copy is ignored: hardware reports none, and runtimes add some.

        One that the executable graph was instantiated with counts. `old` has the keys of those.
        """
        spare: defaultdict[str, list[Dispatch]] = defaultdict(list)
        for each in reversed(extra):
            spare[self._work_name(each)].append(each)
        wrong: list[tuple[ExpectedNode | None, Dispatch | None]] = []
        for work in missing:
            wanted = self.describe(work.param_row)
            other = spare[self._work_name(wanted)].pop() if spare[self._work_name(wanted)] else None
            if not self._not_created[work.param_row] and (
                other or (wanted.kind == "kernel" and not work.optional)
            ):
                wrong.append((work, other))
        left = (each for others in spare.values() for each in others)
        return wrong + [(None, e) for e in left if e.kind == "kernel" or self.key(e) in old]

    def _instantiated_keys(self, row: int) -> set[Hashable]:
        run, executable = self._recorded, self._recorded.calls.value("executable", row)
        first = run.executable(executable, int(run.executables.instantiated[executable]))
        return {self.key(self.describe(each.param_row)) for each in ExpectedLaunch(first).work()}

    def match(self, observation: Observation, row: int) -> DispatchMatch:
        dispatches, expected = observation.dispatches, ExpectedLaunch.of_launch(self._recorded, row)
        keys = [self.key(each) for each in dispatches]
        waiting: defaultdict[Hashable, list[int]] = defaultdict(list)
        for position in reversed(range(len(keys))):
            waiting[keys[position]].append(position)
        starts = {each.destination for each in dispatches}
        found: dict[int, int] = {}
        missing: list[ExpectedNode] = []
        transfers: list[Dispatch] = []
        for work in sorted(expected.work(), key=lambda work: work.optional):
            indices = waiting[self.key(wanted := self.describe(work.param_row))]
            for index in reversed(range(len(indices))):
                if self._fits(dispatches[indices[index]], work, starts):
                    found[work.node] = indices.pop(index)
                    if wanted.kind != "kernel":
                        transfers.append(wanted)
                    break
            else:
                missing.append(work)
        # A copy to pageable memory arrives in a buffer of the runtime's own first.
        staged = {each.source for each in dispatches if each.source and not each.destination}
        missing = [each for each in missing if self.describe(each.param_row).source not in staged]
        unmatched = sorted(position for indices in waiting.values() for position in indices)
        old = self._instantiated_keys(row) if unmatched else set()
        old.difference_update(map(self.key, transfers))
        extra = [
            dispatches[position]
            for position in unmatched
            if dispatches[position].kind == "kernel"
            or keys[position] in old
            or (
                missing
                and dispatches[position].destination
                and not _is_later_piece(dispatches[position], transfers)
            )
        ]
        lost = (
            [] if observation.order == "unknown" else _lost_edges(expected, found, keys, dispatches)
        )
        return DispatchMatch(len(found), self._pair_leftovers(missing, extra, old), lost)


def _lost_edges(
    expected: ExpectedLaunch,
    found: dict[int, int],
    keys: list[Hashable],
    dispatches: list[Dispatch],
) -> list[tuple[int, int]]:
    """Equal dispatches cannot be told apart, so any one of them may satisfy a dependency."""
    members: defaultdict[Hashable, int] = defaultdict(int)
    ancestors: defaultdict[Hashable, int] = defaultdict(int)
    bitsets = ancestor_bitsets([each.after for each in dispatches])
    for position, (key, before) in enumerate(zip(keys, bitsets, strict=True)):
        members[key] |= 1 << position
        ancestors[key] |= before
    return [
        (before, after)
        for before, after in expected.dependencies(found.__contains__)
        if not ancestors[keys[found[after]]] & members[keys[found[before]]]
    ]
