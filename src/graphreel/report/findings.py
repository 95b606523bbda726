"""Findings as a compiler would print them, and as JSON. The caller escapes control characters."""

from collections.abc import Iterator
from typing import Any

from graphreel.analysis.findings import SEVERITIES, CheckReport, Evidence, Finding
from graphreel.text import counted


def location_text(line: Evidence) -> str:
    """`serve.py:74 via 79, main.py:12`: the line, then its callers."""
    if line.source is None:
        return "(no stack)"
    frames = zip((line.source, *line.callers), line.callers, strict=False)
    callers = [
        str(frame.line) if frame.file == inner.file else frame.place for inner, frame in frames
    ]
    return line.source.place + (f" via {', '.join(callers)}" if callers else "")


def finding_lines(finding: Finding) -> Iterator[str]:
    yield finding.headline
    table = [(line.role, location_text(line), f"call {line.call:,}") for line in finding.evidence]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells, line in zip(table, finding.evidence, strict=True):
        padded = (cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        yield f"  {'  '.join(padded)}  {line.detail}".rstrip()
    if finding.help:
        yield f"  help: {finding.help}"


def summary(report: CheckReport) -> str:
    counts = [counted(count, each) for each in SEVERITIES if (count := report.count(each))]
    scope = f"{counted(report.calls, 'call')} and {counted(report.launches, 'graph launch')}"
    return f"{', '.join(counts) or 'no findings'} in {scope}"


def report_lines(report: CheckReport) -> Iterator[str]:
    for finding in report.findings:
        yield from finding_lines(finding)
        yield ""
    yield summary(report)
    yield "not checked:"
    yield from (f"  - {line}" for line in report.unchecked)


def finding_json(finding: Finding) -> dict[str, Any]:
    """Each caller that the text shows is an entry of its own, after the line that it led to."""
    evidence = [
        {
            "role": role,
            "call": line.call,
            "source": source,
            "detail": detail,
            "node": line.node or None,
        }
        for line in finding.evidence
        for role, source, detail in [
            (line.role, line.source, line.detail),
            *(("via", caller, "") for caller in line.callers),
        ]
    ]
    names = (
        "code",
        "severity",
        "message",
        "call",
        "source",
        "count",
        "help",
        "launch",
        "module",
        "op",
    )
    return {**{name: getattr(finding, name) for name in names}, "evidence": evidence}


def report_json(report: CheckReport) -> dict[str, Any]:
    return {
        "findings": [finding_json(finding) for finding in report.findings],
        "unchecked": report.unchecked,
        "calls": report.calls,
        "launches": report.launches,
    }
