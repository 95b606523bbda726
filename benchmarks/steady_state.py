"""What recording adds to a step of each of the eight workloads. Needs a GPU.

usage: python benchmarks/steady_state.py

The estimate adds up the cost of a step's recorded calls. That is what `recorder_cost.py` measures
for such a call under as many Python frames, raised to what `call_cost.py` has measured on the GPU.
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
from recorder_cost import DEPTHS, KINDS, added_in_python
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
_ON_THE_GPU = {
    "graph launch": "launch10",
    "setting a node": "set_params",
    "plain launch": "eager_kernel",
}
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
    """Nanoseconds added to each kind of call, under few frames and under many."""
    costs = added_in_python().copy()
    if best_times.cache_info().currsize:
        for kind, figure in _ON_THE_GPU.items():
            times, place = best_times()[1][figure], KINDS.index(kind)
            costs[:, place] += max(times["recorded"] - times["bare"] - costs[0, place], 0)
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
    """The cost of each call that the busiest process made between its two looks at the clock."""
    added = []
    for trace in map(read_trace, process.folder.glob("*.reel")):
        if (mark := process.folder / f"done.{trace.header.pid}").exists():
            start, stop = map(int, mark.read_text().split())
            times = trace.calls["start"] + trace.header.started
            added.append(_added_to(trace, (start <= times) & (times <= stop), costs))
    if not len(busiest := max(added, key=len, default=())):
        raise RunError(f"no trace holds the timed launches:\n{process.output[-2000:]}")
    return busiest


def _row(name, steps, processes, costs):
    times = {"bare": [], "recorded": []}
    for process in processes:
        process.finish()
        times[process.side].append(1e9 / process.figures(_RATE)[0])
    bare, added = min(times["bare"]), _timed_calls(processes[-1], costs)
    calls, estimate = len(added) / steps, added.sum() / steps
    seen, noise = min(times["recorded"]) / bare - 1, max(times["bare"]) / bare - 1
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
        command = [*command_of(RECAPTURING, Path(folder)), "3000"]
        runs = alternate(command, _RATE, rounds=9, seconds=30)
    best = {side: 1e9 / np.max(rates) for side, rates in runs.items()}
    yield against_nsys(ROWS[RECAPTURING], 1 / 2, best, len(runs["bare"]))


if __name__ == "__main__":
    show(chain(recapturing_rows(), *map(wave_rows, WAVES)))
