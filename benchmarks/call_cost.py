"""Host time that recording adds to each call, beside what Nsight Systems adds. Needs a GPU.

usage: python benchmarks/call_cost.py
"""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from sides import against_nsys, alternate
from targets import Row, show

from support.workloads import command_of

ROUNDS, SECONDS = 11, 35
# Each figure that the program prints: its title, and what part of Nsight Systems' cost is allowed.
FIGURES = {
    "launch10": ("a graph launch, 10 nodes", 10),
    "launch1000": ("a graph launch, 1,000 nodes", 10),
    "set_params": ("setting a node", 4),
    "eager_kernel": ("a plain launch", 4),
    "recapture_update1000": ("recapturing and updating 1,000 nodes", 2),
}
ROWS = [
    Row(f"Added to {title}", f"1/{part} of what Nsight Systems adds")
    for title, part in FIGURES.values()
]


@cache
def best_times():
    """The rounds made, and for each figure each side's nanoseconds."""
    pattern = "".join(rf"{name} (\d+) " for name in FIGURES) + r"\(cudaSuccess\)"
    with tempfile.TemporaryDirectory() as folder:
        runs = alternate(command_of("call_cost.cu", Path(folder)), pattern, ROUNDS, SECONDS)
    return len(runs["bare"]), {
        name: {side: np.min(each, axis=0)[position] for side, each in runs.items()}
        for position, name in enumerate(FIGURES)
    }


def rows():
    rounds, times = best_times()
    for row, (name, (_, part)) in zip(ROWS, FIGURES.items(), strict=True):
        yield against_nsys(row, 1 / part, times[name], rounds)


if __name__ == "__main__":
    show(rows())
