"""Follows an input that differs to what wrote it in each run, or failed to."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphreel.analysis.compare.buffers import BufferContents, BufferHistory
from graphreel.analysis.compare.distances import one_op_rounding
from graphreel.analysis.compare.run_pair import (
    REFERENCE,
    TRACE,
    DifferenceCause,
    PairedInput,
    PairedStep,
    RunPair,
)
from graphreel.analysis.compare.work import DEVICE_COPY, DOWNLOAD, KERNEL, UPLOAD
from graphreel.format.fingerprints import BufferFlag
from graphreel.model.arrays import NONE

_MOST_GROWTH = 4


def _source_of_copy(history: BufferHistory, contents: BufferContents) -> BufferContents:
    """What a copy on the device had read, as when it fills a graph's static input."""
    if contents.writer == NONE or history.log.kind[contents.writer] != DEVICE_COPY:
        return contents
    source, row = history.pointers(contents.writer)[0], int(history.log.param_row[contents.writer])
    return history.before(source, contents.writer, row, False) or contents


def _with_writer_of_start(
    history: BufferHistory, contents: BufferContents, size: int
) -> BufferContents:
    """Passes over copies that only fill the padding."""
    if contents.writer == NONE or history.log.kind[contents.writer] == KERNEL:
        return contents
    for record in history.records_before(contents.address, contents.writer + 1):
        if history.written_bytes(record).start < size:
            return replace(contents, writer=int(history.log.work_of_record[record]))
    return contents


