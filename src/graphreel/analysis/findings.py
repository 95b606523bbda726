"""What a check reports: the cause first, then the evidence, then the fix."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from graphreel.format.records import Frame
from graphreel.format.trace import Trace

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

_CALLERS_SHOWN = 3
_CALLS_AT_A_TIME = 4096


@dataclass(frozen=True)
class Evidence:
    """One line of a finding: the part that one call played."""

    role: str
    call: int
    """The call's number."""
    source: Frame | None
    detail: str = ""
    callers: tuple[Frame, ...] = ()
    """The user's next frames outwards, since the line itself is often in a helper."""
    node: int = 0
    """The id of the node that the line is about, or 0."""


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    call: int | None
    """The number of the call to blame. `source` is its line."""
    source: Frame | None
    evidence: tuple[Evidence, ...]
    help: str = ""
    count: int = 1
    """How often the same lines made the same mistake."""
    explains: tuple[int, ...] = ()
    """Numbers of calls that went wrong because of this. Findings about them fold under it."""
    launch: int | None = None
    """Which of the trace's graph launches it is about, counted from 1."""
    module: str | None = None
    """The framework's module that it is about, such as `layers.4.mlp`."""
    op: str | None = None
    """The framework's op that it is about, such as `aten::mul`."""

    @property
    def headline(self) -> str:
        repeats = f" ({self.count:,} times)" if self.count > 1 else ""
        return f"{self.severity}[{self.code}]: {self.message}{repeats}"

    @property
    def calls(self) -> set[int]:
        return {line.call for line in self.evidence}


@dataclass(frozen=True)
class Unchecked:
    """Something that a check could not see in this trace."""

    message: str


def _line_before(trace: Trace, row: int) -> Frame | None:
    """The user's last line in the same capture. PyTorch runs `backward` on a thread with none."""
    calls = trace.calls
    if not calls.at("capture", row) or not (graph := calls.at("graph", row)):
        return None
    for stop in range(row, 0, -_CALLS_AT_A_TIME):
        rows = np.arange(max(stop - _CALLS_AT_A_TIME, 0), stop)
        stacks = calls.at("stack", rows[calls.at("graph", rows) == graph])
        for frame in map(trace.source_of, dict.fromkeys(stacks[::-1].tolist())):
            if frame and frame.is_own_line:
                return frame
    return None


def cite(trace: Trace, role: str, row: int, detail: str = "", node: int = 0) -> Evidence:
    own = [frame for frame in trace.stack(row) if frame.is_own_line]
    number = int(trace.calls.at("number", row))
    if not own and (before := _line_before(trace, row)):
        detail = f"{detail} (after {before.place})".lstrip()
    return Evidence(role, number, trace.source(row), detail, tuple(own[1:]), int(node))


def _without_common_callers(evidence: Sequence[Evidence]) -> tuple[Evidence, ...]:
    """Leaves out the outer frames that nearly all the lines share, such as `main`."""
    stacks = list({(line.source, *line.callers) for line in evidence})
    if len(stacks) == 1:
        return tuple(replace(line, callers=line.callers[:1]) for line in evidence)
    shared: tuple[Frame | None, ...] = ()
    while tails := Counter(s[-len(shared) - 1 :] for s in stacks if len(s) > len(shared) + 1):
        tail, count = tails.most_common(1)[0]
        if count < max(len(stacks) - 1, 2):
            break
        shared = tail

    def callers(line: Evidence) -> tuple[Frame, ...]:
        kept = line.callers
        for frame in reversed(shared):
            if kept[-1:] != (frame,):
                break
            kept = kept[:-1]
        # In a deep stack, the outermost frame says best which part of the program it was.
        return kept if len(kept) <= _CALLERS_SHOWN else (*kept[: _CALLERS_SHOWN - 1], kept[-1])

    return tuple(replace(line, callers=callers(line)) for line in evidence)


def finding(
    code: str,
    message: str,
    evidence: Sequence[Evidence],
    help: str = "",
    severity: Severity = "error",
    count: int = 1,
    explains: Iterable[int] = (),
    launch: int | None = None,
    module: str | None = None,
    op: str | None = None,
) -> Finding:
    """The first line of `evidence` is the cause. `explains` holds call numbers."""
    call, source = (evidence[0].call, evidence[0].source) if evidence else (None, None)
    lines, explained = _without_common_callers(evidence), tuple(map(int, explains))
    context = None if launch is None else int(launch), module or None, op or None
    return Finding(
        code, severity, message, call, source, lines, help, int(count), explained, *context
    )


@dataclass(frozen=True)
class CheckReport:
    findings: list[Finding]
    """Worst first, then in the order of their causes."""
    unchecked: list[str]
    """What the checks could not see."""
    calls: int
    launches: int
    past_limits: list[str] = field(default_factory=list, kw_only=True)
    """The part of `unchecked` that a check left out because the trace is too large for it."""

    def count(self, severity: Severity) -> int:
        return sum(finding.severity == severity for finding in self.findings)
