"""What the processes of a run tell `record` outside their journals, as `run_status.c` writes it."""

import os
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.format.journal.layout import is_being_written

_COUNTS = struct.Struct("<III52s")
_PROGRAM = struct.Struct("<I60s")
_SIZE = _COUNTS.size + 255 * _PROGRAM.size
_HAS_LOADED = 1


@dataclass(frozen=True)
class RunStatus:
    journals: int
    """How many processes made a call, whether or not they could create a journal."""
    error: str
    """Why one of them could not."""
    without_recorder: list[str]
    """The programs that were started and did not load the recorder."""
    deep_library: str
    """One that was opened with RTLD_DEEPBIND, whose calls bypass the recorder."""


@dataclass(frozen=True)
class StatusFile:
    path: Path
    _descriptor: int
    _first_program: str

    def _not_loaded(self) -> dict[int, str]:
        """The programs that were started and have not loaded the recorder, by pid."""
        return {
            state >> 1: os.fsdecode(name.partition(b"\0")[0])
            for state, name in _PROGRAM.iter_unpack(os.pread(self._descriptor, _SIZE, _COUNTS.size))
            if state and not state & _HAS_LOADED
        }

    def read(self) -> RunStatus:
        content = os.pread(self._descriptor, _COUNTS.size, 0)
        loads, journals, error, deep_library = _COUNTS.unpack_from(content)
        names = set(self._not_loaded().values())
        without_recorder = sorted(names) if loads else [self._first_program]
        library = os.fsdecode(deep_library.partition(b"\0")[0])
        return RunStatus(journals, os.strerror(error) if error else "", without_recorder, library)

    def has_running_process(self) -> bool:
        """Whether any process that has loaded the recorder is still alive."""
        return is_being_written(Path(f"/proc/self/fd/{self._descriptor}"))

    def can_still_record(self) -> bool:
        """An exec drops the lock until the recorder has loaded again, which can be at any time."""
        return (
            self.has_running_process()
            or any(os.path.exists(f"/proc/{pid}/exe") for pid in self._not_loaded())
            or self.has_running_process()
        )


@contextmanager
def status_file(first_program: str) -> Iterator[StatusFile]:
    """It lies apart from the output, since the program may delete that folder."""
    try:
        descriptor, name = tempfile.mkstemp(".status", "graphreel-")
        os.write(descriptor, bytes(_SIZE))
    except OSError as error:
        raise GraphreelError(
            f"cannot write a temporary file: {error.strerror}", "Name another folder in TMPDIR."
        ) from error
    try:
        yield StatusFile(Path(name), descriptor, Path(first_program).name)
    finally:
        os.close(descriptor)
        Path(name).unlink(missing_ok=True)
