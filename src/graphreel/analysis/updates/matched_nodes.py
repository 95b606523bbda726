"""The nodes that two matched graphs share, for whatever shows the graphs side by side."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.updates.matching import Matching
from graphreel.format.array_types import (
    Indices,
)


def nested_matchings(matching: Matching) -> Iterator[Matching]:
    """The matching, and those of the graphs inside."""
    yield matching
    for bodies in matching.bodies.values():
        for body in bodies:
            yield from nested_matchings(body)


def same_kind_pairs(matching: Matching) -> tuple[Indices, Indices]:
    """The old and the new position of each node that kept its kind."""
    pairs = [(was, now) for now, was in enumerate(matching.old_of) if was is not None]
    before, after = np.array(pairs, np.int64).reshape(-1, 2).T
    same = matching.old.kinds[before] == matching.new.kinds[after]
    return before[same], after[same]


def changed_attributes(matching: Matching) -> Iterator[tuple[int, str]]:
    """A new position, and the name of a launch attribute in which it differs from the old node."""
    old, new, (before, after) = matching.old, matching.new, same_kind_pairs(matching)
    for name in sorted(old.attributes.keys() | new.attributes.keys()):
        was, now = (
            graph.attributes[name][own] if name in graph.attributes else 0
            for graph, own in ((old, before), (new, after))
        )
        for position in after[np.any(was != now, axis=1)].tolist():
            yield position, name.lower().replace("_", " ")
