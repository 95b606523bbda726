"""`record`: runs a command under the recorder and finishes each of its processes' traces."""

import importlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from graphreel.text import size_text
from graphreel.tracer import environment
from graphreel.tracer.destination import Destination
from graphreel.tracer.flight_recorder import DUMP_SIGNAL, FlightRecorder
from graphreel.tracer.liveness import LivenessMonitor
from graphreel.tracer.supervisor import ProgramExit, supervise

Report = Callable[[str], None]

_PROGRESS_EVERY = 2.0


@dataclass(frozen=True)
class Recording:
    program_exit: ProgramExit
    traces: list[Path]


class _Meanwhile:
    """What `record` does while the program runs."""

    def __init__(self, destination: Destination, shows_memory: bool, report: Report) -> None:
        self._destination, self._shows_memory, self._report = destination, shows_memory, report
        self._last_report = 0.0
        self.liveness = LivenessMonitor(destination.journals)

    def __call__(self) -> None:
        self.liveness()
        if not self._shows_memory or time.monotonic() < self._last_report + _PROGRESS_EVERY:
            return
        headers = self._destination.journal_headers().values()
        written = sum(each.memory_written for each in headers)
        planned = sum(max(each.memory_planned, each.memory_written) for each in headers)
        if planned > written:
            self._report(f"recording memory: {size_text(written)} of about {size_text(planned)}")
            self._last_report = time.monotonic()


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
    destination = Destination.choose(output, command, force)
    with environment.preloadable_recorder() as shim:
        variables = environment.recording_environment(
            {**environment.inherited_environment(), **extra_environment},
            shim,
            destination.journal_prefix,
            memory,
            keep,
            settings,
        )
        meanwhile = _Meanwhile(destination, bool(memory), report)
        if keep:
            with closing(FlightRecorder(destination, keep, report)) as flight:
                own_signals = {int(DUMP_SIGNAL): flight.request_dump}
                outcome = supervise(command, variables, meanwhile, flight.start, own_signals)
        else:
            outcome = supervise(command, variables, meanwhile, _import_early)
    from graphreel.format.header import read_header
    from graphreel.tracer.finish_run import finish_all

    traces = finish_all(destination, outcome, meanwhile.liveness.gone, report)
    if memory and traces and not any(read_header(path).totals.snapshots for path in traces):
        report("no memory was recorded: no graph launch was chosen, or none could be read")
    return Recording(outcome, traces)
