"""When the processes that `record` did not start itself were last alive.

Without this, a rank that crashed in a call would seem to have hung there until its launcher ended.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.format.journal.layout import is_being_written

_CHECK_EVERY = 200_000_000


class LivenessMonitor:
    """Call it often. Both of its tables hold the Unix time at which a process was last alive."""

    def __init__(self, journals: Callable[[], Iterable[Path]]) -> None:
        self._journals = journals
        self._start = self._next_listing = self._next_check = time.time_ns()
        self.alive: dict[Path, int] = {}
        self.gone: dict[Path, int] = {}
        """0 for one that was never seen alive."""

    def __call__(self) -> None:
        if (now := time.time_ns()) < self._next_check:
            return
        self._next_check = now + _CHECK_EVERY
        from graphreel.format.container import is_journal, map_file

        # Thousands of ranks can share the folder, and most processes start early.
        if now >= self._next_listing:
            self._next_listing = now + (now - self._start) // 5
            for path in set(self._journals()).difference(self.alive, self.gone):
                # Trying the lock before its process has it would keep it from that process.
                with suppress(GraphreelError):
                    if is_journal(map_file(path)):
                        self.alive[path] = 0
        for path in list(self.alive):
            if is_being_written(path):
                self.alive[path] = now
            else:
                self.gone[path] = self.alive.pop(path)
