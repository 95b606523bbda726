"""Findings as Markdown for a bug report. It names no host, folder or command line."""

import re
from collections.abc import Iterable, Iterator, Sequence

from graphreel.analysis.findings import CheckReport, Finding
from graphreel.analysis.jobs.folder import processes_text
from graphreel.analysis.jobs.job_check import SharedFinding
from graphreel.format.endings import ending_text
from graphreel.format.records import Header
from graphreel.format.scrubbing import without_paths
from graphreel.report.findings import finding_lines, summary
from graphreel.spec.environment import RUNTIME_VARIABLES
from graphreel.text import plain


def _fenced(lines: Iterable[str]) -> Iterator[str]:
    """All text from a trace stands in a fence, where no markup, link or mention has any effect."""
    texts = [plain(line) for line in lines]
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", "\n".join(texts)))])
    yield from ("", f"{fence}text", *texts, fence, "")


def _facts(headers: Sequence[Header]) -> Iterator[str]:
    facts = {
        "GPU": (device.name for each in headers for device in each.devices),
        "runtime": (runtime.release for each in headers for runtime in each.runtimes),
        "Python": (each.python for each in headers),
        "graphreel": (each.recorder for each in headers),
        "variables": (
            f"{name}={without_paths(value)}"
            for each in headers
            for name, value in each.environment.items()
            if name in RUNTIME_VARIABLES
        ),
        "ended": (without_paths(each.stopped) or ending_text(each.ending) for each in headers),
    }
    for label, values in facts.items():
        if text := ", ".join(dict.fromkeys(filter(None, values))):
            yield f"{label:<10} {text}"


def _finding(finding: Finding) -> Iterator[str]:
    yield f"### {finding.severity.capitalize()}: {finding.code}"
    where = (
        [f"  in {processes_text(finding.members)}"] if isinstance(finding, SharedFinding) else []
    )
    yield from _fenced([*finding_lines(finding), *where])


def markdown_text(
    report: CheckReport, headers: Sequence[Header], problems: Sequence[str] = ()
) -> str:
    lines = [f"## graphreel: {summary(report)}", *_fenced(_facts(headers))]
    for finding in report.findings:
        lines += _finding(finding)
    lines += ["### Not checked", *_fenced(map(without_paths, (*problems, *report.unchecked)))]
    return "\n".join(lines)
