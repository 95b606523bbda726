"""A file's bytes, read on demand or mapped."""

import mmap
import os
import stat
import sys
import weakref
from pathlib import Path
from typing import TypeAlias

from graphreel.errors import TraceError

# Without O_NONBLOCK, opening a named pipe would wait for a writer.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


def _cannot_read(path: Path, error: OSError) -> TraceError:
    return TraceError(f"cannot read {path}: {error.strerror}")


class OpenFile:
    """Slices are read with `pread`. A mapping would raise SIGBUS once the file is truncated."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._descriptor = os.open(path, _OPEN_FLAGS)
        except OSError as error:
            raise _cannot_read(path, error) from error
        weakref.finalize(self, os.close, self._descriptor)
        self._status = os.fstat(self._descriptor)
        if not stat.S_ISREG(self._status.st_mode):
            what = "a folder" if stat.S_ISDIR(self._status.st_mode) else "not a regular file"
            raise TraceError(f"{path} is {what}", "Name a .reel file.")
        if not self._status.st_size:
            raise TraceError(f"{path} is empty")

    def __len__(self) -> int:
        return self._status.st_size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(len(self))
        if sys.platform == "win32":
            # It has no pread, and does not let anyone truncate a mapped file.
            return bytes(self.mapped()[start:stop])
        try:
            return os.pread(self._descriptor, max(stop - start, 0), start)
        except OSError as error:
            raise _cannot_read(self._path, error) from error

    @property
    def has_changed(self) -> bool:
        now = os.fstat(self._descriptor)
        return (now.st_size, now.st_mtime_ns) != (len(self), self._status.st_mtime_ns)

    def mapped(self) -> memoryview:
        try:
            return memoryview(mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ))
        except OSError as error:
            raise _cannot_read(self._path, error) from error


FileContent: TypeAlias = OpenFile | memoryview
