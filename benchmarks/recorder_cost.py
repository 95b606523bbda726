"""Processor time that the recorder adds to a call, against the tests' fake driver. Needs no GPU.

usage: python benchmarks/recorder_cost.py

The time includes the kernel's, for the journal's pages. Sides alternate, and each keeps its best.
One thread makes as many calls as the eight together, so that the journals are as large.
A real driver makes threads queue for its locks, which would hide whether the recorder does.
Eight processes share nothing but the machine, so they show how much of a rise is its doing.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
from targets import HERE, Row, show

from graphreel.tracer.environment import find_recorder, recording_environment
from support.fake import build_driver, build_program

KINDS = ["graph launch", "setting a node", "plain launch", "captured launch", "pinned upload"]
ROWS = [
    Row(f"From 8 threads at once: {kind}", "no more than from one (+10% is noise)")
    for kind in KINDS
]
ROUNDS, CALLS_PER_THREAD, PYTHON_CALLS = 7, 200_000, 100_000
DEPTHS = 2, 32
_LOOP = HERE / "programs" / "call_loop.c"


def _measure(command, copies, environment, is_recorded):
    with tempfile.TemporaryDirectory() as folder:
        if is_recorded:
            environment = recording_environment(
                environment, find_recorder(), Path(folder, "run"), None
            )
        with ThreadPoolExecutor(copies) as pool:
            outputs = pool.map(
                partial(subprocess.check_output, env=environment), [command] * copies
            )
        return np.mean([[*map(float, output.split())] for output in outputs], axis=0)


def _added(commands, environment):
    """For each command and its copies, the nanoseconds that recording adds to each figure."""
    runs = [
        [
            [_measure(*each, environment, recorded) for recorded in (False, True)]
            for each in commands
        ]
        for _ in range(ROUNDS)
    ]
    return np.diff(np.min(runs, axis=0), axis=1)[:, 0]


@cache
def added_in_python():
    """To each kind of call, under each of `DEPTHS` frames."""
    with tempfile.TemporaryDirectory() as folder:
        driver = build_driver(Path(folder))
        library = build_program(_LOOP, driver, "-O2", "-shared", "-fPIC")
        script = HERE / "programs" / "python_calls.py"
        # The first round pays for starting the journal.
        depths = DEPTHS[0], *DEPTHS
        command = [sys.executable, script, library, *map(str, (PYTHON_CALLS, *depths))]
        return _added([(command, 1)], os.environ).reshape(len(depths), len(KINDS))[1:]


def rows():
    with tempfile.TemporaryDirectory() as folder:
        program = build_program(_LOOP, build_driver(Path(folder)), "-O2")
        commands = [
            (
                [program, *map(str, (threads, 8 * CALLS_PER_THREAD // threads // copies, kind))],
                copies,
            )
            for kind in range(len(KINDS))
            for threads, copies in ((8, 1), (1, 1), (1, 8))
        ]
        added = _added(commands, os.environ).reshape(len(KINDS), 3, 2)
    for row, costs in zip(ROWS, added, strict=True):
        ours, one, apart = ("{:+.0f} ns, {:.0f} in the kernel".format(*each) for each in costs)
        peer = f"one thread: {one}; eight processes: {apart}"
        yield row.measured(ours, peer, costs[0, 0] <= 1.1 * costs[1, 0])


if __name__ == "__main__":
    show(rows())
    for depth, costs in zip(DEPTHS, added_in_python(), strict=True):
        listed = (f"{kind} {cost:+.0f} ns" for kind, cost in zip(KINDS, costs, strict=True))
        print(f"\nUnder {depth} Python frames: {', '.join(listed)}.")
