"""What each node of a launch changed, as a replay node by node found it.

The memory after any node is the memory before the launch, with the changes up to that node.
Addresses are the recorded ones, and calls are known by their numbers.
"""

from bisect import bisect_right
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from graphreel.errors import TraceError
from graphreel.format.array_types import Bytes, Indices
from graphreel.format.container import decode, encode
from graphreel.format.lazy import select_blobs
from graphreel.format.records import PAGE_SIZE, Device, Natural, Region
from graphreel.format.trace import Trace

CHUNK = 1024
"""Changes are kept in pieces of this size, counted from the start of their region."""
MAX_MEMORY_BYTES = 1 << 40
PAGE_LEFT_OUT = 0xFFFF_FFFF
"""In place of the number of a page that `bisect -o` did not keep."""
_INDEX = "values"

Address = Annotated[int, Meta(ge=0, le=1 << 57)]
Changes = tuple[Indices, Bytes]
"""Chunks' numbers, and a row of bytes for each. Regions follow each other, in whole pages."""
StepOutcome = Literal["ran", "idle", "recorded", "not run"]
Stage = Literal["values", "repeat", "races", "pointers", "poison", "rewrites", "hidden races"]


class Buffer(Struct, array_like=True):
    """A framework's block, or else a whole region."""

    address: Address
    size: Address
    call: Natural | None = None
    """The call that allocated it."""
    symbol: str = ""
    is_temporary: bool = False
    """A capture allocated it, so what it holds before its first node is left over."""


class NodePointer(Struct, array_like=True):
    role: str
    """`argument 2`, `argument 1 at byte 8`, `source` or `destination`."""
    address: Address
    buffer: Natural
    dtype: str = ""
    """As the kernel declares it, if it does."""
    is_sure: bool = True
    """A word inside a struct can be a leftover."""
    is_input: bool = False
    """The op or the kernel's signature says that the node only reads it."""


class NodeStep(Struct, omit_defaults=True):
    """A node that ran alone. A conditional runs with its bodies, and with what sets its handle."""

    node: Natural
    call: Natural
    """The call that gave the node its parameters."""
    after: list[Natural] = []
    """The earlier steps that it waits for."""
    pointers: list[NodePointer] = []
    outcome: StepOutcome = "ran"
    """idle: it touches no memory. recorded: its output was taken from the recording."""
    why: str = ""
    """Why it could not run."""
    others: list[Natural] = []
    """The other nodes that ran with it."""
    parts: Natural = 0
    """How many blobs hold its changes."""
    rewritten: list[tuple[Address, Address]] = []
    """The address and size of what it wrote with the bytes that were there already."""


class NodeRace(Struct):
    """Two steps without a path between them, which leave other bytes in the other order."""

    first: Natural
    second: Natural
    count: Natural
    """Of bytes that differ."""
    address: Address
    """Of the first aligned word that differs. The next two start there."""
    in_order: bytes
    swapped: bytes
    writers: tuple[bool, bool]
    """Whether each of the two writes the bytes that differ."""
    is_rounding: bool = False
    """Both add to the bytes, and the sums differ only as rounding does."""


class UnwrittenRead(Struct):
    """A step that reads bytes which nothing wrote, with an effect on the launch's result."""

    step: Natural
    call: Natural
    """The call that allocated the buffer."""
    address: Address
    size: Address
    first: Address
    stop: Address
    count: Natural
    """So many bytes from `first` up to `stop` were not written. 0 if that is not known."""
    result: Address = 0
    result_count: Natural = 0
    """So many bytes from `result` on changed with other contents. 0 if the step failed instead."""
    is_confined: bool = False
    """No larger a share of any result changed than of the buffer, as padding rows would do."""


class StalePointer(Struct):
    """An address in memory that outlives the allocation which it points into."""

    steps: Annotated[list[Natural], Meta(min_length=1)]
    """Those that follow it."""
    table: Address
    entry: Address
    """Where the address is stored."""
    target: Address
    size: Address
    """From the target to the end of its allocation."""
    call: Natural
    """The call that allocated the target."""
    launch: Natural
    """The call of the first launch after the free."""
    is_written: bool = False


class StepFailure(Struct):
    """The step that the device or the runtime did not survive."""

    step: Natural
    kind: Literal["fault", "hang", "crash"]
    detail: str
    stage: Stage = "values"


