"""Findings about memory that a replay with other contents has shown to matter."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.evidence_text import cite_allocation, launched_text
from graphreel.analysis.findings import Finding, Severity, cite
from graphreel.analysis.values.findings import buffer_line, node_finding
from graphreel.analysis.values.launch_pairing import launch_number
from graphreel.analysis.values.stepped import SteppedLaunch
from graphreel.analysis.values.views import view_at, view_of_address
from graphreel.format.values import StalePointer, UnwrittenRead
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NONE, find_sorted
from graphreel.model.dtypes import DTYPES
from graphreel.model.facts import Facts, Tensor
from graphreel.model.run import Run
from graphreel.text import counted, size_text


def _allocation_of(run: Run, call: int) -> int:
    row = run.calls.row_of(call)
    allocated = run.derived(Allocations).allocated
    return NONE if row is None else int(find_sorted(allocated, np.array([row]))[0])


def range_text(noun: str, first: int, last: int) -> str:
    if first == last:
        return f"{noun} {first:,}"
    return f"{noun}s {first:,} {'and' if last == first + 1 else 'to'} {last:,}"


def _unwritten_text(read: UnwrittenRead, tensor: Tensor | None) -> str:
    """`rows 6 and 7`, or `bytes 6,144 to 8,191`."""
    start, stop = read.first - read.address, read.stop - read.address
    if not read.count:
        return "a part"
    if read.count == read.size:
        return "all"
    if read.count < stop - start:
        return f"{counted(read.count, 'byte')} between byte {start:,} and byte {stop - 1:,}"
    if tensor and tensor.dtype in DTYPES and tensor.address == read.address:
        item = DTYPES[tensor.dtype].size
        axes = zip(tensor.shape, tensor.strides, strict=False)
        row = item * next((stride for length, stride in axes if length > 1), 0)
        for noun, size in ("row", row if row > item else 0), ("element", item):
            if size and not start % size and not stop % size:
                return range_text(noun, start // size, stop // size - 1)
    return range_text("byte", start, stop - 1)


def _unwritten_finding(stepped: SteppedLaunch, read: UnwrittenRead) -> Finding:
    tensor = stepped.run.derived(Facts).tensor_of(_allocation_of(stepped.run, read.call))
    what = tensor.text if tensor else f"a buffer of {size_text(read.size)}"
    part = f"{_unwritten_text(read, tensor)} of {what}"
    row = stepped.run.calls.row_of(read.call) or 0
    evidence = [
        cite(stepped.run.trace, "allocated", row, f"{read.address:#x}: nothing wrote {part}"),
        stepped.cite(read.step, "reads"),
    ]
    advice = "fill the buffer before it is read: for example, use zeros() in place of empty()"
    if not read.result_count:
        message = f"{stepped.label(read.step)} fails with other contents in {part}"
    else:
        result = view_of_address(stepped, read.result)
        detail = f"{counted(read.result_count, 'byte')} changed when those bytes held other values"
        evidence.append(buffer_line(stepped, read.step, "output", result, detail))
        message = f"the result depends on {part}"
    if read.is_confined:
        message = f"a part of {message}"
        advice = f"this is harmless if that part is padding that nothing uses; otherwise, {advice}"
    message += ", which nothing wrote"
    severity: Severity = "note" if read.is_confined else "error"
    evidence.append(stepped.cite_launch())
    return node_finding(stepped, read.step, "uninitialized", message, evidence, advice, severity)


def _stale_finding(stepped: SteppedLaunch, stale: StalePointer) -> Finding | None:
    run, step = stepped.run, stale.steps[0]
    if (allocation := _allocation_of(run, stale.call)) == NONE:
        return None
    allocations, launch_row = run.derived(Allocations), run.calls.row_of(stale.launch) or 0
    if allocations.freed[allocation] > launch_row:
        return None
    entry = f"entry {(stale.entry - stale.table) // 8:,}"
    noun = "a block" if allocations.is_block[allocation] else "memory"
    number, table = launch_number(run, launch_row), view_at(stepped, step, stale.entry)
    evidence = [
        cite(run.trace, "freed", allocations.freed[allocation], f"{entry} points into this memory"),
        cite_allocation(run, allocation),
        buffer_line(stepped, step, "table", table, f"{entry} is {stale.target:#x}"),
        stepped.cite(step, "", f" {'writes' if stale.is_written else 'reads'} through it"),
        cite(run.trace, "launched", launch_row, f"launch {number:,} is the first after the free"),
    ]
    message = (
        f"{launched_text(run, launch_row)} uses a pointer that is stored in device memory: "
        f"{entry} of the table points into {noun} that was freed"
    )
    advice = "keep that memory alive, or write the new address into the table before the launch"
    return node_finding(stepped, step, "stale-pointer", message, evidence, advice, launch=number)


def memory_findings(stepped: SteppedLaunch) -> Iterator[Finding]:
    yield from filter(None, (_stale_finding(stepped, e) for e in stepped.values.stale_pointers))
    yield from (_unwritten_finding(stepped, each) for each in stepped.values.unwritten_reads)