class _InputTracker:
    def __init__(self, runs: RunPair, reader: PairedStep, read: PairedInput, noise: float) -> None:
        self.runs, self.reader, self.noise = runs, reader, noise
        self.reference, self.trace = runs.logs
        size = self.reference.size(read.reference.record)
        self.read = replace(
            read, trace=_with_writer_of_start(runs.histories[TRACE], read.trace, size)
        )
        self.one, self.other = self.read.writers

    def is_same_argument(self, works: tuple[int, int]) -> bool:
        """Whether one argument of the two kernels points into the two buffers."""
        offsets = []
        for history, work, record in zip(
            self.runs.histories, works, self.read.records, strict=True
        ):
            start, size = history.log.addresses[record], history.log.size(record)
            pointers = history.pointers(work).items()
            offsets.append({offset for offset, address in pointers if 0 <= address - start < size})
        return bool(offsets[REFERENCE] & offsets[TRACE])

    def step_of(self, works: tuple[int, int]) -> PairedStep:
        """With the writers' own fingerprints, as a download's may cover only a part."""
        if self.trace.kind[self.reader.trace_work] != DOWNLOAD:
            return PairedStep(*works, *self.read.records)
        sides = zip(self.runs.histories, (self.read.reference, self.read.trace), works, strict=True)
        one, other = (
            next(history.records_before(contents.address, work + 1), contents.record)
            for history, contents, work in sides
        )
        step = PairedStep(*works, one, other)
        return step if self.runs.distance(step) else PairedStep(*works, *self.read.records)

    def paired_writers(self) -> tuple[int, int] | None:
        """A pair of kernels that wrote the input. One of them may have left it as it was."""
        pairs, one, other = self.runs.pairs, self.one, self.other
        candidates = [(one, int(pairs.partner_in_trace[one]))] if one != NONE else []
        candidates += [self.runs.with_partner(other)] if other != NONE else []
        for works in candidates:
            is_between = (
                max(one, 0) <= works[0] < self.reader.reference_work
                and max(other, 0) <= works[1] < self.reader.trace_work
            )
            if not is_between or self.trace.kind[works[1]] != KERNEL:
                continue
            if works == (one, other) or self.is_same_argument(works):
                return works
        return None

    def is_unobserved(self) -> bool:
        """Whether a launch without fingerprints came between the last known write and the read."""
        for log, writer, reader in zip(
            self.runs.logs, self.read.writers, self.reader.works, strict=True
        ):
            since = log.row[writer] if writer != NONE else 0
            first, last = np.searchsorted(log.unobserved_launches, [since, log.row[reader]])
            if first < last:
                return True
        return False

    def right_values(self) -> Iterator[int]:
        """The trace's last writes of what the reference reads: to this buffer, and to another."""
        trace, runs, wanted = self.trace, self.runs, self.read.reference.record
        stop = int(trace.record_offsets[self.reader.trace_work])
        wanted_hash = self.reference.records["hash"][wanted]
        found = np.flatnonzero(trace.records["hash"][:stop] == wanted_hash)
        found = found[~trace.has_flag(BufferFlag.IS_DOWNLOADED, found)]
        is_here = trace.addresses[found] == trace.addresses[self.read.trace.record]
        yield from found[is_here][-1:].tolist()
        partner = runs.pairs.partner_in_trace[self.one] if self.one != NONE else NONE
        if partner != NONE and partner < self.reader.trace_work:
            own = trace.records_of(partner)
            yield from (each for each in own if runs.ruler.distance(wanted, each) <= self.noise)
        # Zeros are everywhere.
        yield from found[~is_here][-1:].tolist() if wanted_hash else ()

    def is_extra(self) -> bool:
        """Whether the trace's write has no counterpart before the reference's read."""
        partner = self.runs.pairs.partner_in_reference[self.other]
        return bool(partner == NONE or partner > self.one)

    def is_stale(self) -> bool:
        """Whether the trace's write belongs to an earlier step than the reference's."""
        trace, reader = self.trace, self.reader.trace_work
        if trace.row[self.other] == trace.row[reader] or self.runs.are_partners(
            self.one, self.other
        ):
            return False
        if self.other <= self.runs.last_kernel_before(self.one):
            return not self.is_fresh_and_close()
        # The first launch may still have the dummy input of the capture.
        if not trace.launch[reader] or trace.row[self.other] > trace.param_row[reader]:
            return False
        return not self.runs.is_same_kernel(self.one, self.other)

    def is_fresh_and_close(self) -> bool:
        """Whether the trace did write it for this step, and one more kernel only rounds it."""
        runs, trace = self.runs, self.trace
        earlier = runs.earlier_runs(self.reader.trace_work)[:1]
        is_fresh = (
            trace.kind[self.other] in (KERNEL, DEVICE_COPY)
            and (trace.row[earlier] < trace.row[self.other]).all()
        )
        limit = max(self.noise, one_op_rounding(runs.dtype(self.read)))
        return bool(is_fresh and runs.distance(self.read) <= limit)

    def differing_writer(self) -> PairedStep | None:
        """The trace's writer, if it was that far from its partner already.

        The reference may only have copied or converted the partner's output since.
        """
        runs, (reference, trace), own = self.runs, self.runs.logs, self.read.trace.record
        partner = int(runs.pairs.partner_in_reference[self.other])
        if not NONE < partner < self.one or trace.kind[self.other] != KERNEL:
            return None
        for record in reference.records_of(partner):
            if reference.records["arg_offset"][record] == trace.records["arg_offset"][own]:
                step = PairedStep(partner, self.other, record, own)
                is_enough = runs.distance(step) >= runs.distance(self.read) / _MOST_GROWTH
                return step if runs.distance(step) and is_enough else None
        return None

    def is_left_from_capture(self) -> bool:
        """Whether only the reference writes the input again, for the node's next run."""
        runs, reader = self.runs, self.reader.trace_work
        works = runs.runs_of_site(reader)
        if runs.trace.row[self.other] > runs.trace.param_row[reader] or not len(
            works := works[works > reader]
        ):
            return False
        return any(
            later.trace.writer == self.other and later.reference.writer > self.one
            for later in runs.inputs(*runs.with_partner(works[0]))
            if later.trace.address == self.read.trace.address
        )

    def misplaced(self, right: int) -> DifferenceCause | None:
        """The trace did compute the right value. Is it elsewhere, or was it overwritten?"""
        trace, read, writer = self.trace, self.read, int(self.trace.work_of_record[right])
        is_partner = self.runs.are_partners(self.one, writer)
        if not is_partner and self.one != NONE and writer < self.runs.last_kernel_before(self.one):
            return None
        address = int(trace.addresses[right])
        if address == trace.addresses[read.trace.record]:
            is_overwritten = writer < self.other and self.is_extra()
            if is_overwritten and trace.row[self.other] == trace.row[self.reader.trace_work]:
                return DifferenceCause("other-kernels", extra_works=([], [self.other]))
            return DifferenceCause("overwritten", read, record=right) if is_overwritten else None
        history, row = self.runs.histories[TRACE], int(trace.param_row[writer])
        if trace.launch[writer] and history.freed_before(address, row, writer) != NONE:
            return DifferenceCause("stale-pointer", read, record=right)
        is_newer = writer > self.other or is_partner
        return DifferenceCause("rebound-tensor", read, record=right) if is_newer else None

    def follow(self, trusts_history: bool) -> PairedStep | DifferenceCause:
        runs, read = self.runs, self.read
        where = read.trace.address, read.trace.known_at, self.reader.trace_work
        # The pointers of eager work were alive at its call.
        is_kept = self.trace.launch[self.reader.trace_work] or read.table_entry is not None
        if is_kept and runs.histories[TRACE].freed_before(*where) != NONE:
            return DifferenceCause("stale-pointer", read)
        if not trusts_history and self.is_unobserved():
            return DifferenceCause("unobserved", read)
        if works := self.paired_writers():
            return self.step_of(works)
        if cause := next(filter(None, map(self.misplaced, self.right_values())), None):
            return cause
        if self.other == NONE:
            return DifferenceCause("uninitialized", read)
        if self.one == NONE:
            return DifferenceCause("overwritten", read)
        if step := self.differing_writer():
            return step
        if self.is_stale() or (
            self.trace.launch[self.reader.trace_work] and self.is_left_from_capture()
        ):
            return DifferenceCause("not-refreshed", read)
        sources = [*map(_source_of_copy, runs.histories, (read.reference, read.trace))]
        unstaged = replace(read, reference=sources[0], trace=sources[1])
        if unstaged != read and runs.distance(unstaged) > self.noise:
            # A source is read when its copy runs.
            one = self.one if sources[0] != read.reference else self.reader.reference_work
            other = self.other if sources[1] != read.trace else self.reader.trace_work
            copies = PairedStep(one, other, *read.records)
            return follow_input(runs, copies, unstaged, self.noise, trusts_history)
        if self.reference.kind[self.one] == self.trace.kind[self.other] == UPLOAD:
            return DifferenceCause(
                "host-source" if self.trace.launch[self.other] else "inputs", read
            )
        return self.step_of(read.writers)


def follow_input(
    runs: RunPair, reader: PairedStep, read: PairedInput, noise: float, trusts_history: bool = False
) -> PairedStep | DifferenceCause:
    """With `trusts_history`, launches without fingerprints are taken not to have written it."""
    return _InputTracker(runs, reader, read, noise).follow(trusts_history)
