"""A long list in which some stretches take one row each."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphreel.format.array_types import Indices, Mask
from graphreel.format.ragged import offsets_of


@dataclass(frozen=True, eq=False)
class Folded:
    """Stretch `i` holds the indices from `bounds[i]` up to `bounds[i + 1]`."""

    bounds: Indices
    foldable: Mask
    closed: Mask

    @classmethod
    def flat(cls, count: int) -> "Folded":
        return cls(np.array([0, count]), np.zeros(1, bool), np.zeros(1, bool))

    @cached_property
    def _firsts(self) -> Indices:
        return offsets_of(np.where(self.closed, 1, np.diff(self.bounds)))

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def stretch(self, entry: int) -> int:
        return int(np.searchsorted(self._firsts, entry, "right")) - 1

    def indices(self, entry: int) -> range:
        """What a row stands for."""
        stretch = self.stretch(entry)
        start = int(self.bounds[stretch] + entry - self._firsts[stretch])
        return range(start, int(self.bounds[stretch + 1]) if self.closed[stretch] else start + 1)

    def is_closed(self, entry: int) -> bool:
        return bool(self.closed[self.stretch(entry)])

    def holding(self, index: int) -> int:
        return min(int(np.searchsorted(self.bounds, index, "right")), len(self.closed)) - 1

    def index_of(self, index: int) -> int:
        stretch = self.holding(index)
        inside = 0 if self.closed[stretch] else index - self.bounds[stretch]
        return int(self._firsts[stretch] + inside)

    def with_stretch(self, index: int, closed: bool) -> "Folded":
        """The same, with the stretch around an index closed or open."""
        states, stretch = self.closed.copy(), self.holding(index)
        states[stretch] = closed and self.foldable[stretch]
        return replace(self, closed=states)

    def with_all_toggled(self) -> "Folded":
        return replace(self, closed=self.foldable & ~self.closed.any())
