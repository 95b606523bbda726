"""What `compare` returns."""

from dataclasses import dataclass
from typing import Literal

from graphreel.analysis.findings import Finding
from graphreel.format.records import Frame

Outcome = Literal["same", "rounding", "differs", "inconclusive"]
CauseKind = Literal[
    "frozen-value",
    "other-argument",
    "other-kernels",
    "padding",
    "uninitialized",
    "not-refreshed",
    "rebound-tensor",
    "stale-pointer",
    "overwritten",
    "host-source",
    "other-rank",
    "unobserved",
    "unknown",
    "inputs",
    "random",
    "rounding",
    "atomics",
    "amplified",
    "jump",
]


@dataclass(frozen=True)
class BufferState:
    """What a buffer held in one run, and the work that wrote or read it."""

    call: int
    """The number of the eager call, or of the call that gave the node its parameters."""
    launch: int | None
    """Counted from 1. None for eager work."""
    node: int | None
    """The node's trace-wide id."""
    work: str
    """`node 201 (mul_kernel, aten::mul in layers.6)`, `an upload`."""
    source: Frame | None
    address: int
    size: int
    tensor: str
    """`layers.0.k_cache bf16[9, 64, 8, 64]`, or `8 KiB as bf16 (a guess)`."""
    first_values: tuple[str, ...]


@dataclass(frozen=True)
class DifferingBuffer:
    reference: BufferState
    trace: BufferState
    difference: str
    """`its values differ by about 50%`."""


@dataclass(frozen=True)
class Coverage:
    """How much of one run was compared. Work is kernels, copies and fills, in graphs or not."""

    name: str
    """`the eager run`."""
    work: int
    compared_work: int
    launches: int
    compared_launches: int


@dataclass(frozen=True)
class Comparison:
    outcome: Outcome
    """`inconclusive` if the runs got other inputs, are not repeatable, drift apart or fail."""
    findings: list[Finding]
    """An error or a warning first, if there is one. Then notes.

    Evidence with the role `eager` or `reference` cites a call of the reference.
    """
    cause: CauseKind | None
    """Of the first finding."""
    way_back: list[DifferingBuffer]
    """From where the difference was noticed back to its cause."""
    reference: Coverage
    trace: Coverage
    unchecked: list[str]
    """What was not compared, and why."""
    problem: str = ""
    """Why runs that agree as far as they go are still `inconclusive`, and what to do."""


@dataclass(frozen=True)
class ProcessComparison:
    label: str
    """`rank 3`."""
    rank: int | None
    comparison: Comparison


@dataclass(frozen=True)
class JobComparison:
    outcome: Outcome
    processes: list[ProcessComparison]
    """The one that differs first comes first."""
    problems: list[str]
    """Processes that could not be compared."""

    @property
    def findings(self) -> list[Finding]:
        return [finding for each in self.processes for finding in each.comparison.findings]
