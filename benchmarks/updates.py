"""Times the Python calls behind `updates`, beside a plain reference.

usage: updates.py
"""

import timeit
from graphlib import TopologicalSorter

from check_speed import ROUNDS

from graphreel import Graph, match_graphs, predict_update


def layers(count, extra=None):
    """A chain of forks and joins. Node `extra` is of another kind."""
    sources = {0: [-1], 1: [-1], 2: [-2], 3: [-2, -1]}
    return [
        (
            "memset" if position == extra else "kernel",
            [position + back for back in sources[position % 4] if position],
        )
        for position in range(count)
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


def main():
    print("| Nodes | Sorting with `graphlib` | `from_nodes` | CUDA | HIP | `match_graphs` |")
    print("| --- " * 6 + "|")
    for count in 10, 1000, 100_000:
        time_functions(count)


if __name__ == "__main__":
    main()
