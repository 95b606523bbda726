"""Calls by the line that made them."""

import numpy as np

from graphreel.analysis.citing import repeats
from graphreel.format.ragged import Array
from graphreel.model.arrays import classify
from graphreel.model.run import Run


def by_line(run: Run, rows: Array, *keys: Array) -> list[Array]:
    """The rows that have the same source line and keys, whoever called that line."""
    first, stacks = classify(run.calls["stack"][rows])
    numbers: dict[object, int] = {}
    lines = [numbers.setdefault(run.trace.source(row), len(numbers)) for row in rows[first]]
    return [rows[group] for group in repeats(rows, np.array(lines, np.int64)[stacks], *keys)]
