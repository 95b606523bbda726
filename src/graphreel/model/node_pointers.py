"""Which memory the nodes of executable graphs point into, and for which launches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphreel.format.array_types import Array
from graphreel.model.address_ranges import AddressSet
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import batch_slices, distinct
from graphreel.model.pointers import Pointers, find_pointers
from graphreel.model.run import Run


def launched_entries(run: Run) -> Array:
    """The entries of `run.contents` that were enabled for at least one launch."""
    contents = run.exec_nodes
    is_launched = contents.enabled.copy()
    for batch in batch_slices(len(contents)):
        stretches = contents.executable[batch], contents.start[batch], contents.stop[batch]
        is_launched[batch] &= run.launches.timeline.index_ranges(*stretches)[1] > 0
    return np.flatnonzero(is_launched).astype(np.int32)


@dataclass(frozen=True)
class NodePointers:
    """Pointers, each with the entry of `run.contents` that holds it."""

    run: Run
    entry: Array
    pointers: Pointers

    def __len__(self) -> int:
        return len(self.entry)

    def __getitem__(self, which: Array) -> "NodePointers":
        return NodePointers(self.run, self.entry[which], self.pointers[which])

    @cached_property
    def executable(self) -> Array:
        names: Array = self.run.exec_nodes.executable[self.entry]
        return names

    @cached_property
    def start(self) -> Array:
        rows: Array = self.run.exec_nodes.start[self.entry]
        return rows

    @cached_property
    def stop(self) -> Array:
        rows: Array = self.run.exec_nodes.stop[self.entry]
        return rows

    @cached_property
    def in_own_capture(self) -> Array:
        """Whether it points into a block that the node's own capture allocated."""
        allocations, blocks = self.run.derived(Allocations), self.pointers.allocation
        captures = self.run.captures.of_rows(self.pointers.row)
        mask: Array = allocations.is_captured[blocks] & (allocations.capture[blocks] == captures)
        return mask


def launched_pointers(
    run: Run,
    within: AddressSet | None = None,
    dead: bool = False,
    keep: Callable[[NodePointers], Array] | None = None,
) -> NodePointers:
    """The pointers of the entries that were launched. The options are those of `pointers`."""
    is_nowhere = within is not None and not within
    entries = np.zeros(0, np.int64) if is_nowhere else run.derived(launched_entries)
    test = (
        (lambda found: keep(NodePointers(run, entries[found.call_index], found))) if keep else None
    )
    found = find_pointers(run, run.exec_nodes.param_row[entries], within, dead, test)
    return NodePointers(run, entries[found.call_index], found)


def nodes_pointing_into(run: Run, allocation: int) -> Array:
    """The names of the nodes, launched or not, that pointed into an allocation or its blocks."""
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
