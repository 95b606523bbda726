"""Times `replay` on the soft GPU and `diff`, through the command line.

usage: replay_diff.py [CALLS]

The baseline is msgpack unpacking as many small records as the trace has calls.
"""

import gc
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgpack
import numpy as np
from mixed_trace import TRACES

from graphreel.format.writer import write_trace

ROOT = Path(__file__).parent.parent


def seconds(*arguments):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "graphreel", *arguments], capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    return time.perf_counter() - start


def unpacking(count):
    unpacker = msgpack.Unpacker(max_buffer_size=1 << 31)
    unpacker.feed(b"".join(msgpack.packb([n, 7, 1 << 40, [n, n], b"x" * 12]) for n in range(count)))
    gc.disable()
    start = time.perf_counter()
    assert len(list(unpacker)) == count
    return time.perf_counter() - start


def rows(folder, count):
    replay = ["replay", "--device", "soft", "--force", "-o", folder / "replay.reel"]
    yield "`demo`", seconds("demo")
    yield "`replay` of GPT-2", seconds(*replay, ROOT / "traces/gpt2-decode.reel")
    (pairs,) = (ROOT / "tests/recorded").rglob("update_pairs.reel")
    yield "`replay` of 3,000 updates", seconds(*replay, pairs)
    for size in count // 10, count:
        trace, first, second = TRACES["mixed"](size), folder / "a.reel", folder / "b.reel"
        write_trace(trace, first, force=True)
        gone = np.random.default_rng(0).choice(trace.calls.rows("launch_graph"), 100, replace=False)
        trace.calls = trace.calls.take(np.delete(np.arange(len(trace.calls)), gone))
        write_trace(trace, second, force=True)
        yield f"msgpack, {size:,} records", unpacking(size)
        yield f"`replay`, {size:,} calls", seconds(*replay, first)
        yield "`diff` with that replay", seconds("diff", first, folder / "replay.reel")
        yield "`diff` with a run that lacks 100 launches", seconds("diff", first, second)


def main(count="1000000"):
    print("| Work | Seconds |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for name, taken in rows(Path(folder), int(count)):
            print(f"| {name} | {taken:.2f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
