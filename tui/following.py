"""Keeps up with a program that is still being recorded."""

import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from graphreel.analysis.report import Report, check_run
from graphreel.errors import GraphreelError
from graphreel.format.reader import read_trace
from graphreel.format.records import Ending
from graphreel.model.run import Run

if TYPE_CHECKING:
    from graphreel.tui.app import Viewer

SHORTEST_PAUSE = 1.0
# Reading takes at most a quarter of one core from the program.
_PAUSE_PER_SECOND_OF_WORK = 3


class Following:
    def __init__(self, app: "Viewer") -> None:
        self._app, self.is_paused = app, False
        self._due = time.monotonic() + SHORTEST_PAUSE

    def poll(self) -> None:
        app, trace, began = self._app, self._app.study.trace, time.monotonic()
        is_busy = app.background.is_busy(self) or app.background.is_busy("checks")
        if trace.header.ending.how != "running" or self.is_paused or is_busy or began < self._due:
            return
        path = trace.path
        assert path

        def work() -> tuple[Run, Report]:
            run = Run(read_trace(path))
            return run, check_run(run)

        def arrived(result: tuple[Run, Report]) -> None:
            now = time.monotonic()
            self._due = now + max(SHORTEST_PAUSE, _PAUSE_PER_SECOND_OF_WORK * (now - began))
            app.revise(run=result[0], report=result[1])

        def failed(error: GraphreelError) -> None:
            trace.header = replace(trace.header, ending=Ending())
            app.revise()
            app.tell(
                error.message
                if path.exists()
                else "the recording has ended; view its .reel for the rest",
                "warning",
            )

        app.background.run(self, work, arrived, failed, patience=0)
