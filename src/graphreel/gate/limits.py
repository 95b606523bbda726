"""Limits on what a program may do. Going past one is an error like any other."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphreel.analysis.findings import Finding, cite, finding
from graphreel.analysis.updates.explanation import explain_update
from graphreel.errors import GraphreelError
from graphreel.gate.grouping import by_line
from graphreel.gate.portability import not_portable
from graphreel.model.nodes import succeeded
from graphreel.model.run import Run
from graphreel.spec import VENDORS, Vendor
from graphreel.text import counted

LIMIT_CODES = "not-portable", "refused-update", "too-many-instantiations"

_LINES_SHOWN = 4


@dataclass(frozen=True)
class Limits:
    max_instantiations: int | None = None
    no_refused_updates: bool = False
    portable_to: Vendor | None = None

    def __post_init__(self) -> None:
        most = self.max_instantiations
        if most is not None and (type(most) is not int or most < 0):
            raise GraphreelError(f"max_instantiations is {most!r}, and not a count")
        if self.portable_to is not None and self.portable_to not in VENDORS:
            raise GraphreelError(f"portable_to is {self.portable_to!r}, and not 'cuda' or 'hip'")


def _instantiations(run: Run, most: int, since: int) -> Iterator[Finding]:
    rows = succeeded(run.calls, "instantiate")
    if len(rows := rows[rows >= since]) <= most:
        return
    busiest = sorted(by_line(run, rows), key=len, reverse=True)[:_LINES_SHOWN]
    yield finding(
        "too-many-instantiations",
        f"{counted(len(rows), 'instantiation')}, and the limit is {most:,}",
        [cite(run.trace, "instantiated", own[0], counted(len(own), "time")) for own in busiest],
        "keep each executable graph, and update it where only parameters change",
    )


def _refusals(run: Run, since: int) -> Iterator[Finding]:
    rows = run.executables.updates
    for own in by_line(run, rows[(run.calls["result"][rows] > 0) & (rows >= since)]):
        row, explanation = int(own[0]), explain_update(run, int(own[0]))
        reasons = (
            cite(run.trace, "reason", row if each.row is None else each.row, each.message)
            for each in explanation.reasons[:_LINES_SHOWN]
        )
        executable = run.label("executable", run.calls.value("executable", row))
        yield finding(
            "refused-update",
            f"{executable} refused an update, and the gate allows none",
            [cite(run.trace, "refused", row, explanation.result), *reasons],
            "`graphreel updates` explains each refusal",
            count=len(own),
        )


def breaches(run: Run, limits: Limits, since: int = 0) -> Iterator[Finding]:
    """Of the calls from the row `since` on."""
    if limits.max_instantiations is not None:
        yield from _instantiations(run, limits.max_instantiations, since)
    if limits.no_refused_updates:
        yield from _refusals(run, since)
    if limits.portable_to and limits.portable_to != run.vendor:
        yield from not_portable(run, limits.portable_to, np.arange(len(run.calls)) >= since)
