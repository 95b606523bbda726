"""What a replay's trace holds beside its calls. Calls are known by their numbers."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct, field

from graphreel.errors import TraceError
from graphreel.format.array_types import CallNumbers
from graphreel.format.container import decode, encode
from graphreel.format.records import Natural
from graphreel.format.trace import Trace

_BLOB = "replayed"

Word = Annotated[int, Meta(ge=0)]
RemarkKind = Literal["skipped", "dependent", "unsupported", "dropped"]


class SkipRemark(Struct):
    """Why some calls were not made as recorded.

    skipped: no replay could make them. dependent: they need something that was not made.
    unsupported: this runtime cannot express them. dropped: it lacks one of their settings.
    """

    kind: RemarkKind
    text: str
    calls: bytes
    """Little-endian int64 call numbers."""

    @property
    def numbers(self) -> CallNumbers:
        return np.frombuffer(self.calls, "<i8", len(self.calls) // 8)


class Dispatch(Struct, omit_defaults=True, gc=False):
    """One piece of work that reached the device. A replay can hold millions."""

    kind: Literal["kernel", "memcpy", "memset"]
    kernel: Natural = 0
    shape: tuple[Word, ...] = ()
    """A kernel's grid, block and shared bytes, or a transfer's width in bytes, height and depth."""
    content: bytes = b""
    """A kernel's arguments, or a fill's pattern."""
    destination: Word = 0
    """As recorded, or 0 for memory that stands for no recorded allocation."""
    source: Word = 0
    after: tuple[Natural, ...] = ()
    """The earlier dispatches of its launch that it directly followed."""


class Observation(Struct):
    """What one launch dispatched."""

    call: Natural
    dispatches: list[Dispatch]
    order: Literal["enforced", "seen", "unknown"]
    """Whether `after` is all the order that the runtime asked for, or just how this run went."""


class Agreement(Struct):
    """Totals of the launches that dispatched what they should, and whose lists were not kept."""

    launches: Natural = 0
    dispatches: Natural = 0
    unordered: Natural = 0


class MemoryDifference(Struct):
    """The bytes of one region that a launch left other than recorded."""

    address: Natural
    size: Natural
    symbol: str
    count: Natural
    offset: Natural
    """Of the first aligned word that differs. `recorded` and `replayed` start there."""
    recorded: bytes
    replayed: bytes


class MemoryComparison(Struct):
    """The memory after a launch, held against its snapshot."""

    call: Natural
    compared_bytes: Natural = 0
    differences: list[MemoryDifference] = []
    caveat: str = ""
    """Why nothing was compared, or more about the differences."""


class UnreadLaunch(Struct):
    """A launch whose dispatches should have been read back, and could not be."""

    call: Natural
    caveat: str


class RuntimeFailure(Struct):
    """A call that the runtime did not survive."""

    call: Natural
    kind: Literal["crash", "hang"]
    detail: str


class Replayed(Struct):
    remarks: list[SkipRemark] = []
    observations: list[Observation] = []
    agreed: Agreement = field(default_factory=Agreement)
    comparisons: list[MemoryComparison] = []
    faults: list[RuntimeFailure] = []
    unread: list[UnreadLaunch] = []

    def as_blobs(self) -> dict[str, bytes]:
        return {_BLOB: encode(self)}


def read_replayed(trace: Trace) -> Replayed:
    """Empty for a recording."""
    if _BLOB not in trace.blobs:
        return Replayed()
    replayed = decode(trace.blobs[_BLOB], Replayed, "account of its replay")
    for observation in replayed.observations:
        for index, dispatch in enumerate(observation.dispatches):
            known = dispatch.kernel < len(trace.definitions.kernels)
            if not known or any(earlier >= index for earlier in dispatch.after):
                raise TraceError(f"the dispatches of call {observation.call:,} are not valid")
    return replayed
