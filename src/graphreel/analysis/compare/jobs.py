"""Compares two runs of a job, process by process."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial

from graphreel.analysis.compare.results import Comparison, JobComparison, Outcome, ProcessComparison
from graphreel.analysis.compare.runs import compare_runs
from graphreel.analysis.jobs.folder import Job, JobProcess, Progress
from graphreel.errors import GraphreelError
from graphreel.format.reader import read_trace
from graphreel.model.run import Run

_WORST_FIRST: tuple[Outcome, ...] = ("differs", "inconclusive", "rounding", "same")
_Key = tuple[int | None, int]
"""A rank, and which of the processes with that rank it is."""


def _does_work(member: JobProcess) -> bool:
    """A launcher may only count the GPUs."""
    calls = read_trace(member.path).calls
    return bool(calls.where(lambda op: op.verb == "run" and op.kind in ("kernel", "child")).any())


def _by_key(job: Job) -> dict[_Key, JobProcess]:
    """Processes without a rank of their own pair up in the order in which they were started."""
    members = [*filter(_does_work, job.members)] if job.members[1:] else job.members
    counts, found = defaultdict[int | None, int](int), {}
    for member in sorted(members, key=lambda each: (each.header.host, each.header.pid)):
        found[member.rank, counts[member.rank]] = member
        counts[member.rank] += 1
    return found


def _order(process: ProcessComparison) -> tuple[int, int, bool, int]:
    """A collective passes a difference on to the other ranks within the same launch."""
    comparison = process.comparison
    launch = comparison.findings[0].launch if comparison.findings else None
    is_passed_on = comparison.cause == "other-rank"
    return _WORST_FIRST.index(comparison.outcome), launch or 0, is_passed_on, process.rank or 0


def _problems(job: Job, members: dict[_Key, JobProcess], others: set[_Key]) -> Iterator[str]:
    yield from (f"in {job.folder}, {problem.message}" for problem in job.problems)
    alone = (member for key, member in members.items() if key not in others)
    yield from (f"{member.label} of {job.folder} is not in the other run" for member in alone)


def compare_jobs(
    reference: Job,
    job: Job,
    progress: Progress | None = None,
    run_again: Callable[[], Job] | None = None,
) -> JobComparison:
    ones, others = _by_key(reference), _by_key(job)
    if len(ones) == len(others) == 1:
        ones = dict(zip(others, ones.values(), strict=True))
    problems = [*_problems(reference, ones, {*others}), *_problems(job, others, {*ones})]
    keys, processes, errors = [key for key in others if key in ones], [], []
    again = cache(lambda: _by_key(run_again()) if run_again else {})

    def process_again(key: _Key) -> Run | None:
        return Run(read_trace(again()[key].path)) if key in again() else None

    for done, key in enumerate(keys):
        if progress:
            progress(done, len(keys))
        try:
            one, other = (Run(read_trace(members[key].path)) for members in (ones, others))
            comparison = compare_runs(one, other, partial(process_again, key))
        except GraphreelError as error:
            errors.append(error)
            problems.append(f"{others[key].label}: {error.message}")
        else:
            processes.append(ProcessComparison(others[key].label, key[0], comparison))
    if not processes:
        raise (
            errors[0]
            if errors
            else GraphreelError(
                f"no process of {job.folder} has a counterpart in {reference.folder}",
                "Compare two runs of one job, with the same ranks.",
            )
        )
    processes.sort(key=_order)
    outcome = processes[0].comparison.outcome
    return JobComparison(
        "inconclusive" if problems and outcome != "differs" else outcome, processes, problems
    )


def compare_processes(
    reference: Job,
    job: Job,
    progress: Progress | None = None,
    run_again: Callable[[], Job] | None = None,
) -> Comparison | JobComparison:
    """As `compare_jobs`, but a run with only one process that works is no job."""
    result = compare_jobs(reference, job, progress, run_again)
    return result if result.processes[1:] or result.problems else result.processes[0].comparison
