"""Checks every process of a job, and folds the findings that they share."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from graphreel.analysis.checks.runner import check_run
from graphreel.analysis.findings import SEVERITIES, CheckReport, Finding
from graphreel.analysis.jobs.folder import (
    Job,
    JobProblem,
    JobProcess,
    Progress,
    each_process,
    early_stop_problem,
    processes_text,
    ranks_of,
)
from graphreel.format.reader import read_trace
from graphreel.model.run import Run


@dataclass(frozen=True)
class SharedFinding(Finding):
    """A finding as the first of its processes had it."""

    members: tuple[JobProcess, ...] = ()

    @property
    def ranks(self) -> list[int]:
        return ranks_of(self.members)


@dataclass(frozen=True)
class JobReport(CheckReport):
    """Its findings are `SharedFinding`s, and its counts are sums."""

    members: list[JobProcess]
    """Those that were checked."""
    problems: list[JobProblem]


def _grouping_key(finding: Finding) -> object:
    """Ranks share their lines, but not their addresses, call numbers or directories."""
    cause = finding.source
    return finding.code, finding.severity, (cause.place, cause.function) if cause else None


def with_process_names(lines: Mapping[str, list[JobProcess]], everyone: int) -> list[str]:
    """Each line, with whom it holds for unless that is everyone."""
    return [
        line if len(members) == everyone else f"{line} ({processes_text(members)})"
        for line, members in lines.items()
    ]


def check_job(
    job: Job, check: Callable[[Run], CheckReport] = check_run, progress: Progress | None = None
) -> JobReport:
    problems = list(job.problems)

    def check_one(member: JobProcess) -> CheckReport:
        trace = read_trace(member.path)
        report = check(Run(trace))
        # Damage in the middle of a file does not show in its header.
        if trace.header.stopped and not member.header.stopped:
            problems.append(early_stop_problem(replace(member, header=trace.header)))
        return report

    found: dict[object, tuple[Finding, list[JobProcess]]] = {}
    unchecked: dict[str, list[JobProcess]] = defaultdict(list)
    past_limits: dict[str, None] = {}
    members, calls, launches = [], 0, 0
    for member, report in each_process(job.members, check_one, problems, progress):
        members.append(member)
        calls, launches = calls + report.calls, launches + report.launches
        past_limits |= dict.fromkeys(report.past_limits)
        seen = Counter[object]()
        for finding in report.findings:
            seen[key := _grouping_key(finding)] += 1
            found.setdefault((key, seen[key]), (finding, []))[1].append(member)
        for line in report.unchecked:
            unchecked[line].append(member)
    shared: list[Finding] = [
        SharedFinding(**vars(first), members=tuple(own)) for first, own in found.values()
    ]
    shared.sort(key=lambda each: SEVERITIES.index(each.severity))
    lines = with_process_names(unchecked, len(members))
    return JobReport(
        shared, lines, calls, launches, members, problems, past_limits=list(past_limits)
    )
