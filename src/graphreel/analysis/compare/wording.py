"""The words for work, buffers and differences, in the reports of `compare`."""

import numpy as np

from graphreel.analysis.compare.distances import DISCRETE, RESOLUTION
from graphreel.analysis.compare.results import BufferState, DifferingBuffer
from graphreel.analysis.compare.run_pair import (
    REFERENCE,
    TRACE,
    PairedInput,
    PairedStep,
    RunPair,
)
from graphreel.analysis.compare.work import DEVICE_COPY, DOWNLOAD, FILL, UPLOAD, WorkLog
from graphreel.analysis.findings import Evidence, cite
from graphreel.analysis.values.memory_findings import range_text
from graphreel.format.array_types import Array
from graphreel.format.fingerprints import HEAD_BYTES, WHOLE_BYTES
from graphreel.model.arrays import NONE
from graphreel.model.dtypes import Dtype
from graphreel.model.facts import Tensor
from graphreel.model.labels import node_label, scoped_work_label
from graphreel.text import counted, size_text

_COPIES = {FILL: "a fill", UPLOAD: "an upload", DEVICE_COPY: "a copy", DOWNLOAD: "a download"}
_VALUES_SHOWN = 4


def node_of(log: WorkLog, work: int) -> int:
    return int(log.run.calls.at("node", int(log.param_row[work]))) if log.launch[work] else 0


def time_text(log: WorkLog, work: int, looks_back: bool = False) -> str:
    """`in launch 3`, or for eager work `before launch 4` or `after launch 3`."""
    done = log.launches_until(work)
    if log.launch[work]:
        return f"in launch {done:,}"
    if done < len(log.run.launches) and not (looks_back and done):
        return f"before launch {done + 1:,}"
    if done:
        return f"after launch {done:,}"
    return f"in call {log.run.calls.at('number', log.row[work]):,}"


def work_name(log: WorkLog, work: int) -> str:
    row = int(log.param_row[work])
    if node := node_of(log, work):
        return node_label(log.run, node, row)
    return _COPIES.get(int(log.kind[work])) or scoped_work_label(log.run, row)


class Wording:
    def __init__(self, runs: RunPair) -> None:
        self.runs = runs
        launched = [
            np.count_nonzero(log.launch) + len(log.unobserved_launches) for log in runs.logs
        ]
        self.is_eager_against_graph = launched[REFERENCE] < launched[TRACE] / 2
        self.names = (
            ("the eager run", "the graph run")
            if self.is_eager_against_graph
            else ("the reference", "the second run")
        )

    def cite_row(self, side: int, role: str, row: int, detail: str, node: int = 0) -> Evidence:
        """Only the role tells that a call is one of the reference."""
        if side == REFERENCE:
            role = "eager" if self.is_eager_against_graph else "reference"
        return cite(self.runs.logs[side].run.trace, role, row, detail, node)

    def cite(self, side: int, role: str, work: int, detail: str) -> Evidence:
        log = self.runs.logs[side]
        return self.cite_row(side, role, int(log.param_row[work]), detail, node_of(log, work))

    def tensor(self, side: int, record: int, work: int = NONE) -> Tensor | None:
        """An op may see only a slice of the buffer, or a weight transposed."""
        log, history = self.runs.logs[side], self.runs.histories[side]
        seen = self.runs.ruler.types[side].tensor(record, work)
        if seen and not seen.name and seen.size == log.size(record):
            return seen
        row = int(log.param_row[log.work_of_record[record]])
        whole = log.facts.tensor_of(history.allocation_at(int(log.addresses[record]), row))
        return whole if whole and whole.size == log.size(record) else seen

    def tensor_text(self, side: int, record: int, work: int = NONE) -> str:
        """The op of `work` may know a tensor that its writer, such as a copy, does not."""
        if tensor := self.tensor(side, record, work):
            return tensor.text
        size = self.runs.logs[side].size(record)
        return f"{size_text(size)} as {self.runs.ruler.types[side].of(record)}"

    def _kept_values(self, side: int, record: int, dtype: Dtype) -> Array:
        log = self.runs.logs[side]
        size, content = log.size(record), log.fingerprints.kept_bytes(np.array([record]))[0]
        return dtype.numbers(dtype.bits(content[: size if size <= WHOLE_BYTES else HEAD_BYTES]))

    def values(self, side: int, record: int, start: int = 0) -> tuple[str, ...]:
        """The first few of the kept values from a byte on."""
        dtype = self.runs.ruler.types[side].of(record).dtype
        values = self._kept_values(side, record, dtype)[start // dtype.size :]
        return tuple(map(dtype.text, values[:_VALUES_SHOWN]))

    def _amount_text(self, of: PairedStep | PairedInput) -> str:
        distance = self.runs.distance(of)
        if distance == DISCRETE:
            is_float = self.runs.dtype(of).is_float
            return "its NaNs or infinities differ" if is_float else "its values differ"
        if distance <= RESOLUTION:
            return f"its values differ by less than {RESOLUTION:.1%}"
        if distance >= 1:
            return "its values differ by 100% or more"
        return f"its values differ by about {float(f'{100 * distance:.2g}'):g}%"

    def difference_text(self, of: PairedStep | PairedInput) -> str:
        dtype, (size, own_size) = self.runs.dtype(of), self.runs.sizes(of)
        if own_size < size:
            return f"{self.names[REFERENCE]} has {self.tensor_text(REFERENCE, of.records[0])}"
        one, other = (
            self._kept_values(side, of.records[side], dtype) for side in (REFERENCE, TRACE)
        )
        one, other = one[: len(other)], other[: len(one)]
        unequal = np.flatnonzero((one != other) & ~(np.isnan(one) & np.isnan(other)))
        if not len(unequal):
            return self._amount_text(of)
        first = unequal[0]
        values = f"{dtype.text(other[first])}, not {dtype.text(one[first])}"
        if size <= dtype.size:
            return f"it is {values}"
        amount = self._amount_text(of)
        if size <= len(one) * dtype.size:
            verb = "differs" if len(unequal) == 1 else "differ"
            amount = f"{len(unequal)} of {counted(len(one), 'value')} {verb}"
        return f"{amount}; [{first}] is {values}"

    def padding_text(self, read: PairedInput) -> str:
        """`rows 5 to 7 of slots i64[8]`."""
        record, (start, size) = read.trace.record, self.runs.sizes(read)
        tensor = self.tensor(TRACE, record)
        rows = tensor.shape[0] if tensor and tensor.shape and tensor.size == size else 0
        if rows and not start * rows % size:
            part = range_text("row", start * rows // size, rows - 1)
        else:
            part = range_text("byte", start, size - 1)
        return f"{part} of {self.tensor_text(TRACE, record)}"

    def _state(self, side: int, work: int, record: int) -> BufferState:
        log = self.runs.logs[side]
        row = int(log.param_row[work])
        return BufferState(
            call=int(log.run.calls.at("number", row)),
            launch=int(log.launch[work]) or None,
            node=node_of(log, work) or None,
            work=work_name(log, work),
            source=log.run.trace.source(row),
            address=int(log.addresses[record]),
            size=log.size(record),
            tensor=self.tensor_text(side, record, work),
            first_values=self.values(side, record),
        )

    def differing_buffer(self, step: PairedStep) -> DifferingBuffer:
        one, other = map(self._state, (REFERENCE, TRACE), step.works, step.records)
        return DifferingBuffer(one, other, self.difference_text(step))
