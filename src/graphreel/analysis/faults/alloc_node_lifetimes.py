"""When the memory of allocation nodes existed, and which work touched it."""

import numpy as np

from graphreel.format.array_types import CallRows, Indices, Mask
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    Timeline,
    distinct,
    find_sorted,
    hash_rows,
    take_or,
)
from graphreel.model.node_pointers import launched_pointers, launches_of
from graphreel.model.pointers import FREED, find_pointers
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec.enums import NODE_KIND


class AllocNodeLifetimes:
    """When launches and calls allocated and freed each allocation node's memory."""

    def __init__(self, run: Run) -> None:
        self._run, calls = run, run.calls
        allocations, history = run.derived(Allocations), run.exec_nodes
        memory = allocations.addresses_of(allocations.is_from_alloc_node)
        entries = np.flatnonzero(run.nodes.kind[history.node] == NODE_KIND["alloc"])
        allocation = find_sorted(allocations.allocated, history.param_row[entries])
        entries, allocation = entries[allocation >= 0], allocation[allocation >= 0]
        used = launched_pointers(run, memory)
        used = used[allocations.is_from_alloc_node[used.pointers.allocation]]
        # What a graph does with its own memory is a matter of its edges.
        allocators = distinct(hash_rows(history.executable[entries], allocation))
        is_own = find_sorted(allocators, hash_rows(used.executable, used.pointers.allocation)) >= 0
        own_frees = used[is_own & (used.pointers.arg_offset == FREED)]
        freed = distinct(hash_rows(own_frees.executable, own_frees.pointers.allocation))
        outlives_launch = find_sorted(freed, hash_rows(history.executable[entries], allocation)) < 0

        indices, self.launch = self._launches(entries)
        self.allocation, self.outlives_launch = allocation[indices], outlives_launch[indices]
        indices, rows = self._launches(used.entry[~is_own])
        eager = find_pointers(run, run.derived(eager_work), memory)
        eager = eager[allocations.is_from_alloc_node[eager.allocation]]
        self.touch = used.pointers[np.flatnonzero(~is_own)[indices]] + eager
        self.touched = np.append(rows, eager.row)
        """The launch or the call of each touch."""
        frees = np.flatnonzero(self.touch.arg_offset == FREED)
        frees_by_host = calls.rows("free")
        frees_by_host = frees_by_host[calls["result"][frees_by_host] == 0]
        freed_by_host = allocations.segment_at(
            calls.at("address", frees_by_host).astype(np.int64), frees_by_host
        )
        worked = calls["result"][self.launch] <= 0
        self._rows = np.concatenate([self.launch[worked], self.touched[frees], frees_by_host])
        owners = np.concatenate(
            [self.allocation[worked], self.touch.allocation[frees], freed_by_host]
        )
        self._is_live = np.append(
            self.outlives_launch[worked], np.zeros(len(frees) + len(frees_by_host), bool)
        )
        self._events = Timeline(owners, self._rows)

    def _launches(self, entries: Indices) -> tuple[Indices, CallRows]:
        history = self._run.exec_nodes
        lifetimes = history.executable[entries], history.start[entries], history.stop[entries]
        return launches_of(self._run, *lifetimes)

    def before(self, allocations: Indices, rows: CallRows) -> tuple[Mask, CallRows]:
        """Whether each allocation was live just before each row, and the call that made it so."""
        events = self._events.latest(allocations, rows - 1)
        return take_or(self._is_live, events, False), take_or(self._rows, events)
