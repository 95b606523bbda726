"""Allocations, each with its lifetime as a bar over the calls."""

from collections.abc import Sequence

import numpy as np

from graphreel.format.array_types import Indices, Sizes
from graphreel.model.allocations import MEMORY_KINDS, Allocations
from graphreel.model.arrays import NEVER
from graphreel.model.run import Run
from graphreel.report.call_facts import tensor_texts
from graphreel.text import size_text
from graphreel.tui.labels import source_location
from graphreel.tui.lines import Line, Span, cell, joined, line, tail, width_of
from graphreel.tui.marks import finding_mark
from graphreel.tui.rows.base import Rows
from graphreel.tui.state import ViewState

_WIDE = 100
_ADDRESS = 14


def _alive_bytes(run: Run, shown: Indices) -> Sizes:
    """After each call. A block does not count again if its segment is listed too."""
    table, count = run.derived(Allocations), max(len(run.calls), 1)
    is_shown = np.zeros(len(table), bool)
    is_shown[shown] = True
    segments = table.segment[shown]
    own = shown[((segments == shown) | ~is_shown[segments]) & ~table.is_from_alloc_node[shown]]
    sizes, freed = table.size[own], np.minimum(table.freed[own], count)
    changes = np.bincount(table.allocated[own], sizes, count + 1) - np.bincount(
        freed, sizes, count + 1
    )
    return np.cumsum(changes[:-1])


class MemoryRows(Rows):
    def __init__(self, state: ViewState, shown: Indices) -> None:
        self._state, self.shown = state, shown
        self._table = state.run.derived(Allocations)
        own = [len(frame.place) for frame in state.trace.definitions.frames if frame.own]
        self._location_width = max(max(own, default=22), 9)
        self._has_tensors = len(state.trace.definitions.tensor_types) > 1
        self._sizes, self._charted = _alive_bytes(state.run, shown), ""
        peak, end = (size_text(int(each)) for each in (self._sizes.max(), self._sizes[-1]))
        self._totals = f"  {peak} at the peak, {end} never freed"
        if self._table.is_from_alloc_node[shown].any():
            self._totals += ", without allocation nodes"

    def __len__(self) -> int:
        return len(self.shown)

    def _columns(self, what: Span, size: Span, kind: Span, allocated: Span, freed: Span) -> Line:
        what_width = max(self.width * 2 // 5, _ADDRESS) if self._has_tensors else _ADDRESS
        width = min(self._location_width, (self.width - what_width - 22) // 2, 24)
        gap = "  " if self.width >= _WIDE else " "
        locations = [cell((tail(text, width), style), width) for text, style in (allocated, freed)]
        return line(
            joined(
                [
                    cell((tail(what[0], what_width), what[1]), what_width),
                    cell(size, 8, True),
                    cell(kind, 7 if self.width >= _WIDE else 0),
                    *locations,
                ],
                gap,
            ),
            gap,
        )

    def heading(self) -> Sequence[Line]:
        what = "tensor or address" if self._has_tensors else "address"
        names = ((name, "dim") for name in (what, "size", "kind", "allocated", "freed"))
        start = line("  ", self._columns(*names))
        width = max(self.width - width_of(start), 1)
        totals = cell((self._totals, "strong"), width_of(start))
        return [line(totals, (self._chart(width), "memory")), line(start, ("lifetime", "dim"))]

    def _chart(self, width: int) -> str:
        """The bytes that are allocated, over the same calls as the lifetimes."""
        if len(self._charted) != width:
            peaks = np.maximum.reduceat(self._sizes, np.arange(width) * len(self._sizes) // width)
            levels = np.ceil(8 * peaks / max(peaks.max(), 1)).astype(int).clip(0, 8)
            self._charted = "".join(" ▁▂▃▄▅▆▇█"[level] for level in levels.tolist())
        return self._charted

    def _bar(self, allocated: int, freed: int, width: int, style: str) -> Line:
        count = len(self._state.run.calls)
        start = allocated * width // count
        stop = min(freed, count - 1) * width // count + 1
        return line(
            ("·" * start, "faint"), ("━" * (stop - start), style), ("·" * (width - stop), "faint")
        )

    def line(self, y: int) -> Line:
        table, run, index = self._table, self._state.run, int(self.shown[y])
        allocated, freed = int(table.allocated[index]), int(table.freed[index])
        by_row = self._state.findings_by_row
        mark = next(
            (finding_mark(by_row[row][0]) for row in (allocated, freed) if row in by_row), None
        )
        what = tensor_texts(run, self.shown[[y]])[0] if self._has_tensors else ""
        unfreed = "by node" if table.is_from_alloc_node[index] else "never"
        start = line(
            *(mark.span if mark else " ", " "),
            self._columns(
                (what or f"{table.address[index]:#x}", mark.style if mark else "text"),
                (size_text(int(table.size[index])), "text"),
                (MEMORY_KINDS[table.kind[index]], "dim"),
                (source_location(run, allocated), "location"),
                (unfreed, "dim") if freed == NEVER else (source_location(run, freed), "location"),
            ),
        )
        return start + self._bar(
            allocated, freed, max(self.width - width_of(start), 1), mark.style if mark else "kernel"
        )
