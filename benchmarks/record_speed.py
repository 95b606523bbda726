"""`record` as a whole: its start and finish, the size of its trace, and `--memory`.

usage: python benchmarks/record_speed.py

With no GPU, the first two are measured on the tests' fake driver.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from functools import cache
from itertools import chain
from pathlib import Path

from sides import TRACE, RunError, started
from targets import HAS_GPU, HERE, Row, show

from graphreel.format.header import read_header
from support.jobs import fake_gpu_environment
from support.running import GRAPHREEL
from support.workloads import command_of

START_ROUNDS, MEMORY_MIB, BUFFERS = 3, 2048, 256
START = Row("Start and finish of `record` on a short program", "0.3 s")
SIZE = Row("A million launches of one graph, finished", "under 10 MB")
MEMORY = [
    Row("`--memory`, new pages: the launch's wait", "half the speed of the disk"),
    Row("`--memory`, new pages: until the finished trace is on disk", "half the speed of the disk"),
    *(
        Row(f"`--memory`, unchanged pages of {what}", "the speed of GPU memory (-10% is noise)")
        for what in ("one buffer", f"{BUFFERS} buffers")
    ),
]
_WHERE = "" if HAS_GPU else ", on the fake driver"
_built = tempfile.TemporaryDirectory()


@cache
def _program():
    """A command that takes a count of launches, and its environment."""
    if HAS_GPU:
        return command_of(HERE / "programs" / "one_graph.cu", Path(_built.name)), None
    command = [sys.executable, HERE / "programs" / "one_graph.py"]
    return command, fake_gpu_environment(Path(_built.name))


def _run(side, launches):
    """Its seconds, and the bytes of its trace."""
    command, environment = _program()
    start = time.perf_counter()
    with started(side, [*command, str(launches)], environment) as process:
        process.finish()
        seconds, trace = time.perf_counter() - start, process.folder / TRACE
        if side == "recorded" and read_header(trace).totals.launches != launches:
            raise RunError(f"the trace lacks launches:\n{process.output}")
        return seconds, trace.stat().st_size if side == "recorded" else 0


def start_rows():
    runs = [(_run("bare", 1)[0], _run("recorded", 1)[0]) for _ in range(START_ROUNDS)]
    bare, recorded = map(min, zip(*runs, strict=True))
    peer = f"the program alone takes {bare:.2f} s{_WHERE}"
    yield START.measured(f"{recorded - bare:+.2f} s", peer, recorded - bare <= 0.3)


def size_rows():
    _, size = _run("recorded", 1_000_000)
    yield SIZE.measured(f"{size / 1e6:.1f} MB{_WHERE}", "", size < 10e6)


def _disk_seconds(size):
    block, start = os.urandom(16 << 20), time.perf_counter()
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(size // len(block)):
            file.write(block)
        os.fsync(file.fileno())
        return time.perf_counter() - start


def _timed(command, folder):
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if not (
        found := re.search(r"first (\S+) later (\S+) reading (\S+) \(cudaSuccess", done.stdout)
    ):
        raise RunError(done.stdout + done.stderr)
    if (trace := Path(folder, TRACE)).exists():
        with trace.open("rb") as file:
            os.fsync(file.fileno())
    return time.perf_counter() - start, *map(float, found.groups())


def _with_memory(buffers):
    """Seconds that it adds in all, of the first launch, of a later scan, and of a plain read."""
    launches = 8
    command = [*_program()[0], *map(str, (launches, MEMORY_MIB, buffers))]
    with tempfile.TemporaryDirectory() as folder:
        bare, _, _, reading = _timed(command, folder)
        record = [*GRAPHREEL, "record", "-o", TRACE, "--memory", "--every", "1", "--", *command]
        whole, first, later, _ = _timed(record, folder)
        header = read_header(trace := Path(folder, TRACE))
        if header.totals.snapshots != launches or trace.stat().st_size < MEMORY_MIB << 20:
            raise RunError(f"the trace lacks memory: {header.notes}")
    # Each launch is scanned before and after.
    return whole - bare, first, later / 2, reading


def memory_rows():
    """Random words, which neither compress nor repeat."""
    size = MEMORY_MIB << 20
    disk = _disk_seconds(size)
    one, many = _with_memory(1), _with_memory(BUFFERS)

    def speed(seconds):
        return f"{size / seconds / 1e9:,.2f} GB/s"

    peer = f"`write` and `fsync` of {MEMORY_MIB >> 10} GiB: {speed(disk)}"
    for row, seconds in zip(MEMORY, (one[1], one[0]), strict=False):
        yield row.measured(speed(seconds), peer, seconds <= 2 * disk)
    for row, (*_, scan, reading) in zip(MEMORY[2:], (one, many), strict=True):
        peer = f"a kernel that only reads: {speed(reading)}"
        yield row.measured(speed(scan), peer, 0.9 * scan <= reading)


if __name__ == "__main__":
    show(chain(start_rows(), size_rows(), memory_rows() if HAS_GPU else MEMORY))
