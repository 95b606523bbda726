"""Work that was meant for a graph, but ran once on another stream during its capture."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import (
    call_site_keys,
    cite_allocation,
    pointer_text,
    stream_text,
    thread_text,
    work_text,
)
from graphreel.analysis.faults.access import access_of
from graphreel.analysis.findings import Finding, Severity, cite, finding
from graphreel.format.array_types import Addresses, CallRows, Indices
from graphreel.format.ragged import spans
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import distinct, find_sorted, group_by, pack_pair
from graphreel.model.labels import handle_label, node_label, work_label
from graphreel.model.pointers import FREED, Pointers, find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec.fields import LAUNCH_SHAPE
from graphreel.spec.frameworks import WRITTEN


def _likely_ends(run: Run, found: Pointers) -> Addresses:
    """A kernel is taken to reach the end of a block, and elsewhere a word for each thread."""
    calls, allocations = run.calls, run.derived(Allocations)
    threads = np.full(len(found), 4.0)
    for name in LAUNCH_SHAPE:
        threads *= np.maximum(calls.at(name, found.row), 1)
    limits = allocations.end[found.allocation]
    reach = found.address + np.minimum(threads, limits - found.address).astype(np.int64)
    reach = np.where(allocations.is_block[found.allocation], limits, reach)
    return np.where(found.arg_offset >= 0, reach, found.end)


def _finding(run: Run, work: Pointers, used: Pointers, sure: bool, count: int) -> Finding:
    calls, trace = run.calls, run.trace
    row, param_row = int(work.row[0]), int(used.row[0])
    capture, node = int(run.captures.of_rows(used.row[:1])[0]), int(calls.at("node", param_row))
    begin, graph = (
        int(run.captures.begin[capture]),
        handle_label(run.trace, "graph", calls.at("graph", param_row)),
    )
    elsewhere = calls.at("thread", row) != calls.at("thread", begin)
    where = work_text(run, row) + (f", {thread_text(run, row)}" if elsewhere else "")
    uses = f"{node_label(run, node)}, {pointer_text(run, used, 0)}, is the same memory"
    evidence = [
        cite(trace, "ran once", row, f"{where}, {pointer_text(run, work, 0)}"),
        cite(trace, "captured", param_row, uses, node),
        cite(trace, "began", begin, f"the capture, on {stream_text(run, begin)}"),
        cite_allocation(run, int(used.allocation[0])),
    ]
    message = f"{work_label(trace, row)} ran once during the capture of {graph}, and is not in it"
    advice = (
        f"launch it on {stream_text(run, begin)}, or on a stream that "
        "waits for an event of "
        "it; if it is meant to run once, move it before the capture"
    )
    if not sure:
        advice = f"if it belongs in the graph, {advice.partition(';')[0]}"
    severity: Severity = "error" if sure else "note"
    return finding("escaped-capture", message, evidence, advice, severity, count)


def _empty_graphs(run: Run, rows: CallRows, during: Indices) -> Iterator[Finding]:
    """Captures that got no node at all, because their thread sent all work to other streams."""
    calls, captures = run.calls, run.captures
    is_empty = run.nodes.of_graph.lengths[captures.graph[during]] == 0
    is_launched = np.isin(captures.graph[during], run.executables.graph[run.launches.executable])
    escaped = is_empty & is_launched & (calls.at("thread", rows) == captures.thread[during])
    during, first = np.unique(during[escaped], return_index=True)
    rows, begins = rows[escaped][first], captures.begin[during]
    for group in group_by(rows, call_site_keys(run, rows)):
        row, begin = int(rows[group[0]]), int(begins[group[0]])
        graph, stream = (
            handle_label(run.trace, "graph", calls.at("graph", begin)),
            stream_text(run, begin),
        )
        evidence = [
            cite(run.trace, "ran once", row, work_text(run, row)),
            cite(run.trace, "began", begin, f"the capture, on {stream}"),
        ]
        message = f"{graph} is empty: the work during its capture ran once, on another stream"
        advice = f"launch the work on {stream}"
        yield finding("escaped-capture", message, evidence, advice, count=len(group))


@check("escaped-capture")
def escaped_work(run: Run) -> Iterator[Finding]:
    calls, captures, rows = run.calls, run.captures, run.derived(eager_work)
    whole = np.flatnonzero(captures.result == 0)
    first = np.searchsorted(rows, captures.begin[whole])
    counts = np.searchsorted(rows, captures.end[whole]) - first
    counts = run.limits.counts(counts, "eager calls during captures")
    if not counts.any():
        return
    rows, during = rows[spans(first, counts)], np.repeat(whole, counts)
    yield from _empty_graphs(run, rows, during)
    allocations, work = run.derived(Allocations), find_pointers(run, rows)
    work = work[work.arg_offset != FREED]
    during = during[work.call_index]

    nodes = np.flatnonzero((calls["node"] != 0) & (calls["capture"] != 0))
    owners = captures.of_rows(nodes)
    nodes, owners = (each[find_sorted(distinct(during), owners) >= 0] for each in (nodes, owners))
    used = find_pointers(run, nodes, allocations.addresses_of(distinct(work.allocation)))
    left, right = run.limits.overlaps(
        (during, work.address, _likely_ends(run, work)),
        (owners[used.call_index], used.address, _likely_ends(run, used)),
        "memory that captures share with eager work",
    )
    same = work.allocation[left] == used.allocation[right]
    work, used, during = work[left[same]], used[right[same]], during[left[same]]
    real = ~may_be_padding(run, work) & ~may_be_padding(run, used)
    work, used, during = work[real], used[real], during[real]

    # Another thread may well be serving requests with the same weights.
    capturing = distinct(pack_pair(owners, calls.at("thread", nodes)))
    sure = find_sorted(capturing, pack_pair(during, calls.at("thread", work.row))) >= 0
    sure |= (access_of(run, work) & WRITTEN != 0) | (allocations.capture[used.allocation] == during)
    # Best is a node that came after the work, and takes what its last argument points to.
    preference = np.lexsort((used.row, -work.arg_offset, used.row < work.row, work.row, ~sure))
    for group in group_by(np.argsort(preference), call_site_keys(run, work.row)):
        count = len(distinct(work.row[group]))
        yield _finding(run, work[group[:1]], used[group[:1]], bool(sure[group[0]]), count)
