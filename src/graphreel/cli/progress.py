"""One line on a terminal that says what is taking so long, and goes away afterwards."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from graphreel.text import plain

_QUIET_SECONDS = 1.0
_TICK = 0.2
_ERASE = "\r\x1b[K"


def _draw(text: str) -> None:
    with suppress(OSError):
        print(f"{_ERASE}{plain(text)[:79]}", end="", file=sys.stderr, flush=True)


@contextmanager
def progress(activity: str) -> Iterator[Callable[[int, int], None]]:
    """Gives `show(done, total)`. Work that cannot count leaves it alone, and gets a clock."""
    count, finished, start = "", threading.Event(), time.monotonic()

    def show(done: int, total: int) -> None:
        nonlocal count
        count = f": {done:,} of {total:,}"

    def keep_drawing() -> None:
        if finished.wait(_QUIET_SECONDS):
            return
        while not finished.wait(_TICK):
            _draw(f"{activity}{count} ({time.monotonic() - start:.0f} s)")
        _draw("")

    if not (sys.stderr and sys.stderr.isatty()):
        yield show
        return
    drawer = threading.Thread(target=keep_drawing, daemon=True)
    drawer.start()
    try:
        yield show
    finally:
        finished.set()
        drawer.join()
