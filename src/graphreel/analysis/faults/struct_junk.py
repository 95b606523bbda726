"""Old device pointers that lie in the unused arrays of a large struct, the same in every call."""

import numpy as np

from graphreel.format.array_types import Mask
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import batches_by_size, factorize, group_by
from graphreel.model.guesses import look_like_addresses
from graphreel.model.pointers import LARGE_STRUCT, Pointers, is_whole_argument
from graphreel.model.run import Run


def lie_before_junk(run: Run, found: Pointers) -> Mask:
    """Which words of eager calls have a host address after them in a large struct.

    A kernel has no use for one, so that part of the struct is what the host's stack held before.
    No op vouches for the pointers of eager calls, as one does for a node's.
    """
    calls, allocations = run.calls, run.derived(Allocations)
    is_junk = np.zeros(len(found), bool)
    asked = np.flatnonzero((found.arg_offset >= 0) & (calls.at("node", found.row) == 0))
    asked = asked[calls.lengths_at("arguments", found.row[asked]) > LARGE_STRUCT]
    if not len(asked := asked[~is_whole_argument(run, found[asked])]):
        return is_junk
    first, call_index = factorize(found.row[asked])
    rows = found.row[asked[first]]
    lengths, last_junk = calls.lengths_at("arguments", rows), np.zeros(len(rows), np.int64)
    for group in group_by(rows, lengths):
        for batch in batches_by_size(lengths[group] // 8):
            own = group[batch]
            words = calls.padded_arguments(rows[own], int(lengths[own[0]])).view("<i8")
            is_host = look_like_addresses(words)
            is_host[is_host] = ~allocations.all_addresses.overlaps(
                words[is_host], words[is_host] + 1
            )
            last_junk[own] = (is_host * np.arange(words.shape[1])).max(axis=1)
    is_junk[asked] = found.arg_offset[asked] < 8 * last_junk[call_index]
    return is_junk
