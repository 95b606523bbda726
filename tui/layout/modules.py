"""Folds a graph by module path, such as `layers.4.mlp`, or by a path of NVTX ranges."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from graphreel.model.arrays import differs_from_previous
from graphreel.model.fact_column import FactColumn
from graphreel.model.scopes import path_prefixes
from graphreel.tui.layout.repeats import Repeat

_DEEPEST = 24
"""Deeper modules are rows of the one at this depth."""
_FEWEST_LAYERS = 3

FindRepeats = Callable[[int, int], Sequence[Repeat]]
"""Gives the repeats among the ranks from a start up to a stop."""


class _Stretch(NamedTuple):
    """Nodes in a row that have one path."""

    start: int
    stop: int
    prefixes: tuple[str, ...]
    """`a`, `a.b` and `a.b.c`."""


def _folds(stretches: list[_Stretch], depth: int, repeats_in: FindRepeats) -> Iterator[Repeat]:
    for prefix, group in groupby(stretches, lambda each: each.prefixes[depth : depth + 1]):
        own = list(group)
        start, size = own[0].start, own[-1].stop - own[0].start
        if not prefix:
            yield from repeats_in(start, start + size)
        elif size > 1:
            inner = tuple(_folds(own, depth + 1, repeats_in))
            # A module with nothing but one submodule needs no fold of its own.
            is_wrapper = inner and inner[0].module and inner[0].period == size
            yield inner[0] if is_wrapper else Repeat(start, size, 1, inner, prefix[0])


def module_folds(paths: FactColumn, repeats_in: FindRepeats) -> list[Repeat]:
    """`paths` is in drawing order. A module that runs twice has two folds."""
    starts = np.flatnonzero(differs_from_previous(paths.indices)).tolist()
    stretches = [
        _Stretch(start, stop, path_prefixes(paths.text(start))[:_DEEPEST])
        for start, stop in zip(starts, [*starts[1:], len(paths)], strict=True)
    ]
    return list(_folds(stretches, 0, repeats_in))


def open_at_first(folds: Sequence[Repeat], node_count: int) -> Iterator[Repeat]:
    """The modules that hold most of the graph, and the first of several equal layers."""
    modules = [each for each in folds if each.module]
    sizes = Counter(each.period for each in modules)
    layers = (each for each in modules if sizes[each.period] >= _FEWEST_LAYERS)
    first_layer = max(layers, key=lambda each: each.period * sizes[each.period], default=None)
    for module in modules:
        if 2 * module.period > node_count:
            yield module
            yield from open_at_first(module.inner, node_count)
        elif module is first_layer:
            yield module
