"""Pinned sources that the host changed while an earlier copy may still have been reading them."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import call_site_keys, cite_allocation, work_text
from graphreel.analysis.findings import Finding, Unchecked, cite, finding
from graphreel.format.array_types import Addresses, CallRows, Hashes, Mask, Sizes
from graphreel.model.address_ranges import AddressSet, as_addresses
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import group_by, hash_rows, index_within
from graphreel.model.pointers import SOURCE, find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.model.stream_order import StreamOrder, eager_mask
from graphreel.spec.enums import NODE_KIND
from graphreel.text import size_text

_SMALL = 4096
"""The recorder hashes a copy node's source up to this size."""


def _submissions(run: Run) -> tuple[CallRows, Addresses, Sizes, Hashes]:
    """The row, address, size and hash of each source, sorted by source and then by row."""
    rows = np.flatnonzero(run.derived(eager_mask))
    rows = rows[run.calls.lengths_at("source_hashes", rows) >= 3]
    lists = run.calls.lists_at("source_hashes", rows)
    counts = lists.lengths // 3
    starts = np.repeat(lists.offsets[:-1], counts) + 3 * index_within(counts)
    address, size, hashed = (lists.items[starts + field] for field in range(3))
    order = np.argsort(hash_rows(address, size), kind="stable")
    rows = np.repeat(rows, counts)
    return rows[order], as_addresses(address[order]), as_addresses(size[order]), hashed[order]


def _written_in_order(run: Run, rows: CallRows, begins: Addresses, ends: Addresses) -> Mask:
    """Which sources the GPU or a host node may have changed, and so in the stream's own order."""
    calls = run.calls
    found = find_pointers(
        run, np.flatnonzero(calls.where(lambda op: op.kind)), AddressSet(begins, ends)
    )
    found = found[found.arg_offset != SOURCE]
    found = found[~may_be_padding(run, found)]
    callbacks = run.nodes.kind[run.exec_nodes.node] == NODE_KIND["host"]
    has_host_node = np.isin(calls.at("executable", rows), run.exec_nodes.executable[callbacks])
    mask: Mask = AddressSet(found.address, found.end).overlaps(begins, ends) | has_host_node
    return mask


def _has_large_source_nodes(run: Run) -> bool:
    calls, allocations = run.calls, run.derived(Allocations)
    if not allocations.on_host.any():
        return False
    rows = calls.rows("memcpy", "add_memcpy_node")
    rows = rows[calls.at("node", rows) != 0]
    rows = rows[calls.at("width", rows) > _SMALL]
    found = find_pointers(run, rows, allocations.addresses_of(allocations.on_host))
    return bool(np.any(found.arg_offset == SOURCE))


@check("host-overwrite")
def overwritten_sources(run: Run) -> Iterator[Finding | Unchecked]:
    if _has_large_source_nodes(run):
        yield Unchecked(f"changes to the pinned sources of copy nodes over {size_text(_SMALL)}")
    if not run.calls.has("source_hashes"):
        return
    rows, address, size, hashed = _submissions(run)
    same = (address[1:] == address[:-1]) & (size[1:] == size[:-1]) & (rows[1:] != rows[:-1])
    changes = np.flatnonzero(same & (hashed[1:] != hashed[:-1]))
    if not len(changes):
        return
    changes = changes[run.derived(StreamOrder).assumed_finished(rows[changes]) > rows[changes + 1]]
    if not len(changes):
        return
    begins = address[changes]
    changes = changes[~_written_in_order(run, rows[changes], begins, begins + size[changes])]
    earlier, later = rows[changes], rows[changes + 1]
    for group in group_by(later, call_site_keys(run, later), call_site_keys(run, earlier)):
        first, second, source = int(earlier[group[0]]), int(later[group[0]]), changes[group[:1]]
        length = int(run.calls.at("width", first) or size[source[0]])
        what = f"{size_text(length)} at {address[source[0]]:#x}"
        evidence = [
            cite(run.trace, "changed by", second, f"{work_text(run, second)}: other contents"),
            cite(run.trace, "submitted", first, f"{work_text(run, first)} reads {what}"),
        ]
        for allocation in run.derived(Allocations).at(address[source], rows[source]):
            evidence += [cite_allocation(run, allocation)] if allocation >= 0 else []
        yield finding(
            "host-overwrite",
            "the host changed a pinned source without waiting for the copy that reads it",
            evidence,
            "wait for an event recorded after the copy before writing again, or rotate buffers",
            count=len(np.unique(later[group])),
        )
