"""Objects that one line keeps making, that are soon left unused, and that nothing destroys."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.evidence_text import call_site_keys
from graphreel.format.array_types import CallRows, GraphIds, HandleIds, Hashes, Indices
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    NEVER,
    NONE,
    factorize,
    group_by,
    hash_rows,
    index_within,
    list_sums,
)
from graphreel.model.dropped_calls import is_whole_between
from graphreel.model.pointers import find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.spec.fields import LAUNCH_SHAPE

FEWEST = 10


def last_rows(ids: HandleIds, rows: CallRows, count: int) -> CallRows:
    """For each id below `count`, the last of its rows, or NONE."""
    last = np.full(count, NONE, np.int64)
    np.maximum.at(last, ids, rows)
    return last


def abandoned_piles(
    run: Run, created: CallRows, destroyed: CallRows, last_used: CallRows, grace: int = 1
) -> Iterator[Indices]:
    """For each line, the objects that were still there when it made its last one, oldest first.

    Only those count that were last used before the line had made `grace` more. A cache that has
    reached its size and drops an object for each new one is no pile.
    """
    known = np.flatnonzero(created >= 0)
    if len(known) < FEWEST:
        return
    for group in group_by(created[known], call_site_keys(run, created[known])):
        if len(own := known[group]) < FEWEST:
            continue
        rows = created[own]
        recent = rows[-max(len(own) // 4, 2) :]
        dropped = np.count_nonzero((recent[0] < destroyed[own]) & (destroyed[own] < rows[-1]))
        deadlines = np.append(rows[grace:], [NEVER] * grace)
        pile = own[(destroyed[own] > rows[-1]) & (last_used[own] < deadlines)]
        pile = pile[is_whole_between(run, created[pile], np.array(len(run.calls) - 1))]
        if len(pile) >= FEWEST and dropped < len(recent) - 1:
            yield pile


def largest_class(keys: Hashes) -> Indices:
    """The indices that have the most common key."""
    _, classes = factorize(keys)
    return np.flatnonzero(classes == np.bincount(classes, minlength=1).argmax())


def _graph_sums(run: Run, graphs: GraphIds, node_hashes: Hashes) -> Hashes:
    nodes = run.nodes.of_graph.take(graphs)
    return list_sums(hash_rows(node_hashes, index_within(nodes.lengths)), nodes.offsets)


def _param_rows(run: Run, graphs: GraphIds) -> CallRows:
    rows: CallRows = run.nodes.first_param_row[run.nodes.of_graph.take(graphs).items]
    return rows


def shape_hashes(run: Run, graphs: GraphIds) -> Hashes:
    """Equal for graphs of the same kernels, grids and copy sizes."""
    rows, fields = _param_rows(run, graphs), ("operation", "kernel", "width", "size", *LAUNCH_SHAPE)
    return _graph_sums(run, graphs, hash_rows(*(run.calls.at(name, rows) for name in fields)))


def _scalar_hashes(run: Run, rows: CallRows) -> Hashes:
    """Of the small parameters that are no pointers. Larger ones are structs, with junk in them."""
    hashes, kernels = np.zeros(len(rows), np.uint64), run.trace.definitions.kernels
    kernel_ids, sizes = run.calls.at("kernel", rows), run.calls.lengths_at("arguments", rows)
    addresses = run.derived(Allocations).all_addresses
    for group in group_by(rows, kernel_ids, sizes):
        length, parameters = int(sizes[group[0]]), kernels[kernel_ids[group[0]]].parameters or ()
        scalars = [each for each in parameters if each[1] in (4, 8) and sum(each) <= length]
        if not scalars:
            continue
        content = run.calls.padded_arguments(rows[group], length)
        for offset, size in scalars:
            values = content[:, offset : offset + size].copy().view(f"<i{size}")[:, 0]
            values = values.astype(np.int64)
            values[addresses.overlaps(values, values + 1)] = 0
            hashes[group] = hash_rows(hashes[group], values)
    return hashes


def work_hashes(run: Run, graphs: GraphIds) -> Hashes:
    """Equal for graphs of one shape with the same scalars, on the same memory beside their own."""
    allocations, rows = run.derived(Allocations), _param_rows(run, graphs)
    found = find_pointers(run, rows)
    is_own = allocations.is_from_alloc_node[found.allocation] | (
        allocations.is_captured[found.allocation]
        & (allocations.capture[found.allocation] == run.captures.of_rows(found.row))
    )
    found = found[~is_own & ~may_be_padding(run, found)]
    hashes = _scalar_hashes(run, rows)
    np.add.at(hashes, found.call_index, hash_rows(found.arg_offset, found.address))
    return hash_rows(shape_hashes(run, graphs), _graph_sums(run, graphs, hashes))
