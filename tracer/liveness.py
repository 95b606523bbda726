"""When the processes that `record` did not start itself were last alive.

Without this, a rank that crashed in a call would seem to have hung there until its launcher ended.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.format.journal.layout import is_being_written

_SECOND = 10**9


class LivenessMonitor:
    def __init__(self, journals: Callable[[], Iterable[Path]]) -> None:
        self._journals = journals
        self._start = self._next_listing = self._next_look = time.time_ns()
        self._alive: dict[Path, int] = {}
        self.gone: dict[Path, int] = {}
        """The Unix time at which each was last seen alive, or 0."""

    def __call__(self) -> None:
        if (now := time.time_ns()) < self._next_look:
            return
        self._next_look = now + _SECOND // 2
        from graphreel.format.container import is_journal, map_file

        # Thousands of ranks can share the folder, and most processes start early.
        if now >= self._next_listing:
            self._next_listing = now + (now - self._start) // 5
            for path in set(self._journals()).difference(self._alive, self.gone):
                # Trying the lock before its process has it would keep it from that process.
                with suppress(GraphreelError):
                    self._alive |= {path: 0} if is_journal(map_file(path)) else {}
        for path in list(self._alive):
            if is_being_written(path):
                self._alive[path] = now
            else:
                self.gone[path] = self._alive.pop(path)
