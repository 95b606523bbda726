"""Two runs with their calls lined up."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from graphreel.analysis.diff.divergence import Diff, Divergence, Kind
from graphreel.format.ragged import Array
from graphreel.format.replayed import Replayed, read_replayed
from graphreel.model.arrays import NONE
from graphreel.model.run import Run
from graphreel.spec import Operation


def _sides(first: Run, second: Run) -> tuple[str, str]:
    if first.vendor != second.vendor:
        return first.vendor.upper(), second.vendor.upper()
    are_replays = [run.trace.header.origin is not None for run in (first, second)]
    if are_replays[0] == are_replays[1]:
        return "the first", "the second"
    one, other = ("the replay" if each else "the recording" for each in are_replays)
    return one, other


@dataclass(eq=False)
class Pair:
    first: Run
    second: Run
    rows: Array
    """The first's calls that have a partner, in order."""
    other_rows: Array
    same_names: bool
    """Whether one replays the other, or both a third, so that handles and addresses agree."""
    diff: Diff = field(init=False)

    def __post_init__(self) -> None:
        self.diff = Diff(sides=_sides(self.first, self.second))

    @cached_property
    def accounts(self) -> tuple[Replayed, Replayed]:
        return read_replayed(self.first.trace), read_replayed(self.second.trace)

    @cached_property
    def partner(self) -> Array:
        """For each of the first's rows the second's, or NONE. Indexing by NONE gives NONE."""
        partner = np.full(len(self.first.calls) + 1, NONE, np.int32)
        partner[self.rows] = self.other_rows
        return partner

    def columns(self, name: str, places: Array | slice = slice(None)) -> tuple[Array, Array]:
        """A field of the paired calls, or of those at some places."""
        rows, other_rows = self.rows[places], self.other_rows[places]
        return self.first.calls.at(name, rows), self.second.calls.at(name, other_rows)

    def places(self, test: Callable[[Operation], object]) -> Array:
        """Those of the pairs whose first call's operation passes the test."""
        return np.flatnonzero(self.first.calls.where(test)[self.rows])

    def report(
        self,
        kind: Kind,
        row: int,
        message: str,
        topic: str = "",
        node: int = 0,
        other_node: int = 0,
    ) -> Divergence:
        """Adds a divergence at one of the first's rows."""
        run, calls, other = self.first, self.first.calls, int(self.partner[row])
        node = int(node or calls.at("node", row))
        graph = calls.at("graph", row) or (run.nodes.graph[node] if node else 0)
        divergence = Divergence(
            kind,
            calls.value("number", row),
            message,
            topic or message,
            self.second.calls.value("number", other) if other >= 0 else None,
            run.trace.source(row),
            int(graph),
            calls.value("executable", row),
            node,
            int(other_node),
        )
        self.diff.divergences.append(divergence)
        return divergence
