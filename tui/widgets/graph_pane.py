"""A drawn graph, with the keys that fold it and follow its edges."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
from textual.binding import BindingType

from graphreel.tui.app_access import viewer_of
from graphreel.tui.drawing import Drawing
from graphreel.tui.keys import key
from graphreel.tui.layout.outline import Fold, OutlineRow
from graphreel.tui.layout.search import next_marked
from graphreel.tui.rows.base import Rows
from graphreel.tui.rows.graph import GraphRows
from graphreel.tui.widgets.pane import Pane


class GraphPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        key(
            "J,shift+down",
            "follow(1)",
            "follow an edge to a node that waits for this one",
            "J",
            "edges",
        ),
        key("K,shift+up", "follow(-1)", "follow an edge to a node that this one waits for", "K"),
        key("L,shift+right", "branch(1)", "after J or K, take the next edge instead", "L"),
        key("H,shift+left", "branch(-1)", "after J or K, take the previous edge instead", "H"),
        key(
            "space",
            "toggle_fold",
            "open or close a module, a repeated block or an inner graph",
            "space",
            "fold",
        ),
        key("right,l", "open_fold", "open a module, a repeated block or an inner graph", "→ l"),
        key("left,h", "close_fold", "close the module, block or graph around the cursor", "← h"),
        key("a", "toggle_all", "open or close them all", "a"),
        key(
            "n", "seek(1)", "the next match; without a search, the next marked node or repeat", "n"
        ),
        key("N", "seek(-1)", "the previous one", "N"),
    ]

    drawing: Drawing | None = None
    matches: tuple[int, ...] = ()
    """The slots that the last search found."""
    _branches: tuple[int, ...] = ()

    @property
    def room(self) -> int:
        """Its height can follow its rows, which therefore must not follow its height."""
        return self.app.size.height // 2 - 3 if self.follows_rows else self.size.height

    @property
    def outline_row(self) -> OutlineRow | None:
        return self.drawing.outline[self.cursor] if self.drawing else None

    def show(self, rows: Rows, cursor: int = 0, keep_offset: bool = False) -> None:
        self.drawing = rows.drawing if isinstance(rows, GraphRows) else None
        super().show(rows, cursor, keep_offset)

    def draw(self, rows: GraphRows, slot: int | None) -> None:
        viewer_of(self).background.drop(self)
        self.matches = self._branches = ()
        if len(rows):
            self.show(rows, rows.drawing.outline.index_of(slot or 0))
        else:
            self.show_text("This graph has no nodes at this call.")

    def _redraw(self, change: Callable[[], Drawing], slot: int) -> None:
        before = self.drawing

        def arrived(rows: GraphRows) -> None:
            if self.drawing is before:
                self.show(rows, rows.drawing.outline.index_of(slot), keep_offset=True)
                self.moved()

        viewer_of(self).work(self, lambda: GraphRows(change()), arrived)

    def go_to(self, slot: int) -> None:
        """Opens whatever hides the node."""
        if not (drawing := self.drawing):
            return
        if drawing.outline.opened.issuperset(drawing.tree.folds_over(slot)):
            self.point_at(slot)
            self.moved()
        else:
            self._redraw(lambda: drawing.showing(slot), slot)

    def point_at(self, slot: int, offset: int | None = None) -> None:
        """Moves the cursor to the node's row, or to the one that hides it."""
        if self.drawing:
            self.cursor = self.drawing.outline.index_of(slot)
            self.reveal(offset)

    def action_follow(self, step: int) -> None:
        if not (outline_row := self.outline_row) or outline_row.row < 0:
            return
        level, graph = outline_row.level, outline_row.graph
        edges = graph.dependents if step > 0 else graph.dependencies
        ranks = (
            np.arange(level.starts[outline_row.row], outline_row.repeat.stop)
            if outline_row.repeat
            else level.starts[[outline_row.row]]
        )
        others = edges.take(level.nodes.order[ranks]).items
        rows, first = np.unique(level.row_of[level.nodes.rank[others]], return_index=True)
        self._branches = tuple(
            (graph.first_slot + others[first[rows != outline_row.row]])[::step].tolist()
        )
        if not self._branches:
            viewer_of(self).show_message(
                "nothing waits for this node" if step > 0 else "this node waits for nothing"
            )
            return
        self._take(0)

    def _take(self, branch: int) -> None:
        self.point_at(self._branches[branch])
        self.moved()
        if len(self._branches) > 1:
            viewer_of(self).show_message(
                f"edge {branch + 1:,} of {len(self._branches):,}; L and H take the others"
            )

    def action_branch(self, step: int) -> None:
        if self.drawing and self._branches:
            outline = self.drawing.outline
            here = (
                n for n, slot in enumerate(self._branches) if outline.index_of(slot) == self.cursor
            )
            self._take((next(here, -step) + step) % len(self._branches))

    def _closed_fold(self, outline_row: OutlineRow) -> Fold | None:
        assert self.drawing
        nodes, opened = outline_row.level.nodes, self.drawing.outline.opened
        if outline_row.row < 0:
            return None
        if outline_row.repeat:
            return nodes.fold(outline_row.repeat)
        if outline_row.position in outline_row.graph.bodies:
            return None if (outline_row.slot,) in opened else (outline_row.slot,)
        around = map(nodes.fold, reversed(nodes.around(nodes.rank[outline_row.position])))
        return next((fold for fold in around if fold not in opened), None)

    def _set_open(self, opened: frozenset[Fold], slot: int) -> None:
        if drawing := self.drawing:
            self._redraw(lambda: drawing.with_open(opened), slot)

    def action_open_fold(self) -> None:
        if (
            self.drawing
            and (outline_row := self.outline_row)
            and (fold := self._closed_fold(outline_row))
        ):
            self._set_open(self.drawing.outline.opened | {fold}, outline_row.slot)

    def action_close_fold(self) -> None:
        if not self.drawing or not (outline_row := self.outline_row):
            return
        nodes, opened = outline_row.level.nodes, self.drawing.outline.opened
        folds: list[Fold] = [(each.slot,) for each in outline_row.outer]
        if outline_row.row >= 0:
            folds += map(nodes.fold, nodes.around(nodes.rank[outline_row.position]))
            folds += [] if outline_row.repeat else [(outline_row.slot,)]
        if fold := next((each for each in reversed(folds) if each in opened), None):
            self._set_open(opened - {fold}, outline_row.slot)

    def action_toggle_fold(self) -> None:
        if (outline_row := self.outline_row) and self._closed_fold(outline_row):
            self.action_open_fold()
        else:
            self.action_close_fold()

    def action_toggle_all(self) -> None:
        if self.drawing and (outline_row := self.outline_row):
            every = self.drawing.tree.all_folds()
            self._set_open(
                frozenset() if self.drawing.outline.opened >= every else every, outline_row.slot
            )

    def action_seek(self, step: int) -> None:
        if not self.drawing or not (outline_row := self.outline_row):
            return
        slots = list(self.matches) or self.drawing.landmarks
        if (slot := next_marked(np.array(slots), outline_row.slot, step)) is None:
            viewer_of(self).show_message("no node is marked; / searches")
        else:
            self.go_to(slot)
            what = "match" if self.matches else "marked node or repeat"
            viewer_of(self).show_message(f"{what} {slots.index(slot) + 1:,} of {len(slots):,}")
