"""The whole log of calls."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from textual.app import ComposeResult
from textual.binding import BindingType

from graphreel.analysis.call_filter import CallFilter, select_calls
from graphreel.format.array_types import CallRows, Counts
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import find_sorted
from graphreel.model.labels import handle_label
from graphreel.model.main_graph import outermost_graphs
from graphreel.model.run import Run
from graphreel.spec import OPERATIONS
from graphreel.text import counted
from graphreel.tui.app_access import viewer_of
from graphreel.tui.details.call import call_items
from graphreel.tui.keys import key
from graphreel.tui.labels import call_label
from graphreel.tui.layout.folded import Folded
from graphreel.tui.layout.search import next_marked, typed_row
from graphreel.tui.links import AtAllocation, AtCall, Link, call_link
from graphreel.tui.rows.calls import CallListRows, folded_calls
from graphreel.tui.screens.picker import Choice
from graphreel.tui.screens.view import BaseView
from graphreel.tui.state import ViewState
from graphreel.tui.widgets.folding_pane import FoldingPane

_EVERYTHING = CallFilter()


def _criteria(run: Run) -> Iterator[tuple[str, Any, str, int]]:
    """What can be filtered by: a field of the filter, a value, its label, and how many have it."""

    def counts(column: str) -> list[tuple[int, int]]:
        found = np.bincount(run.calls[column])
        return list(zip(np.flatnonzero(found).tolist(), found[found > 0].tolist(), strict=True))

    yield from (("threads", each, f"thread {each}", count) for each, count in counts("thread"))
    # PyTorch makes 128 streams at once, and most are never named again.
    streams = [(each, count) for each, count in counts("stream") if each and count > 1]
    yield from (
        ("streams", each, handle_label(run.trace, "stream", each), count) for each, count in streams
    )
    for code, count in sorted(counts("operation"), key=lambda each: OPERATIONS[each[0]].name):
        yield "operations", OPERATIONS[code].name, f"operation {OPERATIONS[code].name}", count
    for graph_id in outermost_graphs(run).tolist():
        yield "graphs", graph_id, f"graph {graph_id}", 0


def _filter_text(run: Run, wanted: CallFilter) -> str:
    parts = [
        *(["failed"] if wanted.failed else []),
        *(f"thread {each}" for each in wanted.threads),
        *(handle_label(run.trace, "stream", each) for each in wanted.streams),
        *(f"graph {each}" for each in wanted.graphs),
        *wanted.operations,
    ]
    return ", ".join(parts)


def _target(run: Run, row: int) -> Link | None:
    operation = run.calls.operation(row)
    if operation.allocates or operation.frees:
        table = run.derived(Allocations)
        if len(found := np.flatnonzero((table.allocated == row) | (table.freed == row))):
            return AtAllocation(int(found[0]))
    return call_link(run, row)


class CallsView(BaseView[AtCall]):
    NAME = "Calls"
    start = AtCall()
    main: FoldingPane
    BINDINGS: ClassVar[list[BindingType]] = [
        key(
            "slash",
            "search",
            "search functions, kernels, modules, results, lines and addresses",
            "/",
            "search",
        ),
        key("n", "seek(1)", "the next match, or else the next finding or failure", "n", "next"),
        key("N", "seek(-1)", "the previous match, finding or failure", "N"),
        key("f", "filter", "filter by thread, stream, graph, operation or failure", "f", "filter"),
        key("exclamation_mark", "failures", "only the failures, or all again", "!"),
        key("colon", "ask_call", "go to a call number or a time of day", ":", "go to"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.main = FoldingPane(self._moved, self._chosen, classes="main")
        self._filter, self._search = _EVERYTHING, ""
        self._last_row: int | None = None

    def compose(self) -> ComposeResult:
        yield self.main
        yield self.details

    @property
    def _rows(self) -> CallListRows | None:
        return self.main.rows if isinstance(self.main.rows, CallListRows) else None

    def current_link(self) -> AtCall:
        return AtCall(self._last_row)

    def fill(self, link: AtCall, before: ViewState | None) -> None:
        rows, row = self._rows, self._last_row if link.row is None else link.row
        stays = row == self._last_row
        if rows and before and before.run is self.state.run:
            rows.state = self.state
            if stays:
                self.main.repaint(anew=True)
                self._moved()
                return
            if row is not None and (found := int(find_sorted(rows.rows, np.array(row)))) >= 0:
                self.main.go_to(found)
                return
        elif rows and stays and self.main.cursor == len(rows) - 1:
            row = len(self.state.run.calls)  # the cursor stays at the end of a growing trace
        if not stays:
            self._filter = _EVERYTHING
        self._list(row or 0, keep=stays and rows is not None)

    def _list(self, row: int, keep: bool = False) -> None:
        state, wanted, search = self.state, self._filter, self._search

        def work() -> tuple[CallListRows, int]:
            rows = CallListRows(state, select_calls(state.run, wanted))
            if search:
                rows.matches = select_calls(state.run, replace(wanted, text=search))
            index = max(min(int(np.searchsorted(rows.rows, row)), len(rows) - 1), 0)
            # Reading a column for the first time is slow, and is better done here than in drawing.
            some = np.unique(state.run.calls["operation"][rows.rows], return_index=True)[1]
            list(state.call_text.cells(rows.rows[some]))
            return rows, index

        self.load(work, lambda result: self._arrived(*result, keep), keep)

    def _arrived(self, rows: CallListRows, index: int, keep: bool) -> None:
        run, text = self.state.run, _filter_text(self.state.run, self._filter)
        total = counted(len(run.calls), "call")
        self.main.set_titles(
            f"Calls: {text}" if text else "Calls", f"{len(rows):,} of {total}" if text else total
        )
        if not len(rows):
            self.show_text(
                "No call passes the filter. f changes it." if text else "This trace has no calls."
            )
            return
        self.main.show(rows, index, keep)
        self._moved()

        def arrived(result: tuple[Folded, Counts]) -> None:
            if self.main.rows is rows:
                (folded, rows.periods), here = result, self.main.indices.start
                self.main.refold(folded.with_stretch(here, False), here)

        viewer_of(self).work("folding", partial(folded_calls, self.state, rows.rows), arrived)

    def _moved(self) -> None:
        if rows := self._rows:
            self._last_row = row = rows.row_at(self.main.cursor)
            self.details.describe(
                call_label(self.state.run, row), partial(call_items, self.state, row)
            )

    def _chosen(self) -> None:
        def arrived(link: Link | None) -> None:
            if link:
                viewer_of(self).main_screen.go(link)
            elif self.display:
                self.screen.set_focus(self.details)

        if (rows := self._rows) and rows.folded.is_closed(self.main.cursor):
            self.main.action_fold(False)
        elif rows:
            viewer_of(self).work(
                "target", partial(_target, self.state.run, rows.row_at(self.main.cursor)), arrived
            )

    def _set_filter(self, wanted: CallFilter) -> None:
        self._filter = wanted
        self._list(self._last_row or 0)

    def action_failures(self) -> None:
        self._set_filter(replace(self._filter, failed=not self._filter.failed))

    async def action_filter(self) -> None:
        run, wanted = self.state.run, self._filter

        def choice(label: str, is_on: bool, changed: CallFilter, count: int = 0) -> Choice:
            text = [
                ("✓ " if is_on else "  ", "good"),
                (f"{label:40}", "text"),
                (counted(count, "call") if count else "", "dim"),
            ]
            return Choice(text, partial(self._set_filter, changed))

        def choices() -> tuple[list[Choice], int]:
            found = [choice("all calls", False, _EVERYTHING)] if wanted != _EVERYTHING else []
            found.append(choice("failed", wanted.failed, replace(wanted, failed=not wanted.failed)))
            for name, value, label, count in _criteria(run):
                values = getattr(wanted, name)
                toggled: dict[str, Any] = {name: tuple(sorted({*values} ^ {value}))}
                found.append(choice(label, value in values, replace(wanted, **toggled), count))
            return found, 0

        await viewer_of(self).offer("Filter the calls", choices)

    async def action_search(self) -> None:
        def answered(text: str) -> None:
            self._search, rows = text, self._rows

            def arrived(matches: CallRows) -> None:
                if rows:
                    rows.matches = matches
                    self.main.repaint(anew=True)
                    self.action_seek(1)

            if rows and text:
                viewer_of(self).work(
                    "search",
                    partial(select_calls, self.state.run, replace(self._filter, text=text)),
                    arrived,
                )
            elif rows:
                rows.matches = rows.matches[:0]
                self.main.repaint(anew=True)

        await viewer_of(self).ask(
            "Search the calls",
            "a function, kernel, module, tensor, result, file:line or address",
            answered,
        )

    def action_seek(self, step: int) -> None:
        if not (rows := self._rows):
            return
        wanted, noun = rows.matches, "match"
        if not self._search:
            with_findings = np.array(sorted(self.state.findings_by_row), np.int64)
            wanted, noun = (
                np.union1d(with_findings, select_calls(self.state.run, CallFilter(failed=True))),
                "finding or failure",
            )
        indices = find_sorted(rows.rows, wanted)
        indices = indices[indices >= 0]
        if (index := next_marked(indices, self.main.indices.start, step)) is None:
            viewer_of(self).show_message(
                f"no call matches '{self._search}'"
                if self._search
                else f"there is no {noun}; / searches"
            )
        else:
            self.main.go_to(index)
            viewer_of(self).show_message(
                f"{noun} {np.searchsorted(indices, index) + 1:,} of {len(indices):,}"
            )

    async def action_ask_call(self) -> None:
        def answered(text: str) -> None:
            if text:
                viewer_of(self).main_screen.go(AtCall(typed_row(self.state.trace, text)))

        await viewer_of(self).ask(
            "Go to", "a call number, or a time of day such as 14:03:22.5", answered
        )
