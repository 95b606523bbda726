"""One difference between two traces, and the list of all of them."""

from dataclasses import dataclass, field
from typing import Literal

from graphreel.format.records import Frame
from graphreel.format.replayed import MemoryComparison, UnreadLaunch

Kind = Literal[
    "result",
    "verdict",
    "calls",
    "topology",
    "arguments",
    "order",
    "values",
    "crash",
    "hang",
    "unsupported",
]


@dataclass(slots=True)
class Divergence:
    kind: Kind
    call: int | None
    """The number in the first trace. For a call that only the second has, the next common call."""
    message: str
    topic: str = ""
    """The message without its details. Divergences with the same topic are shown as one."""
    other_call: int | None = None
    source: Frame | None = None
    graph: int = 0
    """This and the next two are ids in the first trace, or 0."""
    executable: int = 0
    node: int = 0
    other_node: int = 0
    """For a lost dependency, the node that `node` should have waited for."""
    cause: int | None = None
    """The index in `Diff.divergences` of the earlier one that this follows from."""
    module: str | None = None
    """Of its node, or else of its call. Without a framework, the NVTX ranges."""
    op: str | None = None


@dataclass
class Diff:
    divergences: list[Divergence] = field(default_factory=list)
    """In call order."""
    sides: tuple[str, str] = ("the first", "the second")
    """What messages call the two traces."""
    notes: list[str] = field(default_factory=list)
    """What differs harmlessly, and what was not compared."""
    unrelated: bool = False
    compared_calls: int = 0
    compared_launches: int = 0
    """Those whose dispatches were read back."""
    compared_dispatches: int = 0
    compared_bytes: int = 0
    differing_bytes: int | None = None
    """None if no bytes were compared."""
    not_compared: list[MemoryComparison | UnreadLaunch] = field(default_factory=list)
    """The launches that were not read back, or whose memory a real GPU could not check."""
