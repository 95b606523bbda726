"""Graphs that share a pool, where one runs over another's output before that has been read."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis import evidence_text
from graphreel.analysis.checks.registry import check
from graphreel.analysis.findings import Finding, Unchecked, cite, finding
from graphreel.format.array_types import Array
from graphreel.format.ragged import spans
from graphreel.model.address_ranges import RangeOverlaps, capped, count_overlaps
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
from graphreel.model.labels import work_label
from graphreel.model.node_pointers import NodePointers, launched_pointers
from graphreel.model.pointers import DESTINATION, Pointers, find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work

_MOST_PAIRS = 5_000_000


def _exposed_outputs(run: Run) -> Array:
    """The blocks that outlive their capture, and lie on a temporary of an earlier one."""
    allocations = run.derived(Allocations)
    outputs = np.flatnonzero(allocations.is_captured & ~allocations.is_temporary)
    temporaries = np.flatnonzero(allocations.is_temporary)
    met = allocations.addresses_of(temporaries).overlaps(
        allocations.address[outputs], allocations.end[outputs]
    )
    return np.compress(met, outputs)


def _slots(run: Run, found: Pointers) -> Array:
    return hash_rows(found.allocation, run.calls.at("kernel", found.row), found.arg_offset)


def _reads(run: Run, outputs: Array, used: NodePointers) -> tuple[Array, Pointers, bool]:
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
    first, counts = run.launches.timeline.index_ranges(readers.executable, readers.start, stops)
    fewer = capped(counts, _MOST_PAIRS)
    launches = run.launches.row[run.launches.timeline.order[spans(first, fewer)]]
    touches = eager + readers.pointers[np.repeat(np.arange(len(readers)), fewer)]
    return np.append(eager.row, launches), touches, fewer.sum() == counts.sum()


def _writers(run: Run, own: NodePointers) -> Array:
    """For each block, the one executable that writes it, or 0."""
    pairs = distinct(pack_pair(own.pointers.allocation, own.executable))
    blocks, writers = pairs >> 32, np.zeros(len(run.derived(Allocations)), np.int64)
    writers[blocks] = pairs & 0xFFFF_FFFF
    writers[blocks[1:][blocks[1:] == blocks[:-1]]] = 0
    return writers


def _ranges(run: Run, executables: Array, blocks: Array) -> tuple[Array, Array, Array]:
    allocations = run.derived(Allocations)
    return executables, allocations.address[blocks], allocations.end[blocks]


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
    culprit, victim = (
        evidence_text.launched_text(run, launch),
        evidence_text.launched_text(run, written),
    )
    how = f"{work_label(trace, int(touch.row[0]))}, {evidence_text.pointer_text(run, touch, 0)}"
    if read != touch.row[0]:
        how = f"{evidence_text.launched_text(run, read)}: {how}"
    node, block = run.exec_nodes.node[temporary.entry[0]], int(temporary.pointers.allocation[0])
    evidence = [
        cite(
            trace,
            "overwrote",
            launch,
            f"{culprit}: {evidence_text.node_pointer_text(run, temporary, 0)}",
            node,
        ),
        cite(trace, "written", written, f"{victim} had just made the output"),
        cite(trace, "read", read, how),
        cite(
            trace, "output", allocations.allocated[output], evidence_text.memory_text(run, output)
        ),
        cite(
            trace, "temporary", allocations.allocated[block], evidence_text.memory_text(run, block)
        ),
    ]
    return finding(
        "pool-overwrite",
        f"{culprit} overwrites an output of {victim} that is still to be read",
        evidence,
        "launch graphs of one pool in the order of their capture, or clone the output in between",
        count=count,
    )


@check("pool-overwrite")
def overwritten_outputs(run: Run) -> Iterator[Finding | Unchecked]:
    launches, allocations = run.launches, run.derived(Allocations)
    if len(launches) < 2 or not len(outputs := _exposed_outputs(run)):
        return
    used = launched_pointers(run, allocations.addresses_of(allocations.is_captured))
    own = used[used.in_own_capture]
    reads, touches, is_whole = _reads(run, outputs, used)
    blocks = touches.allocation
    made = launches.timeline.latest(_writers(run, own)[blocks], reads)
    # A copy or a fill gives the block new contents, and reads nothing.
    filled = np.flatnonzero(touches.arg_offset == DESTINATION)
    refill = take_or(reads[filled], Timeline(blocks[filled], reads[filled]).latest(blocks, reads))
    first = np.maximum(made + 1, np.searchsorted(launches.row, refill))
    is_made = (made >= 0) & no_gap_after(run, launches.row[made])
    counts = np.where(is_made, np.maximum(np.searchsorted(launches.row, reads) - first, 0), 0)
    fewer = capped(counts, _MOST_PAIRS)
    if not is_whole or fewer.sum() < counts.sum():
        yield Unchecked("some outputs in shared pools: too many launches lie between their uses")
    read, between = np.repeat(np.arange(len(reads)), fewer), spans(first, fewer)

    temporaries = own[allocations.is_temporary[own.pointers.allocation]]
    temporaries = temporaries[~may_be_padding(run, temporaries.pointers)]
    scratch = _ranges(run, temporaries.executable, temporaries.pointers.allocation)
    pairs = pack_pair(launches.executable[between], blocks[read])
    kinds = distinct(pairs)
    asked = _ranges(run, kinds >> 32, kinds & 0xFFFF_FFFF)
    hits = np.flatnonzero((count_overlaps(asked, scratch) > 0)[find_sorted(kinds, pairs)])
    hits = hits[~may_be_padding(run, touches[read[hits]])]
    read, culprits = read[hits], launches.row[between[hits]]
    for group in group_by(
        culprits,
        evidence_text.call_site_keys(run, culprits),
        evidence_text.call_site_keys(run, reads[read]),
    ):
        index, launch = read[group[:1]], culprits[group[:1]]
        asked = _ranges(run, run.calls.at("executable", launch), blocks[index])
        found = np.sort(RangeOverlaps(asked, scratch).pairs(_MOST_PAIRS)[1])
        rows = int(launches.row[made[index[0]]]), int(launch[0]), int(reads[index[0]])
        count = len(distinct(culprits[group]))
        yield _finding(run, *rows, touches[index], temporaries[found[:1]], count)
