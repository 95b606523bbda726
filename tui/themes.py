"""The colours that app.tcss refers to."""

from textual.theme import Theme

DARK = Theme(
    "graphreel-dark",
    primary="#6cb6ff",
    secondary="#c6a0f6",
    accent="#5fd1c9",
    warning="#e8b85c",
    error="#ff7b72",
    success="#7ed491",
    foreground="#dde3ec",
    background="#14181f",
    surface="#14181f",
    panel="#222936",
    dark=True,
)
LIGHT = Theme(
    "graphreel-light",
    primary="#0b5cc4",
    secondary="#7a3fc7",
    accent="#06736e",
    warning="#935d00",
    error="#c4202d",
    success="#18753a",
    foreground="#1f2630",
    background="#fcfcfa",
    surface="#fcfcfa",
    panel="#e9ecf0",
    dark=False,
)
UNCOLOURED = "ansi-dark"
"""Textual's own. With NO_COLOR it leaves the terminal's colours alone, where others turn grey."""
