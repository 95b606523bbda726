"""Limits on work that can grow faster than the trace. Each one that is reached is reported."""

from graphreel.format.array_types import Counts, Indices
from graphreel.model.address_ranges import GroupedRanges, RangeOverlaps, capped


class WorkLimits:
    """`what` is a noun phrase for the things that were left out, and goes into the report."""

    MOST_PAIRS = 20_000_000

    def __init__(self) -> None:
        self.reached: dict[str, None] = {}

    def report(self, what: str, limit: int) -> None:
        self.reached[f"{what}, past the limit of {limit:,}"] = None

    def counts(self, counts: Counts, what: str) -> Counts:
        """The counts, with the largest cut down if their sum is too much to expand."""
        most = self.MOST_PAIRS + len(counts)
        if counts.sum() <= most:
            return counts
        self.report(what, self.MOST_PAIRS)
        return capped(counts, most)

    def overlaps(
        self, left: GroupedRanges, right: GroupedRanges, what: str
    ) -> tuple[Indices, Indices]:
        """The pairs of ranges that overlap."""
        overlaps = RangeOverlaps(left, right)
        most = self.MOST_PAIRS + len(left[0]) + len(right[0])
        if overlaps.count > most:
            self.report(what, self.MOST_PAIRS)
        return overlaps.pairs(most)