class LaunchValues(Struct):
    call: Natural
    """The launch."""
    device: Device
    regions: list[Region]
    """By address. `after` is empty where the recording has no result to compare with."""
    buffers: list[Buffer]
    steps: list[NodeStep]
    """In the order in which they ran."""
    races: list[NodeRace] = []
    stop: StepFailure | None = None
    notes: list[str] = []
    """What was not as recorded."""
    seconds: float = 0.0
    """For one pass over the nodes."""
    is_hashed_on_device: bool = True
    missed: list[str] = []
    """What should have been looked into, and was not."""
    ends_as_recorded: bool = False
    """The device found no difference from the recording's end. False if it did not look."""
    doubts: list[str] = []
    """What the recorded launch may have depended on, and the replay did not have."""
    stages: list[Stage] = []
    """Those that ran to their end."""
    shared_updates: list[tuple[Natural, Natural]] = []
    """Unordered steps that update the same bytes, with the same result in either order."""
    unwritten_reads: list[UnwrittenRead] = []
    stale_pointers: list[StalePointer] = []


def changes_label(call: int, step: int, part: int) -> str:
    return f"{_INDEX}/{call}/{step}/{part}"


def pack_changes(changes: Changes) -> bytes:
    return b"".join((changes[0].astype("<u4").data, np.ascontiguousarray(changes[1]).data))


def unpack_changes(content: bytes | memoryview) -> Changes:
    count = len(content) // (4 + CHUNK)
    rows = np.frombuffer(content, "u1", count * CHUNK, 4 * count).reshape(count, CHUNK)
    return np.frombuffer(content, "<u4", count).astype(np.int64), rows


def _are_valid(regions: list[Region]) -> bool:
    if sum(each.size + PAGE_SIZE for each in regions) > MAX_MEMORY_BYTES:
        return False
    for region in regions:
        listed = 4 * -(-region.size // PAGE_SIZE)
        if len(region.before) != listed or len(region.after) not in (0, listed):
            return False
    if any(each.address >> 57 for each in regions):
        return False
    return all(one.address + one.size <= other.address for one, other in pairwise(regions))


def _stays_in_regions(step: NodeStep, values: LaunchValues, starts: list[int]) -> bool:
    spans = list(step.rewritten)
    for pointer in step.pointers:
        if pointer.buffer >= len(values.buffers):
            return False
        buffer = values.buffers[pointer.buffer]
        if not 0 <= pointer.address - buffer.address < buffer.size:
            return False
        spans.append((buffer.address, buffer.size))
    for address, size in spans:
        index = bisect_right(starts, address) - 1
        if index < 0 or address + size > starts[index] + values.regions[index].size:
            return False
    return True


def _is_valid(values: LaunchValues, trace: Trace) -> bool:
    steps, starts = values.steps, [each.address for each in values.regions]
    if not _are_valid(values.regions) or sum(each.parts for each in steps) > len(trace.blobs):
        return False
    for index, step in enumerate(steps):
        if max([step.node, *step.others]) >= len(trace.handles["node"]):
            return False
        if any(each >= index for each in step.after) or trace.calls.row_of(step.call) is None:
            return False
        if not _stays_in_regions(step, values, starts):
            return False
    for race in values.races:
        if len(race.in_order) != len(race.swapped) or race.in_order == race.swapped:
            return False
    named = [step for race in values.races for step in (race.first, race.second)]
    named += [step for pair in values.shared_updates for step in pair]
    named += [each.step for each in values.unwritten_reads]
    named += [step for each in values.stale_pointers for step in each.steps]
    named += [values.stop.step] if values.stop else []
    return all(each < len(steps) for each in named) and trace.calls.row_of(values.call) is not None


def has_values(trace: Trace) -> bool:
    return _INDEX in trace.blobs


def read_values(trace: Trace) -> list[LaunchValues]:
    """One for each launch that was replayed node by node."""
    if not has_values(trace):
        return []
    launches = decode(trace.blobs[_INDEX], list[LaunchValues], "record of values")
    if not all(_is_valid(each, trace) for each in launches):
        raise TraceError("the trace's record of values is not valid")
    return launches


def with_values(
    trace: Trace,
    launches: Sequence[LaunchValues],
    changes: Sequence[Mapping[str, bytes]],
    recording: Trace,
) -> Trace:
    """`trace` with these values in place of any that it had, and the pages that they start from."""
    own = [label for label in trace.blobs if not label.startswith((_INDEX, "pages/"))]
    pages = [label for label in recording.blobs if label.startswith("pages/")]
    index = {_INDEX: encode(list(launches))}
    parts = select_blobs(trace.blobs, own), select_blobs(recording.blobs, pages), index, *changes
    return replace(trace, blobs=ChainMap(*parts), path=None)  # type: ignore[arg-type]
