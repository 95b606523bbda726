"""The journal's fixed structures, as `tracer/csrc/journal.h` declares them."""

import struct
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from graphreel.errors import TraceError

JOURNAL_VERSION = 2
UNIT = 64 << 10
CALLS_CHUNK, DEFINITIONS_CHUNK, LAST_CALLS_CHUNK = 1, 2, 4
LENGTH_BITS = 24

_UP_TO_RELEASED = "<8xIIqqqQQ256sqqq"
HEADER = struct.Struct(f"{_UP_TO_RELEASED}8xqII")
RELEASED_AT = struct.calcsize(_UP_TO_RELEASED) - 8
_CHUNK = struct.Struct("<8sIIQQ")
_THREAD_LINK = struct.Struct("<IIQ")
_PLAIN_CHUNK, _CHUNK_WITH_LINKS = b"GRCHUNK1", b"GRCHUNK2"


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
    """The size that --keep allows, or 0. The calls are then in a folder beside the file."""
    used: int
    stop_requested_at: int
    """The Unix time at which another process of the run sent it `stop_signal`, or 0."""
    stop_signal: int
    killed_by: int
    """The signal that its parent saw it die of, or 0."""


@dataclass(frozen=True)
class JournalChunk:
    kind: int
    first_thread: int
    offset: int
    used: int
    content: memoryview
    has_thread_links: bool = False

    @property
    def content_offset(self) -> int:
        return self.offset + _CHUNK.size

    def threads(self) -> list[tuple[int, int]]:
        """Each thread that wrote calls here, and the index of its first slot."""
        threads = []
        at, last = len(self.content) - _THREAD_LINK.size, len(self.content)
        # Links lead from the back of the chunk towards its front.
        while self.has_thread_links and 0 <= at <= last - _THREAD_LINK.size:
            thread, first_slot, following = _THREAD_LINK.unpack_from(self.content, at)
            threads.append((thread, first_slot))
            at, last = following - _CHUNK.size, at
        return [(self.first_thread, 0), *threads[1:]]


def parse_header(data: bytes | memoryview) -> JournalHeader:
    if len(data) < HEADER.size:
        raise TraceError("the journal is cut off inside its header")
    *values, requested_at, stop_signal, killed_by = HEADER.unpack_from(data)
    version, exited, unix, clock, graph, planned, written, stopped, keep, claimed, released = values
    if version > JOURNAL_VERSION:
        raise TraceError(
            f"the journal has version {version}, and this graphreel reads {JOURNAL_VERSION}",
            "Upgrade graphreel to read it.",
        )
    return JournalHeader(
        exit_code=exited & 255 if exited else None,
        unix_time=max(unix, 0),
        clock_time=max(clock, 0),
        first_graph_time=graph,
        memory_planned=planned,
        memory_written=written,
        stopped=stopped.partition(b"\0")[0].decode(errors="replace"),
        keep=max(keep, 0),
        used=claimed - released,
        stop_requested_at=max(requested_at, 0),
        stop_signal=stop_signal,
        killed_by=killed_by,
    )


def chunk_at(data: memoryview, offset: int) -> JournalChunk | None:
    if offset + _CHUNK.size > len(data):
        return None
    magic, kind, thread, size, used = _CHUNK.unpack_from(data, offset)
    # A crash between claiming a chunk and marking it leaves zeros.
    if magic not in (_PLAIN_CHUNK, _CHUNK_WITH_LINKS) or not size or size % UNIT:
        return None
    has_links = magic == _CHUNK_WITH_LINKS and offset + size <= len(data)
    content = data[offset + _CHUNK.size : offset + size]
    return JournalChunk(kind, thread, offset, used, content, has_links)


def chunks_of(data: memoryview) -> Iterator[JournalChunk]:
    offset = UNIT
    while offset < len(data):
        if chunk := chunk_at(data, offset):
            yield chunk
        offset += _CHUNK.size + len(chunk.content) if chunk else UNIT


def is_being_written(path: Path) -> bool:
    """The recorded process holds a shared lock for as long as it lives."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
