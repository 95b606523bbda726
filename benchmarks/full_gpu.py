"""`record --memory` of one launch of a server that fills the GPU, and its replay.

usage: python benchmarks/full_gpu.py

It needs a GPU to itself, which is why it is no test.
"""

import re
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from graphreel.text import size_text
from support.fake import record
from support.running import graphreel_json
from support.workloads import command_of

LAUNCH = 1_500


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        server = [*command_of("inference_server.py", folder), "50", "--fill"]
        done, trace = record(folder, *server, options=["--memory", f"--launch={LAUNCH}"])
        if done.returncode or not trace.definitions.snapshots:
            sys.exit(done.stdout + done.stderr)
        resident, free = map(int, re.search(r"resident=(\d+) free=(\d+)", done.stdout).groups())
        print(f"{size_text(resident)} resident, {size_text(free)} free")
        print(f"launch {LAUNCH:,}: a trace of {size_text(trace.path.stat().st_size)}")
        started = time.perf_counter()
        result = graphreel_json("replay", trace.path, "-o", folder / "replayed.reel")
        print(
            f"replayed in {time.perf_counter() - started:.1f} s: {result['differing_bytes']} of "
            f"{result['compared_bytes']:,} bytes differ, {len(result['divergences'])} divergences"
        )


if __name__ == "__main__":
    main()
