"""Which launches of two traces are the same launch of the program."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import xxhash

from graphreel.analysis.values.memory import MemoryImage, MemoryLayout
from graphreel.format.array_types import CallRows
from graphreel.format.records import PAGE_SIZE, Region
from graphreel.format.trace import Pages
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import distinct
from graphreel.model.dtypes import is_scalar_type
from graphreel.model.kernels import split_arguments
from graphreel.model.pointers import find_pointers
from graphreel.model.run import Run

LaunchMemory = Mapping[int, list[Region]]
"""The memory before some launches, by their rows."""


def launch_number(run: Run, row: int) -> int:
    """From 1, as `record --launch` counts."""
    trigger = run.trace.header.trigger
    if trigger and trigger.launch and trigger.call == run.calls.at("number", row):
        return trigger.launch
    return int(np.searchsorted(run.launches.row, row)) + 1


@dataclass(frozen=True)
class LaunchPairs:
    pairs: list[tuple[int, int]]
    """Rows, in the order of the first trace."""
    unpaired: tuple[list[int], list[int]]
    has_racing_threads: bool
    """Whether some are unpaired because several threads launch the same kernels."""


class _Launches:
    """What identifies the launches of one run."""

    def __init__(self, run: Run, memory: LaunchMemory) -> None:
        self._run, self._memory, self._pages = run, memory, Pages(run.trace)
        self._threads = run.calls.at("thread", run.launches.row)
        self.unpaired = list(memory)
        self.kernels, self.inputs = cache(self._kernels), cache(self._inputs)

    def _exec_id(self, row: int) -> int:
        return int(self._run.calls.value("executable", row))

    def _param_rows(self, row: int) -> CallRows:
        return self._run.executable(self._exec_id(row), row).all_param_rows()

    def _kernels(self, row: int) -> Hashable:
        kernels = self._run.trace.definitions.kernels
        kernel_ids = self._run.calls.at("kernel", self._param_rows(row)).tolist()
        return tuple(sorted(kernels[each].name for each in kernel_ids))

    def number(self, row: int) -> int:
        return launch_number(self._run, row)

    def turn(self, row: int) -> int:
        """Its number among the launches of its executable graph."""
        return int(self._run.launches.between(self._exec_id(row), 0, row + 1)[1])

    @cached_property
    def _execs_by_kernels(self) -> dict[Hashable, list[int]]:
        execs, launches = defaultdict[Hashable, list[int]](list), self._run.launches
        for first in np.unique(launches.executable, return_index=True)[1].tolist():
            execs[self.kernels(int(launches.row[first]))].append(int(launches.executable[first]))
        return execs

    def _alike_execs(self, row: int) -> list[int]:
        """The executable graphs that have the launch's kernels, in order of creation."""
        return sorted({self._exec_id(row), *self._execs_by_kernels.get(self.kernels(row), ())})

    def _has_one_thread(self, exec_ids: list[int]) -> bool:
        return len(distinct(self._threads[np.isin(self._run.launches.executable, exec_ids)])) == 1

    def is_racing(self, row: int) -> bool:
        """Whether several threads launch these kernels, so that their order says nothing."""
        if np.all(self._threads == self._threads[0]):
            return False
        return not self._has_one_thread(self._alike_execs(row))

    def by_creation(self, row: int) -> Hashable:
        """None, unless one thread made the graphs, and one thread launches this one."""
        alike, exec_id = self._alike_execs(row), self._exec_id(row)
        makers = self._run.calls.at("thread", self._run.executables.instantiated[alike])
        if len(distinct(makers)) > 1 or not self._has_one_thread([exec_id]):
            return None
        return self.kernels(row), alike.index(exec_id), self.turn(row)

    def has_all_alike(self, row: int) -> bool:
        """Whether each thread has its own graph, and each graph has memory for this turn."""
        alike, turn = self._alike_execs(row), self.turn(row)
        recorded = {self._exec_id(each) for each in self._memory if self.turn(each) == turn}
        return recorded.issuperset(alike) and all(self._has_one_thread([each]) for each in alike)

    def _inputs(self, row: int) -> frozenset[Hashable]:
        """Each scalar argument, and a hash of the first bytes behind each pointer."""
        run, rows = self._run, self._param_rows(row)
        layout, allocations = MemoryLayout(self._memory[row]), run.derived(Allocations)
        memory, found = MemoryImage(layout, self._pages), find_pointers(run, rows)
        inputs: dict[tuple[int, int], Hashable] = {}
        for index, param_row in enumerate(rows.tolist()):
            kernel = run.trace.definitions.kernels[run.calls.at("kernel", param_row)]
            for each in split_arguments(kernel, run.calls.value("arguments", param_row)):
                if is_scalar_type(each.type) or (not each.type and len(each.content) <= 8):
                    inputs[index, each.offset] = each.content
        columns = found.call_index, found.arg_offset, found.address, found.allocation
        for index, offset, address, allocation in np.stack(columns, 1).tolist():
            inputs.pop((index, offset), None)
            if layout.region_at(address) is not None and not allocations.is_captured[allocation]:
                stop = min(address + PAGE_SIZE, allocations.end[allocation], layout.end_of(address))
                inputs[index, offset] = xxhash.xxh3_64_digest(memory.read((address, stop)).data)
        return frozenset(inputs.items())


