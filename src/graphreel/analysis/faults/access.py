"""Whether work reads or writes through its pointers, as far as that is known."""

import numpy as np

from graphreel.format.array_types import Addresses, Array
from graphreel.model.allocations import Allocations
from graphreel.model.facts import Facts
from graphreel.model.pointers import Pointers
from graphreel.model.run import Run


def access_of(run: Run, found: Pointers) -> Array:
    """For each pointer READ, WRITTEN, both, or 0 if it is not known."""
    return run.derived(Facts).access(found.row, found.arg_offset, found.address)


def reach_of(run: Run, found: Pointers, known: Addresses) -> Addresses:
    """Where each pointer's buffer ends at the latest. `known` are other buffers' starts, sorted.

    In an allocation with many buffers, each ends where the next one begins, if not before.
    """
    following = np.append(known, np.iinfo(np.int64).max)
    ends = following[np.searchsorted(known, found.address, "right")]
    ends = np.minimum(ends, run.derived(Allocations).end[found.allocation])
    return np.where(found.arg_offset >= 0, np.maximum(ends, found.end), found.end)
