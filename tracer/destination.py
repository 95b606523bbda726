"""Where the journals and traces of one recording go."""

import glob
import os
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.files import check_output, unused_name
from graphreel.format.records import Header
from graphreel.spec.environment import RANK_VARIABLES

SUFFIX = ".reel"


def _safe(name: str) -> str:
    return re.sub(r"[^\w.+-]", "_", name).lstrip("-.")[:64] or "run"


def _program_name(command: Sequence[str]) -> str:
    scripts = [word for word in command if word.endswith(".py")]
    return _safe(Path([*scripts, *command][0]).stem)


def _process_name(header: Header) -> str:
    ranks = [header.environment[name] for name in RANK_VARIABLES if name in header.environment]
    return _safe(f"rank{ranks[0]}" if ranks else f"pid{header.pid}")


@dataclass(frozen=True)
class Destination:
    folder: Path
    file: Path | None
    """For the first process to make a graph. None if the folder gathers them all."""
    force: bool
    journal_prefix: Path

    @classmethod
    def choose(cls, output: str | None, command: Sequence[str], force: bool) -> "Destination":
        """Refuses an output that could not be written, before the program has run."""
        if output and (output.endswith("/") or os.path.isdir(output)):
            folder, file = Path(output), None
            try:
                folder.mkdir(0o700, parents=True, exist_ok=True)
            except OSError as error:
                raise GraphreelError(
                    f"cannot make the folder {folder}: {error.strerror}"
                ) from error
            check_output(unused_name(folder / "trace", SUFFIX), force)
        else:
            stem = Path(f"{_program_name(command)}-{time.strftime('%Y%m%d-%H%M%S')}")
            file = Path(output) if output else unused_name(stem, SUFFIX)
            check_output(file, force)
            folder = file.parent
        name = _safe(file.stem) if file else _program_name(command)
        return cls(folder, file, force, folder.absolute() / f"{name}-{secrets.token_hex(4)}")

    def journals(self) -> list[Path]:
        names = glob.glob(
            f"{glob.escape(self.journal_prefix.name)}.*.journal", root_dir=self.folder
        )
        return [self.folder / name for name in sorted(names)]

    def trace_path(self, header: Header, is_first: bool) -> Path:
        if not self.file:
            return unused_name(
                self.folder / f"{_safe(header.host)}-{_process_name(header)}", SUFFIX
            )
        stem = self.folder / self.file.stem
        if not is_first:
            return unused_name(Path(f"{stem}.{_process_name(header)}"), SUFFIX)
        # Something else may have taken the name while the program ran.
        return (
            self.file if self.force or not os.path.lexists(self.file) else unused_name(stem, SUFFIX)
        )
