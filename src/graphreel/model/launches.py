"""Launches of executable graphs."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from graphreel.format.array_types import CallRows, Counts, ExecIds
from graphreel.format.calls import Calls
from graphreel.model.address_ranges import AddressSet
from graphreel.model.arrays import NONE, Timeline, take_or
from graphreel.model.executables import Executables


class Launches:
    """In call order, failed ones too. A captured launch is a child node, and is not listed."""

    def __init__(self, calls: Calls, executables: Executables) -> None:
        self._executables = executables
        rows = calls.rows("launch_graph")
        self.row = rows[calls.at("node", rows) == 0].astype(np.int32)
        self.executable = calls.at("executable", self.row)
        self.stream = calls.at("stream", self.row)
        self.result = calls["result"][self.row]

    def __len__(self) -> int:
        return len(self.row)

    @cached_property
    def last_change(self) -> CallRows:
        """The row that last changed the executable. Launches that share it ran the same thing."""
        return self._executables.last_changes(self.executable, self.row)

    @cached_property
    def timeline(self) -> Timeline:
        """The launches by executable."""
        return Timeline(self.executable, self.row)

    def between(
        self, executables: ArrayLike, starts: ArrayLike, stops: ArrayLike
    ) -> tuple[CallRows, Counts]:
        """Each executable's first launch from start up to stop (a row, or NONE), and how many."""
        first, counts = self.timeline.index_ranges(executables, starts, stops)
        return take_or(self._rows_by_executable, np.where(counts > 0, first, NONE)), counts

    @cached_property
    def _rows_by_executable(self) -> CallRows:
        rows: CallRows = self.row[self.timeline.order]
        return rows

    def count_distinct(self, executables: ExecIds, starts: CallRows, stops: CallRows) -> int:
        """How many launches lie in at least one of these ranges of rows."""
        first, counts = self.timeline.index_ranges(executables, starts, stops)
        covered = AddressSet(first, first + counts)
        return int(np.sum(covered.ends - covered.begins))
