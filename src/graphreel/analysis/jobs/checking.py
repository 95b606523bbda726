"""Checks every process of a job, and folds the findings that they share."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from graphreel.analysis.findings import SEVERITIES, Finding
from graphreel.analysis.jobs.folder import (
    Job,
    Member,
    Problem,
    Progress,
    each_member,
    members_text,
    ranks_of,
    stop_of,
)
from graphreel.analysis.report import Report, check_run
from graphreel.format.reader import read_trace
from graphreel.model.run import Run


@dataclass(frozen=True)
class SharedFinding(Finding):
    """A finding as the first of its processes had it."""

    members: tuple[Member, ...] = ()

    @property
    def ranks(self) -> list[int]:
        return ranks_of(self.members)


@dataclass(frozen=True)
class JobReport(Report):
    """Its findings are `SharedFinding`s, and its counts are sums."""

    members: list[Member]
    """Those that were checked."""
    problems: list[Problem]


def _sameness(finding: Finding) -> object:
    """Ranks share their lines, but not their addresses, call numbers or directories."""
    cause = finding.source
    return finding.code, finding.severity, (cause.place, cause.function) if cause else None


def attributed(lines: Mapping[str, list[Member]], everyone: int) -> list[str]:
    """Each line, with whom it holds for unless that is everyone."""
    return [
        line if len(members) == everyone else f"{line} ({members_text(members)})"
        for line, members in lines.items()
    ]


def check_job(
    job: Job, check: Callable[[Run], Report] = check_run, progress: Progress | None = None
) -> JobReport:
    problems = list(job.problems)

    def check_one(member: Member) -> Report:
        trace = read_trace(member.path)
        report = check(Run(trace))
        # Damage in the middle of a file does not show in its header.
        if trace.header.stopped and not member.header.stopped:
            problems.append(stop_of(replace(member, header=trace.header)))
        return report

    found: dict[object, tuple[Finding, list[Member]]] = {}
    unchecked: dict[str, list[Member]] = defaultdict(list)
    members, calls, launches = [], 0, 0
    for member, report in each_member(job.members, check_one, problems, progress):
        members.append(member)
        calls, launches = calls + report.calls, launches + report.launches
        seen = Counter[object]()
        for finding in report.findings:
            seen[key := _sameness(finding)] += 1
            found.setdefault((key, seen[key]), (finding, []))[1].append(member)
        for line in report.unchecked:
            unchecked[line].append(member)
    shared: list[Finding] = [
        SharedFinding(**vars(first), members=tuple(own)) for first, own in found.values()
    ]
    shared.sort(key=lambda each: SEVERITIES.index(each.severity))
    return JobReport(
        shared, attributed(unchecked, len(members)), calls, launches, members, problems
    )
