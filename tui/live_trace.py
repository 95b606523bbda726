"""Keeps up with a program that is still being recorded."""

import gc
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from graphreel.analysis.checks.runner import check_run
from graphreel.analysis.findings import CheckReport
from graphreel.errors import GraphreelError
from graphreel.format.header import read_header
from graphreel.format.reader import read_trace
from graphreel.format.records import Header
from graphreel.format.trace import Trace
from graphreel.model.run import Run
from graphreel.tracer.destination import safe_name

if TYPE_CHECKING:
    from graphreel.tui.app import Viewer

SHORTEST_PAUSE = 1.0
# Reading takes at most a quarter of one core from the program.
_PAUSE_PER_SECOND_OF_WORK = 3


def _headers(paths: Iterable[Path]) -> Iterator[tuple[Path, Header]]:
    for path in paths:
        with suppress(GraphreelError):
            yield path, read_header(path)


def trace_or_journal(path: Path) -> Trace:
    """While `record -o run.reel` runs, run.reel stands for the journal that will become it."""
    if not os.path.lexists(path):
        pattern = re.compile(rf"{re.escape(safe_name(path.stem))}-[0-9a-f]+\.[\d-]+")
        journals = _headers(
            each for each in path.parent.glob("*.journal") if pattern.fullmatch(each.stem)
        )
        if running := [each for each in journals if each[1].ending.how == "running"]:
            path = min(running, key=lambda each: (not each[1].totals.graphs, each[1].started))[0]
    return read_trace(path)


def _finished(journal: Trace) -> Trace:
    """The trace that `record` made of a journal that is gone."""
    assert journal.path
    own = journal.header
    for path, header in _headers(journal.path.parent.glob("*.reel")):
        if (header.pid, header.started, header.origin) == (own.pid, own.started, None):
            return read_trace(path)
    raise GraphreelError(f"{journal.path} is gone, so this is the last that was seen of it")


class LiveTrace:
    def __init__(self, app: "Viewer") -> None:
        self._app, self.is_paused = app, False
        self._due = time.monotonic() + SHORTEST_PAUSE
        self._journal = (
            app.state.trace.path if app.state.trace.header.ending.how == "running" else None
        )

    @property
    def is_live(self) -> bool:
        return self._journal is not None and self._app.state.trace.header.ending.how == "running"

    def poll(self) -> None:
        app, trace, path, began = self._app, self._app.state.trace, self._journal, time.monotonic()
        is_busy = app.background.is_busy(self) or app.background.is_busy("checks")
        if not path or self.is_paused or is_busy or began < self._due:
            return
        if not self.is_live and os.path.exists(path):
            return

        def work() -> tuple[Run, CheckReport]:
            gc.collect()  # the parts of the run before last refer to each other
            run = Run(read_trace(path) if os.path.exists(path) else _finished(trace))
            return run, check_run(run)

        def arrived(result: tuple[Run, CheckReport]) -> None:
            (run, report), now = result, time.monotonic()
            self._due = now + max(SHORTEST_PAUSE, _PAUSE_PER_SECOND_OF_WORK * (now - began))
            if run.trace.path and run.trace.path != path:
                self._journal, app.main_screen.subject = None, run.trace.path.name
                app.show_message(f"the recording has ended, and is now {run.trace.path}")
            app.update_state(run=run, report=report)

        def failed(error: GraphreelError) -> None:
            self._journal = None
            app.show_message(error.message, "warning")

        app.background.run(self, work, arrived, failed, patience=0)
