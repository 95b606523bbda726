"""Calls as links, with the lines that made them."""

from collections.abc import Iterator, Sequence

from graphreel.format.records import Frame
from graphreel.model.run import Run
from graphreel.tui.labels import call_label
from graphreel.tui.lines import Line, Text, clipped, joined, line
from graphreel.tui.links import AtCall
from graphreel.tui.rows.document import Item, heading, remark

_LONGEST_FUNCTION = 44


def source_text(frame: Frame | None) -> list[Line]:
    return (
        [line((frame.text.strip().expandtabs(4), "code"))] if frame and frame.text.strip() else []
    )


def call_item(run: Run, label: Text, row: int, detail: Text = "") -> Item:
    frame = run.trace.source(row)
    where = (frame.place, "location") if frame else ""
    text = joined([where, (call_label(run, row), "link"), detail], "  ")
    return Item(
        text, (label, "dim") if isinstance(label, str) else label, AtCall(row), source_text(frame)
    )


def frame_text(frame: Frame, style: str) -> Line:
    """A C++ signature can fill a pane, so its end is cut."""
    function = clipped((frame.function, style), _LONGEST_FUNCTION)
    return joined([(frame.place, "location" if frame.own else "dim"), function], "  ")


def _useful_frames(frames: Sequence[Frame]) -> list[Frame]:
    """Without the process's start-up code, and the scrambled names inside a static cudart."""
    outermost = max((at for at, frame in enumerate(frames) if frame.own), default=len(frames))
    return [
        frame
        for at, frame in enumerate(frames)
        if (frame.line or at <= outermost) and not frame.function.startswith("libcudart_static_")
    ]


def stack_items(run: Run, row: int, title: str = "Stack") -> Iterator[Item]:
    """Innermost first. The user's own frames stand out."""
    yield heading(title)
    if not (frames := _useful_frames(run.trace.stack(row))):
        yield remark("None was recorded for this call.")
    for frame in frames:
        below = [line("  ", each) for each in source_text(frame)]
        yield Item(frame_text(frame, "text" if frame.own else "dim"), below=below, wraps=frame.own)
