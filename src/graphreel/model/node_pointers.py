"""Which memory the nodes of executable graphs point into, and for which launches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphreel.format.array_types import CallRows, ExecIds, Indices, Mask, NodeIds
from graphreel.format.ragged import spans
from graphreel.model.address_ranges import AddressSet
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import batch_slices, distinct
from graphreel.model.pointers import Pointers, find_pointers
from graphreel.model.run import Run


def launched_entries(run: Run) -> Indices:
    """The entries of `run.exec_nodes` that were enabled for at least one launch."""
    history = run.exec_nodes
    is_launched = history.enabled.copy()
    for batch in batch_slices(len(history)):
        lifetimes = history.executable[batch], history.start[batch], history.stop[batch]
        is_launched[batch] &= run.launches.timeline.index_ranges(*lifetimes)[1] > 0
    return np.flatnonzero(is_launched).astype(np.int32)


@dataclass(frozen=True)
class NodePointers:
    """Pointers, each with the entry of `run.exec_nodes` that holds it."""

    run: Run
    entry: Indices
    pointers: Pointers

    def __len__(self) -> int:
        return len(self.entry)

    def __getitem__(self, which: Indices) -> "NodePointers":
        return NodePointers(self.run, self.entry[which], self.pointers[which])

    @cached_property
    def executable(self) -> ExecIds:
        exec_ids: ExecIds = self.run.exec_nodes.executable[self.entry]
        return exec_ids

    @cached_property
    def start(self) -> CallRows:
        rows: CallRows = self.run.exec_nodes.start[self.entry]
        return rows

    @cached_property
    def stop(self) -> CallRows:
        rows: CallRows = self.run.exec_nodes.stop[self.entry]
        return rows

    @cached_property
    def in_own_capture(self) -> Mask:
        """Whether it points into a block that the node's own capture allocated."""
        allocations, blocks = self.run.derived(Allocations), self.pointers.allocation
        captures = self.run.captures.of_rows(self.pointers.row)
        mask: Mask = allocations.is_captured[blocks] & (allocations.capture[blocks] == captures)
        return mask


def launches_of(
    run: Run, exec_ids: ExecIds, starts: CallRows, stops: CallRows
) -> tuple[Indices, CallRows]:
    """Every launch of each executable from start up to stop, each with the index it belongs to."""
    timeline = run.launches.timeline
    first, counts = timeline.index_ranges(exec_ids, starts, stops)
    counts = run.limits.counts(counts, "launches of the nodes that use some memory")
    rows = run.launches.row[timeline.order[spans(first, counts)]]
    return np.repeat(np.arange(len(counts)), counts), rows


def launched_pointers(
    run: Run,
    within: AddressSet | None = None,
    dead: bool = False,
    keep: Callable[[NodePointers], Mask] | None = None,
) -> NodePointers:
    """The pointers of the entries that were launched. The options are those of `find_pointers`."""
    is_nowhere = within is not None and not within
    entries = np.zeros(0, np.int64) if is_nowhere else run.derived(launched_entries)
    test = (
        (lambda found: keep(NodePointers(run, entries[found.call_index], found))) if keep else None
    )
    found = find_pointers(run, run.exec_nodes.param_row[entries], within, dead, test)
    return NodePointers(run, entries[found.call_index], found)


def nodes_pointing_into(run: Run, allocation: int) -> NodeIds:
    """The nodes, launched or not, that pointed into an allocation or its blocks."""
    calls, allocations = run.calls, run.derived(Allocations)
    rows = np.flatnonzero((calls["node"] != 0) & (calls["result"] == 0))
    rows = rows[
        (rows > allocations.allocated[allocation]) & (rows <= allocations.freed[allocation])
    ]
    found = find_pointers(run, rows, allocations.addresses_of(np.array([allocation])))
    inside = (found.allocation == allocation) | (
        allocations.segment[found.allocation] == allocation
    )
    return distinct(calls.at("node", found.row[inside]))
