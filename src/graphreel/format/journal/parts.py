"""The folder beside a --keep journal: a file for each chunk of calls, and one for older calls.

A *lane* is the calls of one thread, and of the threads that go on in its chunk when it has ended.
A *part* is named after its lane and the index of its first call.
"""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from graphreel.errors import TraceError

RETAINED_FILE = "kept"
_NAME = re.compile(r"([0-9]{1,12})-([0-9]{1,12})")


@dataclass(frozen=True, order=True)
class JournalPart:
    lane: int
    first: int
    path: Path


def parts_folder(journal: Path) -> Path:
    return journal.with_name(f"{journal.name}.parts")


def list_parts(journal: Path) -> list[JournalPart]:
    folder = parts_folder(journal)
    try:
        names = map(_NAME.fullmatch, os.listdir(folder))
    except OSError as error:
        raise TraceError(
            f"cannot read {folder}, which holds the journal's calls: {error.strerror}",
            "Move a journal together with its folder, or run `graphreel finish` on it first.",
        ) from error
    return sorted(
        JournalPart(int(name[1]), int(name[2]), folder / name[0]) for name in names if name
    )


def delete_journal(journal: Path) -> None:
    journal.unlink()
    with suppress(FileNotFoundError):
        shutil.rmtree(parts_folder(journal))
