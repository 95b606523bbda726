"""Keeps a part of a trace, with everything that it depends on."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.runner import check_run
from graphreel.analysis.findings import SEVERITIES, Finding
from graphreel.analysis.trimming.closure import closure
from graphreel.analysis.trimming.subset import with_calls
from graphreel.format.array_types import (
    CallRows,
)
from graphreel.format.trace import Trace
from graphreel.model.arrays import find_sorted
from graphreel.model.run import Run
from graphreel.text import counted


def trim_to_rows(run: Run, rows: CallRows) -> Trace:
    if len(rows) < len(run.calls):
        rows = closure(run, rows)
    if not (missing := len(run.calls) - len(rows)):
        return run.trace
    note = f"{counted(missing, 'call')} that `trim` left out"
    return with_calls(run.trace, run.calls.take(rows), note)


def is_same_finding(finding: Finding, other: Finding) -> bool:
    """An error must cite the same lines. Milder findings often count, so their lines vary."""
    lines = [[(line.role, line.source) for line in each.evidence] for each in (finding, other)]
    is_as_bad = SEVERITIES.index(other.severity) <= SEVERITIES.index(finding.severity)
    is_same = (finding.code, finding.call) == (other.code, other.call) and is_as_bad
    return is_same and (finding.severity != "error" or lines[0] == lines[1])


def finding_rows(run: Run, finding: Finding) -> Iterator[CallRows]:
    """Ever more calls, since a finding such as a count can depend on more than it cites."""
    numbers = run.calls["number"]
    cited = find_sorted(numbers, np.array(sorted(finding.calls), np.int64))
    if len(cited := cited[cited >= 0]):
        yield cited
        yield np.append(cited, run.launches.row[run.launches.row > cited[-1]][:1])
        yield np.append(cited, len(numbers) - 1)
        alike = np.flatnonzero(np.isin(run.calls["stack"], run.calls["stack"][cited]))
        for most in 64, 4096:
            yield np.append(cited, alike[alike >= cited[0]][:most])
        yield alike
        yield np.arange(cited[-1] + 1)


def trim_to_finding(run: Run, finding: Finding) -> Trace:
    for rows in finding_rows(run, finding):
        trimmed = trim_to_rows(run, rows)
        if any(is_same_finding(finding, each) for each in check_run(Run(trimmed)).findings):
            return trimmed
    return run.trace
