"""`record`: runs a command under the recorder and finishes each of its processes' traces."""

import importlib
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.format.header import read_header
from graphreel.format.journal.layout import HEADER, JournalHeader, is_being_written, parse_header
from graphreel.format.journal.parts import delete_journal
from graphreel.format.records import Ending, Header
from graphreel.spec import Operation
from graphreel.spec.enums import RESULT
from graphreel.text import size_text
from graphreel.tracer import environment
from graphreel.tracer.destination import Destination
from graphreel.tracer.flight import SNAPSHOT_SIGNAL, Flight
from graphreel.tracer.liveness import Liveness
from graphreel.tracer.supervisor import Outcome, supervise

Report = Callable[[str], None]

# Workers often outlive their parent by a moment.
_GRACE = 3.0
_PROGRESS_EVERY = 2.0
_SLOW_TO_FINISH = 256 << 20


@dataclass(frozen=True)
class Recording:
    outcome: Outcome
    traces: list[Path]


def _journal_headers(destination: Destination) -> dict[Path, JournalHeader]:
    headers = {}
    for path in destination.journals():
        with suppress(OSError, GraphreelError), path.open("rb") as file:
            headers[path] = parse_header(file.read(HEADER.size))
    return headers


class _Meanwhile:
    """What `record` does while the program runs."""

    def __init__(self, destination: Destination, shows_memory: bool, report: Report) -> None:
        self._destination, self._shows_memory, self._report = destination, shows_memory, report
        self._last_report = 0.0
        self.liveness = Liveness(destination.journals)

    def __call__(self) -> None:
        self.liveness()
        if not self._shows_memory or time.monotonic() < self._last_report + _PROGRESS_EVERY:
            return
        headers = _journal_headers(self._destination).values()
        written = sum(each.memory_written for each in headers)
        planned = sum(max(each.memory_planned, each.memory_written) for each in headers)
        if planned > written:
            self._report(f"recording memory: {size_text(written)} of about {size_text(planned)}")
            self._last_report = time.monotonic()


def _import_early() -> None:
    """While the program runs this costs nothing. `unique` would import NumPy's masked arrays."""
    for module in "graphreel.tracer.finishing", "numpy.ma":
        importlib.import_module(module)


def _in_order_of_use(destination: Destination) -> list[Path]:
    """The first process to make a graph leads, or else the first to use the GPU."""
    deadline = time.monotonic() + _GRACE
    while any(map(is_being_written, destination.journals())) and time.monotonic() < deadline:
        time.sleep(0.02)
    headers = _journal_headers(destination)
    order = {
        path: (not each.first_graph_time, each.first_graph_time, each.clock_time)
        for path, each in headers.items()
    }
    return sorted(destination.journals(), key=lambda path: order.get(path, (True, 1, 0)))


def ending_of(header: Header, outcome: Outcome, last_alive: int | None) -> Ending:
    """`last_alive` is for a process that was seen to be gone while the program went on."""
    ending = Ending(header.ending.how, header.ending.code, outcome.stop_requested)
    if header.pid == outcome.pid:
        ending.how = "exit" if outcome.exit_code >= 0 else "signal"
        ending.code = abs(outcome.exit_code)
    if header.pid == outcome.pid or ending.how != "exit":
        ending.time = max(outcome.unix_time - header.started, 0)
    if header.pid != outcome.pid and ending.how != "exit" and last_alive is not None:
        ending.time = min(ending.time, max(last_alive - header.started, 0))
        ending.requested &= last_alive > outcome.unix_time - _GRACE * 10**9
    return ending


def _leaves_gpu_unused(operation: Operation) -> bool:
    return operation.name == "initialize" or bool(
        operation.marks and "address" not in operation.fields
    )


def _finish_all(
    destination: Destination, outcome: Outcome, gone: dict[Path, int], report: Report
) -> list[Path]:
    traces: list[Path] = []
    why_none = "the program made no CUDA or HIP call"
    if not destination.folder.is_dir():
        why_none = f"the folder {destination.folder} is gone"
    for path in _in_order_of_use(destination):
        from graphreel.tracer.finishing import finish_journal, open_journal
        from graphreel.tracer.summary import summary_lines

        try:
            if not path.stat().st_size:
                delete_journal(path)
                why_none = "the journal could not grow: the disk is full, or a limit on file size"
                continue
            journal = open_journal(path)
            header, calls = journal.header, journal.calls
            if header.ending.how == "running":
                report(f"process {header.pid} still runs; later, run: graphreel finish '{path}'")
                why_none = ""
            elif (
                calls.where(_leaves_gpu_unused).all()
                and not header.stopped
                and calls["duration"].all()
            ):
                results = ", ".join(
                    map(RESULT.name_of, set(calls["result"][calls.mask("initialize")].tolist()))
                )
                if results:
                    why_none = f"the program only initialised the GPU runtime ({results})"
                delete_journal(path)
            else:
                if path.stat().st_size > _SLOW_TO_FINISH:
                    report(f"compressing {size_text(path.stat().st_size)}")
                header.ending = ending_of(header, outcome, gone.get(path))
                with destination.claim(journal, is_first=not traces) as output:
                    finished = finish_journal(journal, output, force=True)
                for line in summary_lines(finished):
                    report(line)
                traces.append(output)
        except (GraphreelError, OSError) as error:
            report(f"cannot finish {path}, which is kept: {getattr(error, 'message', error)}")
            why_none = ""
    if why_none and not traces:
        report(f"nothing was recorded: {why_none}")
    return traces


def record(
    command: Sequence[str],
    output: str | None = None,
    force: bool = False,
    memory: environment.MemoryChoice | None = None,
    report: Report = lambda line: None,
    keep: int = 0,
) -> Recording:
    destination = Destination.choose(output, command, force)
    with environment.preloadable_shim() as shim:
        variables = environment.recording_environment(
            environment.inherited_environment(), shim, destination.journal_prefix, memory, keep
        )
        meanwhile = _Meanwhile(destination, bool(memory), report)
        if keep:
            with closing(Flight(destination, keep, report)) as flight:
                own_signals = {int(SNAPSHOT_SIGNAL): flight.ask_for_snapshot}
                outcome = supervise(command, variables, meanwhile, flight.start, own_signals)
        else:
            outcome = supervise(command, variables, meanwhile, _import_early)
    traces = _finish_all(destination, outcome, meanwhile.liveness.gone, report)
    if memory and traces and not any(read_header(path).totals.snapshots for path in traces):
        report("no memory was recorded: no graph launch was chosen, or none could be read")
    return Recording(outcome, traces)
