"""What `record --trigger nan,fault` adds to a program's loop. Needs a GPU with 30 GiB.

usage: python benchmarks/trigger_cost.py

All copies start together and wait before their loops, which then run one at a time. Each side
keeps its best. The loop of amp_nan.py includes the launch that fires, and its snapshot.
"""

import os
import signal
from contextlib import ExitStack

from sides import started
from targets import HERE, Row, show

from support.running import GRAPHREEL, WORKLOADS

# Each workload with its arguments, its copies for each side, and how much longer it may take.
LOOPS = [("amp_nan.py", 2, 1.5), ("llama_7b.py", 1, 1.25)]
ROWS = [
    Row(f"`--trigger nan,fault`: the loop of `{workload}`", f"{limit}× bare")
    for workload, _, limit in LOOPS
]
PREFIXES = {"bare": [], "watched": [*GRAPHREEL, "record", "--trigger", "nan,fault", "--"]}


def _start(stack, workload, prefix):
    program, *arguments = workload.split()
    command = ["python3", HERE / "programs" / "gated.py", WORKLOADS / program, *arguments]
    return stack.enter_context(started("bare", [*prefix, *command]))


def _loop_seconds(process):
    os.kill(int(*process.figures(r"(\d+) waits")), signal.SIGUSR1)
    return process.figures(r"loop took (\S+) s")[0]


def rows(when_all_wait=lambda: None):
    with ExitStack() as stack:
        processes = {
            (workload, side): [_start(stack, workload, prefix) for _ in range(copies)]
            for workload, copies, _ in LOOPS
            for side, prefix in PREFIXES.items()
        }
        for process in (each for copies in processes.values() for each in copies):
            process.figures(r"(\d+) waits")
        when_all_wait()
        for row, (workload, _, limit) in zip(ROWS, LOOPS, strict=True):
            bare, ours = (min(map(_loop_seconds, processes[workload, side])) for side in PREFIXES)
            yield row.measured(
                f"{ours:.3f} s, {ours / bare:.2f}×", f"bare: {bare:.3f} s", ours <= limit * bare
            )


if __name__ == "__main__":
    show(rows())
