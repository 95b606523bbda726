"""Stands in for `time` in a workload, so that many can start at once and be timed one by one.

A workload reads the clock twice. Each time this leaves a mark in the current folder, and waits.
"""

import os
import time
from pathlib import Path

_started = []


def _wait(mark, text, permission):
    Path(f"{mark}.{os.getpid()}").write_text(text)
    while not os.path.exists(permission):
        time.sleep(0.02)


def perf_counter():
    if not _started:
        _wait("ready", "", "go")
        _started.append(time.time_ns())
        return time.perf_counter()
    now = time.perf_counter()
    _wait("done", f"{_started[0]} {time.time_ns()}", "leave")
    return now
