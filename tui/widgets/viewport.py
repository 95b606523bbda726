"""A window on rows of any length, which draws again only the lines that change."""

from textual import events
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from graphreel.tui.lines import Line, cell
from graphreel.tui.rows.base import Rows
from graphreel.tui.rows.document import Document
from graphreel.tui.widgets.text_styles import cursor_style, to_strip

_WHEEL_LINES = 3
_THUMB = "▐", "faint"


class Viewport(Widget, inherit_bindings=False):
    """Textual's ScrollView lays the screen out anew whenever its length changes, as at each key."""

    ALLOW_SELECT = False
    ALLOW_MAXIMIZE = False

    def __init__(self, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self.rows: Rows = Document()
        self.cursor = self.top = 0
        self._heading: list[Line] = []
        self._made: dict[int, Line] = {}
        self._shown: list[tuple[Line, str]] = []
        """Each line of the screen, with the style behind it if it is the cursor's."""
        self._is_dragging = self._is_painting = False
        self._fitted: Size | None = None
        """The size for which the rows and the lines were last all made."""

    @property
    def text_width(self) -> int:
        """Without the cursor's column and the scroll bar's."""
        return max((self.size.width or self.app.size.width - 2) - 2, 8)

    @property
    def room(self) -> int:
        """The most lines that it could show."""
        return self.size.height

    @property
    def page(self) -> int:
        return max(self.size.height - len(self._heading), 0)

    @property
    def cursor_lines(self) -> range:
        return self.rows.lines_of(self.cursor) if self.cursor < len(self.rows) else range(0)

    @property
    def cursor_style_name(self) -> str:
        """Empty to hide the cursor."""
        return "cursor" if self.has_focus else "resting"

    @property
    def follows_rows(self) -> bool:
        return self.styles.height is not None and self.styles.height.is_auto

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return min(self.rows.height + len(self._heading), viewport.height)

    def set_rows(self, rows: Rows) -> None:
        before = self.get_content_height(self.size, self.app.size, 0)
        self.rows, self.top = rows, 0
        rows.fit(self.text_width, self.room)
        self._heading = list(rows.heading())
        self._made.clear()
        if self.follows_rows and before != self.get_content_height(self.size, self.app.size, 0):
            self.refresh(layout=True)

    def scroll_top_to(self, top: int) -> None:
        self.top = max(min(top, self.rows.height - self.page), 0)
        self.repaint()

    def _thumb(self) -> range:
        page, height = self.page, self.rows.height
        if height <= page:
            return range(0)
        size = max(page * page // height, 1)
        start = round((page - size) * self.top / (height - page))
        return range(start, start + size)

    def _screenful(self) -> list[tuple[Line, str]]:
        width, thumb, cursor, style = (
            self.text_width,
            self._thumb(),
            self.cursor_lines,
            self.cursor_style_name,
        )
        lines = range(self.top, min(self.top + self.page, self.rows.height))
        made = {} if self.rows.prepare(lines, self.cursor) else self._made
        self._made = {y: made.get(y) or cell(self.rows.line(y), width) for y in lines}
        shown = [([(" ", "text"), *each], "") for each in self._heading]
        for y, spans in self._made.items():
            over = style if y in cursor else ""
            sign = ("▌", "note" if style == "cursor" else "dim") if over else (" ", "text")
            shown.append(([sign, *spans, *([_THUMB] if y - self.top in thumb else [])], over))
        return shown + [([], "")] * (self.size.height - len(shown))

    def repaint(self, anew: bool = False) -> None:
        """`anew` is for rows whose text has changed."""
        if anew:
            self._made.clear()
        before, self._shown, width = self._shown, self._screenful(), self.size.width
        if self._is_painting:
            return
        if self._fitted != self.size:
            self._fitted = None
            self.refresh()
            return
        changed = [y for y, each in enumerate(self._shown) if before[y : y + 1] != [each]]
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def reveal(self, offset: int | None = None) -> None:
        self.scroll_top_to(self.top)

    def refit(self) -> None:
        if self._fitted != self.size:
            self._fitted, top = self.size, self.top
            self.set_rows(self.rows)
            self.top = top
            self.reveal()

    def on_resize(self) -> None:
        self.refit()

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual paints a new layout before it tells of it, so a view would be painted twice."""
        self._is_painting = True
        self.refit()
        self._is_painting = False
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        spans, style = self._shown[y] if y < len(self._shown) else ([], "")
        return to_strip(
            self.app, spans, self.size.width, cursor_style(self.app, style) if style else None
        )

    def watch_has_focus(self, value: bool) -> None:
        super().watch_has_focus(value)
        self.repaint()

    def line_under(self, event: events.MouseEvent) -> int | None:
        offset = event.get_content_offset(self)
        if offset is None or offset.y < len(self._heading) or offset.x > self.text_width:
            return None
        y = offset.y - len(self._heading) + self.top
        return y if y < self.rows.height else None

    def on_mouse_scroll_down(self) -> None:
        self.scroll_top_to(self.top + _WHEEL_LINES)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_top_to(self.top - _WHEEL_LINES)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if (offset := event.get_content_offset(self)) is not None and offset.x > self.text_width:
            self._is_dragging = True
            self.capture_mouse()
            self.on_mouse_move(event)

    def on_mouse_move(self, event: events.MouseEvent) -> None:
        if self._is_dragging:
            y = event.get_content_offset_capture(self).y - len(self._heading)
            self.scroll_top_to((self.rows.height - self.page) * y // max(self.page - 1, 1))

    def on_mouse_up(self) -> None:
        self._is_dragging = False
        self.release_mouse()
