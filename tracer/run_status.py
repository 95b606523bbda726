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

    def read(self) -> RunStatus:
        content = os.pread(self._descriptor, _SIZE, 0)
        loads, journals, error, deep_library = _COUNTS.unpack_from(content)
        names = {
            os.fsdecode(name.partition(b"\0")[0])
            for state, name in _PROGRAM.iter_unpack(content[_COUNTS.size :])
            if state and not state & _HAS_LOADED
        }
        without_recorder = sorted(names) if loads else [self._first_program]
        library = os.fsdecode(deep_library.partition(b"\0")[0])
        return RunStatus(journals, os.strerror(error) if error else "", without_recorder, library)

    def has_running_process(self) -> bool:
        """Whether any process that has loaded the recorder is still alive."""
        return is_being_written(Path(f"/proc/self/fd/{self._descriptor}"))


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
