"""graphreel from Python. The commands call these functions too.

Each imports what it needs when it is called, so that checking never waits for pandas.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from graphreel.analysis.jobs.folder import (
    Job,
    JobProblem,
    JobProcess,
    Progress,
    each_process,
    read_job,
    read_whole_run,
)
from graphreel.errors import GraphreelError
from graphreel.format.reader import read_trace
from graphreel.format.records import Frame, Header
from graphreel.format.trace import Trace
from graphreel.model.run import Run
from graphreel.spec import VENDORS, Vendor
from graphreel.text import counted, plain

if TYPE_CHECKING:
    from pandas import DataFrame

    from graphreel.analysis.compare.results import Comparison, JobComparison
    from graphreel.analysis.diff.divergence import Diff
    from graphreel.analysis.gate.rules import Checked, FailOn
    from graphreel.analysis.jobs.rank_diff import JobDiff
    from graphreel.analysis.profile.results import Profile, ProfileChange
    from graphreel.format.array_types import Array
    from graphreel.replay.replaying import Replay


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

    def value(self, launch: int, node: int | tuple[int, int], argument: int | str) -> "Array":
        """What a node's argument pointed to after the node ran, in a trace from `bisect -o`.

        `launch` and `argument` count from 1, and `node` from 0, as in findings. `argument` can
        also be "output", "input", or the name of an argument or a tensor.
        """
        from graphreel.analysis.values.node_values import node_value

        return node_value(self.run, launch, node, argument)


class OpenJob(_Tables):
    """Its tables are those of all the processes, with `rank` and `trace` in front."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.members: list[JobProcess] = job.members
        self.problems: list[JobProblem] = list(job.problems)
        """Ranks that are damaged or missing. Building a table can find more."""

    def __repr__(self) -> str:
        counts = counted(len(self.members), "process"), counted(len(self.problems), "problem")
        return plain(f"<{self.job.folder}: {', '.join(counts)}>")

    def _table(self, name: str) -> "DataFrame":
        from graphreel.analysis.tables.job_tables import job_table

        def build(member: JobProcess) -> "DataFrame":
            return _build(name, Run(read_trace(member.path)))

        damaged: list[JobProblem] = []
        parts = list(each_process(self.members, build, damaged))
        self.problems += [each for each in damaged if each not in self.problems]
        if not parts:
            raise GraphreelError(damaged[0].message)
        return job_table(parts)


PathLike: TypeAlias = str | os.PathLike[str]
TraceLike: TypeAlias = PathLike | OpenTrace | Trace


def _path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))


def open(trace: TraceLike, *, version: str | None = None) -> OpenTrace:
    """Opens a trace or a journal. A replay's `trace` will do too.

    `version` is the release of HIP that predictions follow.
    """
    if isinstance(trace, OpenTrace):
        return trace if version is None else open(trace.run.trace, version=version)
    return OpenTrace(Run(trace if isinstance(trace, Trace) else read_trace(_path(trace)), version))


def open_job(folder: PathLike | OpenJob) -> OpenJob:
    """Opens a folder with a trace for each process."""
    return folder if isinstance(folder, OpenJob) else OpenJob(read_job(_path(folder)))


def check(
    trace: TraceLike | OpenJob,
    *,
    fail_on: "FailOn" = "error",
    ignore: str | Iterable[str] = (),
    baseline: PathLike | None = None,
    max_instantiations: int | None = None,
    no_refused_updates: bool = False,
    portable_to: Vendor | None = None,
    version: str | None = None,
    progress: Progress | None = None,
) -> "Checked":
    """The findings of a trace or of a job's folder, and whether they pass the gate.

    `version` is the release of HIP that predictions follow.
    """
    from graphreel.analysis.gate.rules import (
        apply_gate,
        apply_gate_to_file,
        apply_gate_to_job,
        make_gate,
    )

    gate = make_gate(
        fail_on, ignore, baseline, max_instantiations, no_refused_updates, portable_to, version
    )
    if isinstance(trace, OpenJob):
        return apply_gate_to_job(trace.job, gate, progress)
    if isinstance(trace, OpenTrace | Trace):
        return apply_gate(open(trace).run, gate)
    if os.path.isdir(_path(trace)):
        return apply_gate_to_job(open_job(trace).job, gate, progress)
    return apply_gate_to_file(_path(trace), gate, progress)


