"""Offers a list of choices, which typing narrows down."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical

from graphreel.tui.keys import key
from graphreel.tui.lines import Line, text_of
from graphreel.tui.rows.base import Rows
from graphreel.tui.screens.dialog import TypingDialog
from graphreel.tui.widgets.pane import Pane


class Choice(NamedTuple):
    text: Line
    take: Callable[[], object]


class _ChoiceRows(Rows):
    def __init__(self, choices: Sequence[Choice]) -> None:
        self.choices = choices

    def __len__(self) -> int:
        return len(self.choices)

    def line(self, y: int) -> Line:
        return self.choices[y].text


class _ChoicePane(Pane, can_focus=False):
    @property
    def cursor_ink(self) -> str:
        return "cursor"

    def opens_at_one_click(self) -> bool:
        return True


class Picker(TypingDialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("down,ctrl+n", "move(1)", "down", "↓"),
        key("up,ctrl+p", "move(-1)", "up", "↑"),
        key("pagedown", "move(10)", "ten down", "pgdn"),
        key("pageup", "move(-10)", "ten up", "pgup"),
    ]

    def __init__(self, title: str) -> None:
        super().__init__(title, "type to narrow the list")
        self._choices: Sequence[Choice] = ()
        self._texts: list[str] = []
        self._pane = _ChoicePane(chosen=self.submit)

    def compose(self) -> ComposeResult:
        with Vertical(id="box"):
            yield self.entry
            yield self._pane

    def offer(self, choices: Sequence[Choice], cursor: int) -> None:
        if not self.is_active:
            return
        self._choices, self._texts = choices, []
        self._pane.show(_ChoiceRows(choices), cursor)
        if self.entry.value:
            self.edited()

    def edited(self) -> None:
        self._texts = self._texts or [text_of(each.text).lower() for each in self._choices]
        typed = self.entry.value.lower().strip()
        found = [n for n, text in enumerate(self._texts) if all(w in text for w in typed.split())]
        found.sort(key=lambda n: not self._texts[n].lstrip("✓ ").startswith(f"{typed} "))
        self._pane.show(_ChoiceRows([self._choices[n] for n in found]))
        self._pane.entitle("" if found else "Nothing matches")

    def action_move(self, step: int) -> None:
        self._pane.action_move(step)

    def submit(self) -> None:
        if isinstance(rows := self._pane.rows, _ChoiceRows) and len(rows):
            self.close(rows.choices[self._pane.cursor].take)
