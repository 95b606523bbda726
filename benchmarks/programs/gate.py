"""Lets many copies of a workload start at once, and be timed in turns.

Each copy leaves marks in the current folder, and waits there for permission.
"""

import os
import time
from pathlib import Path


def _wait(mark, text, permission):
    Path(f"{mark}.{os.getpid()}").write_text(text)
    while not os.path.exists(permission):
        time.sleep(0.01)


def _core():
    """Cores differ in speed, so each copy gets the same. Each worker of a copy needs its own."""
    workers = sorted(int(mark.suffix[1:]) for mark in Path().glob("ready.*"))
    cores = sorted(os.sched_getaffinity(0))
    return cores[(-1 - 2 * workers.index(os.getpid())) % len(cores)]


def turns(count):
    _wait("ready", "", "go0")
    core, all_cores = _core(), os.sched_getaffinity(0)
    for turn in range(count):
        os.sched_setaffinity(0, [core])
        start = time.time_ns()
        yield
        stop = time.time_ns()
        os.sched_setaffinity(0, all_cores)
        permission = f"go{turn + 1}" if turn + 1 < count else "leave"
        _wait(f"done{turn}", f"{start} {stop}", permission)
