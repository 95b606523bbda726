"""Tells apart the rounds of a loop, whose calls have the same functions and lines."""

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.ragged import offsets_of, windows
from graphreel.model.arrays import batch_slices, hash_rows, index_within, list_sums
from graphreel.model.run import Run
from graphreel.spec import OPERATIONS

_PAGE = 256
# Drivers map memory in pieces of 2 MiB, so these bits of a pointer mostly stay from run to run.
_STEADY_BITS = (1 << 21) - 1
_TAKES_HANDLE = {
    kind: np.array([kind in each.inputs.split() for each in OPERATIONS])
    for kind in ("executable", "node")
}


def _arguments_hash(run: Run, rows: Array) -> Array:
    arguments = run.calls.lists_at("arguments", rows)
    counts = (arguments.lengths + 4) // 8
    places = index_within(counts)
    starts = np.repeat(arguments.offsets[:-1], counts) + 8 * places
    low_halves = windows(arguments.items, "<u4")
    return list_sums(hash_rows(low_halves[starts] & _STEADY_BITS, places), offsets_of(counts))


class AlignmentHints:
    """A hash of each call's values that tend to be the same in another run, made when asked for."""

    def __init__(self, run: Run, other: Run, rows: Array) -> None:
        self._run, self._rows = run, rows
        # Names count up in order of creation, so they agree if both runs made as many.
        self._kinds = [
            kind
            for kind in _TAKES_HANDLE
            if len(run.trace.handles[kind]) == len(other.trace.handles[kind])
        ]
        self._hashes = np.zeros(len(rows), np.uint64)
        self._is_known = np.zeros(len(rows) // _PAGE + 1, bool)

    def _hash(self, rows: Array) -> Array:
        calls = self._run.calls
        operations = calls["operation"][rows]
        return hash_rows(
            _arguments_hash(self._run, rows),
            *(calls.at(name, rows) for name in ("grid_x", "width", "size", "value")),
            *(calls.at(name, rows) & _STEADY_BITS for name in ("source", "destination")),
            *(calls.at(kind, rows) * _TAKES_HANDLE[kind][operations] for kind in self._kinds),
        )

    def __getitem__(self, places: slice) -> Array:
        first, last = places.start // _PAGE, (places.stop - 1) // _PAGE
        if not self._is_known[first : last + 1].all():
            start, stop = first * _PAGE, min((last + 1) * _PAGE, len(self._rows))
            for batch in batch_slices(stop - start):
                self._hashes[start:stop][batch] = self._hash(self._rows[start:stop][batch])
            self._is_known[first : last + 1] = True
        return self._hashes[places]
