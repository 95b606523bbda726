"""The pane that describes whatever the cursor is on."""

from collections.abc import Callable, Iterable

from textual.timer import Timer

from graphreel.text import plain
from graphreel.tui.app_access import viewer_of
from graphreel.tui.rows.document import Document, Item
from graphreel.tui.widgets.pane import Pane

_SECONDS_STALE = 0.15


class Details(Pane):
    def __init__(self) -> None:
        super().__init__(chosen=self._follow)
        self._title = ""
        self._timer: Timer | None = None

    @property
    def document(self) -> Document:
        assert isinstance(self.rows, Document)
        return self.rows

    @property
    def cursor_style_name(self) -> str:
        return "cursor" if self.has_focus else ""

    def opens_at_one_click(self) -> bool:
        return True

    def describe(self, title: str, items: Callable[[], Iterable[Item]]) -> None:
        width, background = self.text_width, viewer_of(self).background

        def work() -> Document:
            document = Document(items())
            document.fit(width, 0)
            return document

        def arrived(document: Document) -> None:
            first_link = next((n for n, item in enumerate(document.items) if item.link), 0)
            self.show(
                document, self.cursor if self.has_focus and title == self._title else first_link
            )
            self._title = title
            self.set_titles(
                title,
                ("tab, then enter follows a link" if any(i.link for i in document.items) else ""),
            )

        def overdue() -> None:
            if background.is_busy(self):
                self.set_titles(title)
                self.show_text("Working…")

        background.run(self, work, arrived, lambda error: arrived(Document([Item(error.message)])))
        if self._timer:
            self._timer.stop()
        self._timer = self.set_timer(_SECONDS_STALE, overdue) if background.is_busy(self) else None

    def clear(self) -> None:
        viewer_of(self).background.drop(self)
        self._title = ""
        self.set_titles("")
        self.show_text()

    def reveal(self, offset: int | None = None) -> None:
        """Until it has the keys, it shows its beginning."""
        if self.has_focus:
            super().reveal(offset)
        else:
            self.scroll_top_to(self.top)

    def watch_has_focus(self, value: bool) -> None:
        super().watch_has_focus(value)
        self.reveal()

    def _follow(self) -> None:
        viewer_of(self).main_screen.go(self.document.items[self.cursor].link)

    def as_text(self) -> str:
        return f"{plain(self._title)}\n{self.document.as_text()}".strip()
