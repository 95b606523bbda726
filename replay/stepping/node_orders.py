"""Other orders that a graph's edges allow. A set of steps is an integer, with a bit for each."""

from collections.abc import Iterator, Sequence

from graphreel.model.ancestors import ancestor_bitsets


class NodeOrders:
    """Yields orders until each unordered pair of `active` steps has run the other way round."""

    def __init__(self, after: Sequence[Sequence[int]], active: Sequence[bool]) -> None:
        self._after, self.ancestors = after, ancestor_bitsets(after)
        self._unswapped: list[int] = []
        earlier = 0
        for step, ancestors in enumerate(self.ancestors):
            self._unswapped.append(earlier & ~ancestors if active[step] else 0)
            earlier |= active[step] << step

    @property
    def pairs_left(self) -> int:
        return sum(each.bit_count() for each in self._unswapped)

    def _next(self) -> list[int]:
        """The latest steps that still have a partner go first, each with just what it needs."""
        steps, order = range(len(self._after) - 1, -1, -1), list[int]()
        is_placed = [False] * len(steps)
        stack = sorted(steps, key=lambda step: (bool(self._unswapped[step]), step))
        while stack:
            if is_placed[step := stack[-1]]:
                stack.pop()
            elif missing := [each for each in self._after[step] if not is_placed[each]]:
                stack += missing
            else:
                is_placed[step] = True
                order.append(step)
        return order

    def __iter__(self) -> Iterator[list[int]]:
        while any(self._unswapped):
            yield (order := self._next())
            done = 0
            for step in order:
                self._unswapped[step] &= done
                done |= 1 << step
