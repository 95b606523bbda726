"""A list with a cursor, which costs the same at any length."""

from collections.abc import Callable
from typing import ClassVar

from rich.style import Style
from textual import events
from textual.binding import BindingType
from textual.content import Content
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from graphreel.text import plain
from graphreel.tui.keys import key
from graphreel.tui.lines import Line, clipped, line
from graphreel.tui.rows.base import Rows
from graphreel.tui.rows.document import Document, Item, aside
from graphreel.tui.widgets.inks import ink_style, to_strip

_MARGIN = 2


def _nothing() -> None:
    pass


class Pane(ScrollView, can_focus=True, inherit_bindings=False):
    """It reports by calls and not messages, so a key has its whole effect before the next."""

    ALLOW_SELECT = False
    ALLOW_MAXIMIZE = False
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
        self.rows: Rows = Document()
        self.cursor = 0
        self._heading: list[Line] = []
        self._titles = "", ""

    def entitle(self, title: str, subtitle: str = "") -> None:
        if self._titles != (title, subtitle):
            self._titles = title, subtitle
            self.border_title, self.border_subtitle = (
                Content(plain(title)),
                Content(plain(subtitle)),
            )

    @property
    def text_width(self) -> int:
        """Without the cursor's column and the scroll bar's."""
        return max((self.size.width or self.app.size.width - 2) - 2, 8)

    @property
    def room(self) -> int:
        """The most lines that the pane could show."""
        return self.size.height

    @property
    def _page(self) -> int:
        return max(self.size.height - len(self._heading), 1)

    def show(self, rows: Rows, cursor: int = 0, keep_place: bool = False) -> None:
        """With `keep_place`, the cursor stays on the same line of the screen."""
        offset = self.cursor_offset if keep_place else None
        self.rows = rows
        self._fit()
        self.cursor = self._selectable(cursor, 1)
        if offset is None:
            self._scroll(0)
        self.reveal(offset)

    def say(self, *items: Item | str) -> None:
        self.show(Document(aside(each) if isinstance(each, str) else each for each in items))

    def _fit(self) -> None:
        self.rows.fit(self.text_width, self.room)
        self._heading = list(self.rows.heading())
        self.virtual_size = Size(0, self.rows.height + len(self._heading))
        self.refresh()

    def on_resize(self) -> None:
        self._fit()
        self.reveal()

    def _selectable(self, entry: int, step: int) -> int:
        count = len(self.rows)
        entry = max(min(entry, count - 1), 0)
        ahead, behind = range(entry, count), range(min(entry, count - 1), -1, -1)
        ways = (ahead, behind) if step > 0 else (behind, ahead)
        return next((each for way in ways for each in way if self.rows.is_selectable(each)), entry)

    @property
    def _top(self) -> int:
        return round(self.scroll_y)

    @property
    def cursor_offset(self) -> int:
        return self.rows.lines_of(self.cursor).start - self._top if len(self.rows) else 0

    def _scroll(self, top: int) -> None:
        self.scroll_to(y=max(top, 0), animate=False, force=True)

    def reveal(self, offset: int | None = None) -> None:
        """Scrolls the cursor into sight: by little if it is near, and to the middle if not."""
        if not len(self.rows) or not self.size.height:
            return
        lines, top, page = self.rows.lines_of(self.cursor), self._top, self._page
        margin = max(min(_MARGIN, (page - len(lines)) // 3), 0)
        if offset is not None:
            top = lines.start - offset
        elif not top - 1 <= lines.start <= top + page:
            top = lines.start - page // 3
        self._scroll(min(max(top, lines.stop + margin - page), lines.start - margin))

    def select(self, entry: int, step: int = 1, offset: int | None = None) -> None:
        self.cursor = self._selectable(entry, step)
        self.reveal(offset)
        self.refresh()
        self.moved()

    def action_move(self, step: int) -> None:
        self.select(self.cursor + step, step)

    def action_page(self, pages: float) -> None:
        if len(self.rows):
            y = self.rows.lines_of(self.cursor).start + int(pages * self._page)
            self.select(self.rows.entry_at(max(y, 0)), 1 if pages > 0 else -1, self.cursor_offset)

    def action_edge(self, end: int) -> None:
        self.select(end * len(self.rows), -1 if end else 1)

    def action_choose(self) -> None:
        if len(self.rows):
            self.chosen()

    def entry_under(self, event: events.MouseEvent) -> int | None:
        if (offset := event.get_content_offset(self)) is None or offset.y < len(self._heading):
            return None
        y = offset.y - len(self._heading) + self._top
        return self.rows.entry_at(y) if y < self.rows.height else None

    def opens_at_one_click(self) -> bool:
        return False

    def on_click(self, event: events.Click) -> None:
        if event.chain > 1 and not self.opens_at_one_click():
            self.action_choose()
        elif (entry := self.entry_under(event)) is not None:
            self.select(entry)
            if self.opens_at_one_click() and self.cursor == entry:
                self.action_choose()

    @property
    def shows_cursor(self) -> bool:
        return True

    @property
    def is_lit(self) -> bool:
        return self.has_focus

    def render_lines(self, crop: Region) -> list[Strip]:
        self.rows.prepare(
            range(self._top, min(self._top + self._page, self.rows.height)), self.cursor
        )
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        width, index = self.size.width, y - len(self._heading) + self._top
        if y < len(self._heading):
            return to_strip(self.app, line(" ", self._heading[y]), width)
        if index >= self.rows.height:
            return to_strip(self.app, [], width)
        spans = clipped(self.rows.line(index), self.text_width)
        if not self.shows_cursor or index not in self.rows.lines_of(self.cursor):
            return to_strip(self.app, line(" ", spans), width)
        look = ink_style(self.app, "cursor" if self.is_lit else "resting")
        over = Style(
            bgcolor=look.bgcolor, reverse=look.reverse, dim=False if look.reverse else None
        )
        return to_strip(self.app, line(("▌", "note" if self.is_lit else "dim"), spans), width, over)
