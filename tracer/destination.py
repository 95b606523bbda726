"""Where the journals and traces of one recording go."""

import glob
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from graphreel.errors import GraphreelError
from graphreel.files import check_output, unused_name
from graphreel.format.journal.layout import HEADER, JournalHeader, parse_header
from graphreel.format.ranks import rank_in

if TYPE_CHECKING:
    from graphreel.format.trace import Trace

SUFFIX = ".reel"


def safe_name(name: str, longest: int = 64) -> str:
    return re.sub(r"[^\w.+-]", "_", name).lstrip("-.")[:longest] or "run"


def _program_name(command: Sequence[str]) -> str:
    scripts = [word for word in command if word.endswith(".py")]
    return safe_name(Path([*scripts, *command][0]).stem)


def _job_name(environment: Mapping[str, str]) -> str:
    """What all the ranks of one launch agree on, and another launch does not."""
    names = (
        # torchrun calls a run "none" unless it was given a name, or --standalone.
        environment.get("TORCHELASTIC_RUN_ID", "").removeprefix("none"),
        environment.get("PMIX_NAMESPACE"),
        ".".join(filter(None, map(environment.get, ("SLURM_JOB_ID", "SLURM_STEP_ID")))),
    )
    return safe_name(next(filter(None, names), f"job{os.getppid()}"))


def _device_name(trace: "Trace") -> str:
    """The GPU that got most allocations, by the machine's number for it where that is known."""
    import numpy as np

    calls, variables = trace.calls, trace.header.environment
    devices = calls["device"][calls.where(lambda operation: operation.allocates)]
    known, counts = np.unique(devices[devices >= 0], return_counts=True)
    device = int(known[counts.argmax()]) if len(known) else 0
    visible = variables.get("HIP_VISIBLE_DEVICES") or variables.get("CUDA_VISIBLE_DEVICES", "")
    listed = "".join(visible.split(",")[device : device + 1]).strip()
    return f"gpu{listed if listed.isdecimal() else device}"


def _process_name(trace: "Trace") -> str:
    header, rank = trace.header, rank_in(trace.header.environment)
    own = f"rank{rank.number}" if rank else f"{_device_name(trace)}-pid{header.pid}"
    return f"{safe_name(header.host)}-{safe_name(own)}"


def _is_free_now(path: Path) -> bool:
    """Takes the name if so. An exclusive create is atomic across hosts, which a look is not."""
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except FileExistsError:
        return False
    return True


@contextmanager
def claim_unused_path(stem: Path, first_choice: Path | None = None) -> Iterator[Path]:
    """A name that no other process has or will get, held by an empty file to write over."""
    path = first_choice or unused_name(stem, SUFFIX)
    while not _is_free_now(path):
        path = unused_name(stem, SUFFIX)
    try:
        yield path
    finally:
        with suppress(OSError):
            if not path.stat().st_size:
                path.unlink()


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise GraphreelError(f"cannot make the folder {folder}: {error.strerror}") from error


@dataclass(frozen=True)
class Destination:
    folder: Path
    file: Path | None
    """For the first process to make a graph. None if the folder gathers them all."""
    force: bool
    journal_prefix: Path
    owns_file: bool = True
    """Where a launcher runs one `record` for each rank, the file is rank 0's."""
    chosen_at: int = field(default_factory=time.time_ns)

    @classmethod
    def choose(cls, output: str | None, command: Sequence[str], force: bool) -> "Destination":
        """Refuses an output that could not be written, before the program has run."""
        program, rank = _program_name(command), rank_in(os.environ)
        owns_file = not (rank and rank.number)
        if not output and rank and (rank.number or rank.world_size > 1):
            output = f"{program}-{_job_name(os.environ)}/"
        if output and (output.endswith("/") or os.path.isdir(output)):
            folder, file = Path(output), None
            make_folder(folder)
        else:
            stem = Path(f"{program}-{time.strftime('%Y%m%d-%H%M%S')}")
            file = Path(output) if output else unused_name(stem, SUFFIX)
            folder = file.parent
        prefix = f"{safe_name(file.stem) if file else program}-{os.urandom(6).hex()}"
        check_output(file if file and owns_file else folder / f"{prefix}{SUFFIX}", force)
        return cls(folder, file, force, folder.absolute() / prefix, owns_file)

    def journals(self) -> list[Path]:
        names = glob.glob(
            f"{glob.escape(self.journal_prefix.name)}.*.journal", root_dir=self.folder
        )
        return [self.folder / name for name in sorted(names)]

    def journal_headers(self) -> dict[Path, JournalHeader]:
        headers = {}
        for path in self.journals():
            with suppress(OSError, GraphreelError), path.open("rb") as file:
                headers[path] = parse_header(file.read(HEADER.size))
        return headers

    def _is_left_over(self, path: Path) -> bool:
        """Whether an earlier run wrote it. A name has its host in it, so the clock is the same."""
        from graphreel.format.header import read_header

        try:
            return read_header(path).started < self.chosen_at
        except GraphreelError:
            return False

    @contextmanager
    def claim(self, trace: "Trace", is_first: bool) -> Iterator[Path]:
        """The path for a process's trace. Whatever is there may be written over."""
        file = self.file if is_first and self.owns_file else None
        beside = f"{self.file.stem}." if self.file else ""
        stem = self.folder / (file.stem if file else f"{beside}{_process_name(trace)}")
        path = file or Path(f"{stem}{SUFFIX}")
        if self.force and (file or self._is_left_over(path)):
            yield path
            return
        with claim_unused_path(stem, path) as path:
            yield path

    def claim_dump(
        self, trace: "Trace", moment: str, is_alone: bool
    ) -> AbstractContextManager[Path]:
        """In a folder of its own where one gathers a job, which would else have a rank twice."""
        if self.file:
            own = "" if is_alone and self.owns_file else f".{_process_name(trace)}"
            return claim_unused_path(self.folder / f"{self.file.stem}{own}.snapshot-{moment}")
        make_folder(self.folder / f"snapshot-{moment}")
        return claim_unused_path(self.folder / f"snapshot-{moment}" / _process_name(trace))
