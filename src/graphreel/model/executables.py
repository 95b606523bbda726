"""Every executable graph: its lifetime, and the calls that update it."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from graphreel.format.array_types import CallRows, ExecIds, Mask
from graphreel.format.trace import Trace
from graphreel.model.arrays import NEVER, NONE, Timeline, take_or
from graphreel.model.nodes import field_at, first_rows, successful_rows
from graphreel.spec.effects import Effect


class Executables:
    """Indexed by an executable graph's id. One that no recorded call instantiated has graph 0."""

    def __init__(self, trace: Trace) -> None:
        calls, count = trace.calls, len(trace.handles["executable"])
        rows = successful_rows(calls, "instantiate")
        self.instantiated = first_rows(calls.at("executable", rows), rows, count, NONE)
        self.graph = field_at(calls, "graph", self.instantiated)
        """The graph that it was instantiated from."""
        self.flags = field_at(calls, "instantiate_flags", self.instantiated)
        rows = successful_rows(calls, "destroy_executable")
        rows = rows[rows > self.instantiated[calls.at("executable", rows)]]
        self.destroyed = first_rows(calls.at("executable", rows), rows, count, NEVER)
        self.updates = calls.rows(Effect.UPDATES_EXECUTABLE)
        """The rows of all the calls that tried to change an executable."""
        exec_ids = calls.at("executable", self.updates)
        self.is_accepted = (calls["result"][self.updates] == 0) & self.exist(exec_ids, self.updates)
        kept = slice(None) if self.is_accepted.all() else self.is_accepted
        self.accepted, self._accepted_ids = self.updates[kept], exec_ids[kept]

    @cached_property
    def _changes(self) -> Timeline:
        return Timeline(self._accepted_ids, self.accepted)

    def __len__(self) -> int:
        return len(self.instantiated)

    def exist(self, exec_ids: ExecIds, rows: CallRows) -> Mask:
        exist: Mask = (self.instantiated[exec_ids] >= 0) & (self.instantiated[exec_ids] <= rows)
        return exist & (rows < self.destroyed[exec_ids])

    def last_changes(self, exec_ids: ExecIds, rows: ArrayLike) -> CallRows:
        """The row of each one's latest accepted update, or else of its instantiation."""
        changes = self._changes.latest(exec_ids, rows)
        return np.where(changes >= 0, take_or(self.accepted, changes), self.instantiated[exec_ids])
