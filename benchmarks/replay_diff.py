"""Times `replay` on the soft GPU and `diff`, through the command line.

usage: replay_diff.py [CALLS]

The reference is msgpack unpacking as many small records as the trace has calls.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from check_speed import unpacking_seconds, write_pair
from mixed_trace import TRACES

ROOT = Path(__file__).parent.parent


def seconds(*arguments):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "graphreel", *arguments], capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    return time.perf_counter() - start


def rows(folder, count):
    replay = ["replay", "--device", "soft", "--force", "-o", folder / "replay.reel"]
    yield "`demo`", seconds("demo")
    yield "`replay` of GPT-2", seconds(*replay, ROOT / "traces/gpt2-decode.reel")
    (pairs,) = (ROOT / "tests/recorded").rglob("update_pairs.reel")
    yield "`replay` of 3,000 updates", seconds(*replay, pairs)
    for size in count // 10, count:
        first, second = folder / "a.reel", folder / "b.reel"
        write_pair(TRACES["mixed"](size), first, second)
        yield f"msgpack, {size:,} records", unpacking_seconds(size)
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
