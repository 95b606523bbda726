"""What a worker process is asked to do, and what it answers."""

import mmap
import pickle
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphreel.errors import GraphreelError
from graphreel.format.array_types import Array, CallRows
from graphreel.format.calls import DTYPES, Calls
from graphreel.format.reader import read_trace
from graphreel.format.records import Device, Runtime
from graphreel.format.replayed import MemoryComparison, Observation, RemarkKind, UnreadLaunch
from graphreel.format.trace import Trace
from graphreel.spec.fields import DIAGNOSTICS

UNKNOWN_NODE = -1
"""In a column of error nodes: one that has no id in the trace."""


class UnavailableError(GraphreelError):
    """This machine cannot run the runtime at all."""


@dataclass(frozen=True)
class LaunchToRestore:
    """A launch whose memory was recorded."""

    snapshot: int
    """Its index in the trace's snapshots."""
    kernels: frozenset[int]
    conditions: frozenset[int]
    node_memory: tuple[tuple[int, int], ...]
    """The address and size that each of its allocation nodes had."""
    why_unreplayable: str = ""
    doubt: str = ""
    """What the replay lacks, so that other bytes would be no divergence."""
    has_host_function: bool = False
    recorded_fault: int = 0
    """The code of RESULT with which the device faulted during the launch, or 0."""
    unfreed_allocations: tuple[int, ...] = ()
    """The rows of its allocation nodes whose memory outlives the launch."""


@dataclass(frozen=True)
class RecentLaunches:
    """One executable graph's launches in a --keep recording, after its starting snapshot."""

    rows: CallRows
    starting_row: int
    """The launch whose memory was recorded."""
    needs: LaunchToRestore
    """What all of them need."""
    host_sources: frozenset[int]
    """The host addresses that their copy nodes read."""


@dataclass(frozen=True)
class ReplayJob:
    last_launch: CallRows
    """For each row that describes a node, the last launch that runs it, or 0."""
    watched: frozenset[int]
    """The rows of the launches whose dispatches are read back."""
    restores: dict[int, LaunchToRestore]
    """By the launch's row."""
    relocate: bool = False
    left_out: frozenset[int] = frozenset()
    kernels: tuple[Path, ...] = ()
    """The user's own, which the soft GPU dispatches in place of stand-ins."""
    recent_launches: tuple[RecentLaunches, ...] = ()
    frees_of_other_graphs: tuple[int, ...] = ()
    """The rows of the free nodes whose memory another graph allocated."""
    pins_host_memory: bool = False
    """Whether recorded pageable memory is pinned, so that a kernel can scan it."""


@dataclass(frozen=True)
class Attempt:
    """One worker's share. Rows before `resume` only rebuild what an earlier worker had."""

    rows: CallRows
    resume: int = 0
    crashed: tuple[int, ...] = ()


@dataclass(frozen=True)
class Started:
    runtime: Runtime
    device: Device


@dataclass(frozen=True)
class Label:
    text: str


@dataclass(frozen=True)
class SkipReason:
    """Holds for `rows`, and for each row whose `reason` column has `code`."""

    kind: RemarkKind
    text: str
    rows: CallRows = field(default_factory=lambda: np.zeros(0, np.int64))
    code: int = 0


@dataclass(frozen=True)
class Finished:
    """The worker has made its last call. That is early if the device faulted."""

    next_row: int


Message = (
    Started
    | Label
    | SkipReason
    | Observation
    | UnreadLaunch
    | MemoryComparison
    | Finished
    | GraphreelError
)

_SHARED_COLUMNS = {
    "ended": "<i8",
    "result": DTYPES["result"],
    "reason": "<i4",
    **{name: DTYPES[name] for name in sorted(DIAGNOSTICS)},
    "symbol": DTYPES["symbol"],
}
ROW, HEARTBEAT = 0, 1


class SharedResults:
    """Columns that both processes see, so that a crash loses no result.

    `state[ROW]` is the row in flight, or -1 during set-up. `state[HEARTBEAT]` rises in long work.
    """

    def __init__(self, count: int, path: Path | None = None) -> None:
        size = 16 + count * sum(np.dtype(each).itemsize for each in _SHARED_COLUMNS.values())
        if path:
            with path.open("a+b") as file:
                file.truncate(size)
                memory = mmap.mmap(file.fileno(), size)
        else:
            memory = mmap.mmap(-1, size)
        self.state = np.frombuffer(memory, "<i8", 2)
        self.columns: dict[str, Array] = {}
        offset = self.state.nbytes
        for name, dtype in _SHARED_COLUMNS.items():
            self.columns[name] = np.frombuffer(memory, dtype, count, offset)
            offset += self.columns[name].nbytes

    def heartbeat(self) -> None:
        self.state[HEARTBEAT] += 1


class WorkerFolder:
    """The private files through which the two processes talk. Only they write these pickles."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path / "log"
        self._messages = path / "messages"

    def shared_results(self, count: int) -> SharedResults:
        return SharedResults(count, self.path / "results")

    def put(self, name: str, value: object) -> None:
        with (self.path / name).open("wb") as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)

    def get(self, name: str) -> object:
        with (self.path / name).open("rb") as file:
            return pickle.load(file)

    def put_trace(self, trace: Trace, more_blobs: Mapping[str, bytes] = {}) -> None:
        """Memory and code stay in the trace's file, if they are there."""
        columns = {name: each for name in DTYPES if (each := trace.calls.peek(name)) is not None}
        blobs = trace.blobs if isinstance(trace.blobs, dict) else trace.path or dict(trace.blobs)
        self.put("trace", (len(trace.calls), columns, trace.header, trace.definitions))
        self.put("rest", (trace.handles, blobs if trace.definitions.snapshots else {}, more_blobs))

    def get_trace(self) -> Trace:
        first, rest = self.get("trace"), self.get("rest")
        assert isinstance(first, tuple) and isinstance(rest, tuple)
        (count, columns, header, definitions), (handles, blobs, more_blobs) = first, rest
        if isinstance(blobs, Path):
            blobs = read_trace(blobs).blobs
        blobs = ChainMap(more_blobs, blobs)
        return Trace(header, Calls(count, columns.get), definitions, handles, blobs)

    def send(self, message: Message) -> None:
        with self._messages.open("ab") as file:
            file.write(pickle.dumps(message))

    def take_messages(self) -> Iterator[Message]:
        self._messages.touch()
        with self._messages.open("rb") as file:
            self._messages.unlink()
            while True:
                try:
                    yield pickle.load(file)
                except (EOFError, pickle.UnpicklingError):
                    return
