"""graphreel from Python. The commands call these functions too.

Each imports what it needs when it is called, so that checking never waits for pandas.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from graphreel.analysis.jobs.folder import Progress, read_job
from graphreel.format.reader import read_trace
from graphreel.format.trace import Trace
from graphreel.model.run import Run
from graphreel.opened import OpenJob, OpenTrace
from graphreel.spec import Vendor

if TYPE_CHECKING:
    from graphreel.analysis.diff.divergence import Diff
    from graphreel.analysis.jobs.comparing import JobDiff
    from graphreel.gate.judging import Checked, FailOn
    from graphreel.replay.replaying import Replay

PathLike: TypeAlias = str | os.PathLike[str]
TraceLike: TypeAlias = PathLike | OpenTrace | Trace


def _path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))


def open(trace: TraceLike) -> OpenTrace:
    """Opens a trace or a journal. A replay's `trace` will do too."""
    if isinstance(trace, OpenTrace):
        return trace
    return OpenTrace(Run(trace if isinstance(trace, Trace) else read_trace(_path(trace))))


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
    progress: Progress | None = None,
) -> "Checked":
    """The findings of a trace or of a job's folder, and whether they pass the gate."""
    from graphreel.gate.judging import judge_job, judge_run, make_gate

    gate = make_gate(fail_on, ignore, baseline, max_instantiations, no_refused_updates, portable_to)
    if isinstance(trace, OpenJob):
        return judge_job(trace.job, gate, progress)
    if not isinstance(trace, OpenTrace | Trace) and os.path.isdir(_path(trace)):
        return judge_job(open_job(trace).job, gate, progress)
    return judge_run(open(trace).run, gate)


def diff(trace: TraceLike, other: TraceLike) -> "Diff":
    """Where two traces part: a recording and its replay, two replays, or two runs."""
    from graphreel.analysis.diff.comparing import diff_runs

    return diff_runs(open(trace).run, open(other).run)


def diff_ranks(folder: PathLike | OpenJob, progress: Progress | None = None) -> "JobDiff":
    """The processes of a job that differ from the rest."""
    from graphreel.analysis.jobs.comparing import diff_job

    return diff_job(open_job(folder).job, progress)


def replay_trace(
    trace: TraceLike,
    on: Vendor | None = None,
    *,
    device: int | str | None = None,
    driver: PathLike | None = None,
    kernels: Iterable[PathLike] = (),
    values: bool = False,
    memory: bool = True,
    relocate: bool = False,
    timeout: float = 30.0,
    progress: Progress | None = None,
) -> "Replay":
    """Makes the calls again in a worker process. `device` is a GPU's number, or "soft"."""
    from graphreel.errors import GraphreelError
    from graphreel.replay import replaying
    from graphreel.spec import VENDORS

    if on is not None and on not in VENDORS:
        raise GraphreelError(f"cannot replay on {on!r}", "Choose 'cuda' or 'hip'.")
    recorded = open(trace).run.trace

    def at_row(row: int) -> None:
        if progress:
            progress(max(row, 0), len(recorded.calls))

    library, own = None if driver is None else _path(driver), tuple(map(_path, kernels))
    if not (values or own):
        return replaying.replay_trace(
            recorded, on, device, library, memory, relocate, timeout, progress=at_row
        )
    if not memory:
        raise GraphreelError("values and kernels need the trace's memory, which was left out")
    from graphreel.replay.stepping.attaching import replay_with_values
    from graphreel.replay.stepping.running import Where

    return replay_with_values(recorded, own, Where(on, device, library, timeout), relocate, at_row)
