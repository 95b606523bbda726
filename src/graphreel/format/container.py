"""A file as a version mark and a run of labelled, compressed and checksummed sections.

This module leaves NumPy alone, so that `info` starts at once.
"""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgpack
import msgspec
import xxhash
import zstandard

from graphreel.errors import TraceError
from graphreel.format.file_access import FileContent, OpenFile
from graphreel.format.layout import MAX_RECORD_BYTES
from graphreel.format.other_files import SNIFFED_BYTES, not_a_trace

FORMAT_VERSION = 1
MAGIC = b"\x92\xa9graphreel"
JOURNAL_MAGIC = b"GRJOURNL"
BLOB_PREFIX = "blob/"
MAX_SECTION_BYTES = 1 << 30

T = TypeVar("T")

# msgpack's array of three, with a str 8 here and then a uint 64 and a bin 32.
_SECTION_START = b"\x93\xd9"
_SECTION_MIDDLE = struct.Struct(">BQBI")
_LONGEST_FRAME = 3 + 255 + _SECTION_MIDDLE.size


class _Codecs(threading.local):
    """Making one takes longer than a small section does, and threads cannot share one."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        # This level finds zeros and repeats, and has no entropy coding. It reads ten times as fast.
        self.quick_compressor = zstandard.ZstdCompressor(level=-1)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def _checksum(label: bytes, stored: bytes | memoryview) -> int:
    # Unlike the one-shot function, this releases the GIL in every release of xxhash.
    return xxhash.xxh3_64(stored, seed=xxhash.xxh3_64_intdigest(label)).intdigest()


def _frame(label: str, stored: bytes) -> bytes:
    """What stands before a section's stored bytes."""
    name = label.encode()
    middle = _SECTION_MIDDLE.pack(0xCF, _checksum(name, stored), 0xC6, len(stored))
    return b"".join((_SECTION_START, bytes([len(name)]), name, middle))


def framed(label: str, stored: bytes) -> tuple[bytes, bytes]:
    """A section's two parts, for content that is compressed already."""
    return _frame(label, stored), stored


def section_parts(
    label: str, content: bytes | memoryview, quick: bool = False
) -> tuple[bytes, bytes]:
    compressor = _codecs.quick_compressor if quick else _codecs.compressor
    return framed(label, compressor.compress(content))


def decompress_into(stored: bytes, buffer: memoryview) -> bool:
    """False if the content is damaged, or does not have exactly the buffer's size."""
    with suppress(zstandard.ZstdError):
        if zstandard.frame_content_size(stored) == len(buffer):
            return _codecs.decompressor.stream_reader(stored, read_size=len(stored)).readinto(
                buffer
            ) == len(buffer)
    return False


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
    """For a journal, which another process may still be writing."""
    return OpenFile(path).mapped()


def is_journal(data: FileContent) -> bool:
    return data[: len(JOURNAL_MAGIC)] == JOURNAL_MAGIC


def _check_start(path: Path, start: bytes) -> None:
    if not start.startswith(MAGIC) or len(start) < len(FILE_START):
        raise not_a_trace(path, start)
    version = start[len(MAGIC)]
    if version != FORMAT_VERSION:
        raise TraceError(
            f"{path} has format version {version}, and this graphreel reads {FORMAT_VERSION}",
            "Upgrade graphreel to read it.",
        )


class _Section(NamedTuple):
    label: bytes
    checksum: int
    start: int
    stop: int


class Sections:
    """A file's sections up to the first that is cut off. Each is checked when it is read.

    All but blobs stay in memory once they are read, so an open trace outlives its file.
    """

    def __init__(self, path: Path, data: FileContent, most: int | None = None) -> None:
        _check_start(path, bytes(data[:SNIFFED_BYTES]))
        self.path, self._data = path, data
        self.is_whole = data[-len(FILE_END) :] == FILE_END
        self._sections: dict[str, _Section] = {}
        self._in_memory: dict[str, bytes | memoryview] = {}
        at = len(FILE_START)
        while len(self._sections) != most:
            frame = bytes(data[at : at + _LONGEST_FRAME])
            middle = 3 + sum(frame[2:3])
            if not frame.startswith(_SECTION_START) or len(frame) < middle + _SECTION_MIDDLE.size:
                break
            _, checksum, _, size = _SECTION_MIDDLE.unpack_from(frame, middle)
            label, start = frame[3:middle], at + middle + _SECTION_MIDDLE.size
            if (at := start + size) <= len(data):
                self._sections[label.decode(errors="replace")] = _Section(
                    label, checksum, start, at
                )

    def _stored(self, label: str) -> bytes | memoryview | None:
        """The compressed bytes, or None if they are missing or damaged."""
        if label in self._in_memory:
            return self._in_memory[label]
        if not (section := self._sections.get(label)):
            return None
        stored = self._data[section.start : section.stop]
        if _checksum(section.label, stored) != section.checksum:
            return None
        if not label.startswith(BLOB_PREFIX):
            self._in_memory[label] = stored
        return stored

    def is_intact(self, label: str) -> bool:
        return self._stored(label) is not None

    def _unreadable(self, label: str) -> TraceError:
        if isinstance(self._data, OpenFile) and self._data.has_changed:
            return TraceError(f"{self.path} was overwritten while it was open", "Open it again.")
        if label not in self._sections and not self.is_whole:
            return TraceError(
                f"{self.path} is cut off before the end of its section '{label}'",
                "Copy the whole file again.",
            )
        problem = "is damaged" if label in self._sections else "is missing"
        return TraceError(f"{self.path}: the section '{label}' {problem}")

    @contextmanager
    def _decompressing(self, label: str, limit: int) -> Iterator[bytes | memoryview]:
        if (stored := self._stored(label)) is None:
            raise self._unreadable(label)
        try:
            if not 0 <= zstandard.frame_content_size(stored) <= limit:
                raise TraceError(f"{self.path}: '{label}' is past the limit of {limit:,} bytes")
            yield stored
        except zstandard.ZstdError as error:
            raise TraceError(f"{self.path}: cannot decompress '{label}': {error}") from error

    def compressed(self, label: str) -> bytes:
        with self._decompressing(label, MAX_SECTION_BYTES) as stored:
            return bytes(stored)

    def read(self, label: str, limit: int = MAX_SECTION_BYTES) -> bytes:
        with self._decompressing(label, limit) as stored:
            return _codecs.decompressor.decompress(stored)

    def record(self, label: str, kind: type[T]) -> T:
        return decode(self.read(label, MAX_RECORD_BYTES), kind, label)

    def read_into(self, label: str, buffer: memoryview) -> int:
        """How many bytes there were. NumPy's huge pages fill far faster than a new `bytes`."""
        with self._decompressing(label, len(buffer)) as stored:
            return _codecs.decompressor.stream_reader(stored).readinto(buffer)

    @property
    def labels(self) -> list[str]:
        return list(self._sections)
