"""Looks for the padding that a result depends on, when the real rows of its inputs agree."""

from graphreel.analysis.compare.buffers import BufferContents
from graphreel.analysis.compare.run_pair import (
    TRACE,
    DifferenceCause,
    PairedInput,
    PairedStep,
    RunPair,
)
from graphreel.analysis.compare.work import KERNEL
from graphreel.model.arrays import NONE

_MOST_INPUTS = 32


def _last_write_past(runs: RunPair, contents: BufferContents, size: int) -> int:
    """The last write to the bytes from `size` on, since the buffer was allocated, or NONE."""
    history, trace = runs.histories[TRACE], runs.trace
    allocation = history.allocation_at(contents.address, contents.known_at)
    for record in history.records_before(contents.address, contents.writer + 1):
        row = trace.param_row[trace.work_of_record[record]]
        if allocation == NONE or row < history.allocations.allocated[allocation]:
            break
        if history.written_bytes(record).stop > size:
            return record
    return NONE


def padding_cause(runs: RunPair, step: PairedStep, padded: list[PairedInput]) -> DifferenceCause:
    """Goes back through padded buffers, to one whose padding was not written for this launch."""
    trace, earlier_runs = runs.trace, runs.earlier_runs(step.trace_work)
    found, waiting = DifferenceCause("padding", padded[0]), list(padded)
    for read in waiting:
        record = _last_write_past(runs, read.trace, runs.sizes(read)[0])
        writer = int(trace.work_of_record[record])
        if record == NONE:
            found = DifferenceCause("uninitialized", read)
        elif len(earlier_runs) and writer < earlier_runs[0] and trace.kind[writer] != KERNEL:
            return DifferenceCause("padding", read, record=record)
        if NONE in read.writers or len(waiting) > _MOST_INPUTS:
            continue
        if runs.is_same_kernel(*read.writers) or runs.is_same_op(*read.writers):
            inputs = runs.inputs(*read.writers)
            waiting += [each for each in inputs if runs.is_padded(each) and each not in waiting]
    return found
