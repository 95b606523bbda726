"""Calls as links, with the lines that made them."""

from collections.abc import Iterator

from graphreel.format.records import Frame
from graphreel.model.run import Run
from graphreel.tui.lines import Line, Text, joined, line
from graphreel.tui.places import AtCall
from graphreel.tui.rows.document import Item, aside, heading
from graphreel.tui.words import call_label

_DEEPEST_STACK = 64


def source_text(frame: Frame | None) -> list[Line]:
    return (
        [line((frame.text.strip().expandtabs(4), "code"))] if frame and frame.text.strip() else []
    )


def cited(run: Run, label: Text, row: int, detail: Text = "") -> Item:
    frame = run.trace.source(row)
    where = (frame.place, "place") if frame else ""
    text = joined([where, (call_label(run, row), "link"), detail], "  ")
    return Item(
        text, (label, "dim") if isinstance(label, str) else label, AtCall(row), source_text(frame)
    )


def stack_items(run: Run, row: int, title: str = "Stack") -> Iterator[Item]:
    """Innermost first. The user's own frames stand out."""
    yield heading(title)
    if not (frames := run.trace.stack(row)):
        yield aside("None was recorded for this call.")
    for frame in frames[:_DEEPEST_STACK]:
        text = joined(
            [
                (frame.place, "place" if frame.own else "dim"),
                (frame.function, "text" if frame.own else "dim"),
            ],
            "  ",
        )
        yield Item(text, below=[line("  ", each) for each in source_text(frame)], wraps=frame.own)
