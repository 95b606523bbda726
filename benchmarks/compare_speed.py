"""`record --values` of a 7B model in both modes, and `compare` of the two traces. Needs a GPU.

usage: python benchmarks/compare_speed.py [STEPS]

The targets for size and for `compare` are for 1,000 steps. With fewer, they shrink in proportion.
A recorded run must print the bare run's checksum. Where two bare runs differ from each other, that
shows nothing, and the row says so.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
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
CHECKSUMS = Row("the checksums of those runs", "those of the bare run")
ROWS = [*STEP_ROWS.values(), CHECKSUMS, SIZE, COMPARING]


def run(*command, mode="graph"):
    env = os.environ | {"EAGER": MODES[mode]}
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, env=env)
    if done.returncode:
        raise RunError((done.stdout + done.stderr)[-2000:])
    return done.stdout


def decode(mode, steps, *recorder):
    """The checksum, and the milliseconds for a step."""
    printed = run(*recorder, "python3", WORKLOADS / "llama_7b.py", steps, mode=mode)
    checksum, seconds = re.search(r"checksum=(\d+) seconds=(\S+)", printed).groups()
    return checksum, 1000 * float(seconds) / steps


def checksum_row(recorded, bare):
    ours, peer = " and ".join(recorded), f"two bare runs: {' and '.join(bare)}"
    if len(set(bare)) > 1:
        return CHECKSUMS._replace(ours=ours, peer=peer, result="the program does not repeat itself")
    return CHECKSUMS.measured(ours, peer, set(recorded) == set(bare))


def rows(steps=STEPS):
    (bare_checksum, bare_graph), (second_checksum, _) = (decode("graph", steps) for _ in range(2))
    bare = {"graph": bare_graph, "eager": decode("eager", min(steps, BARE_STEPS))[1]}
    with tempfile.TemporaryDirectory() as folder:
        traces = [Path(folder, f"{mode}.reel") for mode in MODES]
        checksums = []
        for mode, trace in zip(MODES, traces, strict=True):
            checksum, taken = decode(mode, steps, *GRAPHREEL, "record", "--values", "-o", trace)
            checksums.append(checksum)
            ours, peer = f"{taken:.1f} ms", f"bare: {bare[mode]:.1f} ms"
            yield STEP_ROWS[mode].measured(ours, peer, taken <= MOST_MILLISECONDS)
        yield checksum_row(checksums, [bare_checksum, second_checksum])
        sizes, share = [trace.stat().st_size / 1e6 for trace in traces], steps / STEPS
        ours = f"{sizes[0]:.0f} + {sizes[1]:.0f} MB for {steps:,} steps"
        yield SIZE.measured(ours, "", sum(sizes) <= MOST_MEGABYTES * share)
        start = time.perf_counter()
        verdict = re.search("the runs agree.*", run(*GRAPHREEL, "compare", *traces))[0]
        seconds = time.perf_counter() - start
        ours = f"{seconds:.1f} s for {steps:,} steps: {verdict}"
        yield COMPARING.measured(ours, "", seconds <= MOST_SECONDS * share)


if __name__ == "__main__":
    show(rows(*map(int, sys.argv[1:])))
