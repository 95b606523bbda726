"""Turns lines into what Textual draws."""

from typing import Any

from rich.segment import Segment
from rich.style import Style
from textual.app import App
from textual.strip import Strip

from graphreel.tui.lines import Line, clipped, width_of


def ink_style(app: App[Any], ink: str) -> Style:
    """The frame owns the inks, so that the style sheet is matched against them only once."""
    return app.screen_stack[0].get_component_rich_style(f"ink--{ink}")


def to_strip(app: App[Any], spans: Line, width: int, over: Style | None = None) -> Strip:
    """`over` is laid over every ink but a tab's."""
    spans = clipped(spans, width)
    spans.append((" " * (width - width_of(spans)), "text"))
    styles = {ink: ink_style(app, ink) + (None if ink == "tab" else over) for _, ink in spans}
    return Strip([Segment(text, styles[ink]) for text, ink in spans], width)
