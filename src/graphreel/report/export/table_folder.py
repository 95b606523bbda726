"""The folder of an export of tables."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphreel.analysis.tables import TABLES
from graphreel.errors import GraphreelError


def _is_export(folder: Path) -> bool:
    pattern = re.compile(rf"({'|'.join(TABLES)})(/rank=\w+/[^/]+)?\.(parquet|csv)")
    files = (
        path.relative_to(folder)
        for path in folder.rglob("*")
        if path.is_symlink() or not path.is_dir()
    )
    return all(pattern.fullmatch(str(path)) for path in files)


def _check_folder(path: Path, force: bool) -> None:
    if not os.path.lexists(path):
        return
    if path.is_symlink() or not path.is_dir() or path.resolve() == Path.cwd():
        raise GraphreelError(
            f"{path} cannot become the tables' folder", "Name a new folder with -o."
        )
    if not _is_export(path):
        raise GraphreelError(f"{path} holds files that are no tables", "Name a new folder with -o.")
    if not force and any(path.iterdir()):
        raise GraphreelError(f"{path} exists", "Choose another with -o, or pass --force.")


@contextmanager
def output_folder(path: Path, force: bool) -> Iterator[Path]:
    """It appears whole or not at all, and replaces nothing but an earlier export."""
    try:
        _check_folder(path, force)
        scratch = Path(tempfile.mkdtemp(".partial", ".graphreel-", path.parent))
        try:
            (scratch / "new").mkdir(0o700)
            yield scratch / "new"
            _check_folder(path, force)
            if path.exists():
                path.rename(scratch / "old")
            (scratch / "new").rename(path)
        finally:
            shutil.rmtree(scratch)
    except OSError as error:
        raise GraphreelError(
            f"cannot write {path}: {error.strerror}", "Choose another with -o."
        ) from error
