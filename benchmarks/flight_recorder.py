"""Fifty million calls under `--keep 64M`, on the tests' fake driver. Needs no GPU.

usage: python benchmarks/flight_recorder.py [CALLS]

The program builds a graph first, and frees one of its buffers last. `check` must find that.
`launches` makes its calls as fast as it can. `churn` also allocates, recaptures and updates in
each step, and starts threads, at a rate that a real driver would allow.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import targets  # noqa: F401

from graphreel.format.header import read_header
from support.fake import build_driver, build_program
from support.flight_recorder import SERVER, check_stale_pointer, fly

KEEP, MIB = 64 << 20, 1 << 20
# The calls of a step, and the steps in a second or 0.
WORK = {"launches": (3, 0), "churn": (17, 15_000)}
HEAD = """\
| Work | Calls | Wall, CPU | Disk | `record`'s memory | The program's | Calls kept |
| --- | ---: | ---: | ---: | ---: | ---: | ---: |"""


def _quarters(samples):
    return ", ".join(f"{part.max() / MIB:.0f}" for part in np.array_split(samples, 4))


def _processor_time():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(program, folder, work, calls):
    per_step, rate = WORK[work]
    start, used = time.perf_counter(), _processor_time()
    flown = fly(folder, KEEP, program, work, -(-calls // per_step), rate)
    times = f"{time.perf_counter() - start:.0f} s, {_processor_time() - used:.0f} s"
    assert max(flown.disk) <= KEEP, max(flown.disk)
    header = read_header(folder / "run.reel")
    assert header.complete, flown.messages
    check_stale_pointer(folder / "run.reel", flown.calls)
    peaks = map(_quarters, (flown.disk, flown.record, flown.program))
    return work, f"{flown.calls:,}", times, *peaks, f"{header.totals.calls:,}"


def main(calls=50_000_000):
    print(f"Disk and memory are the peaks in MiB of each quarter of the run.\n\n{HEAD}")
    with tempfile.TemporaryDirectory() as name:
        program = build_program(SERVER, build_driver(Path(name)))
        for work in WORK:
            (folder := Path(name, work)).mkdir()
            print(f"| {' | '.join(measure(program, folder, work, calls))} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
