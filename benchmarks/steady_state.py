"""What recording adds to a step of each of the eight workloads. Needs a GPU.

usage: python benchmarks/steady_state.py

The estimate is a step's recorded calls times the cost of each. That is what `recorder_cost.py`
measures from Python, or what `call_cost.py` has measured on the GPU in this run if that is more.
Paired runs show the same within their noise, which is how far the bare runs differ. Starting takes
most of the time, so many runs start at once, and `programs/gate.py` lets them be timed in turn.
"""

import os
import shutil
import tempfile
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np
from call_cost import best_times
from recorder_cost import added_in_python
from sides import RunError, against_nsys, alternate, started
from targets import HERE, Row, show

from graphreel.errors import GraphreelError
from graphreel.format.reader import read_trace
from support.running import WORKLOADS
from support.workloads import APPLICATIONS, command_of

PAIRS = 3
# The workloads that start together, with steps for about a third of a second.
WAVES = [
    {
        "cupy_stencil.py": 10_000,
        "jax_mlp.py": 1500,
        "triton_softmax.py": 3000,
        "two_workers.py": 3000,
    },
    {"gpt2_decode.py": 300, "resnet_train.py": 100, "llama_compile.py": 1500},
]
RECAPTURING = "decode_update.cu"
ROWS = {name: Row(f"Steady state of `{name}`", "under 1% of a step") for name in APPLICATIONS}
ROWS[RECAPTURING] = ROWS[RECAPTURING]._replace(target="1/2 of what Nsight Systems adds")
_RATE = r"steps_per_s=([\d.]+)\n"


def _gated(name, folder):
    shutil.copy(HERE / "programs" / "gate.py", folder)
    source = (WORKLOADS / name).read_text()
    (copy := folder / name).write_text(source.replace("\nimport time\n", "\nimport gate as time\n"))
    return command_of(copy, folder)


def _marks(process, kind):
    return list(process.folder.glob(f"{kind}.*"))


def _take_turn(process):
    (process.folder / "go").touch()
    process.wait_for(lambda: len(_marks(process, "done")) == len(_marks(process, "ready")))


def _costs():
    """Nanoseconds added to a graph launch, to setting a node, and to any other call."""
    costs = added_in_python()[[0, 1, 1]]
    if best_times.cache_info().currsize:
        times = [best_times()[1][name] for name in ("launch10", "set_params", "eager_kernel")]
        costs = np.maximum(costs, [each["recorded"] - each["bare"] for each in times])
    return costs


def _timed_calls(process):
    """Of the busiest process, between its two looks at the clock, by the kinds of `_costs`."""
    counts = []
    for trace in map(read_trace, process.folder.glob("*.reel")):
        if (mark := process.folder / f"done.{trace.header.pid}").exists():
            calls, (start, stop) = trace.calls, map(int, mark.read_text().split())
            times = calls["start"] + trace.header.started
            kinds = np.where(calls.where(lambda op: op.verb == "update"), 1, 2)
            kinds[calls.mask("launch_graph")] = 0
            counts.append(np.bincount(kinds[(start <= times) & (times <= stop)], minlength=3))
    if not counts or not (busiest := max(counts, key=sum))[0]:
        raise RunError(f"no trace holds the timed launches:\n{process.output[-2000:]}")
    return busiest


def _row(name, steps, processes, costs):
    times = {"bare": [], "recorded": []}
    for process in processes:
        process.finish()
        times[process.side].append(1e9 / process.figures(_RATE)[0])
    bare, calls = min(times["bare"]), _timed_calls(processes[-1]) / steps
    estimate = calls @ costs
    seen, noise = min(times["recorded"]) / bare - 1, max(times["bare"]) / bare - 1
    return ROWS[name].measured(
        f"{estimate / bare:.2%} ({calls.sum():.1f} calls, {estimate:,.0f} ns); paired {seen:+.1%}",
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
        for stage in (
            lambda process: process.wait_for(lambda: _marks(process, "ready")),
            _take_turn,
            lambda process: (process.folder / "leave").touch(),
        ):
            for name in list(runs):
                try:
                    for process in runs[name]:
                        stage(process)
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
        runs = alternate(command_of(RECAPTURING, Path(folder)), _RATE, rounds=5, seconds=7)
    best = {side: 1e9 / np.max(rates) for side, rates in runs.items()}
    yield against_nsys(ROWS[RECAPTURING], 1 / 2, best, len(runs["bare"]))


if __name__ == "__main__":
    show(chain(recapturing_rows(), *map(wave_rows, WAVES)))
