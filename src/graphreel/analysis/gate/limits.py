"""Limits on what a program may do. Going past one is an error like any other."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from graphreel.analysis.checks.portability import is_about
from graphreel.analysis.findings import SEVERITIES, Finding, cite, finding
from graphreel.analysis.updates.explanation import explain_update
from graphreel.errors import GraphreelError
from graphreel.format.array_types import (
    CallRows,
)
from graphreel.model.arrays import factorize, group_by
from graphreel.model.labels import handle_label
from graphreel.model.nodes import successful_rows
from graphreel.model.run import Run
from graphreel.spec import VENDORS, Vendor
from graphreel.spec.releases import named_rules
from graphreel.text import counted

LIMIT_CODES = "refused-update", "too-many-instantiations"

_LINES_SHOWN = 4


@dataclass(frozen=True)
class GateLimits:
    max_instantiations: int | None = None
    no_refused_updates: bool = False
    portable_to: Vendor | None = None
    version: str | None = None
    """The release of HIP that predictions follow."""

    def __post_init__(self) -> None:
        if self.version is not None:
            named_rules("hip", self.version)
        most = self.max_instantiations
        if most is not None and (type(most) is not int or most < 0):
            raise GraphreelError(f"max_instantiations is {most!r}, and not a count")
        if self.portable_to is not None and self.portable_to not in VENDORS:
            raise GraphreelError(f"portable_to is {self.portable_to!r}, and not 'cuda' or 'hip'")


def _by_line(run: Run, rows: CallRows) -> list[CallRows]:
    """The rows that have the same source line, whoever called that line."""
    first, stacks = factorize(run.calls["stack"][rows])
    numbers: dict[object, int] = {}
    lines = [numbers.setdefault(run.trace.source(row), len(numbers)) for row in rows[first]]
    return [rows[group] for group in group_by(rows, np.array(lines, np.int64)[stacks])]


def _instantiations(run: Run, most: int, since: int) -> Iterator[Finding]:
    rows = successful_rows(run.calls, "instantiate")
    if len(rows := rows[rows >= since]) <= most:
        return
    busiest = sorted(_by_line(run, rows), key=len, reverse=True)[:_LINES_SHOWN]
    yield finding(
        "too-many-instantiations",
        f"{counted(len(rows), 'instantiation')}, and the limit is {most:,}",
        [cite(run.trace, "instantiated", own[0], counted(len(own), "time")) for own in busiest],
        "keep each executable graph, and update it where only parameters change",
    )


def _refusals(run: Run, since: int) -> Iterator[Finding]:
    rows = run.executables.updates
    for own in _by_line(run, rows[(run.calls["result"][rows] > 0) & (rows >= since)]):
        row, explanation = int(own[0]), explain_update(run, int(own[0]))
        reasons = (
            cite(run.trace, "reason", row if each.row is None else each.row, each.message)
            for each in explanation.reasons[:_LINES_SHOWN]
        )
        executable = handle_label(run.trace, "executable", run.calls.value("executable", row))
        yield finding(
            "refused-update",
            f"{executable} refused an update, and the gate allows none",
            [cite(run.trace, "refused", row, explanation.result), *reasons],
            "`graphreel updates` explains each refusal",
            count=len(own),
        )


def with_limits(
    run: Run, findings: list[Finding], limits: GateLimits, since: int = 0
) -> list[Finding]:
    """The findings, and what the calls from the row `since` on do against the limits."""
    target = run.predicted_rules[limits.portable_to] if limits.portable_to else None
    found = [
        replace(each, severity="error") if target and is_about(each, target) else each
        for each in findings
    ]
    if limits.max_instantiations is not None:
        found += _instantiations(run, limits.max_instantiations, since)
    if limits.no_refused_updates:
        found += _refusals(run, since)
    return sorted(found, key=lambda each: SEVERITIES.index(each.severity))
