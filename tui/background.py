"""Work that may be slow, kept off the thread that answers keys."""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from graphreel.errors import GraphreelError

T = TypeVar("T")
# A result that comes this soon is shown with the key that asked for it, without a flicker.
MOMENT = 0.015


@dataclass(eq=False)
class _Job:
    work: Callable[[], Any]
    then: Callable[[Any], None]
    failed: Callable[[GraphreelError], None]
    done: threading.Event = field(default_factory=threading.Event)
    result: Any = None
    error: Exception | None = None


class Background:
    """Each purpose has one job at a time, and only its latest counts.

    The threads are daemons, unlike Textual's workers, so quitting never waits for an analysis.
    """

    def __init__(self, call_soon: Callable[..., object]) -> None:
        self._call_soon = call_soon
        self._wanted: dict[Hashable, _Job] = {}
        self._running: dict[Hashable, _Job] = {}
        self._released = threading.Event()
        self._gave_up = 0.0
        self.release()

    def hold(self) -> None:
        """Jobs wait from now on."""
        self._released.clear()

    def release(self) -> None:
        self._released.set()

    @property
    def purposes(self) -> set[Hashable]:
        """Of the jobs that are still running, wanted or not."""
        return set(self._running)

    def is_busy(self, purpose: Hashable) -> bool:
        return purpose in self._wanted

    def drop(self, purpose: Hashable) -> None:
        self._wanted.pop(purpose, None)

    def drop_all(self) -> None:
        self._wanted.clear()

    def run(
        self,
        purpose: Hashable,
        work: Callable[[], T],
        then: Callable[[T], None],
        failed: Callable[[GraphreelError], None],
        patience: float = MOMENT,
    ) -> None:
        job = self._wanted[purpose] = _Job(work, then, failed)
        if purpose not in self._running:
            self._start(purpose, job)
            if self._released.is_set() and self._comes_soon(job, patience):
                self._finish(purpose, job)

    def _comes_soon(self, job: _Job, patience: float) -> bool:
        """One key can start several jobs, and must not wait in vain for each."""
        if time.monotonic() - self._gave_up < MOMENT:
            return False
        if not job.done.wait(patience) and patience:
            self._gave_up = time.monotonic()
        return job.done.is_set()

    def _start(self, purpose: Hashable, job: _Job) -> None:
        loop = asyncio.get_running_loop()

        def work() -> None:
            self._released.wait()
            try:
                job.result = job.work()
            except Exception as error:
                job.error = error
            job.done.set()
            with suppress(RuntimeError):  # the app has quit
                loop.call_soon_threadsafe(self._call_soon, self._finish, purpose, job)

        self._running[purpose] = job
        threading.Thread(target=work, daemon=True).start()

    def _finish(self, purpose: Hashable, job: _Job) -> None:
        if self._running.get(purpose) is not job:
            return
        del self._running[purpose]
        if (wanted := self._wanted.get(purpose)) is not job:
            if wanted:
                self._start(purpose, wanted)
            return
        del self._wanted[purpose]
        if isinstance(job.error, GraphreelError):
            job.failed(job.error)
        elif isinstance(job.error, MemoryError):
            job.failed(GraphreelError("this machine has too little memory to show this"))
        elif job.error:
            raise job.error
        else:
            job.then(job.result)
