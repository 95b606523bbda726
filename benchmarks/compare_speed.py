"""`record --values` of a 7B model in both modes, and `compare` of the two traces. Needs a GPU.

usage: python benchmarks/compare_speed.py [STEPS]

The targets for size and for `compare` are for 1,000 steps. With fewer, they shrink in proportion.
With cuDNN's attention, which PyTorch chooses, two bare runs print different checksums. So the
checksums are of further runs without it, whose traces must then agree from start to end.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sides import RunError
from targets import Row, show

from support.running import GRAPHREEL, WORKLOADS

STEPS, BARE_STEPS = 1000, 100
MOST_MILLISECONDS, MOST_MEGABYTES, MOST_SECONDS = 50, 200, 10
MODES = {"eager": "1", "graph": "0"}
STEP_ROWS = {
    mode: Row(f"a 7B model's {mode} step under `--values`", f"{MOST_MILLISECONDS} ms")
    for mode in MODES
}
SIZE = Row("both traces of 1,000 such steps", f"{MOST_MEGABYTES} MB")
COMPARING = Row("`compare` of those traces", f"{MOST_SECONDS} s")
CHECKSUMS = Row("the checksums of such runs without cuDNN's attention", "the bare run's")
COMPARING_ALL = Row("`compare` of their traces", f"{MOST_SECONDS} s")
ROWS = [*STEP_ROWS.values(), SIZE, COMPARING, CHECKSUMS, COMPARING_ALL]
PROGRAM = WORKLOADS / "llama_7b.py"
WITHOUT_CUDNN = (
    "import runpy, torch; torch.backends.cuda.enable_cudnn_sdp(False); "
    f"runpy.run_path({str(PROGRAM)!r}, run_name='__main__')"
)


def run(*command, mode="graph", exit_codes=(0,)):
    env = os.environ | {"EAGER": MODES[mode]}
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, env=env)
    if done.returncode not in exit_codes:
        raise RunError((done.stdout + done.stderr)[-2000:])
    return done.stdout


def decode(mode, steps, trace=None, program=(PROGRAM,)):
    """The checksum, and the milliseconds for a step."""
    recorder = [*GRAPHREEL, "record", "--values", "-o", trace, "--"] if trace else []
    printed = run(*recorder, "python3", *program, steps, mode=mode)
    checksum, seconds = re.search(r"checksum=(\d+) seconds=(\S+)", printed).groups()
    return checksum, 1000 * float(seconds) / steps


def time_compare(row, traces, steps, exit_codes=(0,)):
    start = time.perf_counter()
    report = run(*GRAPHREEL, "compare", *traces.values(), exit_codes=exit_codes)
    seconds = time.perf_counter() - start
    if not (verdict := re.search(r"(the runs agree[^,\n]*).*\n.*compared: (\d+%)", report)):
        raise RunError(report[-2000:])
    ours = f"{seconds:.1f} s for {steps:,} steps, {verdict[2]} compared: {verdict[1]}"
    return row.measured(ours, "", seconds <= MOST_SECONDS * steps / STEPS)


def timed_rows(steps, traces):
    for mode, trace in traces.items():
        bare, taken = decode(mode, min(steps, BARE_STEPS))[1], decode(mode, steps, trace)[1]
        ours, peer = f"{taken:.1f} ms", f"bare: {bare:.1f} ms"
        yield STEP_ROWS[mode].measured(ours, peer, taken <= MOST_MILLISECONDS)
    sizes = [trace.stat().st_size / 1e6 for trace in traces.values()]
    ours = f"{sizes[0]:.0f} + {sizes[1]:.0f} MB for {steps:,} steps"
    yield SIZE.measured(ours, "", sum(sizes) <= MOST_MEGABYTES * steps / STEPS)
    # There is no verdict once cuDNN's rounding has changed a token.
    yield time_compare(COMPARING, traces, steps, exit_codes=(0, 2))


def checksum_rows(steps, traces):
    def checksum(mode, trace):
        return decode(mode, steps, trace, ("-c", WITHOUT_CUDNN))[0]

    with ThreadPoolExecutor() as pool:
        bare, *recorded = pool.map(checksum, ["graph", *traces], [None, *traces.values()])
    yield CHECKSUMS.measured(" and ".join(recorded), f"bare: {bare}", set(recorded) == {bare})
    yield time_compare(COMPARING_ALL, traces, steps)


def rows(steps=STEPS):
    for part in timed_rows, checksum_rows:
        with tempfile.TemporaryDirectory() as folder:
            yield from part(steps, {mode: Path(folder, f"{mode}.reel") for mode in MODES})


if __name__ == "__main__":
    show(rows(*map(int, sys.argv[1:])))
