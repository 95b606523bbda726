"""A long list in which stretches fold into one row."""

from typing import ClassVar

from textual.binding import BindingType

from graphreel.tui.keys import key
from graphreel.tui.layout.folded import Folded
from graphreel.tui.rows.base import FoldedRows
from graphreel.tui.widgets.pane import Pane


class FoldingPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("space", "fold(None)", "open or close a repeat", "space", "fold"),
        key("right,l", "fold(False)", "open a repeat", "→ l"),
        key("left,h", "fold(True)", "close the repeat around the cursor", "← h"),
        key("a", "toggle_all", "open or close all repeats", "a"),
    ]

    @property
    def indices(self) -> range:
        """What the cursor stands for, in the unfolded list."""
        if isinstance(self.rows, FoldedRows) and len(self.rows):
            return self.rows.folded.indices(self.cursor)
        return range(0)

    def refold(self, folded: Folded, index: int, keep_offset: bool = True) -> None:
        assert isinstance(self.rows, FoldedRows)
        self.rows.folded = folded
        self.show(self.rows, folded.index_of(index), keep_offset)
        self.moved()

    def go_to(self, index: int) -> None:
        """Opens the stretch that hides it."""
        if isinstance(self.rows, FoldedRows) and len(self.rows):
            if self.rows.folded.closed[self.rows.folded.holding(index)]:
                self.refold(self.rows.folded.with_stretch(index, False), index, False)
            else:
                self.select(self.rows.folded.index_of(index))

    def action_fold(self, close: bool | None) -> None:
        if isinstance(self.rows, FoldedRows) and (indices := self.indices):
            close = not self.rows.folded.is_closed(self.cursor) if close is None else close
            self.refold(self.rows.folded.with_stretch(indices.start, close), indices.start)

    def action_toggle_all(self) -> None:
        if isinstance(self.rows, FoldedRows) and (indices := self.indices):
            self.refold(self.rows.folded.with_all_toggled(), indices.start)
