"""Two runs with their calls lined up."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np

from graphreel.analysis.diff.divergence import Diff, Divergence, Kind
from graphreel.format.array_types import Array, CallRows, Indices
from graphreel.format.records import Frame
from graphreel.format.replayed import Replayed, read_replayed
from graphreel.model.arrays import NONE
from graphreel.model.run import Run, recorded_release
from graphreel.spec import Operation


def _sides(first: Run, second: Run) -> tuple[str, str]:
    if first.vendor != second.vendor:
        return first.vendor.upper(), second.vendor.upper()
    releases = recorded_release(first), recorded_release(second)
    if releases[0] != releases[1] and first.trace.header.origin and second.trace.header.origin:
        return releases
    are_replays = [run.trace.header.origin is not None for run in (first, second)]
    if are_replays[0] == are_replays[1]:
        return "the first", "the second"
    one, other = ("the replay" if each else "the recording" for each in are_replays)
    return one, other


@dataclass(eq=False)
class AlignedRuns:
    first: Run
    second: Run
    rows: CallRows
    """The calls of the first run that have a partner in the second, in order."""
    other_rows: CallRows
    same_ids: bool
    """Whether handles and addresses agree, as they do between a trace and its replays."""
    diff: Diff = field(init=False)

    def __post_init__(self) -> None:
        self.diff = Diff(sides=_sides(self.first, self.second))

    @cached_property
    def replay_records(self) -> tuple[Replayed, Replayed]:
        return read_replayed(self.first.trace), read_replayed(self.second.trace)

    @cached_property
    def partner(self) -> CallRows:
        """For each row of the first run, the row in the second, or NONE. NONE gives NONE."""
        partner = np.full(len(self.first.calls) + 1, NONE, np.int32)
        partner[self.rows] = self.other_rows
        return partner

    def columns(self, name: str, indices: Indices | slice = slice(None)) -> tuple[Array, Array]:
        """A field of the paired calls, or of the pairs at some indices."""
        rows, other_rows = self.rows[indices], self.other_rows[indices]
        return self.first.calls.at(name, rows), self.second.calls.at(name, other_rows)

    def indices_where(self, test: Callable[[Operation], object]) -> Indices:
        """The pairs whose call in the first run has an operation that passes the test."""
        return np.flatnonzero(self.first.calls.where(test)[self.rows])

    def report_each(
        self,
        kind: Kind,
        rows: CallRows,
        messages: Iterable[str],
        topics: Iterable[str],
        node: int = 0,
    ) -> None:
        """Adds a divergence at each of these rows of the first. There can be one for every call."""
        if not len(rows):
            return
        run, calls, others = self.first, self.first.calls, self.partner[rows]
        nodes = np.full(len(rows), node) if node else calls.at("node", rows)
        graphs = calls.at("graph", rows)
        if nodes.any():
            graphs = np.where(graphs != 0, graphs, run.nodes.graph[nodes])
        other_calls = np.full(len(rows), None)
        other_calls[others >= 0] = self.second.calls.at("number", others[others >= 0])
        self.diff.divergences += map(
            partial(Divergence, kind),
            calls.at("number", rows).tolist(),
            messages,
            topics,
            other_calls.tolist(),
            map(self._source, calls.at("stack", rows).tolist()),
            graphs.tolist(),
            calls.at("executable", rows).tolist(),
            nodes.tolist(),
        )

    @cached_property
    def _source(self) -> Callable[[int], Frame | None]:
        return cache(self.first.trace.source_of)

    def report(
        self,
        kind: Kind,
        row: int,
        message: str,
        topic: str = "",
        node: int = 0,
        other_node: int = 0,
    ) -> Divergence:
        self.report_each(kind, np.array([row]), [message], [topic or message], node)
        divergence = self.diff.divergences[-1]
        divergence.other_node = int(other_node)
        return divergence
