"""Processor time that the recorder adds to a call, against the tests' fake driver. Needs no GPU.

usage: python benchmarks/recorder_cost.py [ROUNDS]

The time includes the kernel's, for the journal's pages. Sides alternate, and each keeps its best.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from graphreel.tracer.environment import find_shim, recording_environment
from support.fake import PROGRAMS, build_driver, build_program

KINDS = ["Graph launch", "Setting a node", "Plain launch", "Captured launch", "Pinned upload"]
CALLS_PER_THREAD = 100_000


def measure(program, threads, is_recorded):
    with tempfile.TemporaryDirectory() as folder:
        recording = recording_environment(os.environ, find_shim(), Path(folder, "run"), None)
        command = [program, str(threads), str(CALLS_PER_THREAD)]
        figures = subprocess.check_output(command, env=recording if is_recorded else None)
    return [*map(float, figures.split())]


def main(rounds=7):
    with tempfile.TemporaryDirectory() as folder:
        program = build_program(PROGRAMS / "call_loop.c", build_driver(Path(folder)), "-O2")
        sides = [(threads, is_recorded) for threads in (1, 8) for is_recorded in (False, True)]
        runs = [[measure(program, *side) for side in sides] for _ in range(rounds)]
    bare, recorded, bare_threads, recorded_threads = np.min(runs, axis=0)
    print("| ns per call | Fake driver | Added, 1 thread | Added, 8 threads |")
    print("| --- | ---: | ---: | ---: |")
    columns = bare, recorded - bare, recorded_threads - bare_threads
    for kind, *figures in zip(KINDS, *columns, strict=True):
        print(f"| {kind} | {' | '.join(f'{each:.0f}' for each in figures)} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
