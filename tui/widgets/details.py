"""The pane that tells of whatever the cursor is on."""

from collections.abc import Callable, Iterable

from textual.timer import Timer

from graphreel.text import plain
from graphreel.tui.host import host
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
    def cursor_ink(self) -> str:
        return "cursor" if self.has_focus else ""

    def opens_at_one_click(self) -> bool:
        return True

    def describe(self, title: str, items: Callable[[], Iterable[Item]]) -> None:
        width, background = self.text_width, host(self).background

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
            self.entitle(
                title, "tab, then enter follows a link" * any(i.link for i in document.items)
            )

        def overdue() -> None:
            if background.is_busy(self):
                self.entitle(title)
                self.say("Working…")

        background.run(self, work, arrived, lambda error: arrived(Document([Item(error.message)])))
        if self._timer:
            self._timer.stop()
        self._timer = self.set_timer(_SECONDS_STALE, overdue) if background.is_busy(self) else None

    def clear(self) -> None:
        host(self).background.drop(self)
        self._title = ""
        self.entitle("")
        self.say()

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
        host(self).frame.go(self.document.items[self.cursor].link)

    def as_text(self) -> str:
        return f"{plain(self._title)}\n{self.document.as_text()}".strip()
