"""What `record --keep` does beside the program: it drops old calls, and writes dumps."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread

from graphreel.errors import GraphreelError
from graphreel.format.journal.layout import is_being_written
from graphreel.text import size_text
from graphreel.tracer.destination import Destination
from graphreel.tracer.program_files import ProgramFiles

DUMP_SIGNAL = signal.SIGUSR2
SMALLEST_KEEP = 1 << 20
_PAUSE, _LISTING_EVERY = 0.02, 0.1


class FlightRecorder:
    """Each job has a thread, so that it holds up neither the other nor the program's signals."""

    def __init__(
        self,
        destination: Destination,
        keep: int,
        files: ProgramFiles,
        report: Callable[[str], None],
    ) -> None:
        self._destination, self._keep, self._report = destination, keep, report
        self._files = files
        self._is_over, self._is_dump_requested = Event(), Event()
        self._threads = [Thread(target=self._drop_old_calls), Thread(target=self._write_dumps)]

    def start(self) -> None:
        command = f"kill -{DUMP_SIGNAL.name.removeprefix('SIG')} {os.getpid()}"
        self._report(
            f"keeping {size_text(self._keep)} of calls; to write a trace now, run: {command}"
        )
        for thread in self._threads:
            thread.start()

    def request_dump(self) -> None:
        self._is_dump_requested.set()

    def close(self) -> None:
        self._is_over.set()
        for thread in filter(Thread.is_alive, self._threads):
            thread.join()

    def _drop_old_calls(self) -> None:
        from graphreel.tracer.retention import Retention

        retentions: dict[Path, Retention] = {}
        seen, next_listing = set[Path](), 0.0
        while not self._is_over.is_set():
            if time.monotonic() >= next_listing:
                next_listing = time.monotonic() + _LISTING_EVERY
                retentions = {
                    path: each for path, each in retentions.items() if is_being_written(path)
                }
                for path in set(self._destination.journals()) - seen:
                    # One that has no header yet is tried again.
                    with suppress(GraphreelError, OSError):
                        retentions[path] = Retention(path)
                        seen.add(path)
            is_idle = True
            for path, retention in [*retentions.items()]:
                try:
                    is_idle &= not retention.drop_old_calls()
                except (GraphreelError, OSError) as error:
                    del retentions[path]
                    self._report_error(f"cannot drop old calls of {path}", error)
            self._is_over.wait(_PAUSE if is_idle else 0)

    def _write_dumps(self) -> None:
        while self._is_dump_requested.wait(_PAUSE) or not self._is_over.is_set():
            if self._is_dump_requested.is_set():
                self._is_dump_requested.clear()
                self._write_dump()

    def _write_dump(self) -> None:
        from graphreel.tracer.finish_journal import open_journal, write_finished
        from graphreel.tracer.summary import summary_lines

        # All are read before any is written, so that they show one moment.
        moment, journals = time.strftime("%Y%m%d-%H%M%S"), []
        for path in self._destination.journals():
            try:
                journals.append(open_journal(path))
            except GraphreelError as error:
                self._report_error(f"cannot write a dump of {path}", error)
        if not journals:
            self._report("there is nothing to dump: no CUDA or HIP call has been recorded yet")
        for journal in journals:
            try:
                with self._destination.claim_dump(journal, moment, len(journals) == 1) as output:
                    finished = write_finished(journal, output, True, self._files)
                for line in summary_lines(finished):
                    self._report(line)
            except (GraphreelError, OSError) as error:
                self._report_error(f"cannot write a dump of {journal.path}", error)

    def _report_error(self, what: str, error: Exception) -> None:
        self._report(f"{what}: {getattr(error, 'message', error)}")
