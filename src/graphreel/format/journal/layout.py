"""The journal's fixed structures, as `tracer/csrc/journal.h` declares them."""

import fcntl
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from graphreel.errors import TraceError

JOURNAL_VERSION = 1
UNIT = 64 << 10
CALLS_CHUNK, DEFINITIONS_CHUNK = 1, 2
LENGTH_BITS = 24

SLOT = [
    ("start", "<i8"),
    ("end", "<i8"),
    ("stack", "<u4"),
    ("result", "<i4"),
    ("symbol", "<u2"),
    ("operation", "<u2"),
    ("fields", "<u4"),
]

HEADER = struct.Struct("<8xIIqqqQQ256s")
_CHUNK = struct.Struct("<8sIIQQ")


@dataclass(frozen=True)
class JournalHeader:
    exit_code: int | None
    unix_time: int
    clock_time: int
    first_graph_time: int
    """On the same clock, or 0 if the process has made no graph."""
    memory_planned: int
    memory_written: int
    stopped: str


@dataclass(frozen=True)
class JournalChunk:
    kind: int
    thread: int
    offset: int
    used: int
    content: memoryview

    @property
    def content_offset(self) -> int:
        return self.offset + _CHUNK.size


def parse_header(data: bytes | memoryview) -> JournalHeader:
    if len(data) < HEADER.size:
        raise TraceError("the journal is cut off inside its header")
    version, exited, unix, clock, graph, planned, written, stopped = HEADER.unpack_from(data)
    if version > JOURNAL_VERSION:
        raise TraceError(
            f"the journal has version {version}, and this graphreel reads {JOURNAL_VERSION}",
            "Upgrade graphreel to read it.",
        )
    reason = stopped.partition(b"\0")[0].decode(errors="replace")
    code = exited & 255 if exited else None
    return JournalHeader(code, max(unix, 0), max(clock, 0), graph, planned, written, reason)


def chunks_of(data: memoryview) -> Iterator[JournalChunk]:
    offset = UNIT
    while offset + _CHUNK.size <= len(data):
        magic, kind, thread, size, used = _CHUNK.unpack_from(data, offset)
        # A crash between claiming a chunk and marking it leaves zeros.
        if magic != b"GRCHUNK1" or not size or size % UNIT:
            offset += UNIT
            continue
        yield JournalChunk(kind, thread, offset, used, data[offset + _CHUNK.size : offset + size])
        offset += size


def is_being_written(path: Path) -> bool:
    """The recorded process holds a shared lock for as long as it lives."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
