"""What `record --timing` adds to a step of the 7B model, and how right its times are.

usage: python benchmarks/timing_cost.py
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from sides import PREFIXES, TRACE
from targets import HERE, Row, show

from graphreel.format.reader import read_trace
from graphreel.model.gpu_times import GpuTimes
from graphreel.model.run import Run
from support.running import GRAPHREEL, WORKLOADS

# The first steps have the most samples. The model's cache has room for 256.
STEPS = 200
ROWS = [
    COST := Row(f"A step of the 7B model under `--timing`, over its first {STEPS}", "at most 3%"),
    ACCURACY := Row("Each kernel's time, against PyTorch's profiler", "within 5% or 1 µs"),
]
SIDES = {"bare": [], "timed": [*GRAPHREEL, "record", "--timing", "-o", TRACE, "--"]}
if "nsys" in PREFIXES:
    SIDES["nsys"] = [each.replace("trace=graph", "trace=node") for each in PREFIXES["nsys"]]


def answer(process, question=None):
    if question:
        print(question, file=process.stdin, flush=True)
    return next(json.loads(line[7:]) for line in process.stdout if line.startswith("answer "))


def node_times(path):
    times = Run(read_trace(path)).derived(GpuTimes)
    return times.median(times.node[times.launch == times.launch[-1]])


def rows():
    command = ["python3", HERE / "programs" / "timed_steps.py", WORKLOADS / "llama_7b.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        sides = {
            side: subprocess.Popen([*prefix, *command], cwd=folder, **pipes)
            for side, prefix in SIDES.items()
        }
        for process in sides.values():
            answer(process)
        step = {side: answer(process, STEPS) for side, process in sides.items()}
        theirs = np.array(answer(sides["timed"], "profile"))
        for process in sides.values():
            process.stdin.close()
        sides["timed"].wait()
        ours = node_times(Path(folder, TRACE))
    added = {side: seconds / step["bare"] - 1 for side, seconds in step.items()}
    peer = f"Nsight Systems by node {added['nsys']:+.1%}" if "nsys" in added else "bare"
    yield COST.measured(
        f"{added['timed']:+.1%}", f"{peer}, on {step['bare'] * 1e3:.2f} ms", added["timed"] <= 0.03
    )
    is_close = abs(ours - theirs) <= np.maximum(0.05 * theirs, 1000)
    yield ACCURACY.measured(
        f"{is_close.sum():,} of {len(ours):,} nodes; sum {ours.sum() / 1e6:.2f} ms",
        f"sum {theirs.sum() / 1e6:.2f} ms",
        is_close.all(),
    )


if __name__ == "__main__":
    show(rows())
