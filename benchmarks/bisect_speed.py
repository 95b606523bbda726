"""How long the values after each node take, for GPT-2 and for ten times its nodes. Needs a GPU.

usage: python benchmarks/bisect_speed.py

The reference is a plain `replay` of the same trace, which runs the launch whole and compares once.
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.fake import record
from support.running import graphreel_json
from support.workloads import command_of


def recorded(folder, variant):
    (own := folder / variant).mkdir()
    return record(own, *command_of("gpt2_variant.py", own), variant, options=["--memory"])[1].path


def timed(*arguments):
    started = time.perf_counter()
    return graphreel_json(*arguments), time.perf_counter() - started


def main():
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        folder = Path(scratch)
        same, weight, long = pool.map(lambda n: recorded(folder, n), ["same", "weight", "long"])
        print("| Command | Nodes | Values after each node, s | Whole command, s |")
        print("| --- | ---: | ---: | ---: |")
        for name, *arguments in [
            ("replay (reference)", "replay", same, "-o", folder / "replayed.reel"),
            ("bisect", "bisect", same),
            ("bisect --nan", "bisect", same, "--nan"),
            ("bisect, two traces", "bisect", same, weight),
            ("bisect, ten passes a step", "bisect", long),
        ]:
            result, seconds = timed(*arguments)
            (launch,) = result.get("launches") or [None]
            own = f"{launch['nodes']:,} | {launch['seconds']:.2f}" if launch else " | "
            print(f"| {name} | {own} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
