"""What `profile` returns. Its JSON has the same names. Calls are given by their numbers."""

from dataclasses import dataclass
from typing import Literal

from graphreel.format.records import Frame

CaptureChange = Literal["first", "empty", "shape", "address", "value", "topology", "nothing"]
WorkKind = Literal["kernel", "copy", "wait", "update", "allocation"]


@dataclass(frozen=True)
class GraphCost:
    graph: int
    source: Frame | None
    call: int
    nodes: int
    launches: int
    pool: int | None
    """Counted from 1. Graphs that share a pool have the same number."""
    pool_bytes: int
    """The largest size of its whole pool."""
    peak_bytes: int
    """The most that its own allocations hold at one time."""
    kept_bytes: int
    """What they still hold when the graph ends: its outputs."""
    gpu_time_ns: int | None
    """Of a typical launch, from the first node's start to the last node's end."""


@dataclass(frozen=True)
class PoolHolder:
    """The allocations of one line and module in a pool."""

    source: Frame | None
    module: str | None
    call: int
    peak_bytes: int
    """When the pool was fullest."""
    end_bytes: int


@dataclass(frozen=True)
class PoolCost:
    pool: int
    kind: Literal["framework", "driver"]
    """A framework's private pool, or the driver's memory for a graph's allocation nodes."""
    graphs: list[int]
    source: Frame | None
    call: int
    peak_bytes: int
    end_bytes: int
    """At the last graph launch, since a program frees everything as it exits."""
    used_bytes: int
    """The most that was allocated from it at one time."""
    holders: list[PoolHolder]


@dataclass(frozen=True)
class MemoryCost:
    pools: list[PoolCost]
    peak_bytes: int
    """Of all pools together."""
    end_bytes: int
    program_peak_bytes: int
    """All the device memory that the program had allocated at its peak."""
    sharing_saves_bytes: int
    """Predicted, for one pool on each device."""


@dataclass(frozen=True)
class CaptureCost:
    call: int
    graph: int
    host_time_ns: int
    """From its begin to its end, and then to instantiate the graph or update from it."""
    launches_before: int
    """0 for a capture at start-up."""
    changed: CaptureChange
    """Against the most similar earlier capture of the line."""
    detail: str | None
    """The first difference. Only the first few captures of each kind have it."""
    reason: str | None
    """The framework's own words."""


@dataclass(frozen=True)
class CaptureLine:
    source: Frame | None
    count: int
    host_time_ns: int
    captures: list[CaptureCost]


@dataclass(frozen=True)
class SkippedCapture:
    """The framework chose to run some code without a graph."""

    source: Frame | None
    call: int
    count: int
    reason: str


@dataclass(frozen=True)
class OutsideWork:
    kind: WorkKind
    source: Frame | None
    module: str | None
    name: str
    """Its ops, kernels or functions."""
    call: int
    per_step: float
    host_time_ns: int
    """In one step."""


@dataclass(frozen=True)
class StepGap:
    """The host's time between two launches of a step."""

    call: int
    """The launch before the gap."""
    host_time_ns: int
    outside: dict[WorkKind, int]
    source: Frame | None
    """Of its first wait, or else of its first call."""


@dataclass(frozen=True)
class SteadyStep:
    """The most common round of the program's main loop. The counts are for one step."""

    count: int
    """How many steps were like this."""
    total: int
    call: int
    """Where one of them begins."""
    host_time_ns: int
    launches: int
    nodes: int
    """The kernels, copies and fills that its launches run."""
    outside_share: float
    """Of all its kernels, copies and fills, the share that is in no graph."""
    outside: list[OutsideWork]
    gaps: list[StepGap]


@dataclass(frozen=True)
class GpuCost:
    """The GPU time of some nodes in one step. What they are not grouped by is None."""

    gpu_time_ns: int
    nodes: int
    node: int
    """The id of the slowest."""
    module: str | None = None
    op: str | None = None
    kernel: str | None = None
    source: Frame | None = None


@dataclass(frozen=True)
class LaunchTimes:
    """How a typical launch of one executable graph used the GPU."""

    graph: int
    call: int
    gpu_time_ns: int
    node_time_ns: int
    """The sum of its nodes' times."""
    idle_ns: int
    """While no node ran."""
    overlap: float
    """How many nodes ran at once, on average, while any did."""
    critical_path_ns: int
    critical_path: list[int]
    """The ids of the nodes on the slowest chain of dependencies."""
    longest_gaps: list[tuple[int, int]]
    """The id of a node, and the idle nanoseconds before it."""


@dataclass(frozen=True)
class GpuSummary:
    gpu_time_ns: int
    """The sum of the nodes' times in one step."""
    per: Literal["step", "launch"]
    """`launch` if the trace has no steady step."""
    sampled_launches: int
    launches: list[LaunchTimes]
    """Of the executable graphs that take the most time."""


@dataclass(frozen=True)
class Profile:
    """Each list has the largest cost first."""

    graphs: list[GraphCost]
    memory: MemoryCost
    captures: list[CaptureLine]
    skipped: list[SkippedCapture]
    step: SteadyStep | None
    gpu: GpuSummary | None
    modules: list[GpuCost]
    """A module's own nodes, without those of its submodules."""
    layers: list[GpuCost]
    """The same, with numbered modules added up, as in `layers.*.mlp`."""
    ops: list[GpuCost]
    kernels: list[GpuCost]
    lines: list[GpuCost]
    duration_ns: int
    """From the first capture or launch to the last call."""
    unchecked: list[str]
    """What the profile lacks, and why."""


@dataclass(frozen=True)
class GpuChange:
    before_ns: int
    gpu_time_ns: int
    module: str | None = None
    kernel: str | None = None

    @property
    def change_ns(self) -> int:
        return self.gpu_time_ns - self.before_ns


@dataclass(frozen=True)
class ProfileChange:
    """From the first trace to the second, with the largest change first and without noise."""

    before_ns: int
    gpu_time_ns: int
    per: Literal["step", "launch"]
    modules: list[GpuChange]
    """Each module with its submodules. One that only passes on a submodule's change is left out."""
    kernels: list[GpuChange]
    unchecked: list[str]
