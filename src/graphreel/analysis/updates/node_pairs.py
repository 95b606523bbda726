"""Paired nodes, as the arrays that rules test."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from graphreel.analysis.updates.param_diff import params_differ
from graphreel.format.array_types import Array
from graphreel.format.calls import Calls
from graphreel.model.address_ranges import as_addresses
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import index_within, indices_by_key, take_or
from graphreel.model.nodes import successful_rows

if TYPE_CHECKING:
    from graphreel.model.run import Run


def _condition_numbers(run: "Run") -> Array:
    rows = successful_rows(run.calls, "create_condition")
    of_graph = indices_by_key(run.calls.at("graph", rows), 0)
    numbers = np.zeros(len(run.trace.handles["condition"]), np.int64)
    numbers[run.calls.at("condition", rows[of_graph.items])] = index_within(of_graph.lengths)
    return numbers


@dataclass(frozen=True)
class NodeParams:
    """The old, or the new, nodes of some pairs."""

    calls: Calls
    holders: Array
    attributes: Mapping[str, Array]
    """By name, a number for each node that is 0 if not set, and equal for equal values."""
    run: "Run | None"

    def __getitem__(self, field: str) -> Array:
        values: Array = self.calls.at(field, self.holders)
        return values

    def take(self, which: Array) -> "NodeParams":
        attributes = {name: values[which] for name, values in self.attributes.items()}
        return replace(self, holders=self.holders[which], attributes=attributes)

    def attribute(self, name: str) -> Array:
        return self.attributes.get(name, np.zeros(len(self.holders), np.uint64))

    def made_by(self, test: Callable[[str], bool]) -> Array:
        """Whether the vendor's function that described each node passes a test."""
        if self.run is None or not self.run.trace.definitions.symbols:
            return np.zeros(len(self.holders), bool)
        passes: Array = np.array([test(name) for name in self.run.trace.definitions.symbols])
        return np.take(passes, self["symbol"])

    @property
    def is_pitched(self) -> Array:
        """Whether each destination lies in memory that was allocated with a pitch."""
        if self.run is None or not (pitched := self.calls.mask("allocate_pitched")).any():
            return np.zeros(len(self.holders), bool)
        allocations = self.run.derived(Allocations)
        found = allocations.segment_at(as_addresses(self["destination"]), self.holders)
        return take_or(pitched[allocations.allocated], found, False)

    @property
    def condition_numbers(self) -> Array:
        """How many condition handles each conditional node's graph got before the node's own."""
        return (
            self["condition"]
            if self.run is None
            else self.run.derived(_condition_numbers)[self["condition"]]
        )

    @property
    def has_rows(self) -> Array:
        return (self["height"] > 1) | (self["depth"] > 1)

    @property
    def is_hip_volume(self) -> Array:
        """HIP has one class of node for copies of one row, and another for those given in 3D."""
        generic = ("hipGraphAddNode", "hipGraphNodeSetParams", "hipGraphExecNodeSetParams")
        return self.has_rows | self.made_by(
            lambda name: (
                name.startswith("hip")
                and (
                    "2D" in name
                    or "3D" in name
                    or name.endswith(("MemcpyNode", "MemcpyNodeSetParams", *generic))
                )
            )
        )


@dataclass(frozen=True)
class NodePairs:
    old: NodeParams
    new: NodeParams
    kinds: Array
    flags: Array
    """Those with which each pair's executable was instantiated."""
    inner: Array
    """Whether the pair lies in a child graph or a conditional body."""
    frozen: Array
    """Whether HIP launches the node from a packet that this update does not build anew."""

    def take(self, which: Array) -> "NodePairs":
        columns = (column[which] for column in (self.kinds, self.flags, self.inner, self.frozen))
        return NodePairs(self.old.take(which), self.new.take(which), *columns)

    def changed(self, fields: str) -> Array:
        unequal = [self.old[field] != self.new[field] for field in fields.split()]
        return np.asarray(np.logical_or.reduce(unequal))

    def attribute_changed(self, name: str) -> Array:
        return np.asarray(self.old.attribute(name) != self.new.attribute(name))

    @property
    def differ(self) -> Array:
        """In any parameter. Graphs with no trace in common are compared field by field."""
        if self.old.calls is self.new.calls:
            return params_differ(self.new.calls, self.old.holders, self.new.holders)
        pairs = zip(self.old.holders.tolist(), self.new.holders.tolist(), strict=True)
        return np.array(
            [_described(self.old, was) != _described(self.new, now) for was, now in pairs], bool
        )


def _described(side: NodeParams, row: int) -> dict[str, object]:
    skipped = ("graph", "node", "dependencies", "edge_data", "stream", "capture", "executable")
    fields = (name for name in side.calls.operation(row).fields if name not in skipped)
    return {name: value for name in fields if (value := side.calls.value(name, row))}
