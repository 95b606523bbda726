"""Work that reads a graph's output before that graph has ever been launched."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import (
    argument_text,
    call_site_keys,
    cite_allocation,
    cite_node_pointer,
    graph_text,
    launched_text,
    tensor_name,
    work_text,
)
from graphreel.analysis.faults.access import access_of
from graphreel.analysis.faults.data_flow import Read, UndefinedFlow, are_downloads
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.format.array_types import CallRows, Mask
from graphreel.model.address_ranges import AddressSet
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, factorize, group_by, next_rows
from graphreel.model.dropped_calls import is_whole_between
from graphreel.model.labels import scoped_work_label
from graphreel.model.node_pointers import NodePointers
from graphreel.model.pointers import FREED, find_pointers, is_declared_pointer, may_be_padding
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec.effects import Effect
from graphreel.spec.frameworks import READ, WRITTEN


def _written_only_by_work(run: Run) -> Mask:
    """The allocations that neither the host nor another process can write to unseen."""
    allocations = run.derived(Allocations)
    is_plain = allocations.is_kind("device") | allocations.is_kind("pooled")
    is_plain &= np.bincount(allocations.segment, minlength=len(allocations)) == 1
    is_plain |= allocations.is_block & ~allocations.is_kind("managed")[allocations.segment]
    if len(run.calls.rows(Effect.SHARES_MEMORY)):
        is_plain &= allocations.is_captured
    mask: Mask = is_plain & ~allocations.on_host & ~allocations.is_temporary
    return mask


def _first_launches(run: Run, used: NodePointers) -> CallRows:
    return next_rows(run.launches.executable, run.launches.row, used.executable, used.start)


def _instantiated_pointers(run: Run) -> NodePointers:
    allocations, history = run.derived(Allocations), run.exec_nodes
    is_wanted = _written_only_by_work(run)
    entries = np.flatnonzero(history.is_first)
    entries = entries[np.argsort(history.param_row[entries], kind="stable")]
    found = find_pointers(
        run,
        history.param_row[entries],
        allocations.addresses_of(is_wanted),
        keep=lambda found: is_wanted[found.allocation] & (found.arg_offset != FREED),
    )
    return NodePointers(run, entries[found.call_index], found)


def _first_writers(run: Run, used: NodePointers) -> NodePointers:
    """For each allocation its first node, if that one writes it."""
    first = used[factorize(used.pointers.allocation)[0]]
    access = access_of(run, first.pointers)
    may_be_output = first.in_own_capture | is_declared_pointer(run, first.pointers)
    first = first[(access == WRITTEN) | ((access == 0) & may_be_output)]
    return first[~may_be_padding(run, first.pointers)]


def _touched_before_launch(run: Run, writers: NodePointers, used: NodePointers) -> Mask:
    """Whether other work first touches the allocation between its node and the node's launch."""
    allocations, outputs = run.derived(Allocations), writers.pointers.allocation
    launched = np.minimum(_first_launches(run, writers), allocations.freed[outputs])
    work = run.derived(eager_work)
    work = work[AddressSet(allocations.allocated[outputs], launched).overlaps(work, work + 1)]
    eager = find_pointers(run, work, allocations.addresses_of(outputs))
    touched = np.full(len(allocations), NEVER)
    np.minimum.at(touched, eager.allocation, eager.row)
    used = used[np.isin(used.pointers.allocation, outputs[touched[outputs] > writers.pointers.row])]
    readers = used[access_of(run, used.pointers) == READ]
    np.minimum.at(touched, readers.pointers.allocation, _first_launches(run, readers))
    mask: Mask = (writers.pointers.row < touched[outputs]) & (touched[outputs] < launched)
    return mask


def _finding(run: Run, writer: NodePointers, read: Read, download: int, count: int) -> Finding:
    trace, use = run.trace, read.use
    graph = graph_text(run, int(writer.executable[0]), int(writer.start[0]))
    reader = work_text(run, read.row)
    if use.param_row != read.row:
        reader = f"{launched_text(run, read.row)}: {scoped_work_label(run, use.param_row)}"
    detail = f"{reader}, {argument_text(run, use.param_row, use.arg_offset)}"
    evidence = [
        cite(trace, "read", read.row, detail),
        cite_node_pointer(run, writer, 0),
        cite_allocation(run, read.source),
    ]
    if download != read.row:
        evidence.append(cite(trace, "reached host", download, "a result of that read"))
    if (launch := int(_first_launches(run, writer)[0])) < NEVER:
        evidence.append(cite(trace, "launched", launch, f"the first of {graph}"))
    name = tensor_name(run, writer.pointers, 0)
    return finding(
        "uninitialized",
        f"{f'`{name}`' if name else 'a buffer'} was read before the first launch of {graph}, "
        "and nothing else writes it",
        evidence,
        "a capture runs nothing: launch the graph first, or compute this before the capture",
        count=count,
    )


@check("uninitialized")
def reads_before_first_launch(run: Run) -> Iterator[Finding]:
    """Servers run dummy steps on such outputs, so a read counts only if it reaches the host."""
    work = run.derived(eager_work)
    downloads = work[are_downloads(run, work)]
    if not len(downloads) or not len(used := _instantiated_pointers(run)):
        return
    writers = _first_writers(run, used)
    if not len(writers := writers[_touched_before_launch(run, writers, used)]):
        return
    outputs = writers.pointers.allocation
    flow = UndefinedFlow(
        run, dict(zip(outputs.tolist(), writers.pointers.row.tolist(), strict=True))
    )
    first_downloads: dict[Read, int] = {}
    for read, download in flow.downloads(int(downloads[-1])):
        if is_whole_between(
            run, run.derived(Allocations).allocated[read.source], np.array(download)
        ):
            first_downloads.setdefault(read, download)
    reads = list(first_downloads)
    rows = np.array([read.row for read in reads], np.int64)
    for group in group_by(rows, call_site_keys(run, rows)):
        read = reads[group[0]]
        writer = writers[outputs == read.source]
        yield _finding(run, writer, read, first_downloads[read], len(group))
