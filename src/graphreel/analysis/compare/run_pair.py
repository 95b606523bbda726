"""Two runs side by side, and the things that an explanation of their difference is made of."""

from dataclasses import dataclass, field, replace
from functools import cache
from operator import call

import numpy as np

from graphreel.analysis.compare.alignment import pair_work
from graphreel.analysis.compare.buffers import BufferContents, BufferHistory
from graphreel.analysis.compare.distances import Ruler
from graphreel.analysis.compare.element_types import ElementTypes
from graphreel.analysis.compare.parallel import map_in_threads
from graphreel.analysis.compare.results import CauseKind
from graphreel.analysis.compare.scalars import ScalarDifference
from graphreel.analysis.compare.work import DOWNLOAD, KERNEL, WorkLog
from graphreel.format.array_types import Indices
from graphreel.model.arrays import NONE
from graphreel.model.dtypes import Dtype
from graphreel.spec.frameworks import ON_HOST

REFERENCE, TRACE = range(2)
_Two = tuple[int, int]
"""The reference's, and the trace's."""


@dataclass(frozen=True)
class PairedStep:
    """A piece of work in each run, and a buffer that differs after it."""

    reference_work: int
    trace_work: int
    reference_record: int
    trace_record: int
    """Both are NONE in a launch without fingerprints."""

    @property
    def works(self) -> _Two:
        return self.reference_work, self.trace_work

    @property
    def records(self) -> _Two:
        return self.reference_record, self.trace_record


@dataclass(frozen=True)
class PairedInput:
    """A buffer that a step's work reads in both runs."""

    reference: BufferContents
    trace: BufferContents
    arg_offset: int = NONE
    """NONE if only the framework's op tells of it."""
    is_written_too: bool = False
    is_outside_op: bool = False
    table_entry: int | None = None
    """Its index in a table of addresses, if the argument points to that and not to the buffer."""

    @property
    def records(self) -> _Two:
        return self.reference.record, self.trace.record

    @property
    def writers(self) -> _Two:
        return self.reference.writer, self.trace.writer


@dataclass(frozen=True)
class DifferenceCause:
    kind: CauseKind
    input: PairedInput | None = None
    scalar: ScalarDifference | None = None
    record: int = NONE
    """A write of the trace that matters: of the right value, or of the padding."""
    extra_works: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))
    """The kernels that only the reference runs, and those that only the trace does."""


