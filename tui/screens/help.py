"""The keys and the signs."""

from collections.abc import Iterable, Iterator
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from graphreel.tui.keys import key
from graphreel.tui.lines import joined, line
from graphreel.tui.marks import DIVERGES, DOWNSTREAM, KIND_SIGNS, SEVERITY_SIGNS
from graphreel.tui.rows.document import Document, Item, heading
from graphreel.tui.screens.dialog import Dialog
from graphreel.tui.widgets.pane import Pane

_NO_BREAK = "\N{NO-BREAK SPACE}"


def _legend(signs: Iterable[tuple[tuple[str, str], str]]) -> Item:
    return Item(
        joined((line(sign, f" {text}".replace(" ", _NO_BREAK)) for sign, text in signs), "   ")
    )


def _sign_items() -> Iterator[Item]:
    yield heading("Nodes")
    yield _legend((sign, kind.replace("_", " ")) for kind, sign in KIND_SIGNS.items())
    yield heading("Marks")
    yield _legend(
        [
            *(((sign, severity), severity) for severity, sign in SEVERITY_SIGNS.items()),
            ((DIVERGES, "warning"), "diverges"),
            ((DOWNSTREAM, "note"), "downstream of wrong values"),
            (("+", "good"), "added"),
            (("-", "error"), "removed"),
            (("~", "note"), "changed"),
            (("↕", "warning"), "reordered"),
            (("┋", "strong"), "a closed module, or the other rounds of a repeat"),
        ]
    )
    yield heading("Edges")
    yield Item(
        "A node waits for the one right above it, and for lanes that join it.",
        ("│ ├─●", "lane0"),
    )
    yield Item("This node's edges go into a lane that it shares with others.", ("●▸┤", "lane1"))
    yield Item("These lines only cross.", ("─│─", "lane2"))
    yield Item("An edge is missing here, so two nodes race.", ("◂╌╮", "error"))


class Help(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [key("q,question_mark", "close", "close", "q")]

    def __init__(self, sections: dict[str, list[Binding]]) -> None:
        super().__init__()
        self._sections, self._pane = sections, Pane(chosen=self.close)

    def compose(self) -> ComposeResult:
        yield self._pane

    def on_mount(self) -> None:
        items: list[Item] = []
        for title, bindings in self._sections.items():
            items += [heading(title)] if bindings else []
            if tabs := [each for each in bindings if each.key.isdigit()]:
                names = ", ".join(each.tooltip.split()[-1] for each in tabs)
                items.append(Item(names, (f"1 to {len(tabs)}", "strong")))
            items += (
                Item(each.tooltip, (f"{each.key_display:8}", "strong"))
                for each in bindings
                if each not in tabs
            )
        self._pane.set_titles("Help", "↓ scrolls, esc closes")
        self._pane.show(Document([*items, *_sign_items()]))
        self.set_focus(self._pane)
