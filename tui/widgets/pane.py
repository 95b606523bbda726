"""A list with a cursor, which costs the same at any length."""

from collections.abc import Callable
from typing import ClassVar

from textual import events
from textual.binding import BindingType
from textual.content import Content

from graphreel.text import plain
from graphreel.tui.keys import key
from graphreel.tui.rows.base import Rows
from graphreel.tui.rows.document import Document, Item, remark
from graphreel.tui.widgets.viewport import Viewport

_MARGIN = 2


def _nothing() -> None:
    pass


class Pane(Viewport, can_focus=True, inherit_bindings=False):
    """It reports by calls and not messages, so a key has its whole effect before the next."""

    BINDINGS: ClassVar[list[BindingType]] = [
        key("down,j", "move(1)", "down", "↓ j"),
        key("up,k", "move(-1)", "up", "↑ k"),
        key("pagedown,ctrl+f", "page(1)", "a page down", "pgdn ^f"),
        key("pageup,ctrl+b", "page(-1)", "a page up", "pgup ^b"),
        key("ctrl+d", "page(0.5)", "half a page down", "^d"),
        key("ctrl+u", "page(-0.5)", "half a page up", "^u"),
        key("home,g", "edge(0)", "to the top", "home g"),
        key("end,G", "edge(1)", "to the bottom", "end G"),
        key("enter", "choose", "open what is under the cursor", "enter", "open"),
    ]

    def __init__(
        self,
        moved: Callable[[], object] = _nothing,
        chosen: Callable[[], object] = _nothing,
        id: str | None = None,
        classes: str | None = None,
    ) -> None:
        super().__init__(id=id, classes=classes)
        self.moved, self.chosen = moved, chosen
        self._titles = "", ""

    def set_titles(self, title: str, subtitle: str = "") -> None:
        if self._titles != (title, subtitle):
            self._titles = title, subtitle
            self.border_title, self.border_subtitle = (
                Content(plain(title)),
                Content(plain(subtitle)),
            )

    def show(self, rows: Rows, cursor: int = 0, keep_offset: bool = False) -> None:
        """With `keep_place`, the cursor stays on the same line of the screen."""
        offset = self.cursor_offset if keep_offset else None
        self.set_rows(rows)
        self.cursor = self._selectable(cursor, 1)
        self.reveal(offset)

    def show_text(self, *items: Item | str) -> None:
        self.show(Document(remark(each) if isinstance(each, str) else each for each in items))

    def _selectable(self, entry: int, step: int) -> int:
        count = len(self.rows)
        entry = max(min(entry, count - 1), 0)
        ahead, behind = range(entry, count), range(min(entry, count - 1), -1, -1)
        ways = (ahead, behind) if step > 0 else (behind, ahead)
        return next((each for way in ways for each in way if self.rows.is_selectable(each)), entry)

    @property
    def cursor_offset(self) -> int:
        return self.cursor_lines.start - self.top

    def reveal(self, offset: int | None = None) -> None:
        """Scrolls the cursor into sight: by little if it is near, and to the middle if not."""
        lines, top, page = self.cursor_lines, self.top, self.page
        margin = max(min(_MARGIN, (page - len(lines)) // 3), 0)
        if offset is not None:
            top = lines.start - offset
        elif not top - 1 <= lines.start <= top + page:
            top = lines.start - page // 3
        self.scroll_top_to(
            min(max(top, lines.stop + margin - page), lines.start - margin) if page else 0
        )

    def select(self, entry: int, step: int = 1, offset: int | None = None) -> None:
        self.cursor = self._selectable(entry, step)
        self.reveal(offset)
        self.moved()

    def action_move(self, step: int) -> None:
        self.select(self.cursor + step, step)

    def action_page(self, pages: float) -> None:
        if len(self.rows):
            y = self.cursor_lines.start + int(pages * self.page)
            self.select(self.rows.entry_at(max(y, 0)), 1 if pages > 0 else -1, self.cursor_offset)

    def action_edge(self, end: int) -> None:
        self.select(end * len(self.rows), -1 if end else 1)

    def action_choose(self) -> None:
        if len(self.rows):
            self.chosen()

    def opens_at_one_click(self) -> bool:
        return False

    def on_click(self, event: events.Click) -> None:
        if (y := self.line_under(event)) is None:
            return
        if event.chain > 1 and not self.opens_at_one_click():
            self.action_choose()
            return
        self.select(entry := self.rows.entry_at(y))
        if self.opens_at_one_click() and self.cursor == entry:
            self.action_choose()