def diff(trace: TraceLike, other: TraceLike) -> "Diff":
    """Where two traces part: a recording and its replay, two replays, or two runs."""
    from graphreel.analysis.diff.runs import diff_runs

    return diff_runs(open(trace).run, open(other).run)


def compare(
    reference: TraceLike | OpenJob, trace: TraceLike | OpenJob, progress: Progress | None = None
) -> "Comparison | JobComparison":
    """Where the values of two runs part, and why. Both need `record --values`.

    `reference` is taken to be right. Two folders, or runs of several processes, are jobs.
    """
    from graphreel.analysis.compare.jobs import compare_processes
    from graphreel.analysis.compare.runs import compare_runs

    if isinstance(reference, OpenTrace | Trace) or isinstance(trace, OpenTrace | Trace):
        if isinstance(reference, OpenJob) or isinstance(trace, OpenJob):
            raise GraphreelError("a job cannot be compared with one trace")
        return compare_runs(open(reference).run, open(trace).run)
    return compare_processes(_whole_run(reference), _whole_run(trace), progress)


def _whole_run(run: PathLike | OpenJob) -> Job:
    if isinstance(run, OpenJob) or os.path.isdir(_path(run)):
        return open_job(run).job
    return read_whole_run(_path(run))


def diff_ranks(folder: PathLike | OpenJob, progress: Progress | None = None) -> "JobDiff":
    """The processes of a job that differ from the rest."""
    from graphreel.analysis.jobs.rank_diff import diff_job

    return diff_job(open_job(folder).job, progress)


def profile(trace: TraceLike) -> "Profile":
    """Where the graphs' time and memory go."""
    from graphreel.analysis.profile.run_profile import profile_run

    return open(trace).run.derived(profile_run)


def profile_change(trace: TraceLike, other: TraceLike) -> "ProfileChange":
    """The modules and kernels that are slower or faster in `other`. Both need `record --timing`."""
    from graphreel.analysis.profile.slowdown import gpu_time_changes

    return gpu_time_changes(open(trace).run, open(other).run)


def replay_trace(
    trace: TraceLike,
    on: Vendor | None = None,
    *,
    version: str | None = None,
    device: int | str | None = None,
    driver: PathLike | None = None,
    kernels: Iterable[PathLike] = (),
    values: bool = False,
    memory: bool = True,
    relocate: bool = False,
    timeout: float = 30.0,
    progress: Progress | None = None,
) -> "Replay":
    """Makes the calls again in a worker process. `device` is a GPU's number, or "soft".

    `version` picks one of the installed releases of HIP.
    """
    from graphreel.replay import replaying

    if on is not None and on not in VENDORS:
        raise GraphreelError(f"cannot replay on {on!r}", "Choose 'cuda' or 'hip'.")
    recorded = open(trace).run.trace

    def at_row(row: int) -> None:
        if progress:
            progress(max(row, 0), len(recorded.calls))

    library, own = None if driver is None else _path(driver), tuple(map(_path, kernels))
    if not (values or own):
        return replaying.replay_trace(
            recorded,
            on,
            device,
            library,
            memory,
            relocate,
            timeout,
            progress=at_row,
            version=version,
        )
    if not memory:
        raise GraphreelError("values and kernels need the trace's memory, which was left out")
    from graphreel.replay.stepping.replay_values import replay_with_values
    from graphreel.replay.stepping.run_steps import TargetOptions

    return replay_with_values(
        recorded, own, TargetOptions(on, device, library, timeout, version), relocate, at_row
    )
