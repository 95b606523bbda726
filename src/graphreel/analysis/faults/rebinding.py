"""Names that the program gave to another tensor while a graph still points to the old one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphreel.analysis.faults.access import access_of
from graphreel.format.array_types import CallRows, Hashes, Indices, Mask
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    NEVER,
    NONE,
    Timeline,
    factorize,
    hash_rows,
    indices_by_key,
    list_sums,
    take_or,
)
from graphreel.model.bindings import Bindings
from graphreel.model.node_pointers import NodePointers, launched_pointers
from graphreel.model.pointers import Pointers, find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec.frameworks import (
    ASSIGNED,
    IN_MODULE,
    LAST_ASSIGNMENT,
    MODULE_STATE,
    READ,
    VARIABLE,
    WRITTEN,
)


@dataclass(frozen=True)
class StaleUse:
    """The nodes that were launched with a name's old tensor, from the first such launch on."""

    old: int
    new: int
    """Two bindings of the name."""
    used: NodePointers
    launches: CallRows
    """For each pointer, its first launch after the assignment."""
    stops: CallRows
    possible_copy: int
    """The row of an eager kernel that may have copied the new values to the old tensor, or NONE."""


class _ByBinding:
    """Some pointers, to be looked up by the binding whose tensor they point into."""

    def __init__(self, run: Run, found: Pointers) -> None:
        self.found, self._bindings = found, run.derived(Bindings)
        self._lists = indices_by_key(found.allocation, len(run.derived(Allocations)))

    def into(self, binding: int) -> Indices:
        bindings, found = self._bindings, self.found
        own: Indices = self._lists[bindings.allocation[binding]]
        addresses = found.address[own]
        is_inside = (bindings.address[binding] <= addresses) & (addresses < bindings.end[binding])
        return np.compress(is_inside, own)


def _is_in_capture(run: Run, rows: CallRows) -> Mask:
    captures = run.captures
    open_count = np.searchsorted(captures.begin, rows) - np.searchsorted(
        np.sort(captures.end), rows
    )
    mask: Mask = open_count > 0
    return mask


def _work_keys(run: Run, found: Pointers) -> Hashes:
    """Equal for pointers that do the same job in two captures of the same code and sizes."""
    calls, rows = run.calls, found.row
    tensors = calls.lists_at("tensors", rows)
    # Each address is followed by its type.
    types = np.where(np.arange(len(tensors.items)) % 2, hash_rows(tensors.items), np.uint64(0))
    columns = (calls.at(name, rows) for name in ("kernel", "grid_x", "grid_y", "grid_z", "scope"))
    return hash_rows(found.arg_offset, list_sums(types, tensors.offsets), *columns)


