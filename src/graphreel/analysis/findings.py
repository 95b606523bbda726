"""What a check reports: the cause first, then the evidence, then the fix."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from graphreel.format.records import Frame
from graphreel.format.trace import Trace

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

_CALLERS_SHOWN = 2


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
    """The trace-wide name of the node that the line speaks of, or 0."""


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

    @property
    def calls(self) -> set[int]:
        return {line.call for line in self.evidence}


@dataclass(frozen=True)
class Unchecked:
    """Something that a check could not see in this trace."""

    message: str


def cite(trace: Trace, role: str, row: int, detail: str = "", node: int = 0) -> Evidence:
    own = [frame for frame in trace.stack(row) if frame.own and frame.line]
    number = int(trace.calls["number"][row])
    callers = tuple(own[1 : 1 + _CALLERS_SHOWN])
    return Evidence(role, number, trace.source(row), detail, callers, int(node))


def finding(
    code: str,
    message: str,
    evidence: Sequence[Evidence],
    help: str = "",
    severity: Severity = "error",
    count: int = 1,
    explains: Iterable[int] = (),
) -> Finding:
    """The first line of `evidence` is the cause. `explains` holds call numbers."""
    call, source = (evidence[0].call, evidence[0].source) if evidence else (None, None)
    explained = tuple(map(int, explains))
    return Finding(
        code, severity, message, call, source, tuple(evidence), help, int(count), explained
    )
