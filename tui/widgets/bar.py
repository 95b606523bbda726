"""One line of buttons: the tabs at the top, and the keys at the bottom."""

from collections.abc import Callable
from typing import NamedTuple

from rich.style import Style
from textual import events
from textual.strip import Strip
from textual.widget import Widget

from graphreel.tui.lines import Line, line, width_of
from graphreel.tui.widgets.text_styles import to_strip


class Button(NamedTuple):
    text: Line
    key: str = ""
    """What a click presses."""


class Bar(Widget):
    """Textual's footer mounts a widget for each key, too slowly for each change of pane."""

    ALLOW_SELECT = False

    def __init__(self, buttons: Callable[[int], tuple[list[Button], list[Button]]]) -> None:
        """`buttons` gives those for either end at a width. The last at the left give way."""
        super().__init__()
        self._buttons = buttons

    def _placed(self) -> list[Button]:
        left, right = self._buttons(self.size.width)
        room, kept = self.size.width - sum(width_of(each.text) for each in right), []
        for button in left:
            if width_of(button.text) > room:
                break
            kept.append(button)
            room -= width_of(button.text)
        return [*kept, Button(line(" " * room)), *right]

    def render_line(self, y: int) -> Strip:
        spans = line(*(each.text for each in self._placed()))
        return to_strip(self.app, spans, self.size.width, Style(bgcolor=self.rich_style.bgcolor))

    def on_click(self, event: events.Click) -> None:
        x = event.x
        for button in self._placed():
            if 0 <= x < width_of(button.text) and button.key:
                self.app.simulate_key(button.key)
            x -= width_of(button.text)
