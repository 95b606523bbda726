"""Names the ranks that differ from the rest, with two traces in memory at most."""

from dataclasses import dataclass

from graphreel.analysis.diff.divergence import Kind
from graphreel.analysis.findings import Evidence, cite
from graphreel.analysis.jobs.first_difference import first_difference
from graphreel.analysis.jobs.folder import (
    Job,
    JobProblem,
    JobProcess,
    Progress,
    each_process,
    processes_text,
    ranks_of,
)
from graphreel.analysis.jobs.graph_hashes import graph_hashes
from graphreel.errors import GraphreelError
from graphreel.format.reader import read_trace
from graphreel.format.records import Frame
from graphreel.model.run import Run
from graphreel.text import counted, shortened


@dataclass(frozen=True)
class RankDivergence:
    """Where some processes, all alike, first differ from the rest."""

    kind: Kind
    message: str
    members: tuple[JobProcess, ...]
    call: int | None
    """The number in the first of their traces, unless they only lack something."""
    source: Frame | None
    evidence: tuple[Evidence, ...]
    """Their call and the others', each with its process as its role."""

    @property
    def ranks(self) -> list[int]:
        return ranks_of(self.members)


@dataclass(frozen=True)
class JobDiff:
    divergences: list[RankDivergence]
    usual: list[JobProcess]
    """The largest group of processes that are alike, which the others are compared with."""
    notes: list[str]
    problems: list[JobProblem]


def _load(member: JobProcess) -> Run:
    trace = read_trace(member.path)
    if trace.header.stopped:
        raise GraphreelError(trace.header.stopped)
    return Run(trace)


def _participants(job: Job) -> tuple[list[JobProcess], list[JobProcess]]:
    """The processes to compare, and the helpers. A rank that made no graph is no helper."""
    makers = {each.rank for each in job.members if each.header.totals.graphs}

    def is_helper(member: JobProcess) -> bool:
        return not member.header.totals.graphs and (member.rank is None or member.rank in makers)

    members = [each for each in job.members if not each.header.stopped]
    return [each for each in members if not is_helper(each)], list(filter(is_helper, members))


def _divergence(usual: Run, usual_label: str, members: list[JobProcess]) -> RankDivergence | None:
    odd = _load(members[0])
    if not (difference := first_difference(usual, odd)):
        return None
    sides = (odd, members[0].label, difference.odd_row), (usual, usual_label, difference.usual_row)
    evidence = tuple(cite(run.trace, label, row) for run, label, row in sides if row is not None)
    who = processes_text(members) if len(members) == 1 else f"each of {processes_text(members)}"
    call = None if difference.odd_row is None else evidence[0].call
    message = f"{who} {difference.text}"
    return RankDivergence(difference.kind, message, (*members,), call, evidence[0].source, evidence)


def diff_job(job: Job, progress: Progress | None = None) -> JobDiff:
    problems, (members, helpers) = list(job.problems), _participants(job)
    groups: dict[object, list[JobProcess]] = {}
    for member, digests in each_process(
        members, lambda each: graph_hashes(_load(each)).digests(), problems, progress
    ):
        groups.setdefault(digests, []).append(member)
    if (count := sum(map(len, groups.values()))) < 2:
        raise GraphreelError(
            f"{job.folder} has {counted(count, 'process')} to compare, and at least two are needed",
            "\n".join(shortened([problem.message for problem in problems], 5)),
        )
    usual, *others = sorted(groups.values(), key=len, reverse=True)
    notes = (
        [f"not compared, since they created no graph: {processes_text(helpers)}"] if helpers else []
    )
    if 2 * len(usual) <= count:
        notes.append(f"there is no majority, so 'the others' stands for {processes_text(usual)}")
    reference, by_first = _load(usual[0]), {group[0].path: group for group in others}
    explained = each_process(
        [group[0] for group in others],
        lambda first: _divergence(reference, usual[0].label, by_first[first.path]),
        problems,
        progress,
    )
    return JobDiff([each for _, each in explained if each], usual, notes, problems)
