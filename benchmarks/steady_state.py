"""What recording adds to a step of each of the eight workloads. Needs a GPU.

usage: python benchmarks/steady_state.py

The estimate adds up the cost of a step's recorded calls. That is what `recorder_cost.py` measures
for such a call under as many Python frames, raised to what `call_cost.py` has measured on the GPU.
Paired runs show what that leaves out, such as cold caches. Several bare and recorded copies start
at once, and `programs/gate.py` lets them repeat their timed loop in short turns on the same cores.
The noise is how far the bare copies differ.
"""

import os
import re
import shutil
import tempfile
from contextlib import ExitStack
from functools import partial
from itertools import chain, product
from pathlib import Path
from textwrap import indent

import numpy as np
from call_cost import best_times
from recorder_cost import DEPTHS, KINDS, added_in_python
from sides import RunError, against_nsys, alternate, started
from targets import HERE, Row, show

from graphreel.errors import GraphreelError
from graphreel.format.reader import read_trace
from support.running import WORKLOADS
from support.workloads import APPLICATIONS, command_of

PAIRS, TURNS = 4, 30
# The workloads that start together, with steps for about 25 ms.
WAVES = [
    {"cupy_stencil.py": 1000, "jax_mlp.py": 200, "triton_softmax.py": 300, "two_workers.py": 500},
    {"gpt2_decode.py": 32, "resnet_train.py": 12, "llama_compile.py": 120},
]
RECAPTURING = "decode_update.cu"
ROWS = {name: Row(f"Steady state of `{name}`", "under 1% of a step") for name in APPLICATIONS}
ROWS[RECAPTURING] = ROWS[RECAPTURING]._replace(target="1/2 of what Nsight Systems adds")
_ON_THE_GPU = {
    "graph launch": "launch10",
    "setting a node": "set_params",
    "plain launch": "eager_kernel",
}
_RATE = r"steps_per_s=([\d.]+)\n"


def _gated(name, folder):
    """The workload, with all between its two looks at the clock as the body of a loop."""
    shutil.copy(HERE / "programs" / "gate.py", folder)
    source = re.sub(
        r"(?s)(?<=start = time.perf_counter\(\)\n)(.*?)(?=[^\n]*perf_counter)",
        lambda timed: f"    for _ in gate.turns({TURNS}):\n{indent(timed[0], '    ')}",
        (WORKLOADS / name).read_text().replace("\nimport time\n", "\nimport gate, time\n"),
    )
    (copy := folder / name).write_text(source)
    return command_of(copy, folder)


def _marks(process, kind):
    return list(process.folder.glob(f"{kind}.*"))


def _wait_until_ready(processes):
    for process in processes:
        process.wait_for(partial(_marks, process, "ready"))


def _has_taken(process, turn):
    return len(_marks(process, f"done{turn}")) == len(_marks(process, "ready"))


def _take_turns(processes):
    for turn, process in product(range(TURNS), processes):
        (process.folder / f"go{turn}").touch()
        process.wait_for(partial(_has_taken, process, turn))


def _dismiss(processes):
    for process in processes:
        (process.folder / "leave").touch()


def _span(mark):
    return [*map(int, mark.read_text().split())]


def _loop_time(process):
    """Nanoseconds of the fastest turn. Where there are several workers, the slowest counts."""
    turns = ([*map(_span, _marks(process, f"done{turn}"))] for turn in range(TURNS))
    return min(np.diff(spans).max() for spans in turns)


def _costs():
    """Nanoseconds added to each kind of call, under few frames and under many."""
    costs = added_in_python().copy()
    if best_times.cache_info().currsize:
        for kind, figure in _ON_THE_GPU.items():
            times, position = best_times()[1][figure], KINDS.index(kind)
            costs[:, position] += max(times["recorded"] - times["bare"] - costs[0, position], 0)
    return costs


def _added_to(trace, rows, costs):
    """Calls of no other kind, such as those on events, are about as large as a graph launch."""
    calls, kinds = trace.calls, np.full(len(trace.calls), KINDS.index("graph launch"))
    kinds[calls.where(lambda op: op.verb == "update")] = KINDS.index("setting a node")
    kinds[calls.mask("launch_kernel", "memset")] = KINDS.index("plain launch")
    kinds[calls.mask("memcpy")] = KINDS.index("pinned upload")
    depths = np.array([*map(len, trace.definitions.stacks)])[calls["stack"][rows]]
    few, many = costs[:, kinds[rows]]
    return few + (many - few) * np.maximum(depths - DEPTHS[0], 0) / (DEPTHS[1] - DEPTHS[0])


def _timed_calls(process, costs):
    """The cost of each call that the busiest process made in its last turn."""
    added = []
    for trace in map(read_trace, process.folder.glob("*.reel")):
        if (mark := process.folder / f"done{TURNS - 1}.{trace.header.pid}").exists():
            start, stop = _span(mark)
            times = trace.calls["start"] + trace.header.started
            added.append(_added_to(trace, (start <= times) & (times <= stop), costs))
    if not len(busiest := max(added, key=len, default=())):
        raise RunError(f"no trace holds the timed launches:\n{process.output[-2000:]}")
    return busiest


def _row(name, steps, processes, costs):
    times = {"bare": [], "recorded": []}
    for process in processes:
        process.finish()
        times[process.side].append(_loop_time(process) / steps)
    bare, added = np.median(times["bare"]), _timed_calls(processes[-1], costs)
    calls, estimate = len(added) / steps, added.sum() / steps
    seen, noise = np.median(times["recorded"]) / bare - 1, np.ptp(times["bare"]) / bare
    return ROWS[name].measured(
        f"{estimate / bare:.2%} ({calls:.1f} calls, {estimate:,.0f} ns); paired {seen:+.1%}",
        f"a bare step takes {bare / 1e3:,.1f} µs; {PAIRS} bare runs differ by {noise:.1%}",
        estimate < 0.01 * bare and seen < 0.01 + noise,
    )


def wave_rows(steps):
    costs = _costs()
    # Each process would otherwise start a thread or a compiler for every core.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    with ExitStack() as stack:
        folder, runs = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        for name, count in steps.items():
            command, sides = [*_gated(name, folder), str(count)], ["bare", "recorded"] * PAIRS
            runs[name] = [
                stack.enter_context(started(side, command, environment)) for side in sides
            ]
        for stage in (_wait_until_ready, _take_turns, _dismiss):
            for name in list(runs):
                try:
                    stage(runs[name])
                except RunError as error:
                    del runs[name]
                    yield ROWS[name].failed(error)
        for name, processes in runs.items():
            try:
                yield _row(name, steps[name], processes, costs)
            except (RunError, GraphreelError) as error:
                yield ROWS[name].failed(error)


def recapturing_rows():
    with tempfile.TemporaryDirectory() as folder:
        command = [*command_of(RECAPTURING, Path(folder)), "3000"]
        runs = alternate(command, _RATE, rounds=9, seconds=30)
    best = {side: 1e9 / np.max(rates) for side, rates in runs.items()}
    yield against_nsys(ROWS[RECAPTURING], 1 / 2, best, len(runs["bare"]))


if __name__ == "__main__":
    show(chain(recapturing_rows(), *map(wave_rows, WAVES)))
