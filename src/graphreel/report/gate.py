"""The gate's results as text and as JSON."""

from collections.abc import Iterator
from typing import Any

from graphreel.analysis.findings import Finding
from graphreel.analysis.gate.rules import Checked, CheckedJob
from graphreel.analysis.jobs.folder import processes_text
from graphreel.analysis.jobs.job_check import SharedFinding
from graphreel.report.findings import finding_json, finding_lines, report_json, summary
from graphreel.report.job_summary import problem_json
from graphreel.text import counted


def _finding_lines(finding: Finding) -> Iterator[str]:
    headline, *rest = finding_lines(finding)
    yield headline
    if isinstance(finding, SharedFinding):
        first, *others = finding.members
        whose = f"the calls are those of {first.path.name}" if others else first.path.name
        yield f"  in {processes_text(finding.members)}: {whose}"
    yield from rest


def checked_lines(checked: Checked) -> Iterator[str]:
    for finding in checked.findings:
        yield from _finding_lines(finding)
        yield ""
    line = summary(checked)
    if isinstance(checked, CheckedJob):
        yield from (f"{problem.kind}: {problem.message}" for problem in checked.problems)
        line += f" of {counted(len(checked.members), 'process')}"
    if checked.accepted:
        line += f"; {len(checked.accepted):,} ignored or in the baseline"
    yield line
    yield "not checked:"
    yield from (f"  - {line}" for line in checked.unchecked)


def _finding_json(finding: Finding) -> dict[str, Any]:
    if not isinstance(finding, SharedFinding):
        return finding_json(finding)
    traces = [each.path.name for each in finding.members]
    return {**finding_json(finding), "ranks": finding.ranks, "traces": traces}


def checked_json(checked: Checked) -> dict[str, Any]:
    result = report_json(checked) | {
        "findings": list(map(_finding_json, checked.findings)),
        "accepted": list(map(_finding_json, checked.accepted)),
        "inconclusive": checked.inconclusive,
        "passed": checked.passed,
    }
    if isinstance(checked, CheckedJob):
        result["processes"] = len(checked.members)
        result["problems"] = list(map(problem_json, checked.problems))
    return result
