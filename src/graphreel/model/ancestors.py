"""Which nodes come before which. A set of nodes is an integer with one bit for each node."""

from collections.abc import Iterable, Sequence

import numpy as np


def ancestor_bitsets(
    predecessors: Sequence[Iterable[int]],
    order: Iterable[int] | None = None,
    among: Sequence[int] | None = None,
) -> list[int]:
    """For each node, the set of all nodes that have a path to it.

    `order` is a topological order. It can be left out if all edges lead to higher indices.
    With `among`, the sets hold only those nodes, and bit i stands for `among[i]`.
    """
    bits = {
        node: bit for bit, node in enumerate(range(len(predecessors)) if among is None else among)
    }
    ancestors = [0] * len(predecessors)
    for node in range(len(predecessors)) if order is None else order:
        for predecessor in predecessors[node]:
            ancestors[node] |= ancestors[predecessor]
            if predecessor in bits:
                ancestors[node] |= 1 << bits[predecessor]
    return ancestors


def set_bits(bitset: int) -> list[int]:
    """The nodes of a set, in rising order."""
    content = np.frombuffer(bitset.to_bytes((bitset.bit_length() + 7) // 8, "little"), "u1")
    nodes: list[int] = np.flatnonzero(np.unpackbits(content, bitorder="little")).tolist()
    return nodes
