"""Where the journals and traces of one recording go."""

import glob
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from graphreel.errors import GraphreelError
from graphreel.files import check_output, unused_name
from graphreel.format.journal.layout import HEADER, JournalHeader, is_being_written, parse_header
from graphreel.format.journal.parts import delete_journal
from graphreel.format.ranks import Rank, rank_in

if TYPE_CHECKING:
    from graphreel.format.trace import Trace

SUFFIX = ".reel"
_PROCESS_NAME_END = r"-(rank\d+|gpu\d+-pid\d+)(-\d+)?\.reel"
_JOURNAL_NAME_END = r"-[0-9a-f]{12}\.\d+-\d+\.journal"


def safe_name(name: str, longest: int = 64) -> str:
    return re.sub(r"[^\w.+-]", "_", name).lstrip("-.")[:longest] or "run"


def program_name(command: Sequence[str]) -> str:
    scripts = [word for word in command if word.endswith(".py")]
    return safe_name(Path([*scripts, *command][0]).stem)


def _launcher_job(environment: Mapping[str, str]) -> str:
    """The launcher's own name for this job, if it has one."""
    names = (
        # torchrun calls a run "none" unless it was given a name, or --standalone.
        environment.get("TORCHELASTIC_RUN_ID", "").removeprefix("none"),
        environment.get("PMIX_NAMESPACE"),
        ".".join(filter(None, map(environment.get, ("SLURM_JOB_ID", "SLURM_STEP_ID")))),
    )
    return next(filter(None, names), "")


def _own_rank() -> Rank | None:
    """Set if a launcher runs one `record` for each of several ranks."""
    rank = rank_in(os.environ)
    return rank if rank and (rank.number or rank.world_size > 1) else None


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


def _take_name(path: Path) -> bool:
    """False if the name is taken. An exclusive create is atomic, even across hosts."""
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except FileExistsError:
        return False
    return True


@contextmanager
def claim_unused_path(stem: Path, first_choice: Path | None = None) -> Iterator[Path]:
    """A name that no other process has or will get, held by an empty file to write over."""
    path = first_choice or unused_name(stem, SUFFIX)
    while not _take_name(path):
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


def _check_listable(folder: Path) -> None:
    """The program's processes name their journals, so only a listing finds them."""
    try:
        os.scandir(folder).close()
    except OSError as error:
        raise GraphreelError(
            f"cannot list the folder {folder}: {error.strerror}", "Choose another with -o."
        ) from error