_Key = Callable[[_Launches, int], Hashable]
_IN_ORDER: tuple[_Key, ...] = (
    lambda side, row: (side.kernels(row), side.number(row)),
    lambda side, row: (side.kernels(row), side.turn(row)),
    _Launches.number,
)
_AMONG_THREADS: tuple[_Key, ...] = (
    _Launches.by_creation,
    lambda side, row: (side.kernels(row), side.inputs(row)),
)


class _Pairing:
    def __init__(self, one: _Launches, other: _Launches) -> None:
        self._sides, self.pairs = (one, other), list[tuple[int, int]]()
        self.racing = {
            side.kernels(row)
            for side in self._sides
            for row in side.unpaired
            if side.is_racing(row)
        }

    def _add(self, row: int, other_row: int) -> None:
        self.pairs.append((row, other_row))
        self._sides[0].unpaired.remove(row)
        self._sides[1].unpaired.remove(other_row)

    def left(self, racing: bool) -> Iterator[list[int]]:
        for side in self._sides:
            yield [row for row in side.unpaired if (side.kernels(row) in self.racing) == racing]

    def by_key(self, key: _Key, racing: bool) -> None:
        (rows, other_rows), (one, other) = self.left(racing), self._sides
        waiting = defaultdict[Hashable, deque[int]](deque)
        for row in other_rows:
            waiting[key(other, row)].append(row)
        waiting.pop(None, None)
        for row in rows:
            if partners := waiting[key(one, row)]:
                self._add(row, partners.popleft())

    def by_likeness(self) -> None:
        """Pairs two launches if each has more inputs in common with the other than with any."""
        (rows, other_rows), (one, other) = self.left(racing=True), self._sides
        other_rows = [row for row in other_rows if other.has_all_alike(row)]
        scores = {
            (row, partner): len(one.inputs(row) & other.inputs(partner))
            for row in filter(one.has_all_alike, rows)
            for partner in other_rows
            if (one.kernels(row), one.turn(row)) == (other.kernels(partner), other.turn(partner))
        }
        for best in sorted(scores, key=scores.__getitem__, reverse=True):
            rivals = [pair for pair in scores if (pair[0] == best[0]) != (pair[1] == best[1])]
            if best in scores and all(scores[pair] < scores[best] for pair in rivals):
                self._add(*best)
                for pair in best, *rivals:
                    del scores[pair]

    def in_order(self) -> None:
        for pair in zip(*self.left(racing=False), strict=False):
            self._add(*pair)


def pair_launches(
    run: Run, memory: LaunchMemory, other: Run, other_memory: LaunchMemory
) -> LaunchPairs:
    """One more warm-up shifts the numbers of launches, and threads change their order."""
    sides = _Launches(run, memory), _Launches(other, other_memory)
    pairing = _Pairing(*sides)
    for key in _IN_ORDER:
        pairing.by_key(key, racing=False)
    if not pairing.pairs:
        pairing.in_order()
    for key in _AMONG_THREADS:
        pairing.by_key(key, racing=True)
    pairing.by_likeness()
    unpaired = sides[0].unpaired, sides[1].unpaired
    return LaunchPairs(sorted(pairing.pairs), unpaired, any(pairing.left(racing=True)))


def unpaired_lines(
    found: LaunchPairs, runs: tuple[Run, Run], names: tuple[str, str]
) -> Iterator[str]:
    why = "the other trace has no memory or values for the same launch"
    if found.has_racing_threads:
        why = (
            "several threads launch the same kernels, and neither their arguments nor their "
            "inputs show which launch of the other trace is the same one"
        )
    for run, rows, name in zip(runs, found.unpaired, names, strict=True):
        if rows:
            more = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
            yield f"launch {launch_number(run, rows[0]):,}{more} of {name} cannot be paired: {why}"
