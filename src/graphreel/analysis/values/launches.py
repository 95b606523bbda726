"""Which launches of two traces are the same one."""

from collections.abc import Sequence

import numpy as np

from graphreel.model.run import Run


def launch_number(run: Run, row: int) -> int:
    """From 1, as `record --launch` counts."""
    return int(np.searchsorted(run.launches.row, row)) + 1


def pair_launches(one: Sequence[int], other: Sequence[int]) -> list[tuple[int, int]]:
    """Takes launches' numbers, and gives places. If no number is shared, they pair in order."""
    places = {number: place for place, number in enumerate(other)}
    shared = [(place, places[number]) for place, number in enumerate(one) if number in places]
    return shared or [(place, place) for place in range(min(len(one), len(other)))]
