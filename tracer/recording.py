"""`record`: runs a command under the recorder and finishes each of its processes' traces."""

import importlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from graphreel.text import size_text
from graphreel.tracer import environment
from graphreel.tracer.destination import Destination
from graphreel.tracer.flight_recorder import DUMP_SIGNAL, FlightRecorder
from graphreel.tracer.liveness import LivenessMonitor
from graphreel.tracer.program_files import ProgramFiles
from graphreel.tracer.run_status import status_file
from graphreel.tracer.supervisor import ProgramExit, supervise

if TYPE_CHECKING:
    from graphreel.tracer.file_collector import FileCollector

Report = Callable[[str], None]

_PROGRESS_EVERY, _WORTH_PROGRESS = 2.0, 256 << 20
# Looking for files takes at most this share of one core.
_COLLECTING_SHARE = 1 / 100


@dataclass(frozen=True)
class Recording:
    program_exit: ProgramExit
    traces: list[Path]


class _Monitor:
    """What `record` does while the program runs."""

    def __init__(
        self, destination: Destination, files: ProgramFiles, shows_memory: bool, report: Report
    ) -> None:
        self._destination, self._files, self._report = destination, files, report
        self._next_progress = self._next_collection = 0.0
        self.liveness = LivenessMonitor(destination.journals)
        self._shows_memory = shows_memory

    @cached_property
    def _collector(self) -> "FileCollector":
        from graphreel.tracer.file_collector import FileCollector

        return FileCollector(self._files)

    def _collect_files(self, alive_before: list[Path]) -> None:
        collector, start = self._collector, time.thread_time()
        collector.collect({*alive_before, *self.liveness.alive})
        self._next_collection = time.monotonic() + (time.thread_time() - start) / _COLLECTING_SHARE

    def _show_progress(self) -> None:
        headers = self._destination.journal_headers().values()
        written = sum(each.memory_written for each in headers)
        planned = sum(max(each.memory_planned, each.memory_written) for each in headers)
        if planned > written and planned > _WORTH_PROGRESS:
            self._report(f"recording memory: {size_text(written)} of about {size_text(planned)}")
            self._next_progress = time.monotonic() + _PROGRESS_EVERY

    def __call__(self) -> None:
        alive_before = [*self.liveness.alive]
        self.liveness()
        if time.monotonic() >= self._next_collection:
            self._collect_files(alive_before)
        if self._shows_memory and time.monotonic() >= self._next_progress:
            self._show_progress()


def _import_early() -> None:
    """While the program runs this costs nothing. `unique` would import NumPy's masked arrays."""
    # OpenBLAS would start a thread for each core, and each would spin beside the program.
    # This leaves `os.environ`, which a recorded program gets, as it is.
    os.putenv("OPENBLAS_NUM_THREADS", "1")
    for module in "graphreel.tracer.finish_run", "numpy.ma":
        importlib.import_module(module)


def record(
    command: Sequence[str],
    output: str | None = None,
    force: bool = False,
    memory: environment.MemoryOptions | None = None,
    report: Report = lambda line: None,
    keep: int = 0,
    settings: Mapping[str, str] = {},
    extra_environment: Mapping[str, str] = {},
) -> Recording:
    """`settings` are for the recorder's C code. The program also gets `extra_environment`."""
    with ExitStack() as cleanup:
        recorder = cleanup.enter_context(environment.preloadable_recorder())
        destination = Destination.choose(output, command, force)
        status = cleanup.enter_context(status_file(command[0]))
        files = cleanup.enter_context(closing(ProgramFiles()))
        files.hold_command(command)
        variables = environment.recording_environment(
            {**environment.inherited_environment(), **extra_environment},
            recorder,
            destination.journal_prefix,
            memory,
            keep,
            {"RUN": destination.run, "STATUS": str(status.path), **settings},
        )
        monitor = _Monitor(destination, files, bool(memory), report)
        with closing(FlightRecorder(destination, keep, files, report)) as flight_recorder:

            def started() -> None:
                for line in destination.remove_earlier_run():
                    report(line)
                if keep:
                    flight_recorder.start()
                else:
                    _import_early()

            own_signals = {int(DUMP_SIGNAL): flight_recorder.request_dump} if keep else {}
            program_exit = supervise(command, variables, monitor, started, own_signals, report)

        from graphreel.format.header import read_header
        from graphreel.tracer.finish_run import RunFinisher

        gone = monitor.liveness.gone
        finisher = RunFinisher(destination, program_exit, status, files, gone, report, command)
        traces = finisher.finish()
    headers = [read_header(path) for path in traces] if memory else []
    if memory and headers and memory.triggers and not any(each.trigger for each in headers):
        report("the trigger did not fire: it watches graph launches, and there were none")
    has_memory = any(each.totals.snapshots for each in headers)
    if memory and headers and not memory.is_only_triggered and not has_memory:
        report("no memory was recorded: no graph launch was chosen, or none could be read")
    return Recording(program_exit, traces)
