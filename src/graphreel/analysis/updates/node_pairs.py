"""Paired nodes, as the arrays that rules test."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from graphreel.analysis.updates.param_diff import params_differ
from graphreel.format.array_types import Array, CallRows, Hashes, Indices, Mask
from graphreel.format.calls import Calls
from graphreel.model.address_ranges import as_addresses
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NONE, index_within, indices_by_key, take_or
from graphreel.model.nodes import successful_rows
from graphreel.model.run import Run
from graphreel.spec import OPERATIONS
from graphreel.spec.notation import Binding

# The fields of a call that say where its node goes, and not what the node does.
_PLACEMENT = ("graph", "node", "dependencies", "edge_data", "stream", "capture", "executable")


def _condition_numbers(run: Run) -> Indices:
    rows = successful_rows(run.calls, "create_condition")
    of_graph = indices_by_key(run.calls.at("graph", rows), 0)
    numbers = np.zeros(len(run.trace.handles["condition"]), np.int64)
    numbers[run.calls.at("condition", rows[of_graph.items])] = index_within(of_graph.lengths)
    return numbers


def _takes_3d_copy(binding: Binding) -> bool:
    return "height" not in binding.constants


def _takes_driver_copy(binding: Binding) -> bool:
    return "node" in binding.carried and any(
        each.name == "HIP_MEMCPY3D" for each in binding.parameters
    )


@cache
def _hip_copy_functions(test: Callable[[Binding], bool]) -> frozenset[str]:
    bindings = (each for op in OPERATIONS if op.kind == "memcpy" for each in op.bindings["hip"])
    return frozenset(each.symbol for each in bindings if test(each))


@dataclass(frozen=True)
class NodeParams:
    """The old, or the new, nodes of some pairs."""

    calls: Calls
    param_rows: CallRows
    attributes: Mapping[str, Hashes]
    """By name, a number for each node that is 0 if not set, and equal for equal values."""
    run: Run | None
    first_rows: CallRows | None = None
    """The calls that created the nodes, where those can differ from `param_rows`."""

    def __getitem__(self, field: str) -> Array:
        values: Array = self.calls.at(field, self.param_rows)
        return values

    def take(self, indices: Indices) -> "NodeParams":
        attributes = {name: values[indices] for name, values in self.attributes.items()}
        first_rows = None if self.first_rows is None else self.first_rows[indices]
        return NodeParams(self.calls, self.param_rows[indices], attributes, self.run, first_rows)

    def attribute(self, name: str) -> Hashes:
        return self.attributes.get(name, np.zeros(len(self.param_rows), np.uint64))

    def _described_by(self, functions: frozenset[str]) -> Mask:
        if self.run is None or not (symbols := self.run.trace.definitions.symbols):
            return np.zeros(len(self.param_rows), bool)
        return np.take(np.array([name in functions for name in symbols]), self["symbol"])

    def _allocations(self, run: Run, field: str) -> Indices:
        return run.derived(Allocations).segment_at(as_addresses(self[field]), self.param_rows)

    @property
    def is_pitched(self) -> Mask:
        """Whether each destination lies in memory that was allocated with a pitch."""
        if self.run is None or not (pitched := self.calls.mask("allocate_pitched")).any():
            return np.zeros(len(self.param_rows), bool)
        rows = self.run.derived(Allocations).allocated
        return take_or(pitched[rows], self._allocations(self.run, "destination"), False)

    @property
    def copies_pageable_memory(self) -> Mask:
        """Whether either side of each copy lies outside all device and pinned memory."""
        if self.run is None:
            return np.zeros(len(self.param_rows), bool)
        source, destination = (self._allocations(self.run, f) for f in ("source", "destination"))
        return np.asarray((source == NONE) | (destination == NONE))

    @property
    def condition_numbers(self) -> Indices:
        """How many condition handles each conditional node's graph got before the node's own."""
        if self.run is None:
            return self["condition"]
        return np.take(self.run.derived(_condition_numbers), self["condition"])

    @property
    def has_rows(self) -> Mask:
        return (self["height"] > 1) | (self["depth"] > 1)

    @property
    def is_3d_copy(self) -> Mask:
        """HIP has one class of node for 1D copies, and one for those described in 2D or 3D."""
        if self.first_rows is not None:
            return NodeParams(self.calls, self.first_rows, {}, self.run).is_3d_copy
        return self.has_rows | self._described_by(_hip_copy_functions(_takes_3d_copy))

    @property
    def is_driver_copy(self) -> Mask:
        """Whether it is HIP's third class of copy, from hipDrvGraphAddMemcpyNode."""
        return self._described_by(_hip_copy_functions(_takes_driver_copy))


@dataclass(frozen=True)
class NodePairs:
    old: NodeParams
    new: NodeParams
    kinds: Array
    flags: Array
    """Those with which each pair's executable graph was instantiated."""
    inner: Mask
    """Whether the pair lies in a child graph or a conditional body."""
    handling: Array
    """Values of `plans.Handling`."""

    def take(self, indices: Indices) -> "NodePairs":
        columns = (each[indices] for each in (self.kinds, self.flags, self.inner, self.handling))
        return NodePairs(self.old.take(indices), self.new.take(indices), *columns)

    def changed(self, fields: str) -> Mask:
        unequal = [self.old[field] != self.new[field] for field in fields.split()]
        return np.asarray(np.logical_or.reduce(unequal))

    def attribute_changed(self, name: str) -> Mask:
        return np.asarray(self.old.attribute(name) != self.new.attribute(name))

    @property
    def differ(self) -> Mask:
        """In any parameter. Graphs with no trace in common are compared field by field."""
        old, new = self.old, self.new
        if old.calls is new.calls:
            return params_differ(new.calls, old.param_rows, new.param_rows)
        rows = zip(old.param_rows.tolist(), new.param_rows.tolist(), strict=True)
        return np.array([_params(old.calls, a) != _params(new.calls, b) for a, b in rows], bool)


def _params(calls: Calls, row: int) -> dict[str, object]:
    fields = (name for name in calls.operation(row).fields if name not in _PLACEMENT)
    return {name: value for name in fields if (value := calls.value(name, row))}
