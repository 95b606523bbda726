"""A line is pieces of text, each with the name of its style. app.tcss defines the styles."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from rich.cells import cell_len, chop_cells, set_cell_size

from graphreel.text import plain

Span = tuple[str, str]
Line = list[Span]
Text = str | Span | Line

STYLE_NAMES = (
    "text dim faint strong heading link location module code error warning note good cursor "
    "resting tab kernel transfer host inner event memory lane0 lane1 lane2 lane3"
).split()


def line(*parts: Text) -> Line:
    """Text is escaped here already, so that it is measured as it will be shown."""
    spans: Line = []
    for part in parts:
        if isinstance(part, list):
            spans += part
        elif part:
            text, style = (part, "text") if isinstance(part, str) else part
            if text:
                spans.append((text if text.isprintable() else plain(text), style))
    return spans


def joined(parts: Iterable[Text], between: Text = (" · ", "dim")) -> Line:
    spans: Line = []
    for part in filter(None, map(line, parts)):
        spans += line(between, part) if spans else part
    return spans


def restyled(text: Text, style: str) -> Line:
    return [(piece, style) for piece, _ in line(text)]


def text_of(spans: Line) -> str:
    return "".join([text for text, _ in spans])


def width_of(spans: Line) -> int:
    text = text_of(spans)
    return len(text) if text.isascii() else cell_len(text)


def clipped(text: Text, width: int) -> Line:
    spans = line(text)
    if width_of(spans) <= width:
        return spans
    kept: Line = []
    for piece, style in spans if width > 0 else ():
        if cell_len(piece) >= width:
            return [*kept, (set_cell_size(piece, width - 1) + "…", style)]
        kept.append((piece, style))
        width -= cell_len(piece)
    return kept


def cell(text: Text, width: int, right: bool = False) -> Line:
    """Exactly that wide."""
    spans = line(text)
    if (missing := width - width_of(spans)) < 0:
        return clipped(spans, width)
    padding = " " * missing
    return line(padding, spans) if right else line(spans, padding)


def bar(share: float, width: int) -> str:
    """`width` cells, of which that share is filled."""
    full, eighths = divmod(round(8 * width * min(max(share, 0), 1)), 8)
    return ("█" * full + " ▏▎▍▌▋▊▉"[eighths]).ljust(width)[:width]


def tail(text: str, width: int) -> str:
    """For a source location, whose line number is at its end."""
    return text if len(text) <= width else "…" + text[len(text) - width + 1 :]


def spread(left: Text, right: Text, width: int) -> Line:
    """One part at each end. The left one gives way."""
    end = clipped(right, width)
    return line(cell(left, width - width_of(end) - 1), " ", end) if end else clipped(left, width)


def halves(left: Text, middle: Text, right: Text, width: int) -> Line:
    """Two columns, with a sign between them."""
    half = (width - 3) // 2
    return line(cell(left, half), " ", middle, " ", cell(right, half))


def _words(spans: Line, width: int) -> Iterator[Line]:
    """Words and the gaps between them. A word can have several styles, and none is too wide."""
    pieces = ((piece, style) for text, style in spans for piece in re.findall(r" +|[^ ]+", text))
    for _, group in groupby(pieces, lambda piece: piece[0][0] == " "):
        if width_of(word := list(group)) <= width:
            yield word
        else:
            yield from ([(part, style)] for text, style in word for part in chop_cells(text, width))


def wrapped(spans: Line, width: int) -> Iterator[Line]:
    if width_of(spans) <= width:
        yield spans
        return
    current: Line = []
    used, width = 0, max(width, 4)
    for word in _words(spans, width):
        if used + (size := width_of(word)) > width:
            while current and current[-1][0].startswith(" "):
                current.pop()
            yield current
            current, used = [], 0
            if word[0][0].startswith(" "):
                continue
        current += word
        used += size
    if current:
        yield current
