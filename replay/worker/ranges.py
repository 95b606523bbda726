"""Recorded address ranges, and where each is in the replay."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(eq=False)
class MappedRange:
    address: int
    size: int
    actual: int = 0
    """Its address in the replay, or 0."""
    backed: int = 0
    """How many of its bytes exist there."""
    kind: str = "device"
    """A MemoryKind of the spec."""

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def is_moved(self) -> bool:
        return self.actual != self.address

    def translate(self, address: int) -> int:
        return self.actual + address - self.address


class RangeMap:
    """None overlaps another."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ranges: list[MappedRange] = []

    def __iter__(self) -> Iterator[MappedRange]:
        return iter(self._ranges)

    def __bool__(self) -> bool:
        return bool(self._ranges)

    def find(self, address: int) -> MappedRange | None:
        index = bisect_right(self._starts, address) - 1
        if index >= 0 and address < (found := self._ranges[index]).address + found.size:
            return found
        return None

    def remove(self, address: int, size: int) -> list[MappedRange]:
        """Takes out all that overlap these bytes."""
        first = self.find(address)
        start = bisect_left(self._starts, first.address if first else address)
        indices = slice(start, bisect_left(self._starts, address + max(size, 1)))
        removed = self._ranges[indices]
        del self._starts[indices], self._ranges[indices]
        return removed

    def add(self, new: MappedRange) -> list[MappedRange]:
        """Returns those that it displaces."""
        displaced = self.remove(new.address, new.size)
        index = bisect_left(self._starts, new.address)
        self._starts.insert(index, new.address)
        self._ranges.insert(index, new)
        return displaced
