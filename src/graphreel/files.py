"""Output files: private, whole or absent, and never over an input or, unasked, another file."""

import itertools
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import BinaryIO

from graphreel.errors import GraphreelError

TRACE_SUFFIXES = ".reel", ".journal"
_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
_scratch_folders: set[Path] = set()


def unused_name(stem: Path, suffix: str) -> Path:
    """`stem.suffix`, or else the first free `stem-2.suffix`, `stem-3.suffix` and so on."""
    ends = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (Path(f"{stem}{end}{suffix}") for end in ends)
    return next(name for name in names if not os.path.lexists(name))


def cannot_write(path: Path, error: OSError) -> GraphreelError:
    return GraphreelError(f"cannot write {path}: {error.strerror}", "Choose another with -o.")


def _input_files(inputs: Iterable[Path | None]) -> Iterator[Path]:
    for path in filter(None, inputs):
        if os.path.isdir(path):
            yield from (each for each in path.glob("*") if each.suffix.lower() in TRACE_SUFFIXES)
        else:
            yield path


def check_not_input(path: Path, inputs: Iterable[Path | None]) -> None:
    """Refuses an output that is an input under any name. A folder stands for its traces."""
    for source in _input_files(inputs):
        with suppress(OSError):
            if path.samefile(source):
                raise GraphreelError(
                    f"the output {path} is the input {source}, which is never overwritten",
                    "Write to another file.",
                )


def check_output(path: Path, force: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Refuses, before any work is done, an output that could not be written after it.

    `inputs` are all that the command reads. Not even `force` overwrites one of them.
    """
    if path == Path("-"):
        raise GraphreelError("this output cannot go to stdout", "Name a file with -o.")
    check_not_input(path, inputs)
    if os.path.lexists(path) and not os.path.isfile(path):
        raise GraphreelError(f"{path} exists and is not a regular file", "Name a file with -o.")
    if os.path.lexists(path) and not force:
        raise GraphreelError(f"{path} exists", "Choose another with -o, or pass --force.")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise cannot_write(path, error) from error


def _clean_up_and_stop(number: int, frame: FrameType | None) -> None:
    for folder in list(_scratch_folders):
        shutil.rmtree(folder, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder for unfinished output. It is removed even if a signal ends the process."""
    # A signal that already has a handler does not end the process at once, so `finally` runs.
    is_main = threading.current_thread() is threading.main_thread()
    taken = [each for each in _STOP_SIGNALS if is_main and signal.getsignal(each) == signal.SIG_DFL]
    _scratch_folders.add(folder := Path(tempfile.mkdtemp(".partial", ".graphreel-", parent)))
    try:
        for number in taken:
            signal.signal(number, _clean_up_and_stop)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _scratch_folders.remove(folder)
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def output_file(path: Path, force: bool = False) -> Iterator[BinaryIO]:
    """A file for its owner alone, which appears at `path` only if the block ends well."""
    check_output(path, force)
    try:
        with scratch_folder(path.parent) as scratch:
            descriptor, partial = tempfile.mkstemp(dir=scratch)
            with open(descriptor, "wb") as file:
                yield file
            check_output(path, force)
            os.replace(partial, path)
    except OSError as error:
        raise cannot_write(path, error) from error
