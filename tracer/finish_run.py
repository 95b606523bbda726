"""When the program has ended: finishes each process's journal, under the name that it is due."""

import time
from collections.abc import Callable
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.format.journal.layout import is_being_written
from graphreel.format.journal.parts import delete_journal
from graphreel.format.records import Ending, Header
from graphreel.spec import Operation
from graphreel.spec.enums import RESULT
from graphreel.text import size_text
from graphreel.tracer.destination import Destination
from graphreel.tracer.finish_journal import finish_journal, open_journal
from graphreel.tracer.summary import summary_lines
from graphreel.tracer.supervisor import ProgramExit

# Workers often outlive their parent by a moment.
_GRACE = 3.0
_SLOW_TO_FINISH = 256 << 20


def _in_order_of_use(destination: Destination) -> list[Path]:
    """The first process to make a graph leads, or else the first to use the GPU."""
    deadline = time.monotonic() + _GRACE
    while any(map(is_being_written, destination.journals())) and time.monotonic() < deadline:
        time.sleep(0.02)
    headers = destination.journal_headers()
    order = {
        path: (not each.first_graph_time, each.first_graph_time, each.clock_time)
        for path, each in headers.items()
    }
    return sorted(destination.journals(), key=lambda path: order.get(path, (True, 1, 0)))


def ending_of(header: Header, outcome: ProgramExit, last_alive: int | None) -> Ending:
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


def finish_all(
    destination: Destination,
    outcome: ProgramExit,
    gone: dict[Path, int],
    report: Callable[[str], None],
) -> list[Path]:
    traces: list[Path] = []
    why_none = "the program made no CUDA or HIP call"
    if not destination.folder.is_dir():
        why_none = f"the folder {destination.folder} is gone"
    for path in _in_order_of_use(destination):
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
