"""The outputs of all paired work, measured in bulk."""

from functools import cached_property

import numpy as np

from graphreel.analysis.compare.buffers import BufferHistory
from graphreel.analysis.compare.distances import DISCRETE, Distances
from graphreel.analysis.compare.run_pair import PairedStep, RunPair
from graphreel.analysis.compare.work import KERNEL, WorkLog
from graphreel.format.array_types import Hashes, Indices, Mask
from graphreel.model.arrays import NONE, find_sorted, hash_rows, pack_pair

_SPREAD = 3.0
"""So many kernels in a row must differ."""
_WEIGHT_OF_OTHER_SIZE = 1 / 6
"""Buffers of two sizes may only be laid out differently, as a static and a growing cache are."""
_POINTER_BYTES = 8


def _same_argument(log: WorkLog, other: WorkLog, partners: Indices) -> Indices:
    """For each fingerprint, the one that its work's partner has of the same argument, or NONE."""
    stamps = pack_pair(other.work_of_record, other.records["arg_offset"])
    return find_sorted(stamps, pack_pair(partners[log.work_of_record], log.records["arg_offset"]))


def _left_unchanged(
    log: WorkLog, lone: Mask, partners: Indices, history: BufferHistory
) -> tuple[Indices, Indices]:
    """Buffers that a kernel changed in this run only, and what they still held in the other."""
    works, other = log.work_of_record, history.log
    is_plain = (log.records["flags"] == 0) & (log.kind[works] == KERNEL)
    records = np.flatnonzero(lone & is_plain & (partners[works] != NONE))
    records = records[other.is_observed[partners[works[records]]]]
    if not len(records):
        return records, records
    other_works = partners[works[records]]
    rows, row_index = np.unique(other.param_row[other_works], return_inverse=True)
    arguments, offsets = other.run.calls.lists_at("arguments", rows), log.records["arg_offset"]
    fits = offsets[records].astype(np.int64) + _POINTER_BYTES <= arguments.lengths[row_index]
    records, other_works = records[fits], other_works[fits]
    starts = arguments.offsets[row_index[fits]] + offsets[records]
    addresses = arguments.items[starts[:, None] + np.arange(_POINTER_BYTES)].view("<i8").ravel()
    found = history.whole_buffers_before(addresses, other_works)
    is_alike = (found != NONE) & (other.sizes[found] == log.sizes[records])
    return records[is_alike], found[is_alike]


class PairedOutputs:
    """What paired work left in the buffer of one argument, in the order of the work."""

    def __init__(self, runs: RunPair) -> None:
        self._runs, (reference, trace), pairs = runs, runs.logs, runs.pairs
        partners = _same_argument(trace, reference, pairs.partner_in_reference)
        both = np.flatnonzero(partners != NONE)
        is_lone = np.ones(len(reference.records), bool)
        is_lone[partners[both]] = False
        own, kept = _left_unchanged(reference, is_lone, pairs.partner_in_trace, runs.histories[1])
        other_own, other_kept = _left_unchanged(
            trace, partners == NONE, pairs.partner_in_reference, runs.histories[0]
        )
        works = np.concatenate(
            [
                trace.work_of_record[both],
                pairs.partner_in_trace[reference.work_of_record[own]],
                trace.work_of_record[other_own],
            ]
        )
        order = np.argsort(works, kind="stable")
        self.trace_works: Indices = works[order]
        self.reference_records: Indices = np.concatenate([partners[both], own, other_kept])[order]
        self.trace_records: Indices = np.concatenate([both, kept, other_own])[order]
        self.kind = trace.kind[self.trace_works]
        self.differs = runs.ruler.differ(self.reference_records, self.trace_records)

    def __len__(self) -> int:
        return len(self.trace_records)

    def step(self, index: int) -> PairedStep:
        work = int(self.trace_works[index])
        records = int(self.reference_records[index]), int(self.trace_records[index])
        return PairedStep(int(self._runs.pairs.partner_in_reference[work]), work, *records)

    @cached_property
    def distance(self) -> Distances:
        return self._runs.ruler.distances(self.reference_records, self.trace_records, self.differs)

    @cached_property
    def is_float_difference(self) -> Mask:
        return np.asarray(self.differs & (self.distance < DISCRETE))

    @cached_property
    def site(self) -> Hashes:
        """Equal for the same argument of the same node or call site."""
        trace = self._runs.trace
        offsets = trace.records["arg_offset"][self.trace_records]
        return hash_rows(trace.site[self.trace_works], offsets)

    def have_other_sizes(self, indices: Indices) -> Mask:
        records = self.reference_records[indices], self.trace_records[indices]
        return self._runs.ruler.have_other_sizes(*records)

    def heads_differ(self, indices: Indices) -> Mask:
        records = self.reference_records[indices], self.trace_records[indices]
        return self._runs.ruler.heads_differ(*records)

    def have_spread(self, differs: Mask) -> Mask:
        """A buffer can differ harmlessly: a workspace, a table of addresses, the cache slot that
        takes a batch's padding. Such a difference does not pass from kernel to kernel."""
        is_kernel = self.kind == KERNEL
        differing = np.flatnonzero(is_kernel & differs)
        weights = np.zeros(len(self._runs.trace))
        own = np.where(self.have_other_sizes(differing), _WEIGHT_OF_OTHER_SIZE, 1)
        np.maximum.at(weights, self.trace_works[differing], own)
        compared = np.flatnonzero(np.bincount(self.trace_works[is_kernel]))
        totals = np.cumsum(weights[compared])
        streaks = totals - np.maximum.accumulate(np.where(weights[compared] == 0, totals, 0))
        has_spread = np.zeros(len(weights), bool)
        has_spread[compared] = streaks >= _SPREAD - 1e-6
        # Nothing comes after the last kernel that could show its difference to be harmless.
        if len(self) and is_kernel[-1]:
            has_spread[compared[-1]] |= weights[compared[-1]] == 1
        return np.asarray(differs & has_spread[self.trace_works])
