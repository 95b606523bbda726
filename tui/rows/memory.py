"""Allocations, each with its lifetime as a bar over the calls."""

from collections.abc import Sequence

from graphreel.format.array_types import Array
from graphreel.model.allocations import MEMORY_KINDS, Allocations
from graphreel.model.arrays import NEVER
from graphreel.text import size_text
from graphreel.tui.labels import source_location
from graphreel.tui.lines import Line, Span, cell, joined, line, tail, width_of
from graphreel.tui.marks import finding_mark
from graphreel.tui.rows.base import Rows
from graphreel.tui.state import ViewState

_WIDE = 100


class MemoryRows(Rows):
    def __init__(self, study: ViewState, shown: Array) -> None:
        self._study, self.shown = study, shown
        self._table = study.run.derived(Allocations)
        own = [len(frame.place) for frame in study.trace.definitions.frames if frame.own]
        self._place_width = max(max(own, default=22), 8)

    def __len__(self) -> int:
        return len(self.shown)

    def _columns(self, address: Span, size: Span, kind: Span, made: Span, freed: Span) -> Line:
        width = min(self._place_width, (self.width - 36) // 2 if self.width < _WIDE else 24)
        gap = "  " if self.width >= _WIDE else " "
        places = [cell((tail(text, width), ink), width) for text, ink in (made, freed)]
        return line(
            joined(
                [
                    cell(address, 14),
                    cell(size, 8, True),
                    cell(kind, 7 * (self.width >= _WIDE)),
                    *places,
                ],
                gap,
            ),
            gap,
        )

    def heading(self) -> Sequence[Line]:
        names = ((name, "dim") for name in ("address", "size", "kind", "made", "freed"))
        return [line("  ", self._columns(*names), ("lifetime", "dim"))]

    def _bar(self, made: int, freed: int, width: int, ink: str) -> Line:
        count = len(self._study.run.calls)
        start = made * width // count
        stop = min(freed, count - 1) * width // count + 1
        return line(
            ("·" * start, "faint"), ("━" * (stop - start), ink), ("·" * (width - stop), "faint")
        )

    def line(self, y: int) -> Line:
        table, run, index = self._table, self._study.run, int(self.shown[y])
        made, freed = int(table.allocated[index]), int(table.freed[index])
        cited = self._study.findings_by_row
        mark = next((finding_mark(cited[row][0]) for row in (made, freed) if row in cited), None)
        unfreed = "by node" if table.is_from_alloc_node[index] else "never"
        start = line(
            *(mark.span if mark else " ", " "),
            self._columns(
                (f"{table.address[index]:#x}", mark.ink if mark else "text"),
                (size_text(int(table.size[index])), "text"),
                (MEMORY_KINDS[table.kind[index]], "dim"),
                (source_location(run, made), "place"),
                (unfreed, "dim") if freed == NEVER else (source_location(run, freed), "place"),
            ),
        )
        return start + self._bar(
            made, freed, max(self.width - width_of(start), 1), mark.ink if mark else "kernel"
        )
