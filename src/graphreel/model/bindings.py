"""Which tensor each of the program's names meant, and for how long."""

from functools import cached_property

import numpy as np

from graphreel.format.array_types import CallRows, Indices, Mask
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, Timeline, factorize, take_or
from graphreel.model.run import Run
from graphreel.model.tensors import Tensors
from graphreel.spec.frameworks import HOLDER_MASK


class Bindings:
    """A binding ties a name to a tensor, or to none. They are in call order."""

    def __init__(self, run: Run) -> None:
        calls, tensors = run.calls, run.derived(Tensors)
        self.row = tensors.name_rows
        self.flags = calls.at("flags", self.row)
        self.holder = self.flags & HOLDER_MASK
        _, self.name_id = factorize(calls.at("value", self.row))
        """Two objects can each have a member of the same name. Their ids differ."""
        found = tensors.entries(self.row)
        self.address, self.type_index = np.zeros((2, len(self.row)), np.int64)
        self.address[found.owner], self.type_index[found.owner] = found.address, found.type_index
        self.end = self.address + tensors.type_sizes[self.type_index]
        self.allocation = run.derived(Allocations).at(self.address, self.row)
        """NONE without a tensor, and for one in ordinary host memory."""

    def __len__(self) -> int:
        return len(self.row)

    def has(self, flag: int) -> Mask:
        mask: Mask = self.flags & flag != 0
        return mask

    @cached_property
    def next(self) -> Indices:
        """The same name's next binding, or NONE."""
        return Timeline(self.name_id, self.row).next(self.name_id, self.row)

    @cached_property
    def until(self) -> CallRows:
        return take_or(self.row, self.next, NEVER)

    def in_allocations(self, allocations: Mask) -> Mask:
        mask: Mask = take_or(allocations, self.allocation, False)
        return mask
