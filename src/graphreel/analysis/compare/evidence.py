"""The lines of a finding that say why the runs differ."""

from collections.abc import Callable, Iterator

from graphreel.analysis.compare.results import CauseKind
from graphreel.analysis.compare.run_pair import (
    REFERENCE,
    TRACE,
    DifferenceCause,
    PairedInput,
    PairedStep,
)
from graphreel.analysis.compare.wording import Wording, time_text, work_name
from graphreel.analysis.compare.work import FILL, KERNEL, UPLOAD
from graphreel.analysis.findings import Evidence
from graphreel.model.arrays import NONE
from graphreel.model.kernels import argument_label
from graphreel.model.labels import work_label
from graphreel.model.pointers import SOURCE
from graphreel.text import counted

_KERNELS_SHOWN = 3
_VERBS = {UPLOAD: "uploads", FILL: "clears or fills"}
_REASONS: dict[CauseKind, str] = {
    "jump": "its inputs differ by rounding only, and until now so did its output",
    "amplified": "its inputs differ by rounding only",
    "random": "it draws random numbers, and has another seed or offset",
    "other-rank": "its own inputs agree, so the difference comes from another process",
}
_Lines = Iterator[Evidence]


class CauseEvidence:
    def __init__(self, words: Wording, step: PairedStep, cause: DifferenceCause) -> None:
        self.words, self.runs, self.step, self.cause = words, words.runs, step, cause
        self.reference, self.trace = words.runs.logs
        self.reference_name, self.trace_name = words.names

    @property
    def read(self) -> PairedInput:
        assert self.cause.input
        return self.cause.input

    def because(self, detail: str) -> Evidence:
        return self.words.cite(TRACE, "because", self.step.trace_work, detail)

    def argument(self, offset: int) -> str:
        work = self.step.trace_work
        if offset < 0:
            return "the source" if offset == SOURCE else "the destination"
        name = self.trace.facts.argument_name(int(self.trace.param_row[work]), offset)
        return name or argument_label(self.trace.kernel(work), offset)

    def input_text(self) -> str:
        read, work = self.read, self.step.trace_work
        if read.table_entry is not None:
            return f"entry {read.table_entry} of the table in {self.argument(read.arg_offset)}"
        text = self.words.tensor_text(TRACE, read.trace.record, work)
        is_known = self.words.tensor(TRACE, read.trace.record, work)
        if is_known or read.arg_offset == NONE or self.trace.kind[work] != KERNEL:
            return text
        return f"{self.argument(read.arg_offset)}, {text}"

    def input_differs(self) -> Evidence:
        amount = self.words.difference_text(self.read)
        return self.because(f"an input differs, {self.input_text()}: {amount}")

    def allocated(self, address: int, row: int, detail: str) -> _Lines:
        history = self.runs.histories[TRACE]
        if (allocation := history.allocation_at(address, row)) != NONE:
            made = int(history.allocations.allocated[allocation])
            yield self.words.cite_row(TRACE, "allocated", made, detail)

    def other_value(self) -> _Lines:
        step, scalar, words = self.step, self.cause.scalar, self.words
        is_node = self.trace.launch[step.trace_work]
        holds = "the graph holds" if is_node else f"{self.trace_name} passes"
        grids = self.reference.grid(step.reference_work), self.trace.grid(step.trace_work)
        tensors = [
            words.tensor(side, record, step.works[side]) if record != NONE else None
            for side, record in enumerate(step.records)
        ]
        # With another scalar to blame, a larger shape is only padding.
        is_size = not scalar or scalar.is_in_ratio(*self.runs.sizes(step))
        if is_size and tensors[0] and tensors[1] and tensors[0].shape != tensors[1].shape:
            values = str(list(tensors[0].shape)), f"the shape {list(tensors[1].shape)}"
        elif scalar and scalar.is_pointer:
            where = self.argument(scalar.offset)
            values = (
                f"byte {scalar.reference:,} ({where})",
                f"a pointer to byte {scalar.trace:,} of a buffer",
            )
        elif scalar:
            where = self.argument(scalar.offset)
            values = f"{scalar.text(scalar.reference)} ({where})", scalar.text(scalar.trace)
        elif self.trace.kind[step.trace_work] != KERNEL:
            values = self.fill_text(REFERENCE), self.fill_text(TRACE)
        elif grids[0] != grids[1]:
            values = str(grids[0]), f"the grid {grids[1]}"
        else:
            values = "another", "one size"
        passes = f"{self.reference_name} passes {values[0]}"
        agree = "" if step.trace_record == NONE else "its inputs agree, but "
        yield self.because(f"{agree}{holds} {values[1]} where {passes}")

    def fill_text(self, side: int) -> str:
        log, work = self.runs.logs[side], self.step.works[side]
        value, count = log.fill(work)
        if log.kind[work] == FILL:
            return f"the value {value:#x} for {counted(count, 'element')}"
        return f"a size of {counted(count, 'byte')}"

    def other_kernels(self) -> _Lines:
        lists = []
        for log, works in zip(self.runs.logs, self.cause.extra_works, strict=True):
            rows = log.param_row[works[-_KERNELS_SHOWN:]].tolist()
            names = [log.facts.scope(row).op or work_label(log.run.trace, row) for row in rows]
            names = ["…", *names] if len(works) > _KERNELS_SHOWN else names
            lists.append(
                f"{counted(len(works), 'kernel')} ({', '.join(names)})" if works else "none"
            )
        yield self.because(
            f"the inputs agree, but {self.reference_name} has {lists[REFERENCE]} here, where "
            f"{self.trace_name} has {lists[TRACE]}"
        )
        work = next(iter(self.cause.extra_works[REFERENCE]), self.step.reference_work)
        yield self.words.cite(REFERENCE, "", work, work_name(self.reference, work))

    def padding(self) -> _Lines:
        padding = self.words.padding_text(self.read)
        if self.cause.record == NONE:
            yield self.because(f"its real rows agree, but it also reads padding: {padding}")
            return
        work = int(self.trace.work_of_record[self.cause.record])
        launch = self.trace.launches_until(work) + 1
        yield self.because(f"its real rows agree, but {padding} are left from launch {launch:,}")
        values = self.words.values(TRACE, self.read.trace.record, self.runs.sizes(self.read)[0])
        detail = f"that padding was last written {time_text(self.trace, work)}"
        yield self.words.cite(
            TRACE,
            "written",
            work,
            ", ".join([f"{detail}, and holds {values[0]}", *values[1:]]) if values else detail,
        )

    def uninitialized(self) -> _Lines:
        trace, read = self.trace, self.read
        if self.runs.is_padded(read) and read.trace.writer != NONE:
            padding = self.words.padding_text(read)
            yield self.because(f"the result depends on {padding}, which nothing wrote")
        else:
            yield self.because(f"it reads {self.input_text()}, which nothing has written")
        yield from self.allocated(read.trace.address, read.trace.known_at, "that buffer")
        later = trace.work_of_record[trace.addresses == trace.addresses[read.trace.record]]
        later = later[trace.row[later] > trace.row[self.step.trace_work]][:1]
        if read.trace.writer == NONE and len(later) and trace.launch[work := int(later[0])]:
            detail = f"only {work_name(trace, work)} writes it, whose graph is not yet launched"
            yield self.words.cite(TRACE, "captured", work, detail)
        elif read.trace.writer == NONE and (work := read.reference.writer) != NONE:
            detail = f"{self.reference_name} writes it here: {work_name(self.reference, work)}"
            yield self.words.cite(REFERENCE, "", work, detail)

    def not_refreshed(self) -> _Lines:
        trace, read, (writer, last) = self.trace, self.read, self.read.writers
        yield self.input_differs()
        verb = _VERBS.get(int(self.reference.kind[writer]), "writes")
        detail = f"{self.reference_name} {verb} it again for this step"
        yield self.words.cite(REFERENCE, "", writer, detail)
        records = self.runs.histories[TRACE].records_before(read.trace.address, last + 1)
        writers = (int(trace.work_of_record[record]) for record in records)
        # The graph's own change of it, as of a counter, is not the write that is missing.
        alike = next((work for work in writers if not trace.launch[work]), last)
        did = "did so" if self.runs.is_same_kernel(writer, alike) else "wrote it"
        detail = f"{self.trace_name} does not, and last {did} {time_text(trace, alike)}"
        yield self.words.cite(TRACE, "written", alike, detail)

    def rebound(self) -> _Lines:
        trace, read = self.trace, self.read
        writer = int(trace.work_of_record[self.cause.record])
        yield self.input_differs()
        if trace.launch[writer] and not trace.launch[self.step.trace_work]:
            detail = f"{work_name(trace, writer)} wrote the right values, but to another buffer"
            yield self.words.cite(TRACE, "written", writer, detail)
            old = "the buffer that is read"
        else:
            new = f"the right values go to another buffer {time_text(trace, writer)}"
            yield self.words.cite(
                TRACE, "written", writer, f"{new}; {self.reference_name} reads that"
            )
            yield from self.renamed(int(trace.addresses[self.cause.record]), writer)
            old = f"{self.trace_name} still reads this old one"
        yield from self.allocated(read.trace.address, read.trace.known_at, old)

    def renamed(self, address: int, writer: int) -> _Lines:
        """The assignment that gave the new buffer the old one's name."""
        calls, rows = self.trace.run.calls, self.trace.run.calls.rows("name_tensor")
        rows = rows[(rows > self.trace.row[writer]) & (rows < self.trace.row[self.step.trace_work])]
        for row in rows[calls.at("address", rows) == address][:1].tolist():
            name = calls.value("text", row).decode(errors="replace")
            yield self.words.cite_row(TRACE, "rebound", row, f"{name} now names the new buffer")

    def stale_pointer(self) -> _Lines:
        trace, work, address = self.trace, self.step.trace_work, self.read.trace.address
        known_at = self.read.trace.known_at
        if self.cause.record == NONE:
            yield self.because(f"{self.input_text()} points into memory that was freed")
        else:
            work = int(trace.work_of_record[self.cause.record])
            address, known_at = int(trace.addresses[self.cause.record]), int(trace.param_row[work])
            detail = f"{work_name(trace, work)} wrote the right values into memory that was freed"
            yield self.words.cite(TRACE, "because", work, detail)
        freed = self.runs.histories[TRACE].freed_before(address, known_at, work)
        yield self.words.cite_row(TRACE, "freed", freed, "that memory")
        yield from self.allocated(address, known_at, "that memory")

    def overwritten(self) -> _Lines:
        trace, writer = self.trace, self.read.trace.writer
        yield self.input_differs()
        detail = f"{work_name(trace, writer)} overwrote it {time_text(trace, writer)}"
        is_in_graphs = (trace.token[trace.launch > 0] == trace.token[writer]).any()
        if is_in_graphs and not trace.launch[writer]:
            detail += f", in a warm-up that {self.reference_name} does not have"
        yield self.words.cite(TRACE, "written", writer, detail)
        if self.cause.record != NONE:
            work = int(trace.work_of_record[self.cause.record])
            yield self.words.cite(TRACE, "before", work, f"it was right {time_text(trace, work)}")

    def other_upload(self) -> _Lines:
        works = self.step.works
        if self.cause.input:
            works = self.read.writers
            yield self.input_differs()
        what = "the copy node reads" if self.trace.launch[works[TRACE]] else "this upload reads"
        detail = f"{what} other bytes from its host source than {self.reference_name} did"
        yield self.words.cite(TRACE, "uploaded", works[TRACE], detail)
        yield self.words.cite(REFERENCE, "", works[REFERENCE], "its upload")

    def unobserved(self) -> _Lines:
        yield self.input_differs()
        for side, log in enumerate(self.runs.logs):
            rows = log.unobserved_launches
            for row in rows[rows < log.row[self.step.works[side]]][-1:].tolist():
                detail = "this launch may have written it, and has no fingerprints"
                yield self.words.cite_row(side, "launched", row, detail)

    def rounding(self) -> _Lines:
        if self.cause.input:
            yield from self.unobserved()
        elif self.runs.is_same_kernel(*self.step.works):
            yield self.because("its inputs agree, but it runs with another size or grid")
        else:
            row = int(self.reference.param_row[self.step.reference_work])
            name = work_label(self.reference.run.trace, row)
            yield self.because(f"its inputs agree, but {self.reference_name} uses {name}")

    def lines(self) -> _Lines:
        explainers: dict[CauseKind, Callable[[], _Lines]] = {
            "frozen-value": self.other_value,
            "other-argument": self.other_value,
            "other-kernels": self.other_kernels,
            "padding": self.padding,
            "uninitialized": self.uninitialized,
            "not-refreshed": self.not_refreshed,
            "rebound-tensor": self.rebound,
            "stale-pointer": self.stale_pointer,
            "overwritten": self.overwritten,
            "host-source": self.other_upload,
            "inputs": self.other_upload,
            "unobserved": self.unobserved,
            "rounding": self.rounding,
        }
        if self.cause.kind in explainers:
            yield from explainers[self.cause.kind]()
        else:
            same = "the kernel, its arguments and its inputs are the same in both runs"
            yield self.because(_REASONS.get(self.cause.kind, same))
