"""Allocations and their lifetimes."""

from functools import partial
from typing import ClassVar

import numpy as np
from textual.app import ComposeResult
from textual.binding import BindingType

from graphreel.analysis.call_filter import CallFilter, select_calls
from graphreel.format.array_types import Indices
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER
from graphreel.model.pointers import find_pointers
from graphreel.model.run import Run
from graphreel.text import counted, size_text
from graphreel.tui.app_access import viewer_of
from graphreel.tui.details.allocation import allocation_items
from graphreel.tui.keys import key
from graphreel.tui.layout.search import next_marked
from graphreel.tui.links import AtAllocation, AtCall
from graphreel.tui.rows.memory import MemoryRows
from graphreel.tui.screens.picker import Choice
from graphreel.tui.screens.view import BaseView
from graphreel.tui.state import ViewState
from graphreel.tui.widgets.pane import Pane

_ALL, _IN_GRAPHS, _FREED, _KEPT, _DRIVERS = _FILTERS = (
    "all",
    "those that nodes point into",
    "freed",
    "never freed",
    "the driver's, without a framework's blocks",
)


def _selected(run: Run, which: str, text: str) -> Indices:
    table = run.derived(Allocations)
    kept = {_FREED: table.freed != NEVER, _KEPT: table.freed == NEVER, _DRIVERS: ~table.is_block}
    mask = kept.get(which, np.full(len(table), which == _ALL))
    if which == _IN_GRAPHS:
        mask[find_pointers(run, np.flatnonzero(run.calls["node"])).allocation] = True
    if text:
        rows = select_calls(run, CallFilter(text=text))
        mask &= np.isin(table.allocated, rows) | np.isin(table.freed, rows)
    return np.flatnonzero(mask)


def _with_findings(state: ViewState, shown: Indices) -> Indices:
    """The positions in the list of the allocations that a finding names."""
    table, rows = state.run.derived(Allocations), list(state.findings_by_row)
    return np.flatnonzero(np.isin(table.allocated[shown], rows) | np.isin(table.freed[shown], rows))


class MemoryView(BaseView[AtAllocation]):
    NAME = "Memory"
    start = AtAllocation()
    BINDINGS: ClassVar[list[BindingType]] = [
        key(
            "slash",
            "search",
            "only the allocations with a name, an address or a source line",
            "/",
            "search",
        ),
        key("f", "filter", "filter by use and lifetime", "f", "filter"),
        key("n", "seek(1)", "the next allocation with a finding", "n", "next"),
        key("N", "seek(-1)", "the previous allocation with a finding", "N"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.main = Pane(self._moved, self._chosen, classes="main")
        self._filter, self._search = _ALL, ""
        self._index: int | None = None

    def compose(self) -> ComposeResult:
        yield self.main
        yield self.details

    def current_link(self) -> AtAllocation:
        return AtAllocation(self._index)

    def fill(self, link: AtAllocation, before: ViewState | None) -> None:
        index = self._index if link.index is None else link.index
        if index != self._index:
            self._filter, self._search = _ALL, ""
        self._list(index, keep=before is not None and index == self._index)

    def _list(self, index: int | None, keep: bool = False) -> None:
        state, which, text = self.state, self._filter, self._search

        def work() -> tuple[MemoryRows, int]:
            shown = _selected(state.run, which, text)
            first = int(next(iter(_with_findings(state, shown)), 0))
            return MemoryRows(state, shown), first if index is None else int(
                np.searchsorted(shown, index)
            )

        def arrived(result: tuple[MemoryRows, int]) -> None:
            rows, cursor = result
            narrowed = ", ".join(
                filter(None, ("" if which == _ALL else which, (f"'{text}'" if text else "")))
            )
            total = counted(len(state.run.derived(Allocations)), "allocation")
            self.main.set_titles(
                f"Memory: {narrowed}" if narrowed else "Memory",
                f"{len(rows):,} of {total}" if narrowed else total,
            )
            if len(rows):
                self.main.show(rows, cursor, keep)
                self._moved()
            else:
                self.show_text(
                    "None passes the filter. f and / change it."
                    if narrowed
                    else "This trace has no allocations."
                )

        self.load(work, arrived, keep)

    def _moved(self) -> None:
        if isinstance(rows := self.main.rows, MemoryRows):
            table = self.state.run.derived(Allocations)
            self._index = index = int(rows.shown[self.main.cursor])
            title = f"{size_text(int(table.size[index]))} at {table.address[index]:#x}"
            self.details.describe(title, partial(allocation_items, self.state, index))

    def _chosen(self) -> None:
        if isinstance(self.main.rows, MemoryRows) and self._index is not None:
            viewer_of(self).main_screen.go(
                AtCall(int(self.state.run.derived(Allocations).allocated[self._index]))
            )

    def _narrow(self, which: str, text: str) -> None:
        self._filter, self._search = which, text
        self._list(self._index)

    async def action_filter(self) -> None:
        choices = [Choice([(each, "text")], partial(self._narrow, each, "")) for each in _FILTERS]
        await viewer_of(self).offer(
            "Which allocations", lambda: (choices, _FILTERS.index(self._filter))
        )

    async def action_search(self) -> None:
        await viewer_of(self).ask(
            "Search the allocations",
            "a tensor's name, an address or a file:line",
            partial(self._narrow, self._filter),
        )

    def action_seek(self, step: int) -> None:
        if isinstance(rows := self.main.rows, MemoryRows):
            if (
                entry := next_marked(_with_findings(self.state, rows.shown), self.main.cursor, step)
            ) is None:
                viewer_of(self).show_message("no finding names one of these allocations")
            else:
                self.main.select(entry)
