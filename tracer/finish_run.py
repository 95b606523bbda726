"""When the program has ended: finishes each process's journal, or says why there is none."""

import shlex
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.format.journal.layout import is_being_written
from graphreel.format.journal.parts import delete_journal
from graphreel.format.records import Ending, Header
from graphreel.format.trace import Trace
from graphreel.spec import Operation
from graphreel.spec.enums import RESULT
from graphreel.text import counted, size_text
from graphreel.tracer.destination import Destination
from graphreel.tracer.finish_journal import finish_journal, open_journal
from graphreel.tracer.program_files import ProgramFiles
from graphreel.tracer.run_status import RunStatus, StatusFile
from graphreel.tracer.summary import summary_lines
from graphreel.tracer.supervisor import ProgramExit

# Seconds. Workers often outlive their parent by a moment.
_GRACE = 3.0
_SLOW_TO_FINISH = 256 << 20
# A larger journal has calls that use the GPU, or so many marks that it is worth keeping.
_LARGEST_UNUSED = 64 << 20


def ending_of(header: Header, program: ProgramExit, last_alive: int | None) -> Ending:
    """`last_alive` is for a process that was seen to be gone while the program went on."""
    own, time_of_exit = header.ending, max(program.unix_time - header.started, 0)
    if header.pid == program.pid:
        code, requested = abs(program.exit_code), program.stop_requested
        return Ending("exit" if program.exit_code >= 0 else "signal", code, requested, time_of_exit)
    if own.how == "exit":
        return Ending("exit", own.code, program.stop_requested)
    ending = Ending(own.how, own.code, program.stop_requested, own.time or time_of_exit)
    if last_alive is not None:
        ending.time = own.time or min(ending.time, max(last_alive - header.started, 0))
        ending.requested &= last_alive > program.unix_time - _GRACE * 10**9
    if own.how == "signal":
        ending.requested &= own.requested or own.code == signal.SIGKILL
        # A pool stops its idle workers. But a launcher also stops its ranks when the job fails.
        ending.requested |= own.requested and (program.stop_requested or not program.exit_code)
    return ending


def _leaves_gpu_unused(operation: Operation) -> bool:
    return operation.name == "initialize" or bool(
        operation.marks and "address" not in operation.fields
    )


def _has_used_gpu(journal: Trace) -> bool:
    calls = journal.calls
    is_unused = calls.where(_leaves_gpu_unused).all() and calls["duration"].all()
    return not is_unused or bool(journal.header.stopped) or journal.header.ending.how == "running"


@dataclass
class RunFinisher:
    destination: Destination
    program: ProgramExit
    status_file: StatusFile
    files: ProgramFiles
    gone: dict[Path, int]
    report: Callable[[str], None]
    command: Sequence[str]
    _init_results: set[int] = field(default_factory=set)

    def _has_straggler(self) -> bool:
        journals, headers = self.destination.journals(), self.destination.journal_headers()
        # A process creates its journal, then locks it, and then writes the header.
        started = [path for path, header in headers.items() if header.clock_time]
        is_starting = not journals or len(started) < len(journals)
        is_writing = any(map(is_being_written, started))
        return is_writing or (is_starting and self.status_file.can_still_record())

    def _wait_for_stragglers(self) -> None:
        deadline = time.monotonic() + _GRACE
        while time.monotonic() < deadline and self._has_straggler():
            time.sleep(0.02)

    def _in_order_of_use(self) -> list[Path]:
        """The first process to make a graph leads, or else the first to use the GPU."""
        order = {
            path: (not each.first_graph_time, each.first_graph_time, each.clock_time)
            for path, each in self.destination.journal_headers().items()
        }
        return sorted(self.destination.journals(), key=lambda path: order.get(path, (True, 1, 0)))

    def _delete_if_unused(self, path: Path) -> bool:
        """A process that only initialised the runtime, or only set marks, gets no trace."""
        try:
            if path.stat().st_size > _LARGEST_UNUSED or _has_used_gpu(
                journal := open_journal(path)
            ):
                return False
            self._init_results |= {*journal.calls["result"][journal.calls.mask("initialize")]}
            delete_journal(path)
        except (GraphreelError, OSError):
            return False
        return True

    def _finish(self, path: Path, is_first: bool, processes: int) -> Path | None:
        if not path.stat().st_size:
            delete_journal(path)
            self.report(
                "nothing was recorded of a process: its journal could not grow, "
                "since the disk is full or there is a limit on file size"
            )
            return None
        journal = open_journal(path)
        header = journal.header
        if header.ending.how == "running":
            command = f"graphreel finish {shlex.quote(str(path))}"
            self.report(f"process {header.pid} still runs; later, run: {command}")
            return None
        is_dropped = header.trigger and not journal.definitions.snapshots
        if path.stat().st_size > _SLOW_TO_FINISH and not is_dropped:
            self.report(f"compressing {size_text(path.stat().st_size)}")
        header.ending = ending_of(header, self.program, self.gone.get(path))
        header.processes = processes
        with self.destination.claim(journal, is_first) as output:
            header.stands_for_run = output == self.destination.file
            finished = finish_journal(journal, output, True, self.files)
        for line in summary_lines(finished, self.command):
            self.report(line)
        return output

    def _why_lost(self, status: RunStatus) -> str:
        folder = self.destination.folder
        if not folder.is_dir():
            return f"the folder {folder} is gone"
        if status.error:
            return f"a journal could not be created in {folder}: {status.error}"
        return f"the folder {folder} was emptied or replaced while the program ran"

    def _why_no_call(self, status: RunStatus) -> str:
        if self.status_file.has_running_process():
            journals = shlex.quote(str(self.destination.journal_prefix)) + ".*.journal"
            return (
                "the program has ended, but left a process running in the background. If that "
                f"uses the GPU, run `graphreel finish` on its journal later: {journals}"
            )
        if self._init_results:
            results = ", ".join(sorted(RESULT.name_of(int(each)) for each in self._init_results))
            return f"the program only initialised the GPU runtime ({results})"
        if status.without_recorder:
            return (
                f"the recorder could not be loaded into {', '.join(status.without_recorder)}. "
                "That happens if a program is linked statically, is setuid, is built for another "
                "C library or processor, or is started without LD_PRELOAD"
            )
        if status.deep_library:
            return (
                f"the recorder saw no call, but cannot see those of {status.deep_library}, which "
                "the program opened with RTLD_DEEPBIND"
            )
        return "the program made no CUDA or HIP call"

    def finish(self) -> list[Path]:
        """The traces that were written."""
        self._wait_for_stragglers()
        # In this order, a journal that is created meanwhile does not seem lost.
        status, found = self.status_file.read(), self._in_order_of_use()
        lost = max(status.journals - len(found), 0)
        journals = [path for path in found if not self._delete_if_unused(path)]
        traces: list[Path] = []
        for path in journals:
            try:
                if output := self._finish(path, not traces, len(journals) + lost):
                    traces.append(output)
            except (GraphreelError, OSError) as error:
                cause = getattr(error, "message", error)
                self.report(f"cannot finish {path}, which is kept: {cause}")
        if lost:
            what = f"the calls of {counted(lost, 'process')} are lost"
            self.report(f"{what if journals else 'nothing was recorded'}: {self._why_lost(status)}")
        elif not journals:
            self.report(f"nothing was recorded: {self._why_no_call(status)}")
        return traces
