"""Tells apart the iterations of a loop, whose calls have the same functions and lines."""

import numpy as np

from graphreel.format.array_types import CallRows, Hashes
from graphreel.format.ragged import offsets_of, windows
from graphreel.model.arrays import batch_slices, hash_rows, index_within, list_sums
from graphreel.model.run import Run
from graphreel.spec import OPERATIONS

_BATCH = 256
# Drivers map memory in pieces of 2 MiB, so these bits of a pointer mostly stay from run to run.
_STABLE_BITS = (1 << 21) - 1
_TAKES_HANDLE = {
    kind: np.array([kind in each.inputs.split() for each in OPERATIONS])
    for kind in ("executable", "node")
}


def _arguments_hash(run: Run, rows: CallRows) -> Hashes:
    arguments = run.calls.lists_at("arguments", rows)
    counts = (arguments.lengths + 4) // 8
    words = index_within(counts)
    starts = np.repeat(arguments.offsets[:-1], counts) + 8 * words
    low_halves = windows(arguments.items, "<u4")
    return list_sums(hash_rows(low_halves[starts] & _STABLE_BITS, words), offsets_of(counts))


class AlignmentHints:
    """For each call, a hash of the values that tend to be the same in another run. It is lazy."""

    def __init__(self, run: Run, other: Run, rows: CallRows) -> None:
        self._run, self._rows = run, rows
        # Ids count up in order of creation, so they agree if both runs made as many.
        self._kinds = [
            kind
            for kind in _TAKES_HANDLE
            if len(run.trace.handles[kind]) == len(other.trace.handles[kind])
        ]
        self._hashes = np.zeros(len(rows), np.uint64)
        self._is_known = np.zeros(len(rows) // _BATCH + 1, bool)

    def _hash(self, rows: CallRows) -> Hashes:
        calls = self._run.calls
        operations = calls["operation"][rows]
        return hash_rows(
            _arguments_hash(self._run, rows),
            *(calls.at(name, rows) for name in ("grid_x", "width", "size", "value")),
            *(calls.at(name, rows) & _STABLE_BITS for name in ("source", "destination")),
            *(calls.at(kind, rows) * _TAKES_HANDLE[kind][operations] for kind in self._kinds),
        )

    def __getitem__(self, indices: slice) -> Hashes:
        first, last = indices.start // _BATCH, (indices.stop - 1) // _BATCH
        if not self._is_known[first : last + 1].all():
            start, stop = first * _BATCH, min((last + 1) * _BATCH, len(self._rows))
            for batch in batch_slices(stop - start):
                self._hashes[start:stop][batch] = self._hash(self._rows[start:stop][batch])
            self._is_known[first : last + 1] = True
        return self._hashes[indices]