class RunPair:
    def __init__(self, reference: WorkLog, trace: WorkLog) -> None:
        self.reference, self.trace = self.logs = reference, trace
        self.histories = BufferHistory(reference), BufferHistory(trace)
        self.ruler = Ruler(self.logs, (ElementTypes(reference), ElementTypes(trace)))
        self.pairs = pair_work(reference, trace)
        self._distance, self.inputs = cache(self.ruler.distance), cache(self._inputs)
        self._runs_of_site = cache(self._paired_runs_of_site)
        self.build_tables = cache(self._build_tables)

    def _build_tables(self) -> None:
        """Those that any way back needs. In a long run, that takes half of the time."""
        builders = [each for history in self.histories for each in history.table_builders]
        map_in_threads(call, [*builders, lambda: self.ruler.types[TRACE].group])

    def distance(self, of: PairedStep | PairedInput) -> float:
        return self._distance(*of.records)

    def dtype(self, of: PairedStep | PairedInput) -> Dtype:
        return self.ruler.dtype(*of.records)

    def sizes(self, of: PairedStep | PairedInput) -> _Two:
        """Equal unless both are known."""
        one, other = self.reference.size(of.records[0]), self.trace.size(of.records[1])
        differ = self.ruler.have_other_sizes(np.array(of.records[:1]), np.array(of.records[1:]))
        return (one, other) if differ[0] else (min(one, other), min(one, other))

    def is_padded(self, of: PairedStep | PairedInput) -> bool:
        size, own_size = self.sizes(of)
        return own_size > size

    def are_partners(self, reference_work: int, trace_work: int) -> bool:
        is_work = NONE not in (reference_work, trace_work)
        return is_work and bool(self.pairs.partner_in_trace[reference_work] == trace_work)

    def is_same_kernel(self, reference_work: int, trace_work: int) -> bool:
        """Copies of one direction count too."""
        kinds = self.reference.kind[reference_work], self.trace.kind[trace_work]
        is_same_name = self.reference.token[reference_work] == self.trace.token[trace_work]
        return bool(is_same_name or kinds[0] == kinds[1] != KERNEL)

    def is_same_op(self, reference_work: int, trace_work: int) -> bool:
        """By the framework's word. A library may run one op with different kernels."""
        works = reference_work, trace_work
        one, other = (log.scope(work) for log, work in zip(self.logs, works, strict=True))
        dtypes = [
            [tensor.dtype for tensor in history.op_tensors(work)]
            for history, work in zip(self.histories, works, strict=True)
        ]
        is_same_scope = (one.op, one.module, one.backward) == (
            other.op,
            other.module,
            other.backward,
        )
        return bool(one.op and is_same_scope and dtypes[0] and dtypes[0] == dtypes[1])

    def _paired_runs_of_site(self, site: int, is_observed: bool) -> Indices:
        works = np.flatnonzero(self.trace.site == site)
        is_paired = self.pairs.partner_in_reference[works] != NONE
        return np.asarray(works[is_paired & (self.trace.is_observed[works] == is_observed)])

    def runs_of_site(self, trace_work: int, is_observed: bool = True) -> Indices:
        """The trace's paired runs of the same node or call site, with fingerprints or without."""
        return self._runs_of_site(int(self.trace.site[trace_work]), is_observed)

    def earlier_runs(self, trace_work: int, is_observed: bool = True) -> Indices:
        """Those of them that come before, the latest first."""
        works = self.runs_of_site(trace_work, is_observed)
        return works[: np.searchsorted(works, trace_work)][::-1]

    def with_partner(self, trace_work: int) -> _Two:
        return int(self.pairs.partner_in_reference[trace_work]), int(trace_work)

    def last_kernel_before(self, reference_work: int) -> int:
        """The trace's side of the last pair of kernels before a work of the reference, or NONE."""
        count = np.searchsorted(self.pairs.reference_works, reference_work)
        earlier = map(int, self.pairs.trace_works[:count][::-1])
        return next((work for work in earlier if self.trace.kind[work] == KERNEL), NONE)

    def _inputs(self, reference_work: int, trace_work: int) -> list[PairedInput]:
        """For two runs of one kernel or of one op, or for two copies."""
        works = reference_work, trace_work
        rows = int(self.reference.param_row[reference_work]), int(self.trace.param_row[trace_work])
        one, other = (each.pointers(work) for each, work in zip(self.histories, works, strict=True))
        offsets = sorted(one.keys() & other.keys()) if self.is_same_kernel(*works) else []
        addresses = {(one[offset], other[offset]): offset for offset in reversed(offsets)}
        if self.is_same_op(*works):
            tensors = (
                each.op_tensors(work) for each, work in zip(self.histories, works, strict=True)
            )
            for tensor, own in zip(*tensors, strict=True):
                if not own.access & ON_HOST:
                    addresses.setdefault((tensor.address, own.address), NONE)
        if self.trace.kind[trace_work] not in (KERNEL, DOWNLOAD):
            targets = [
                each.partly_written(work) for each, work in zip(self.histories, works, strict=True)
            ]
            if all(targets):
                addresses.setdefault((targets[0], targets[1]), NONE)
        found: dict[_Two, PairedInput] = {}
        for pair, offset in addresses.items():
            if read := self._input(works, pair, rows, offset):
                is_outside = self.histories[TRACE].is_outside_op(trace_work, pair[TRACE])
                for each in self._through_table(read, works):
                    found.setdefault(each.records, replace(each, is_outside_op=is_outside))
        return list(found.values())

    def _input(self, works: _Two, addresses: _Two, rows: _Two, offset: int) -> PairedInput | None:
        sides = list(zip(self.histories, addresses, works, rows, strict=True))
        own = [(history, history.own_record(address, work)) for history, address, work, _ in sides]
        is_written = self.trace.kind[works[TRACE]] != DOWNLOAD and any(
            record != NONE and not history.is_of_reader(record) for history, record in own
        )
        one, other = (
            history.before(at, work, row, not is_written) for history, at, work, row in sides
        )
        if one and not other and own[REFERENCE][1] == NONE:
            # Only the trace saw it change, and nothing had written it there: it is first read here.
            other, is_written = self.histories[TRACE].before(*sides[TRACE][1:], True), False
        return PairedInput(one, other, offset, bool(is_written)) if one and other else None

    def _through_table(self, table: PairedInput, works: _Two) -> list[PairedInput]:
        """Addresses differ between runs, so what a table's entries point to is compared instead."""
        if NONE in table.writers or not self.distance(table):
            return [table]
        entries = [
            history.table_entries(record)
            for history, record in zip(self.histories, table.records, strict=True)
        ]
        if not all(entries):
            return [table]
        rows = int(self.reference.row[table.writers[0]]), int(self.trace.row[table.writers[1]])
        found = (
            (index, self._input(works, (one, other), rows, table.arg_offset))
            for index, (one, other) in enumerate(zip(*entries, strict=False))
        )
        return [replace(each, table_entry=index) for index, each in found if each]
