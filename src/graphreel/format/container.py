"""A file as a version mark and a run of labelled, compressed and checksummed sections.

This module leaves NumPy alone, so that `info` starts at once.
"""

import mmap
import os
import stat
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgpack
import msgspec
import xxhash
import zstandard

from graphreel.errors import TraceError

FORMAT_VERSION = 1
MAGIC = b"\x92\xa9graphreel"
JOURNAL_MAGIC = b"GRJOURNL"
MAX_SECTION_BYTES = 1 << 30

T = TypeVar("T")

# msgpack's array of three, with a str 8 here and then a uint 64 and a bin 32.
_SECTION_START = b"\x93\xd9"
_SECTION_MIDDLE = struct.Struct(">BQBI")


class _Codecs(threading.local):
    """Making one takes longer than a small section does, and threads cannot share one."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def _checksum(label: bytes, stored: bytes | memoryview) -> int:
    return xxhash.xxh3_64_intdigest(stored, seed=xxhash.xxh3_64_intdigest(label))


def _frame(label: str, stored: bytes) -> bytes:
    """What stands before a section's stored bytes."""
    name = label.encode()
    middle = _SECTION_MIDDLE.pack(0xCF, _checksum(name, stored), 0xC6, len(stored))
    return b"".join((_SECTION_START, bytes([len(name)]), name, middle))


def section_parts(label: str, content: bytes | memoryview) -> tuple[bytes, bytes]:
    stored = _codecs.compressor.compress(content)
    return _frame(label, stored), stored


def pack_section(label: str, content: bytes | memoryview) -> bytes:
    return b"".join(section_parts(label, content))


FILE_START = MAGIC + msgpack.packb(FORMAT_VERSION)
FILE_END = _frame("end", b"")


def encode(value: Any) -> bytes:
    packed: bytes = msgpack.packb(msgspec.to_builtins(value, builtin_types=(bytes,)))
    return packed


def decode(content: bytes, kind: type[T], what: str) -> T:
    """Unpacks a record and checks it against its type."""
    try:
        return msgspec.convert(msgpack.unpackb(content), kind, builtin_types=(bytes,))
    except (ValueError, TypeError, msgpack.UnpackException, msgspec.ValidationError) as error:
        raise TraceError(f"the trace's {what} is not valid: {error}") from error


def map_file(path: Path) -> memoryview:
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                what = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
                raise TraceError(f"{path} is {what}", "Name a .reel file.")
            if not status.st_size:
                raise TraceError(f"{path} is empty")
            return memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
        finally:
            os.close(descriptor)
    except OSError as error:
        raise TraceError(f"cannot read {path}: {error.strerror}") from error


def is_journal(data: memoryview) -> bool:
    return data[: len(JOURNAL_MAGIC)] == JOURNAL_MAGIC


def _check_start(path: Path, data: memoryview) -> None:
    if data[: len(MAGIC)] != MAGIC or len(data) < len(FILE_START):
        raise TraceError(
            f"{path} is not a graphreel trace", "Make one with `graphreel record -- COMMAND`."
        )
    version = data[len(MAGIC)]
    if version != FORMAT_VERSION:
        raise TraceError(
            f"{path} has format version {version}, and this graphreel reads {FORMAT_VERSION}",
            "Upgrade graphreel to read it.",
        )


class Sections:
    """A file's sections up to the first that is cut off. Each is checked when it is read."""

    def __init__(self, path: Path, data: memoryview, most: int | None = None) -> None:
        _check_start(path, data)
        self.path = path
        self.is_whole = data[-len(FILE_END) :] == FILE_END
        self._stored: dict[str, tuple[bytes, int, memoryview]] = {}
        at = len(FILE_START)
        while len(self._stored) != most and data[at : at + 2] == _SECTION_START:
            middle = at + 3 + sum(data[at + 2 : at + 3])
            start = middle + _SECTION_MIDDLE.size
            if start > len(data):
                break
            _, checksum, _, size = _SECTION_MIDDLE.unpack_from(data, middle)
            label, at = bytes(data[at + 3 : middle]), start + size
            if at <= len(data):
                self._stored[label.decode(errors="replace")] = label, checksum, data[start:at]

    def is_intact(self, label: str) -> bool:
        if label not in self._stored:
            return False
        name, checksum, stored = self._stored[label]
        return _checksum(name, stored) == checksum

    @contextmanager
    def _decompressing(self, label: str, limit: int) -> Iterator[memoryview]:
        if not self.is_intact(label):
            if label not in self._stored and not self.is_whole:
                raise TraceError(
                    f"{self.path} is cut off before the end of its section '{label}'",
                    "Copy the whole file again.",
                )
            problem = "is damaged" if label in self._stored else "is missing"
            raise TraceError(f"{self.path}: the section '{label}' {problem}")
        stored = self._stored[label][2]
        try:
            if not 0 <= zstandard.frame_content_size(stored) <= limit:
                raise TraceError(f"{self.path}: '{label}' is past the limit of {limit:,} bytes")
            yield stored
        except zstandard.ZstdError as error:
            raise TraceError(f"{self.path}: cannot decompress '{label}': {error}") from error

    def read(self, label: str, limit: int = MAX_SECTION_BYTES) -> bytes:
        with self._decompressing(label, limit) as stored:
            return _codecs.decompressor.decompress(stored)

    def read_into(self, label: str, room: memoryview) -> int:
        """How many bytes there were. NumPy's huge pages fill far faster than a new `bytes`."""
        with self._decompressing(label, len(room)) as stored:
            return _codecs.decompressor.stream_reader(stored).readinto(room)

    @property
    def labels(self) -> list[str]:
        return list(self._stored)
