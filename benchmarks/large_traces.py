"""Every command on the trace of a 7B model, and on that of an inference server. Needs a GPU.

usage: python benchmarks/large_traces.py model|server [TRACE [COMMAND...]]

Without TRACE it records one with --memory first, which takes 25 GiB of disk for the model. Each
figure is one run of the whole command, with the trace in the page cache. Host memory is the peak
sum over the command's processes, without the pages of mapped files.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sides import RunError
from targets import Row, show

from graphreel.format.header import read_header
from support.running import GRAPHREEL
from support.workloads import command_of

GIB = 1 << 30
SECONDS = {"replay": 6, "bisect": 8}
ROWS = {
    name: Row(f"`{name}` of one launch of a 7B model", f"{seconds} s, under 4 GiB of host memory")
    for name, seconds in SECONDS.items()
}
PROGRAMS = {"model": ("llama_7b.py", "2"), "server": ("inference_server.py", "200")}
COMMANDS = {
    "replay": "replay {trace} -o replayed.reel",
    "bisect": "bisect {trace}",
    "info": "info {trace}",
    "check": "check {trace}",
    "calls": "calls {trace}",
    "updates": "updates {trace}",
    "profile": "profile {trace}",
    "diff": "diff {trace} {trace}",
    "export": "export {trace} --to parquet -o tables",
    "perfetto": "export {trace} --to perfetto -o timeline.json",
    "share": "trim {trace} --share -o shared.reel",
    "trim": "trim {trace} --launch 1 -o trimmed.reel",
}


class Cost(NamedTuple):
    seconds: float
    host_bytes: int

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.host_bytes / GIB:.1f} GiB"


def _host_bytes(pid):
    """With the process's descendants."""
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        own = sum(int(e.split()[1]) << 10 for e in lines if e.startswith(("RssAnon", "RssShmem")))
        lists = (each.read_text() for each in Path(f"/proc/{pid}/task").glob("*/children"))
        return own + sum(_host_bytes(child) for each in lists for child in each.split())
    return 0


def cost_of(command, folder):
    start, peak = time.perf_counter(), 0
    with (
        tempfile.TemporaryFile("w+") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process,
    ):
        while process.returncode is None:
            peak = max(peak, _host_bytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
        if process.returncode:
            output.seek(0)
            raise RunError(output.read()[-2000:])
    return Cost(time.perf_counter() - start, peak)


def reading_seconds(trace):
    """The reference: one thread reads the file. This also brings it into the page cache."""
    start, buffer = time.perf_counter(), bytearray(4 << 20)
    with trace.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
    return time.perf_counter() - start


def record(workload, folder):
    program, *words = PROGRAMS[workload]
    command, trace = [*command_of(program, folder), *words], folder / "run.reel"
    return trace, cost_of([*GRAPHREEL, "record", "--memory", "-o", trace, "--", *command], folder)


def command_rows(trace, names, has_targets):
    if not read_header(trace).totals.snapshots:
        raise RunError(f"{trace} holds no memory")
    size = f"{trace.stat().st_size / GIB:.1f} GiB"
    reference = f"reading the trace ({size}): {reading_seconds(trace):.1f} s"
    for name in names:
        has_target = has_targets and name in ROWS
        row = ROWS[name] if has_target else Row(f"`{COMMANDS[name].format(trace='TRACE')}`", "")
        words = [each.format(trace=trace) for each in COMMANDS[name].split()]
        try:
            with tempfile.TemporaryDirectory() as folder:
                cost = cost_of([*GRAPHREEL, *words], folder)
        except RunError as error:
            yield row.failed(error)
            continue
        is_met = has_target and cost.seconds <= SECONDS[name] and cost.host_bytes < 4 * GIB
        row = row.measured(str(cost), reference, is_met)
        yield row if has_target else row._replace(result="")


def rows():
    """Those that have a target."""
    with tempfile.TemporaryDirectory() as folder:
        yield from command_rows(record("model", Path(folder))[0], ROWS, has_targets=True)


def all_rows(workload, trace=None, *names):
    with tempfile.TemporaryDirectory() as folder:
        if not trace:
            trace, cost = record(workload, Path(folder))
            yield Row("`record --memory`", "", str(cost), result="")
        yield from command_rows(
            Path(os.path.abspath(trace)), names or COMMANDS, workload == "model"
        )


if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] not in PROGRAMS:
        sys.exit(__doc__)
    show(all_rows(*sys.argv[1:]))
