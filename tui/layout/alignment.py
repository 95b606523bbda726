"""Two traces' calls as one list."""

import numpy as np

from graphreel.format.array_types import CallRows
from graphreel.model.arrays import NONE


def interleaved(
    counts: tuple[int, int], rows: CallRows, other_rows: CallRows
) -> tuple[CallRows, CallRows]:
    """Each line's row on either side, or NONE. `rows` rise, and `other_rows` are their partners.

    Between two pairs, the calls without a partner share lines as far as both sides have some.
    """
    right = np.full(counts[0], NONE)
    right[rows] = other_rows
    partner = np.full(counts[1], NONE)
    partner[other_rows] = rows
    alone = np.flatnonzero(partner < 0)
    gaps = np.maximum.accumulate(partner)[alone] + 1
    lines = gaps + np.arange(len(alone)) - np.searchsorted(gaps, gaps)
    ends = np.append(rows, counts[0])[np.searchsorted(rows, gaps)]
    right[lines[lines < ends]] = alone[lines < ends]
    indices, rest = ends[lines >= ends], alone[lines >= ends]
    return np.insert(np.arange(counts[0]), indices, NONE), np.insert(right, indices, rest)
