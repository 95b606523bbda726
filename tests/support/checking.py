"""Checks traces, and reads what the example programs say of their own cases."""

import re
from typing import NamedTuple

from graphreel.analysis.checks.runner import check_run
from graphreel.format.reader import read_trace
from graphreel.model.run import Run
from graphreel.report.findings import finding_lines

MARKED_PROGRAMS = "more_faults.cu", "more_torch_faults.py", "cupy_faults.py"
_CASE = re.compile(
    r"(?:^\s*CASE\((\w+)\) \{|^@case\ndef (\w+)\(\):)(?:  (?://|#) (\w+) (\S+))?", re.M
)


class Case(NamedTuple):
    name: str
    verdict: tuple[str, str] | None
    """The severity and code of its first finding."""
    lines: set[int]


def cases_in(source):
    text = source.read_text()
    found = list(_CASE.finditer(text))
    for case, stop in zip(found, [*(each.start() for each in found[1:]), len(text)], strict=True):
        marks = re.compile(r"(//|#) culprit$", re.M).finditer(text, case.start(), stop)
        lines = {text.count("\n", 0, mark.start()) + 1 for mark in marks}
        yield Case(case[1] or case[2], case.group(3, 4) if case[3] else None, lines)


def report_of(path):
    return check_run(Run(read_trace(path)))


def verdicts(report):
    return [(finding.severity, finding.code) for finding in report.findings]


def problems(report):
    return [each for each in verdicts(report) if each[0] != "note"]


def lines_shown(finding):
    frames = (frame for line in finding.evidence for frame in (line.source, *line.callers))
    return {frame.line for frame in frames if frame}


def assert_as_listed(report, row):
    """`row` is from tests/tables/findings.tsv."""
    found = " ".join(f"{severity}[{code}]" for severity, code in problems(report))
    assert (found or "-") == row["findings"], report.findings
    if found:
        first, lines = report.findings[0], list(map(int, row["lines, the cause first"].split()))
        assert first.source.line == lines[0] and set(lines) <= lines_shown(first), first
        assert row["text"] == "-" or row["text"] in "\n".join(finding_lines(first)), first


def assert_as_marked(report, case):
    """One mistake gives one error or warning, with every marked line."""
    expected = [case.verdict] if case.verdict else []
    assert problems(report) == [each for each in expected if each[0] != "note"], report.findings
    if case.verdict:
        assert verdicts(report)[0] == case.verdict
        assert case.lines <= lines_shown(report.findings[0]), report.findings[0]
