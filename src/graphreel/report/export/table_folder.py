"""The folder of an export of tables."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.files import cannot_write, scratch_folder


def _replaced_files(folder: Path, tables: Sequence[str], suffix: str, force: bool) -> list[Path]:
    """The files of an earlier export of the same tables in the same format."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise GraphreelError(f"{folder} exists and is not a folder", "Name a folder with -o.")
    patterns = (each for name in tables for each in (name, f"{name}/rank=*/part-*"))
    found = [path for each in patterns for path in sorted(folder.glob(f"{each}.{suffix}"))]
    if found and not force:
        raise GraphreelError(f"{found[0]} exists", "Choose another with -o, or pass --force.")
    return found


def _merge(new: Path, folder: Path, replaced: list[Path]) -> None:
    for path in replaced:
        path.unlink()
        if path.parent != folder:
            with suppress(OSError):  # the partition holds other files
                path.parent.rmdir()
    for path in sorted(new.rglob("*")):
        target = folder / path.relative_to(new)
        if path.is_dir():
            target.mkdir(0o700, exist_ok=True)
        else:
            path.replace(target)


@contextmanager
def output_folder(path: Path, tables: Sequence[str], suffix: str, force: bool) -> Iterator[Path]:
    """An empty folder, whose files appear in `path` if the block ends well.

    They replace the same tables of an earlier export. All other files in `path` stay.
    """
    try:
        _replaced_files(path, tables, suffix, force)
        with scratch_folder(path if path.is_dir() else path.parent) as scratch:
            (new := scratch / "tables").mkdir(0o700)
            yield new
            if os.path.lexists(path):
                _merge(new, path, _replaced_files(path, tables, suffix, force))
            else:
                new.rename(path)
    except OSError as error:
        raise cannot_write(path, error) from error
