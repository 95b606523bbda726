"""What `compare` found, as text and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from graphreel.analysis.compare.results import Comparison, Coverage, JobComparison, Outcome
from graphreel.analysis.findings import Finding
from graphreel.report.findings import finding_json, finding_lines
from graphreel.text import counted

_VERDICTS: dict[Outcome, str] = {
    "same": "the runs agree",
    "rounding": "the runs agree, apart from rounding",
    "differs": "the runs differ",
    "inconclusive": "no verdict on the graphs: the runs differ, but that may have another reason",
}
_PROCESSES_SHOWN = 8


def _coverage_text(coverage: Coverage) -> str:
    # Rounded down, so that 100% means all.
    share = 100 * coverage.compared_work // max(coverage.work, 1)
    text = f"{share}% of {coverage.name} ({coverage.compared_work:,} of {coverage.work:,}"
    if coverage.launches:
        text += f", in {coverage.compared_launches:,} of {counted(coverage.launches, 'launch')}"
    return f"{text})"


def _verdict(comparison: Comparison) -> str:
    if comparison.problem:
        return f"no verdict: the runs agree as far as they were compared, but {comparison.problem}"
    return _VERDICTS[comparison.outcome]


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    for finding in comparison.findings:
        yield from finding_lines(finding)
        yield ""
    yield _verdict(comparison)
    shares = map(_coverage_text, (comparison.reference, comparison.trace))
    yield f"kernels and copies compared: {', '.join(shares)}"
    if comparison.unchecked:
        yield "limits:"
        yield from (f"  - {line}" for line in comparison.unchecked)


def _first_finding(comparison: Comparison) -> Finding | None:
    return next((each for each in comparison.findings if each.severity != "note"), None)


def _job_lines(job: JobComparison) -> Iterator[str]:
    first, *others = job.processes
    if finding := _first_finding(first.comparison):
        when = f", at launch {finding.launch:,}" if finding.launch else ""
        yield f"{first.label} is the first that differs{when}:"
    else:
        yield f"{first.label}:"
    yield from comparison_lines(first.comparison)
    if others or job.problems:
        yield ""
    for process in others[:_PROCESSES_SHOWN]:
        finding = _first_finding(process.comparison)
        verdict = finding.headline if finding else _verdict(process.comparison)
        yield f"{process.label}: {verdict}"
    if rest := others[_PROCESSES_SHOWN:]:
        differing = sum(bool(_first_finding(each.comparison)) for each in rest)
        yield f"{counted(len(rest), 'more process')}, of which {differing:,} differ"
    yield from (f"not compared: {problem}" for problem in job.problems)
    if job.problems and job.outcome == "inconclusive":
        yield "no verdict on the job, since a part of it was not compared"


def _comparison_json(comparison: Comparison) -> dict[str, Any]:
    return {**asdict(comparison), "findings": list(map(finding_json, comparison.findings))}


def _job_json(job: JobComparison) -> dict[str, Any]:
    """`findings` has those of all processes, the first to differ first."""
    processes = [
        {"label": each.label, "rank": each.rank, **_comparison_json(each.comparison)}
        for each in job.processes
    ]
    findings = [{**one, "rank": each["rank"]} for each in processes for one in each["findings"]]
    return {
        "outcome": job.outcome,
        "findings": findings,
        "processes": processes,
        "problems": job.problems,
    }


def result_lines(result: Comparison | JobComparison) -> Iterator[str]:
    return comparison_lines(result) if isinstance(result, Comparison) else _job_lines(result)


def result_json(result: Comparison | JobComparison) -> dict[str, Any]:
    return _comparison_json(result) if isinstance(result, Comparison) else _job_json(result)
