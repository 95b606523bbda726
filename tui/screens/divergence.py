"""Two traces, call by call."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from textual.binding import BindingType

from graphreel.format.values import has_values
from graphreel.text import counted
from graphreel.tui.app_access import viewer_of
from graphreel.tui.details.call import call_items
from graphreel.tui.details.divergence import (
    cause_links,
    cause_text,
    comparison_items,
    divergence_graph,
    divergence_items,
)
from graphreel.tui.details.elements import value_items
from graphreel.tui.keys import key
from graphreel.tui.labels import call_label
from graphreel.tui.layout.search import next_marked
from graphreel.tui.lines import line, restyled
from graphreel.tui.links import AtCall, AtDivergence, AtUpdate, ShowElements
from graphreel.tui.replay_task import BACKENDS
from graphreel.tui.rows.aligned import AlignedRows
from graphreel.tui.rows.document import Document, Item, heading, remark
from graphreel.tui.screens.list_and_graph import ListAndGraphView
from graphreel.tui.screens.picker import Choice
from graphreel.tui.state import ViewState
from graphreel.tui.widgets.pane import Pane

_SHOWN_OF_A_CALL = 12


def _offer_items(state: ViewState) -> Iterator[Item]:
    if state.comparing:
        yield Item((state.comparing, "strong"))
        return
    if state.comparison_error:
        yield heading(line((state.comparison_error[0], "error")))
        yield from map(Item, state.comparison_error[1:])
    yield heading("There is no second trace yet. Replay this one:")
    for text, link in BACKENDS.items():
        yield Item((text, "link"), link=link)


def _line_items(state: ViewState, rows: AlignedRows, y: int) -> Iterator[Item]:
    if not rows.causes:
        yield from comparison_items(state, rows.causes)
    for index in (here := rows.divergences_at(y))[:_SHOWN_OF_A_CALL]:
        yield from divergence_items(state, index)
        node, row = state.divergences[index].node, int(rows.sides[0][y])
        if (
            state.divergences[index].kind == "values"
            and node
            and (values := state.values_at(row, node))
        ):
            yield from value_items(values, node)
    if here[_SHOWN_OF_A_CALL:]:
        yield remark(f"and {len(here) - _SHOWN_OF_A_CALL:,} more at this call")
    if here:
        yield from comparison_items(state, rows.causes)
        return
    side = int(rows.sides[0][y] < 0)
    row = int(rows.sides[side][y])
    yield heading(
        f"{call_label(rows.runs[side], row).capitalize()} on the {'right' if side else 'left'}"
    )
    for item in call_items(ViewState(rows.runs[1]) if side else state, row):
        yield (
            Item(restyled(item.text, "text"), item.label, below=item.below)
            if side and item.link
            else item
        )


class _AlignedPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("n", "seek(1)", "the next divergence", "n", "next"),
        key("N", "seek(-1)", "the previous divergence", "N", "previous"),
    ]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "seek" or isinstance(self.rows, AlignedRows)

    def action_seek(self, step: int) -> None:
        assert isinstance(self.rows, AlignedRows)
        if (y := next_marked(self.rows.diverging, self.cursor, step)) is None:
            viewer_of(self).show_message("the traces do not diverge")
        else:
            self.select(y)


class DivergenceView(ListAndGraphView):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("p", "pick", "pick a divergence that no earlier one caused", "p", "causes"),
        key("v", "values", "list the values after the node", "v", "values"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.main = _AlignedPane(self._moved, self._chosen, classes="main")

    @property
    def _rows(self) -> AlignedRows | None:
        return self.main.rows if isinstance(self.main.rows, AlignedRows) else None

    def current_link(self) -> AtDivergence:
        return AtDivergence(line=self.main.cursor if self._rows else None)

    def fill(self, link: AtDivergence, before: ViewState | None) -> None:
        state, rows = self.state, self._rows
        if not state.pair:
            viewer_of(self).background.drop(self)
            self.main.set_titles("Divergence")
            self.show_text(*_offer_items(state))
            self.details.show_text(
                "A replay makes the trace's calls again, on this machine and in a process of its"
                " own, and shows where the runtime returns another result or runs other work.",
                "To compare two recordings: graphreel view TRACE OTHER",
            )
            self._graph.preview(state, None)
        elif rows and rows.pair is state.pair:
            self._arrived(link, rows)
        else:
            self.load(
                partial(AlignedRows, state.pair), partial(self._arrived, AtDivergence(link.index))
            )

    def _arrived(self, link: AtDivergence, rows: AlignedRows) -> None:
        if not len(rows):
            self.show_text("Neither trace has a call.")
            return
        y = self.main.cursor if rows is self._rows else 0
        if link.line is not None:
            y = link.line
        elif link.index is not None and link.index < len(rows.line_of):
            y = int(rows.line_of[link.index])
        elif rows is not self._rows and rows.causes:
            first = min(rows.causes, key=lambda each: each.first.kind != "values")
            y = int(rows.line_of[cause_links(self.state, [first])[0].index])
        self.main.show(rows, y, keep_offset=rows is self._rows and y == self.main.cursor)
        self._moved()

    def _moved(self) -> None:
        if not (rows := self._rows):
            return
        state, y, total = self.state, self.main.cursor, len(self.state.divergences)
        here = rows.divergences_at(y)
        self.main.set_titles(
            "Divergence",
            f"{counted(total, 'divergence')}, {counted(len(rows.causes), 'cause')}"
            if total
            else "no divergence",
        )
        title = (
            f"divergence {here[0] + 1:,} of {total:,}"
            if here
            else "no divergence here"
            if rows.is_paired[y]
            else "a call that was not compared"
        )
        self.details.describe(title, partial(_line_items, state, rows, y))
        self._graph.preview(
            state, divergence_graph(state, state.divergences[here[0]]) if here else None
        )

    def _chosen(self) -> None:
        go = viewer_of(self).main_screen.go
        if rows := self._rows:
            row = int(rows.sides[0][self.main.cursor])
            if row in self.state.run.executables.updates:
                go(AtUpdate(row, True))
            elif row >= 0:
                go(self._graph.at or AtCall(row))
        elif isinstance(self.main.rows, Document):
            go(self.main.rows.items[self.main.cursor].link)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "values":
            return bool(self._graph.at and self._graph.at.node) and has_values(self.state.trace)
        return bool(self._rows and self._rows.causes)

    def action_values(self) -> None:
        at = self._graph.at
        assert at
        node = self._graph.node if self._graph.has_focus else at.node
        viewer_of(self).show_elements(ShowElements(node, at.row))

    async def action_pick(self) -> None:
        rows = self._rows
        assert rows
        state, go = self.state, viewer_of(self).main_screen.go

        def choices() -> tuple[list[Choice], int]:
            pairs = zip(rows.causes, cause_links(state, rows.causes), strict=True)
            return [
                Choice(cause_text(group), partial(go, at), (group.first.kind, "error"))
                for group, at in pairs
            ], 0

        await viewer_of(self).offer("First causes", choices)
