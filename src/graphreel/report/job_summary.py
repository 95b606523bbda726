"""What a folder of traces holds, at a glance."""

from collections.abc import Iterator
from typing import Any

from msgspec import structs

from graphreel.analysis.jobs.folder import Job, JobProblem, JobProcess, processes_text
from graphreel.format.endings import ending_text
from graphreel.format.records import Totals
from graphreel.report.summary import TraceSummary, summary_json
from graphreel.text import counted

_COLUMNS = "process", "calls", "graphs", "launches", "updates", "refused", "ended"


def _totals(job: Job) -> dict[str, int]:
    each = [structs.asdict(member.header.totals) for member in job.members]
    totals = {name: sum(one[name] for one in each) for name in Totals.__struct_fields__}
    return totals | {"duration": max(one["duration"] for one in each)}


def _row(members: list[JobProcess]) -> tuple[str, ...]:
    header, totals = members[0].header, members[0].header.totals
    fewest, most = (pick(each.header.totals.calls for each in members) for pick in (min, max))
    counts = totals.graphs, totals.launches, totals.updates, totals.refused_updates
    return (
        processes_text(members),
        f"{fewest:,}-{most:,}" if most > fewest else f"{most:,}",
        *(f"{count:,}" for count in counts),
        header.stopped or ending_text(header.ending),
    )


def job_lines(job: Job) -> Iterator[str]:
    """Processes that are alike share a row."""
    headers = [member.header for member in job.members]
    hosts = {each.host for each in headers}
    runtimes = sorted({runtime.release for each in headers for runtime in each.runtimes})
    devices = sorted({device.name for each in headers for device in each.devices})
    where = f"{counted(len(headers), 'process')} on {counted(len(hosts), 'host')}"
    yield "; ".join(filter(None, [where, ", ".join(runtimes), ", ".join(devices)]))
    alike: dict[object, list[JobProcess]] = {}
    for member in job.members:
        alike.setdefault(_row([member])[2:], []).append(member)
    rows = [_COLUMNS, *map(_row, alike.values())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for label, *counts, ending in rows:
        yield "  ".join([label.ljust(widths[0]), *map(str.rjust, counts, widths[1:]), ending])
    yield from (f"{problem.kind}: {problem.message}" for problem in job.problems)


def problem_json(problem: JobProblem) -> dict[str, Any]:
    name = problem.path.name if problem.path else None
    return {"kind": problem.kind, "message": problem.message, "ranks": problem.ranks, "trace": name}


def job_json(job: Job) -> dict[str, Any]:
    """The counts are sums."""
    processes = [
        {"trace": each.path.name, "rank": each.rank}
        | summary_json(TraceSummary(each.header, each.path.stat().st_size, []))
        for each in job.members
    ]
    return {
        "vendor": job.members[0].header.vendor,
        **_totals(job),
        "complete": not job.problems and all(each.header.complete for each in job.members),
        "processes": processes,
        "problems": list(map(problem_json, job.problems)),
    }
