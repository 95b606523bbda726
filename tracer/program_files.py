"""The program's binaries and source files as they were when it ran.

People edit and rebuild while a recording runs. So `record` keeps each binary open, and reads each
Python file, as soon as it learns of them. A file that has changed before that is not used.
"""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class SourceVersion(NamedTuple):
    since: int
    """The file has had this text from this Unix time on, at the latest."""
    lines: list[str]


def _read_source(path: Path) -> SourceVersion | None:
    """A comment in another encoding must not cost the whole file its text, as in `linecache`."""
    with suppress(OSError, ValueError):
        if path.is_file():
            lines = path.read_text("utf-8-sig", errors="replace").split("\n")
            # A file server's clock may be ahead. Such a time says nothing.
            changed = path.stat().st_ctime_ns
            return SourceVersion(changed if changed <= time.time_ns() else 0, lines)
    return None


class ProgramFiles:
    def __init__(self) -> None:
        self._binaries: dict[str, list[int]] = defaultdict(list)
        self._sources: dict[str, list[SourceVersion]] = defaultdict(list)

    def hold_binary(self, path: Path) -> None:
        with suppress(OSError, ValueError):
            held, status = self._binaries[os.path.realpath(path)], path.stat()
            if path.is_file() and not any(os.path.samestat(os.fstat(d), status) for d in held):
                held.append(os.open(path, os.O_RDONLY))

    def hold_source(self, path: Path) -> None:
        if version := _read_source(path):
            held = self._sources[os.path.realpath(path)]
            if not held or held[-1].lines != version.lines:
                held.append(version)

    def hold_command(self, command: Sequence[str]) -> None:
        """The files that the command names, before it starts."""
        for word in command:
            if word.endswith(".py"):
                self.hold_source(Path(word))
            elif program := shutil.which(word) if word == command[0] or "/" in word else None:
                self.hold_binary(Path(program))

    def binary_versions(self, path: Path) -> Iterator[Path]:
        """Paths at which another process can read the file as it is now, and as it was."""
        if os.path.isfile(path):
            yield path
        for descriptor in self._binaries.get(os.path.realpath(path), []):
            yield Path(f"/proc/{os.readlink('/proc/self')}/fd/{descriptor}")

    def source_versions(self, path: Path) -> list[SourceVersion]:
        """The oldest first."""
        self.hold_source(path)
        return self._sources.get(os.path.realpath(path), []) if "\0" not in str(path) else []

    def close(self) -> None:
        while self._binaries:
            for descriptor in self._binaries.popitem()[1]:
                os.close(descriptor)
