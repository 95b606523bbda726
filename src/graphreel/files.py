"""Output files: private, whole or absent, and never over another without leave."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from graphreel.errors import GraphreelError


def unused_name(stem: Path, suffix: str) -> Path:
    """`stem.suffix`, or else the first free `stem-2.suffix`, `stem-3.suffix` and so on."""
    ends = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (Path(f"{stem}{end}{suffix}") for end in ends)
    return next(name for name in names if not os.path.lexists(name))


def _cannot_write(path: Path, error: OSError) -> GraphreelError:
    return GraphreelError(f"cannot write {path}: {error.strerror}", "Choose another with -o.")


def check_output(path: Path, force: bool) -> None:
    """Refuses, before any work is done, an output that could not be written after it."""
    if path == Path("-"):
        raise GraphreelError("this output cannot go to stdout", "Name a file with -o.")
    if os.path.lexists(path) and not os.path.isfile(path):
        raise GraphreelError(f"{path} exists and is not a regular file", "Name a file with -o.")
    if os.path.lexists(path) and not force:
        raise GraphreelError(f"{path} exists", "Choose another with -o, or pass --force.")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise _cannot_write(path, error) from error


@contextmanager
def output_file(path: Path, force: bool = False) -> Iterator[BinaryIO]:
    """A file for its owner alone, which appears at `path` only if the block ends well."""
    check_output(path, force)
    try:
        descriptor, partial = tempfile.mkstemp(".partial", ".graphreel-", path.parent)
        try:
            with open(descriptor, "wb") as file:
                yield file
            check_output(path, force)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        raise _cannot_write(path, error) from error
