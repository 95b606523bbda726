"""Host time that recording adds to each call, beside what Nsight Systems adds. Needs a GPU.

usage: python benchmarks/call_cost.py [ROUNDS]

Each process lands in a fast or a slow mode, so the sides alternate and each keeps its best.
"""

import glob
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "tests" / "workloads" / "call_cost.cu"
# Each figure that the program prints: its title, and the share of Nsight Systems' cost allowed.
ROWS = {
    "launch10": ("Graph launch, 10 nodes", 1 / 10),
    "launch1000": ("Graph launch, 1,000 nodes", 1 / 10),
    "set_params": ("Setting a node", 1 / 4),
    "eager_kernel": ("Plain launch", 1 / 4),
    "recapture_update1000": ("Recapturing and updating 1,000 nodes", 1 / 2),
}


def find_nsys():
    bundled = glob.glob("/opt/nvidia/nsight-compute/*/host/target-linux-x64/nsys")
    return shutil.which("nsys") or next(iter(bundled), None) or sys.exit("nsys is not installed")


def measure(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    figures = dict(re.findall(rf"({'|'.join(ROWS)}) (\d+)", done.stdout))
    if "cudaSuccess" not in done.stdout:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return {name: int(figure) for name, figure in figures.items()}


def main(rounds=11):
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/call_cost"
        subprocess.run(
            ["nvcc", "-std=c++17", "-g", "-arch=sm_90", SOURCE, "-o", program], check=True
        )
        sides = {
            "bare": [program],
            "recorded": [sys.executable, "-m", "graphreel", "record", "--", program],
            "nsys": [find_nsys(), "profile", "--trace=cuda", "--sample=none", "--cpuctxsw=none",
                     "--cuda-graph-trace=graph", program],
        }  # fmt: skip
        runs = [{side: measure(sides[side], folder) for side in sides} for _ in range(rounds)]
    print("| Host ns per call | Bare | graphreel adds | Nsight Systems adds | Share | Target |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, (title, target) in ROWS.items():
        bare, recorded, nsys = (min(run[side][name] for run in runs) for side in sides)
        ours, theirs = recorded - bare, nsys - bare
        print(
            f"| {title} | {bare:,} | {ours:,} | {theirs:,} | {ours / theirs:.1%} | {target:.0%} |"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
