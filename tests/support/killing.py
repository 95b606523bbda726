"""Kills a recorded, threaded program at a chosen moment, and checks what its trace holds."""

import os
import signal
import subprocess
import time

import numpy as np

from graphreel.format.calls import IN_FLIGHT
from graphreel.format.journal.layout import is_being_written
from graphreel.format.reader import read_trace
from support.running import GRAPHREEL, wait_for

THREADS, SET_UP_CALLS = 4, 4
VICTIMS = ["the program", "the program and record", "record while it finishes"]


def _check(path, returned):
    """With --keep, the calls after the last gap must be all of each thread's latest."""
    trace = read_trace(path)
    calls, gap = trace.calls, trace.calls.after_last_gap()
    assert not trace.header.stopped and (trace.header.keep or not gap)
    assert 0 <= calls["number"][-1] - SET_UP_CALLS - sum(returned) <= THREADS, path
    for thread, count in enumerate(returned):
        rows = np.flatnonzero(calls.mask("launch_kernel") & (calls["grid_y"] == thread))
        steps = calls["grid_x"][rows := rows[rows >= gap]]
        if len(steps) or (count and not gap):
            assert count <= steps[-1] <= count + 1, (path, thread, count, steps[-1])
            assert np.all(np.diff(steps) == 1) and (gap or steps[0] == 1)
            assert not np.any(calls["result"][rows[steps <= count]] == IN_FLIGHT)


def kill_and_check(program, folder, victim, choose, keep=0):
    """`program` is stress.c's. Returns how many calls had returned, all of which the trace has."""
    counts = np.memmap(folder / "counts", "<i8", "w+", shape=512)
    command = [
        *GRAPHREEL,
        "record",
        *[f"--keep={keep}"] * bool(keep),
        "-o",
        folder / "run.reel",
        "--",
        program,
        "counts",
        counts.filename,
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as recorder:
        try:
            wait_for(lambda: counts[:THREADS].any())
            time.sleep(choose.uniform(0, 0.6 if keep else 0.03))
            if victim != "the program and record":
                os.kill(counts[THREADS], signal.SIGKILL)
            if victim == "the program":
                assert recorder.wait() == -signal.SIGKILL
            if victim == "record while it finishes":
                wait_for(lambda: [*folder.glob("*.reel")] or recorder.poll())
                time.sleep(choose.uniform(0, 0.05))
        finally:
            if recorder.poll() is None:
                os.killpg(recorder.pid, signal.SIGKILL)
    journals = [*folder.glob("*.journal")]
    wait_for(lambda: not any(map(is_being_written, journals)))
    # The trace's name is held by an empty file until the trace is whole.
    traces = [path for path in folder.glob("*.reel") if path.stat().st_size]
    assert traces if victim == "the program" else traces or journals
    for path in *journals, *traces:
        _check(path, counts[:THREADS].tolist())
    return int(counts[:THREADS].sum())
