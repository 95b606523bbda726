"""Where the graphs' time and memory go. Its analyses are imported when it is first shown."""

from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from graphreel.tui.app_access import viewer_of
from graphreel.tui.keys import key
from graphreel.tui.links import AtProfile
from graphreel.tui.rows.document import Document
from graphreel.tui.rows.profile import ProfileEntry, profile_entries
from graphreel.tui.screens.view import BaseView
from graphreel.tui.state import ViewState
from graphreel.tui.widgets.pane import Pane


class ProfileView(BaseView[AtProfile]):
    NAME = "Profile"
    start = AtProfile()
    BINDINGS: ClassVar[list[BindingType]] = [
        key("space", "toggle_table", "show all rows of a table, or the first few", "space", "fold"),
        key("n", "seek(1)", "the next section", "n", "next"),
        key("N", "seek(-1)", "the previous section", "N"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.main = Pane(self._moved, self._chosen, classes="main")
        self._entries: list[ProfileEntry] = []
        self._opened = frozenset[tuple[str, str]]()

    def compose(self) -> ComposeResult:
        yield self.main
        yield self.details

    def current_link(self) -> AtProfile:
        return AtProfile(self.main.cursor if self._entry else None)

    def fill(self, link: AtProfile, before: ViewState | None) -> None:
        self.main.set_titles("Profile")
        if before and before.run is self.state.run and self._entry:
            self.main.select(self.main.cursor if link.entry is None else link.entry)
        else:
            self._list(link.entry)

    def _list(self, cursor: int | None) -> None:
        state, opened, width = self.state, self._opened, self.main.text_width

        def work() -> tuple[list[ProfileEntry], Document]:
            from graphreel.tui.details.profile import shown_sections

            entries = list(profile_entries(shown_sections(state), opened))
            document = Document(each.item for each in entries)
            document.fit(width, 0)
            return entries, document

        def arrived(result: tuple[list[ProfileEntry], Document]) -> None:
            was_shown, (self._entries, document) = bool(self._entry), result
            first_row = next((n for n, each in enumerate(self._entries) if each.row), 0)
            self.main.show(document, first_row if cursor is None else cursor, was_shown)
            if cursor is None:
                self.main.scroll_top_to(0)
            self._moved()

        self.load(work, arrived, keep=bool(self._entry))

    @property
    def _entry(self) -> ProfileEntry | None:
        rows = self.main.rows
        is_shown = (
            self._entries
            and isinstance(rows, Document)
            and rows.items[:1] == [self._entries[0].item]
        )
        return self._entries[self.main.cursor] if is_shown else None

    def _moved(self) -> None:
        from graphreel.tui.details.profile import entry_items

        if entry := self._entry:
            title = (
                f"{entry.section.title}: {entry.table.title.lower()}"
                if entry.table
                else entry.section.title
            )
            self.details.describe(title, partial(entry_items, self.state, entry))

    def _chosen(self) -> None:
        if (entry := self._entry) and entry.row:
            from graphreel.tui.details.profile import row_link

            viewer_of(self).main_screen.go(row_link(self.state.run, entry.row))
        else:
            self.action_toggle_table()

    def action_toggle_table(self) -> None:
        if (entry := self._entry) and entry.table:
            titles = entry.section.title, entry.table.title
            first = next(n for n, each in enumerate(self._entries) if each.table is entry.table)
            self._opened ^= {titles}
            self._list(self.main.cursor if titles in self._opened else first)

    def action_seek(self, step: int) -> None:
        if entry := self._entry:
            starts = [n for n, each in enumerate(self._entries) if each.item.is_heading]
            here = next(
                n for n, at in enumerate(starts) if self._entries[at].section is entry.section
            )
            self.main.select(starts[(here + step) % len(starts)], offset=2)