@dataclass(frozen=True)
class Destination:
    folder: Path
    file: Path | None
    """For the first process to make a graph. None if the folder gathers them all."""
    force: bool
    journal_prefix: Path
    run: str
    """What the traces of this run share. The `record` of each rank comes to the same."""
    rank: Rank | None

    @property
    def owns_file(self) -> bool:
        """Where a launcher runs one `record` for each rank, the file is rank 0's."""
        return not (self.rank and self.rank.number)

    @classmethod
    def choose(cls, output: str | None, command: Sequence[str], force: bool) -> "Destination":
        """Refuses an output that could not be written, before the program has run."""
        program, rank, job = program_name(command), _own_rank(), _launcher_job(os.environ)
        if not output and rank:
            output = f"{program}-{safe_name(job or f'job{os.getppid()}')}/"
        if output and (output.endswith("/") or os.path.isdir(output)):
            folder, file = Path(output), None
            make_folder(folder)
        else:
            stem = Path(f"{program}-{time.strftime('%Y%m%d-%H%M%S')}")
            file = Path(output) if output else unused_name(stem, SUFFIX)
            folder = file.parent
        token = os.urandom(6).hex()
        prefix = f"{safe_name(file.stem) if file else program}-{token}"
        run = f"{safe_name(job or 'job')}/{rank.world_size}" if rank else token
        try:
            chosen = cls(folder, file, force, folder.absolute() / prefix, run, rank)
        except OSError as error:
            raise GraphreelError(
                "the current folder no longer exists", "Change to another, or give -o a full path."
            ) from error
        # The output is deleted when the program starts, so it must not be what the program needs.
        own_output = file if file and chosen.owns_file else folder / f"{prefix}{SUFFIX}"
        check_output(own_output, force, map(Path, filter(os.path.isfile, command)))
        _check_listable(folder)
        return chosen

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

    def _is_of_another_rank(self, run: str, environment: Mapping[str, str]) -> bool:
        """Another rank's `record` may have finished already. Each deletes its own earlier trace."""
        if not self.rank or run != self.run:
            return False
        variable = self.rank.variable
        return environment.get(variable) != os.environ[variable]

    def _earlier_traces(self) -> Iterator[Path]:
        """Those that an earlier `record` with this output named. Other files are the user's."""
        from graphreel.format.header import read_header

        beside = f"{self.file.stem}." if self.file else ""
        for name in sorted(os.listdir(self.folder)):
            match = re.fullmatch(rf"{re.escape(beside)}(.+){_PROCESS_NAME_END}", name)
            if not match:
                continue
            with suppress(GraphreelError):
                header = read_header(self.folder / name)
                is_earlier = not self._is_of_another_rank(header.run, header.environment)
                if is_earlier and match[1] == safe_name(header.host):
                    yield self.folder / name

    def _earlier_journals(self) -> Iterator[Path]:
        """Only this host's, since a lock need not show on another whether a process still runs."""
        from graphreel.format.container import map_file
        from graphreel.format.journal.definitions import JournalDefinitions

        start = re.escape(safe_name(self.file.stem)) if self.file else ".+"
        for name in sorted(os.listdir(self.folder)):
            path = self.folder / name
            is_own = name.startswith(self.journal_prefix.name)
            if is_own or not re.fullmatch(start + _JOURNAL_NAME_END, name):
                continue
            with suppress(GraphreelError):
                defined = JournalDefinitions(map_file(path))
                is_earlier = not self._is_of_another_rank(defined.process.run, defined.environment)
                is_local = defined.process.host == os.uname().nodename
                if is_earlier and is_local and not is_being_written(path):
                    yield path

    def remove_earlier_run(self) -> Iterator[str]:
        """With --force, so that no trace of it can pass for this run's. Yields what to tell."""
        try:
            if not self.force:
                if not self.file and not self.rank and next(self._earlier_traces(), None):
                    yield f"{self.folder} holds traces of an earlier run; --force deletes those"
                return
            if self.file and self.owns_file:
                self.file.unlink(missing_ok=True)
            for path in self._earlier_traces():
                path.unlink(missing_ok=True)
            for path in self._earlier_journals():
                with suppress(FileNotFoundError):
                    delete_journal(path)
        except OSError as error:
            yield f"cannot delete an earlier run's traces in {self.folder}: {error.strerror}"

    def claim(self, trace: "Trace", is_first: bool) -> AbstractContextManager[Path]:
        """The path for a process's trace. Whatever is there may be written over."""
        if self.file and is_first and self.owns_file:
            if self.force:
                return nullcontext(self.file)
            return claim_unused_path(self.folder / self.file.stem, self.file)
        beside = f"{self.file.stem}." if self.file else ""
        return claim_unused_path(self.folder / f"{beside}{_process_name(trace)}")

    def claim_dump(
        self, trace: "Trace", moment: str, is_alone: bool
    ) -> AbstractContextManager[Path]:
        """A job's dumps get a folder of their own, or else the job would have each rank twice."""
        if self.file:
            own = "" if is_alone and self.owns_file else f".{_process_name(trace)}"
            return claim_unused_path(self.folder / f"{self.file.stem}{own}.snapshot-{moment}")
        make_folder(self.folder / f"snapshot-{moment}")
        return claim_unused_path(self.folder / f"snapshot-{moment}" / _process_name(trace))
