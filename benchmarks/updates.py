"""Times `updates`, and the Python calls behind it, each beside a plain baseline.

usage: updates.py [CALLS]
"""

import os
import sys
import tempfile
import timeit
from graphlib import TopologicalSorter
from pathlib import Path

from check_speed import ROUNDS, command_cost, unpacking_seconds
from mixed_trace import TRACES

from graphreel import Graph, match_graphs, predict_update
from graphreel.format.writer import write_trace


def time_commands(calls):
    baseline = min(unpacking_seconds(1_000_000) for _ in range(ROUNDS)) * calls / 1_000_000
    print(
        f"{calls:,} calls on {os.cpu_count()} cores; msgpack takes {baseline:.2f} s for as many.\n"
    )
    print("| Trace | Updates | `updates` | × msgpack | Peak | `updates --json` |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in "mixed", "recapture", "node_update", "edit":
            trace, path = TRACES[name](calls), Path(folder, f"{name}.reel")
            write_trace(trace, path)
            (text, peak), (listed, _) = (
                min(command_cost(each, path) for _ in range(ROUNDS))
                for each in ("updates", "updates --json")
            )
            cells = f"{trace.header.totals.updates:,} | {text:.2f} s | {text / baseline:.1f}"
            print(f"| {name} | {cells} | {peak:,} MiB | {listed:.2f} s |", flush=True)


def layers(count, extra=None):
    """A chain of forks and joins. Node `extra` is of another kind."""
    sources = {0: [-1], 1: [-1], 2: [-2], 3: [-2, -1]}
    return [
        (
            "memset" if place == extra else "kernel",
            [place + back for back in sources[place % 4] if place],
        )
        for place in range(count)
    ]


def time_functions(count):
    def seconds(work):
        """Of a call on new graphs, since a graph keeps what it has worked out."""
        pairs = [(Graph.from_nodes(old), Graph.from_nodes(new)) for _ in range(ROUNDS)]
        return min(timeit.repeat(lambda: work(*pairs.pop()), number=1, repeat=ROUNDS))

    def sort_both(*_):
        for nodes in old, new:
            list(TopologicalSorter({n: each[1] for n, each in enumerate(nodes)}).static_order())

    old, new = layers(count), layers(count, count // 2)
    works = [
        sort_both,
        lambda *_: (Graph.from_nodes(old), Graph.from_nodes(new)),
        lambda a, b: predict_update(a, b, "cuda"),
        lambda a, b: predict_update(a, b, "hip"),
        match_graphs,
    ]
    print(
        f"| {count:,} | " + " | ".join(f"{1000 * seconds(each):,.2f} ms" for each in works) + " |"
    )


def main(calls=1_000_000):
    time_commands(calls)
    print("\n| Nodes | Sorting with `graphlib` | `from_nodes` | CUDA | HIP | `match_graphs` |")
    print("| --- " * 6 + "|")
    for count in 10, 1000, 100_000:
        time_functions(count)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
