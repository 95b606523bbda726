"""What `graphreel.open` and `graphreel.open_job` return."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from graphreel.analysis.jobs.folder import Job, Member, Problem, each_member
from graphreel.errors import GraphreelError
from graphreel.format.reader import read_trace
from graphreel.format.records import Frame, Header
from graphreel.model.run import Run
from graphreel.text import counted, plain

if TYPE_CHECKING:
    from pandas import DataFrame


def _build(name: str, run: Run) -> "DataFrame":
    from graphreel.analysis.tables import TABLES

    return TABLES[name](run)


class _Tables(ABC):
    """Each table is built on first use, and kept."""

    @abstractmethod
    def _table(self, name: str) -> "DataFrame": ...

    @cached_property
    def calls(self) -> "DataFrame":
        """Every call, in order of entry. Its key is `call`."""
        return self._table("calls")

    @cached_property
    def nodes(self) -> "DataFrame":
        """Every node of every graph, as it was made. Its key is `node`."""
        return self._table("nodes")

    @cached_property
    def edges(self) -> "DataFrame":
        """The node `target` waits for the node `source`."""
        return self._table("edges")

    @cached_property
    def allocations(self) -> "DataFrame":
        """The driver's allocations, and PyTorch's blocks inside them. Its key is `call`."""
        return self._table("allocations")

    @cached_property
    def launches(self) -> "DataFrame":
        """Launches of executable graphs. Its key is `call`."""
        return self._table("launches")

    @cached_property
    def updates(self) -> "DataFrame":
        """The calls that tried to change an executable graph. Its key is `call`."""
        return self._table("updates")

    @cached_property
    def ranges(self) -> "DataFrame":
        """NVTX and ROCTX ranges, and tests. Its key is `call`, the one that began it."""
        return self._table("ranges")


class OpenTrace(_Tables):
    def __init__(self, run: Run) -> None:
        self.run = run
        """The model, which has any graph or executable at any call."""
        self.header: Header = run.trace.header
        self.path: Path | None = run.trace.path

    def __repr__(self) -> str:
        totals = self.header.totals
        counts = (totals.calls, "call"), (totals.graphs, "graph"), (totals.launches, "launch")
        return plain(f"<{self.path or 'trace'}: {', '.join(counted(*each) for each in counts)}>")

    def _table(self, name: str) -> "DataFrame":
        return _build(name, self.run)

    def stack(self, call: int) -> list[Frame]:
        """The frames of the call with this number, innermost first."""
        if (row := self.run.calls.row_of(call)) is None:
            raise GraphreelError(f"the trace has no call {call}")
        return self.run.trace.stack(row)


class OpenJob(_Tables):
    """Its tables are those of all the processes, with `rank` and `trace` in front."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.members: list[Member] = job.members
        self.problems: list[Problem] = list(job.problems)
        """Ranks that are damaged or missing. Building a table can find more."""

    def __repr__(self) -> str:
        counts = counted(len(self.members), "process"), counted(len(self.problems), "problem")
        return plain(f"<{self.job.folder}: {', '.join(counts)}>")

    def _table(self, name: str) -> "DataFrame":
        from graphreel.analysis.tables.stacking import stacked

        def build(member: Member) -> "DataFrame":
            return _build(name, Run(read_trace(member.path)))

        damaged: list[Problem] = []
        parts = list(each_member(self.members, build, damaged))
        self.problems += [each for each in damaged if each not in self.problems]
        if not parts:
            raise GraphreelError(damaged[0].message)
        return stacked(parts)
