"""Which memory the nodes of executable graphs point into, and for which launches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphreel.format.ragged import Array
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import distinct, slices
from graphreel.model.pointers import Pointers, pointers
from graphreel.model.ranges import Coverage
from graphreel.model.run import Run


def launched_entries(run: Run) -> Array:
    """The entries of `run.contents` that were enabled for at least one launch."""
    contents = run.contents
    is_launched = contents.enabled.copy()
    for batch in slices(len(contents)):
        stretches = contents.executable[batch], contents.start[batch], contents.stop[batch]
        is_launched[batch] &= run.launches.timeline.ranges(*stretches)[1] > 0
    return np.flatnonzero(is_launched).astype(np.int32)


@dataclass(frozen=True)
class Uses:
    """Pointers, each with the entry of `run.contents` that holds it."""

    run: Run
    entry: Array
    pointers: Pointers

    def __len__(self) -> int:
        return len(self.entry)

    def __getitem__(self, which: Array) -> "Uses":
        return Uses(self.run, self.entry[which], self.pointers[which])

    @cached_property
    def executable(self) -> Array:
        names: Array = self.run.contents.executable[self.entry]
        return names

    @cached_property
    def start(self) -> Array:
        rows: Array = self.run.contents.start[self.entry]
        return rows

    @cached_property
    def stop(self) -> Array:
        rows: Array = self.run.contents.stop[self.entry]
        return rows

    @cached_property
    def is_own(self) -> Array:
        """Whether it points into a block that the node's own capture allocated."""
        allocations, blocks = self.run.derived(Allocations), self.pointers.allocation
        captures = self.run.captures.of_rows(self.pointers.row)
        mask: Array = allocations.is_captured[blocks] & (allocations.capture[blocks] == captures)
        return mask


def uses(
    run: Run,
    within: Coverage | None = None,
    dead: bool = False,
    keep: Callable[[Uses], Array] | None = None,
) -> Uses:
    """The pointers of the entries that were launched. The options are those of `pointers`."""
    is_nowhere = within is not None and not within
    entries = np.zeros(0, np.int64) if is_nowhere else run.derived(launched_entries)
    test = (lambda found: keep(Uses(run, entries[found.owner], found))) if keep else None
    found = pointers(run, run.contents.holder[entries], within, dead, test)
    return Uses(run, entries[found.owner], found)


def nodes_pointing_into(run: Run, allocation: int) -> Array:
    """The names of the nodes, launched or not, that pointed into an allocation or its blocks."""
    calls, allocations = run.calls, run.derived(Allocations)
    rows = np.flatnonzero((calls["node"] != 0) & (calls["result"] == 0))
    rows = rows[(rows > allocations.made[allocation]) & (rows <= allocations.freed[allocation])]
    found = pointers(run, rows, allocations.coverage(np.array([allocation])))
    inside = (found.allocation == allocation) | (
        allocations.segment[found.allocation] == allocation
    )
    return distinct(calls.at("node", found.row[inside]))