class Rebindings:
    def __init__(self, run: Run) -> None:
        self._run, self._bindings = run, run.derived(Bindings)
        self._allocations = run.derived(Allocations)
        bindings = self._bindings
        # A name and a tensor can meet many times, as when two tensors are swapped back and forth.
        first, pair = factorize(hash_rows(bindings.name_id, bindings.allocation, bindings.address))
        self._named_since = np.where(bindings.has(ASSIGNED), bindings.row, 0)[first][pair]
        self._old = self._replaced(pair)
        old, last = self._old, np.flatnonzero(bindings.has(LAST_ASSIGNMENT))
        restored = Timeline(pair, bindings.row).next(pair[old], bindings.row[old])
        unfollowed = Timeline(bindings.name_id[last], bindings.row[last]).next(
            bindings.name_id[old], bindings.row[old]
        )
        self._stop = np.full(len(bindings), NEVER)
        self._stop[old] = np.minimum.reduce(
            [
                take_or(bindings.row, restored, NEVER),
                take_or(bindings.row[last], unfollowed, NEVER),
                self._allocations.freed[bindings.allocation[old]],
            ]
        )

    def _replaced(self, pair: Indices) -> Indices:
        """The bindings that end because the program puts another device tensor in their place."""
        bindings, allocations = self._bindings, self._allocations
        old = np.flatnonzero((bindings.next != NONE) & (bindings.holder != VARIABLE))
        new = bindings.next[old]
        # What a capture allocated is its graph's output, which each launch writes anew.
        is_input = take_or(~allocations.is_captured, bindings.allocation, False)
        # A `forward` keeps its inputs in attributes, and a search says too little about when.
        is_deliberate = bindings.has(ASSIGNED) & ~bindings.has(IN_MODULE)
        is_deliberate |= bindings.holder == MODULE_STATE
        is_replaced = (pair[old] != pair[new]) & is_input[old] & is_input[new] & is_deliberate[new]
        return np.compress(is_replaced & ~_is_in_capture(self._run, bindings.row[new]), old)

    @cached_property
    def _candidates(self) -> Indices:
        """Those with any launch while the old tensor lives on without its name."""
        launches, old = self._run.launches.row, self._old
        first = np.searchsorted(launches, self._bindings.until[old])
        return old[first < np.searchsorted(launches, self._stop[old])]

    def _pointers_of(self, rows: CallRows, bindings: Indices) -> _ByBinding:
        within = self._allocations.addresses_of(self._bindings.allocation[bindings])
        return _ByBinding(self._run, find_pointers(self._run, rows, within))

    @cached_property
    def _eager(self) -> _ByBinding:
        return self._pointers_of(self._run.derived(eager_work), self._old)

    @cached_property
    def _captured(self) -> _ByBinding:
        rows = self._run.nodes.first_param_row[1:]
        return self._pointers_of(np.sort(rows[rows >= 0]), self._bindings.next[self._candidates])

    def _eager_writers(self, old: int) -> tuple[CallRows, CallRows]:
        """The eager calls that write the old tensor, and those that may."""
        found = self._eager.found[self._eager.into(old)]
        access = access_of(self._run, found)
        may_write = (access == 0) & ~may_be_padding(self._run, found)
        return found.row[access & WRITTEN != 0], found.row[may_write]

    def _is_meant(self, old: int, used: NodePointers, last_launches: CallRows) -> Mask:
        """Which pointers belong to a graph that the program uses beside one for the new tensor."""
        bindings, new = self._bindings, int(self._bindings.next[old])
        others = self._captured.found[self._captured.into(new)]
        is_same_role = bindings.type_index[old] == bindings.type_index[new]
        if bindings.holder[old] != MODULE_STATE or not is_same_role:
            is_meant: Mask = others.row.min(initial=NEVER) < last_launches
            return is_meant
        # A graph for another batch size does not show that the old weights are still wanted.
        keys = np.append(_work_keys(self._run, others), _work_keys(self._run, used.pointers))
        _, work = factorize(keys)
        twins = Timeline(work[: len(others)], others.row).latest(work[len(others) :], last_launches)
        return np.isin(used.executable, used.executable[twins != NONE])

    def _judge(self, old: int, used: NodePointers) -> StaleUse | bool:
        """If there is no fault: whether a launch used the old tensor all the same."""
        run, assigned = self._run, int(self._bindings.until[old])
        stops = np.minimum(used.stop, self._stop[old])
        first, counts = run.launches.timeline.index_ranges(
            used.executable, np.maximum(used.start, assigned), stops
        )
        rows = used.pointers.row
        own = np.flatnonzero((counts > 0) & (self._named_since[old] < rows) & (rows < assigned))
        if not len(own):
            return False
        by_executable = run.launches.row[run.launches.timeline.order]
        launches, last = by_executable[first[own]], by_executable[first[own] + counts[own] - 1]
        kept = np.flatnonzero(~self._is_meant(old, used[own], last))
        if not len(kept):
            return True
        access = access_of(run, used.pointers[own[kept]])
        kept = kept[np.lexsort((access != READ, launches[kept]))]
        earlier = run.launches.timeline.latest(used.executable[own], assigned)
        since = take_or(run.launches.row, earlier, 0).clip(min=rows[own]).max()
        writers, unknown = self._eager_writers(old)
        if np.any((since < writers) & (writers < last[kept].max())):
            return True
        unknown = unknown[(assigned < unknown) & (unknown < launches[kept[0]])]
        new, copy = int(self._bindings.next[old]), int(unknown[0]) if len(unknown) else NONE
        return StaleUse(old, new, used[own[kept]], launches[kept], stops[own[kept]], copy)

    @cached_property
    def _verdicts(self) -> dict[int, StaleUse | bool]:
        if not len(self._candidates):
            return {}
        olds = self._bindings.allocation[self._candidates]
        used = launched_pointers(self._run, self._allocations.addresses_of(olds))
        used = used[np.flatnonzero(~may_be_padding(self._run, used.pointers))]
        into = _ByBinding(self._run, used.pointers).into
        return {old: self._judge(old, used[into(old)]) for old in self._candidates.tolist()}

    def stale_uses(self) -> list[StaleUse]:
        return [each for each in self._verdicts.values() if isinstance(each, StaleUse)]

    def excused(self) -> Indices:
        """The bindings after which a launch rightly used the name's old tensor."""
        return self._bindings.next[[old for old, each in self._verdicts.items() if each is True]]

    def kept_up_to_date(self) -> Indices:
        """The bindings after which eager work may have written the name's old tensor."""
        bindings, old = self._bindings, self._old
        old = old[self._stop[old] == NEVER]
        is_written = [
            np.concatenate(self._eager_writers(each)).max(initial=NONE) > bindings.until[each]
            for each in old.tolist()
        ]
        return np.compress(is_written, bindings.next[old])
