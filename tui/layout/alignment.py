"""Two traces' calls as one list."""

import numpy as np

from graphreel.format.ragged import Array
from graphreel.model.arrays import NONE


def interleaved(counts: tuple[int, int], rows: Array, other_rows: Array) -> tuple[Array, Array]:
    """Each line's row on either side, or NONE. `rows` rise, and `other_rows` are their partners.

    A call that only the second made comes after the latest of its calls that has a partner.
    """
    right = np.full(counts[0], NONE)
    right[rows] = other_rows
    partner = np.full(counts[1], NONE)
    partner[other_rows] = rows
    alone = np.flatnonzero(partner < 0)
    places = np.maximum.accumulate(partner)[alone] + 1
    return np.insert(np.arange(counts[0]), places, NONE), np.insert(right, places, alone)
