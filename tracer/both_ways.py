"""Records a command with its graphs and without, for `compare`."""

import os
import shlex
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from graphreel.analysis.jobs.folder import Job, read_run
from graphreel.errors import GraphreelError
from graphreel.files import check_output, unused_name
from graphreel.format.header import read_header
from graphreel.tracer.destination import SUFFIX, make_folder, program_name
from graphreel.tracer.environment import values_settings
from graphreel.tracer.recording import Report, record

_RUNS = "eager", "graph", "eager-again"


@contextmanager
def _as_before() -> Iterator[None]:
    """Each run must find the signals as the first did, and a file on stdin from its start."""
    mask, position = signal.pthread_sigmask(signal.SIG_BLOCK, []), None
    with suppress(OSError):
        position = os.lseek(0, 0, os.SEEK_CUR)
    try:
        yield
    finally:
        if position is not None:
            os.lseek(0, position, os.SEEK_SET)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@dataclass(frozen=True)
class BothWays:
    command: Sequence[str]
    eager_arguments: Sequence[str]
    eager_variables: Mapping[str, str]
    folder: Path
    force: bool
    report: Report

    @staticmethod
    def default_folder(command: Sequence[str]) -> Path:
        return unused_name(Path(f"{program_name(command)}-{time.strftime('%Y%m%d-%H%M%S')}"), "")

    def path(self, run: str) -> Path:
        return self.folder / f"{run}{SUFFIX}"

    @contextmanager
    def prepared(self) -> Iterator[None]:
        """Refuses an output that could not be written, before anything has run."""
        is_new = not self.folder.exists()
        make_folder(self.folder)
        for run in _RUNS:
            check_output(self.path(run), self.force, [])
        try:
            yield
        finally:
            if is_new and not any(self.folder.iterdir()):
                self.folder.rmdir()

    def _record(self, run: str, command: Sequence[str], variables: Mapping[str, str]) -> Job:
        words = [*(f"{name}={value}" for name, value in variables.items()), *command]
        self.report(f"{run} run: {shlex.join(words)}")
        path, settings = self.path(run), values_settings()
        with _as_before():
            recording = record(
                command, str(path), self.force, None, self.report, 0, settings, variables
            )
        # Ctrl-C ends only this run, which is how a server is stopped.
        code = recording.program_exit.exit_code
        if recording.program_exit.stop_requested and -code in (signal.SIGTERM, signal.SIGHUP):
            raise GraphreelError(f"the {run} run was stopped, so nothing was compared")
        if not recording.traces:
            raise GraphreelError(
                f"the {run} run made no CUDA call, and ended with exit code {code}",
                f"Check that this runs on a GPU: {shlex.join(words)}",
            )
        return read_run(first := recording.traces[0], read_header(first))

    def graph_run(self) -> Job:
        return self._record("graph", self.command, {})

    def eager_run(self, name: str = "eager") -> Job:
        return self._record(name, [*self.command, *self.eager_arguments], self.eager_variables)

    def eager_run_again(self) -> Job:
        self.report("chance could explain the difference, so the eager run is repeated")
        return self.eager_run("eager-again")
