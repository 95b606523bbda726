"""Follows undefined contents through the work that reads them, until they reach the host."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from graphreel.analysis.faults.access import access_of
from graphreel.analysis.faults.struct_junk import lie_before_junk
from graphreel.format.array_types import CallRows, Indices, Mask
from graphreel.model.address_ranges import as_addresses
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import BATCH, factorize, take_or
from graphreel.model.pointers import SOURCE, Pointers, find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec.enums import MEMORY_TYPE
from graphreel.spec.frameworks import READ, WRITTEN

_FEW_CALLS = 256
_MOST_POINTERS = 5_000_000


class Use(NamedTuple):
    """One pointer of an eager call or of a launched node."""

    param_row: int
    arg_offset: int
    allocation: int
    begin: int
    end: int
    reads: bool
    is_output: bool
    may_write: bool
    is_download: bool


class Read(NamedTuple):
    source: int
    """The allocation that was never written."""
    row: int
    """The eager call or the launch."""
    use: Use


class _Undefined(NamedTuple):
    begin: int
    end: int
    first_read: Read | None = None


def are_downloads(run: Run, rows: CallRows) -> Mask:
    """Which calls copy to host memory."""
    calls, allocations = run.calls, run.derived(Allocations)
    is_download: Mask = calls.mask("memcpy")[rows]
    copies = rows[is_download]
    found = allocations.segment_at(as_addresses(calls.at("destination", copies)), copies)
    types = [MEMORY_TYPE["HOST"], MEMORY_TYPE["UNIFIED"]]
    may_be_host = np.isin(calls.at("destination_type", copies), types)
    is_download[is_download] = may_be_host & take_or(allocations.on_host, found, True)
    return is_download


def _kernels_and_copies(run: Run) -> CallRows:
    return np.flatnonzero(run.calls.where(lambda op: op.kind in ("kernel", "memcpy")))


def _previous_work(run: Run, row: int) -> int:
    work = run.derived(_kernels_and_copies)
    return int(work[: np.searchsorted(work, row)][-1:].max(initial=-1))


def _are_first_uses(run: Run, found: Pointers, since: int) -> Mask:
    """Which eager calls are the first to use a block. `found` has all the uses from a row on."""
    allocations, blocks = run.derived(Allocations), found.allocation
    previous = _previous_work(run, since)
    first, block_index = factorize(blocks)
    is_late = allocations.is_block[blocks] & (allocations.allocated[blocks] > previous)
    mask: Mask = is_late & (found.row == found.row[first][block_index])
    return mask


def _uses(run: Run, found: Pointers, is_real: Mask, is_new: Mask) -> list[Use]:
    """Where nothing says what a kernel does, a block that it is the first to use is its output."""
    allocations, blocks, access = run.derived(Allocations), found.allocation, access_of(run, found)
    has_new = np.isin(found.row, found.row[is_new])
    is_whole = is_new | (allocations.is_captured[blocks] & (found.arg_offset >= 0))
    columns = (
        *(found.row, found.arg_offset, blocks),
        np.where(is_whole, allocations.address[blocks], found.address),
        np.where(is_whole, allocations.end[blocks], found.end),
        is_real & ((access == READ) | ((access == 0) & has_new & ~is_new)),
        is_real & ((access == WRITTEN) | ((access == 0) & is_new)),
        (access != READ) & (is_real | ~has_new),
        (found.arg_offset == SOURCE) & are_downloads(run, found.row),
    )
    return list(map(Use._make, zip(*(each.tolist() for each in columns), strict=True)))


class UndefinedFlow:
    """It errs towards silence: work that may write to an allocation makes all of it defined.

    `counts_from` has the allocations to follow, each with the row from which reads of it count.
    """

    def __init__(self, run: Run, counts_from: dict[int, int]) -> None:
        self._run, self._allocations = run, run.derived(Allocations)
        self._counts_from, self._pointers_seen = counts_from, 0
        self._undefined = {
            each: _Undefined(int(self._allocations.address[each]), int(self._allocations.end[each]))
            for each in counts_from
        }

    def _node_rows(self, launch: int) -> CallRows:
        history, executable = self._run.exec_nodes, int(self._run.calls.at("executable", launch))
        if self._run.exec_versions.current(executable, launch) < 0:
            return np.zeros(0, np.int64)
        entries = history.at(executable, launch)
        return np.sort(history.param_row[entries[history.enabled[entries]]])

    def _touching(self, rows: CallRows, launches: CallRows, alive: Indices) -> bool:
        run, history = self._run, self._run.exec_nodes
        runs = (history.start <= rows[-1]) & (history.stop > rows[0])
        runs[runs] = np.isin(history.executable[runs], run.calls.at("executable", launches))
        rows = np.append(rows, history.param_row[runs])
        return len(find_pointers(run, rows, self._allocations.addresses_of(alive))) > 0

    def _is_intermediate(self, use: Use, read: Read, row: int) -> bool:
        """Whether a kernel works on a result of the same eager step that made the first read.

        The later kernels of an op, and ops in place, leave such a result undefined.
        """
        allocations, launches = self._allocations, self._run.launches.row
        is_young = allocations.allocated[use.allocation] > _previous_work(self._run, read.row)
        is_same_step = np.searchsorted(launches, read.row) == np.searchsorted(
            launches, row, "right"
        )
        return bool(use.arg_offset >= 0 and is_young and is_same_step)

    def _step(self, row: int, uses: list[Use]) -> Read | None:
        """One kernel, copy or fill. Returns the first read of what it copies to the host."""
        read, is_download = None, False
        for use in uses:
            if not (known := self._undefined.get(use.allocation)):
                continue
            is_early = row < self._counts_from.get(use.allocation, 0)
            if use.reads and not is_early and use.begin < known.end and known.begin < use.end:
                read = read or known.first_read or Read(use.allocation, row, use)
                is_download |= use.is_download
            goes_on = known.first_read and self._is_intermediate(use, known.first_read, row)
            if (use.may_write and not goes_on) or use.is_download or is_early:
                del self._undefined[use.allocation]
        if not read or is_download:
            return read
        for use in uses:
            if use.is_output or (use.may_write and self._is_intermediate(use, read, row)):
                self._undefined.setdefault(use.allocation, _Undefined(use.begin, use.end, read))
        return None

    def _uses_by_row(self, rows: CallRows, launches: CallRows) -> dict[int, list[Use]]:
        run, by_row = self._run, dict[int, list[Use]]()
        found = find_pointers(run, rows)
        is_real = ~may_be_padding(run, found)
        is_source = np.isin(found.allocation, list(self._counts_from))
        is_real[is_source] &= ~lie_before_junk(run, found[is_source])
        is_new = is_real & ~is_source
        is_new &= ~self._allocations.is_captured[found.allocation]
        is_new[is_new] = _are_first_uses(run, found[is_new], int(rows[0]))
        for use in _uses(run, found, is_real, is_new):
            by_row.setdefault(use.param_row, []).append(use)
        node_rows = [self._node_rows(launch) for launch in launches.tolist()]
        found = find_pointers(run, np.concatenate([*node_rows, rows[:0]]))
        when = np.repeat(launches, [len(each) for each in node_rows])[found.call_index]
        # A graph's pool gives the block of a node to others, while the node goes on using it.
        now = self._allocations.at(found.address, when)
        found.allocation[now >= 0] = now[now >= 0]
        uses = _uses(run, found, ~may_be_padding(run, found), np.zeros(len(found), bool))
        for row, use in zip(when.tolist(), uses, strict=True):
            by_row.setdefault(row, []).append(use)
        self._pointers_seen += sum(map(len, by_row.values()))
        return by_row

    def downloads(self, last_row: int) -> Iterator[tuple[Read, int]]:
        """Each first read whose result reached the host, with the row of that copy."""
        run, allocations = self._run, self._allocations
        work = run.derived(eager_work)
        work = work[
            (work > allocations.allocated[list(self._undefined)].min()) & (work <= last_row)
        ]
        count = _FEW_CALLS
        while len(rows := work[:count]):
            alive = np.array(list(self._undefined), np.int64)
            if not len(alive := alive[allocations.freed[alive] > rows[0]]):
                return
            self._undefined = {each: self._undefined[each] for each in alive.tolist()}
            launches = rows[run.calls.at("executable", rows) != 0]
            if not self._touching(rows, launches, alive[allocations.allocated[alive] < rows[-1]]):
                work, count = work[count:], min(2 * count, BATCH)
            elif count > _FEW_CALLS:
                count = _FEW_CALLS
            elif self._pointers_seen > _MOST_POINTERS:
                run.limits.report("the later uses of uninitialized memory", _MOST_POINTERS)
                return
            else:
                work = work[count:]
                for row, uses in sorted(self._uses_by_row(rows, launches).items()):
                    for _, of_call in groupby(uses, attrgetter("param_row")):
                        if read := self._step(row, list(of_call)):
                            yield read, row
