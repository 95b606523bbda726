"""Turns lines into what Textual draws."""

from itertools import groupby
from operator import itemgetter
from typing import Any

from rich.segment import Segment
from rich.style import Style
from textual.app import App
from textual.strip import Strip

from graphreel.text import plain
from graphreel.tui.lines import Line


def named_style(app: App[Any], style: str) -> Style:
    """The main screen owns the styles, so that the style sheet is matched only once."""
    return app.screen_stack[0].get_component_rich_style(f"text--{style}")


def cursor_style(app: App[Any], style: str) -> Style:
    """What the cursor lays over a line."""
    look = named_style(app, style)
    return Style(bgcolor=look.bgcolor, reverse=look.reverse, dim=False if look.reverse else None)


def to_strip(app: App[Any], spans: Line, width: int, over: Style | None = None) -> Strip:
    """`over` is laid over every style but a tab's. All text on the screen is escaped here."""
    styles = {
        name: named_style(app, name) + (None if name == "tab" else over)
        for name in {"text", *map(itemgetter(1), spans)}
    }
    runs = groupby(spans, itemgetter(1))
    segments = [
        Segment(plain("".join(map(itemgetter(0), run))), styles[name]) for name, run in runs
    ]
    return Strip(segments).adjust_cell_length(width, styles["text"])
