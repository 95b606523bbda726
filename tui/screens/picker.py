"""Offers a list of choices, which typing narrows down."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical

from graphreel.tui.keys import key
from graphreel.tui.lines import Line, Text, line, text_of
from graphreel.tui.rows.base import Rows
from graphreel.tui.rows.document import Document, Item
from graphreel.tui.screens.dialog import TypingDialog
from graphreel.tui.widgets.pane import Pane

_MOST_WRAPPED = 500


class Choice(NamedTuple):
    text: Line
    take: Callable[[], object]
    label: Text = ""
    """A choice with a label is a sentence, and is wrapped."""

    @property
    def words(self) -> str:
        return text_of(line(self.label, " ", self.text) if self.label else self.text).lower()


class _ChoiceRows(Rows):
    def __init__(self, choices: Sequence[Choice]) -> None:
        self.choices = choices

    def __len__(self) -> int:
        return len(self.choices)

    def line(self, y: int) -> Line:
        text, _, label = self.choices[y]
        return line(label, "  ", text) if label else text


class _ChoicePane(Pane, can_focus=False):
    @property
    def cursor_style_name(self) -> str:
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
        self._shown: Sequence[Choice] = ()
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
        self._show(choices, cursor)
        if self.entry.value:
            self.edited()

    def _show(self, choices: Sequence[Choice], cursor: int = 0) -> None:
        self._shown = choices
        wraps = 0 < len(choices) <= _MOST_WRAPPED and choices[0].label
        items = (Item(each.text, each.label) for each in choices)
        self._pane.show(Document(items) if wraps else _ChoiceRows(choices), cursor)

    def edited(self) -> None:
        self._texts = self._texts or [each.words for each in self._choices]
        typed = self.entry.value.lower().strip()
        found = [n for n, text in enumerate(self._texts) if all(w in text for w in typed.split())]
        found.sort(key=lambda n: not self._texts[n].lstrip("✓ ").startswith(f"{typed} "))
        self._show([self._choices[n] for n in found])
        self._pane.set_titles("" if found else "Nothing matches")

    def action_move(self, step: int) -> None:
        self._pane.action_move(step)

    def submit(self) -> None:
        if self._shown:
            self.close(self._shown[self._pane.cursor].take)
