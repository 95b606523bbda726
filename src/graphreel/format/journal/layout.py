"""The journal's fixed structures, as `tracer/csrc/journal.h` declares them."""

import fcntl
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from graphreel.errors import TraceError

JOURNAL_VERSION = 1
UNIT = 64 << 10
CALLS_CHUNK, DEFINITIONS_CHUNK, LAST_CALLS_CHUNK = 1, 2, 4
LENGTH_BITS = 24

HEADER = struct.Struct("<8xIIqqqQQ256sqqq")
RELEASED_AT = HEADER.size - 8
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
    keep: int
    """The room that --keep gave, or 0. The calls are then in a folder beside the file."""
    used: int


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
    *values, keep, claimed, released = HEADER.unpack_from(data)
    version, exited, unix, clock, graph, planned, written, stopped = values
    if version > JOURNAL_VERSION:
        raise TraceError(
            f"the journal has version {version}, and this graphreel reads {JOURNAL_VERSION}",
            "Upgrade graphreel to read it.",
        )
    reason = stopped.partition(b"\0")[0].decode(errors="replace")
    code = exited & 255 if exited else None
    unix, clock, keep = max(unix, 0), max(clock, 0), max(keep, 0)
    used = claimed - released
    return JournalHeader(code, unix, clock, graph, planned, written, reason, keep, used)


def chunk_at(data: memoryview, offset: int) -> JournalChunk | None:
    if offset + _CHUNK.size > len(data):
        return None
    magic, kind, thread, size, used = _CHUNK.unpack_from(data, offset)
    # A crash between claiming a chunk and marking it leaves zeros.
    if magic != b"GRCHUNK1" or not size or size % UNIT:
        return None
    return JournalChunk(kind, thread, offset, used, data[offset + _CHUNK.size : offset + size])


def chunks_of(data: memoryview) -> Iterator[JournalChunk]:
    offset = UNIT
    while offset < len(data):
        if chunk := chunk_at(data, offset):
            yield chunk
        offset += _CHUNK.size + len(chunk.content) if chunk else UNIT


def is_being_written(path: Path) -> bool:
    """The recorded process holds a shared lock for as long as it lives."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
