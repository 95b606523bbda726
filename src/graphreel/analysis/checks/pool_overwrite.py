"""Graphs that share a pool, where one overwrites another's output before that has been read."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import (
    call_site_keys,
    launched_text,
    memory_text,
    node_pointer_text,
    work_pointer_text,
)
from graphreel.analysis.faults.access import access_of
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.format.array_types import CallRows, ExecIds, Hashes, Indices
from graphreel.format.ragged import spans
from graphreel.model.address_ranges import count_overlaps
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    Timeline,
    distinct,
    find_sorted,
    group_by,
    hash_rows,
    pack_pair,
    take_or,
)
from graphreel.model.dropped_calls import no_gap_after
from graphreel.model.node_pointers import NodePointers, launched_pointers, launches_of
from graphreel.model.pointers import Pointers, find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec.frameworks import WRITTEN


def _exposed_outputs(run: Run) -> Indices:
    """The blocks that outlive their capture, and lie on a temporary of an earlier one."""
    allocations = run.derived(Allocations)
    is_pooled = allocations.in_graph_pool | allocations.in_shared_pool
    outputs = np.flatnonzero(allocations.is_captured & is_pooled & ~allocations.is_temporary)
    temporaries = np.flatnonzero(allocations.is_temporary)
    overlaps = allocations.addresses_of(temporaries).overlaps(
        allocations.address[outputs], allocations.end[outputs]
    )
    return np.compress(overlaps, outputs)


def _slots(run: Run, found: Pointers) -> Hashes:
    return hash_rows(found.allocation, run.calls.at("kernel", found.row), found.arg_offset)


def _reads(run: Run, outputs: Indices, used: NodePointers) -> tuple[CallRows, Pointers]:
    """The calls that touch an output, and how: eager work, and launches of other graphs."""
    eager = find_pointers(
        run, run.derived(eager_work), run.derived(Allocations).addresses_of(outputs)
    )
    eager = eager[find_sorted(outputs, eager.allocation) >= 0]
    on_output = find_sorted(outputs, used.pointers.allocation) >= 0
    readers, writers = used[on_output & ~used.in_own_capture], used[on_output & used.in_own_capture]
    # The same argument of the same kernel in both graphs is a workspace, with nothing to keep.
    shared = (
        find_sorted(distinct(_slots(run, writers.pointers)), _slots(run, readers.pointers)) >= 0
    )
    readers = readers[~shared]
    stops = np.minimum(readers.stop, run.derived(Allocations).freed[readers.pointers.allocation])
    indices, launches = launches_of(run, readers.executable, readers.start, stops)
    return np.append(eager.row, launches), eager + readers.pointers[indices]


def _writers(run: Run, own: NodePointers) -> ExecIds:
    """For each block, the one executable that writes it, or 0."""
    pairs = distinct(pack_pair(own.pointers.allocation, own.executable))
    blocks, writers = pairs >> 32, np.zeros(len(run.derived(Allocations)), np.int64)
    writers[blocks] = pairs & 0xFFFF_FFFF
    writers[blocks[1:][blocks[1:] == blocks[:-1]]] = 0
    return writers


def _finding(
    run: Run,
    written: int,
    launch: int,
    read: int,
    touch: Pointers,
    temporary: NodePointers,
    count: int,
) -> Finding:
    trace, allocations, output = run.trace, run.derived(Allocations), int(touch.allocation[0])
    culprit, victim = (launched_text(run, launch), launched_text(run, written))
    node, block = run.exec_nodes.node[temporary.entry[0]], int(temporary.pointers.allocation[0])
    evidence = [
        cite(
            trace, "overwrote", launch, f"{culprit}: {node_pointer_text(run, temporary, 0)}", node
        ),
        cite(trace, "written", written, f"{victim} had just written the output"),
        cite(trace, "read", read, work_pointer_text(run, read, touch, 0)),
        cite(trace, "output", allocations.allocated[output], memory_text(run, output)),
        cite(trace, "temporary", allocations.allocated[block], memory_text(run, block)),
    ]
    return finding(
        "pool-overwrite",
        f"{culprit} overwrites an output of {victim} that is still to be read",
        evidence,
        "launch graphs of one pool in the order of their capture, or clone the output in between",
        count=count,
    )


@check("pool-overwrite")
def overwritten_outputs(run: Run) -> Iterator[Finding]:
    launches, allocations = run.launches, run.derived(Allocations)
    if len(launches) < 2 or not len(outputs := _exposed_outputs(run)):
        return
    used = launched_pointers(run, allocations.addresses_of(allocations.is_captured))
    own = used[used.in_own_capture]
    reads, touches = _reads(run, outputs, used)
    blocks = touches.allocation
    written_by = launches.timeline.latest(_writers(run, own)[blocks], reads)
    # A copy, a fill or an op's output gives the block new contents, and reads nothing.
    filled = np.flatnonzero(access_of(run, touches) == WRITTEN)
    refill = take_or(reads[filled], Timeline(blocks[filled], reads[filled]).latest(blocks, reads))
    first = np.maximum(written_by + 1, np.searchsorted(launches.row, refill))
    is_made = (written_by >= 0) & no_gap_after(run, launches.row[written_by])
    counts = np.where(is_made, np.maximum(np.searchsorted(launches.row, reads) - first, 0), 0)
    kept = run.limits.counts(counts, "launches between the writing and reading of outputs")
    read, between = np.repeat(np.arange(len(reads)), kept), spans(first, kept)

    temporaries = own[allocations.is_temporary[own.pointers.allocation]]
    temporaries = temporaries[~may_be_padding(run, temporaries.pointers)]
    scratch = allocations.ranges_of(temporaries.pointers.allocation, temporaries.executable)
    pairs = pack_pair(launches.executable[between], blocks[read])
    kinds = distinct(pairs)
    asked = allocations.ranges_of(kinds & 0xFFFF_FFFF, kinds >> 32)
    hits = np.flatnonzero((count_overlaps(asked, scratch) > 0)[find_sorted(kinds, pairs)])
    hits = hits[~may_be_padding(run, touches[read[hits]])]
    read, culprits = read[hits], launches.row[between[hits]]
    for group in group_by(
        culprits, call_site_keys(run, culprits), call_site_keys(run, reads[read])
    ):
        index, launch = read[group[:1]], culprits[group[:1]]
        asked = allocations.ranges_of(blocks[index], run.calls.at("executable", launch))
        found = np.sort(run.limits.overlaps(asked, scratch, "temporaries in one output")[1])
        rows = int(launches.row[written_by[index[0]]]), int(launch[0]), int(reads[index[0]])
        count = len(distinct(culprits[group]))
        yield _finding(run, *rows, touches[index], temporaries[found[:1]], count)
