"""The history of each executable graph, and each update's two graphs."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from graphreel.analysis.updates.explanation import explain_update
from graphreel.text import counted
from graphreel.tui.app_access import viewer_of
from graphreel.tui.details.update import executable_items, update_items
from graphreel.tui.keys import key
from graphreel.tui.labels import call_label
from graphreel.tui.layout.search import next_marked
from graphreel.tui.links import AtGraph, AtUpdate
from graphreel.tui.rows.document import Item
from graphreel.tui.rows.history import HistoryRows
from graphreel.tui.screens.view import BaseView
from graphreel.tui.state import ViewState
from graphreel.tui.widgets.folding_pane import FoldingPane
from graphreel.tui.widgets.pane import Pane
from graphreel.tui.widgets.side_by_side import GraphSides, SideBySide, graph_sides


class _HistoryPane(FoldingPane):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("enter", "choose", "show the old and the new graph side by side", "enter", "compare"),
        key("n", "seek(1)", "the next refusal", "n", "next refusal"),
        key("N", "seek(-1)", "the previous refusal", "N"),
    ]

    def action_seek(self, step: int) -> None:
        if isinstance(self.rows, HistoryRows) and (indices := self.indices):
            if (
                index := next_marked(self.rows.refusals, indices[-1 if step > 0 else 0], step)
            ) is None:
                viewer_of(self).show_message("no update was refused")
            else:
                self.select(self.rows.folded.index_of(index))


class UpdatesView(BaseView[AtUpdate]):
    NAME = "Updates"
    start = AtUpdate()
    main: _HistoryPane

    def __init__(self) -> None:
        super().__init__()
        self.main = _HistoryPane(self._moved, self._chosen, classes="main")
        self._comparison = SideBySide()
        self._explain = lru_cache(1)(explain_update)
        self._row: int | None = None

    def compose(self) -> ComposeResult:
        yield self.main
        yield self.details
        yield self._comparison

    @property
    def first_pane(self) -> Pane:
        return self._comparison.leading_pane if self.has_class("comparing") else self.main

    def current_link(self) -> AtUpdate:
        return AtUpdate(self._row, self.has_class("comparing"))

    def fill(self, link: AtUpdate, before: ViewState | None) -> None:
        row = self._row if link.row is None else link.row
        self.set_class(link.comparing, "comparing")
        if before is self.state and isinstance(self.main.rows, HistoryRows):
            if row != self._row:
                self.main.go_to(self.main.rows.index_of(row))
            return
        self.load(
            partial(HistoryRows, self.state), partial(self._arrived, row), keep=before is not None
        )

    def _arrived(self, row: int | None, rows: HistoryRows) -> None:
        totals = self.state.trace.header.totals
        self.main.set_titles(
            "Updates", f"{counted(totals.updates, 'update')}, {totals.refused_updates:,} refused"
        )
        if not len(rows):
            self.show_text("This trace has no executable graphs, and so no updates.")
            self._comparison.show_text("")
            return
        index = rows.index_of(row)
        self.main.show(rows, rows.folded.index_of(index))
        if self.main.indices.start == index:
            self._moved()
        else:
            self.main.go_to(index)

    def _moved(self) -> None:
        history, state, indices = self.main.rows, self.state, self.main.indices
        if not isinstance(history, HistoryRows):
            return
        run, rows = state.run, history.rows[indices.start : indices.stop]
        self._row = row = int(rows[0])
        executable = int(run.calls["executable"][row])
        viewer_of(self).background.drop(self._comparison)
        if not history.is_update[indices.start]:
            self.details.describe(
                f"executable {executable}", partial(executable_items, state, executable)
            )
            has_updates = history.is_update[indices.start + 1 : indices.start + 2].any()
            self._comparison.show_text(
                "Each update below shows its graphs here."
                if has_updates
                else "It was never updated."
            )
            return

        def items() -> Iterator[Item]:
            return update_items(state, self._explain(run, row), rows)

        what, start = (f"{len(rows):,} updates", "from ") if len(rows) > 1 else ("update", "")
        title = f"{what} of executable {executable}, {start}{call_label(run, row)}"
        self.details.describe(title, items)
        if not self._comparison.compared:
            self._comparison.show_text("Working…")
        viewer_of(self).work(
            self._comparison,
            lambda: graph_sides(run, self._explain(run, row)),
            self._compared,
            patience=0,
        )

    def _compared(self, compared: GraphSides) -> None:
        self._comparison.show(compared)
        if self._comparison.has_focus_within:
            self.screen.set_focus(self._comparison.leading_pane)

    def _chosen(self) -> None:
        if isinstance(history := self.main.rows, HistoryRows) and self._row is not None:
            executable = int(self.state.run.calls["executable"][self._row])
            is_update = history.is_update[self.main.indices.start]
            viewer_of(self).main_screen.go(
                AtUpdate(self._row, True)
                if is_update
                else AtGraph("executable", executable, self._row)
            )
