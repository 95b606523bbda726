"""A diagram as a Mermaid flowchart."""

import re
from collections.abc import Iterable, Iterator

from graphreel.report.export.diagram import COLOURS, Diagram, Subgraph
from graphreel.text import ellipsized, plain

# What Mermaid draws unless the site that runs it allows more.
MOST_EDGES, MOST_CHARACTERS = 500, 50_000
# All else can be HTML, Markdown, a formula, an icon or the end of the label.
_ACTIVE = re.compile(r"(?<![^\W_])_|_(?![^\W_])|:(?!\d+$)|^[\d+\- ]|[^\w (),.:×→…'+\-]")
# Mermaid looks for formulas, line breaks and icons even in escaped text. A blank of no width
# breaks them up.
_AFTER_DECODING = re.compile(r"(?<=\$)(?=\$)|(?<=\\)(?=n)|(?<=:)(?=fa-)")
_LONGEST_LINE = 200


def _label(lines: Iterable[str]) -> str:
    texts = (
        _AFTER_DECODING.sub("\u200b", plain(ellipsized(line, _LONGEST_LINE))) for line in lines
    )
    escaped = (_ACTIVE.sub(lambda match: f"#{ord(match[0])};", text) for text in texts)
    return '"{}"'.format("<br>".join(escaped))


def _contents(group: Subgraph) -> Iterator[str]:
    for box in group.boxes:
        yield f"{box.key}[{_label(box.lines)}]" + (f":::{box.state}" if box.state != "same" else "")
    for inner in group.groups:
        yield f"subgraph {inner.key}[{_label([inner.title])}]"
        yield from (f"  {line}" for line in _contents(inner))
        yield "end"


def _styles(diagram: Diagram) -> Iterator[str]:
    boxes = diagram.boxes
    for state in sorted({box.state for box in boxes} - {"same"}):
        yield "classDef {} fill:{},stroke:{},color:#1f2328".format(state, *COLOURS[state])
    yield from (f"style {box.key} stroke-width:4px" for box in boxes if box.is_blamed)
    for state in "added", "removed", "changed":
        if indices := [str(at) for at, arrow in enumerate(diagram.arrows) if arrow.state == state]:
            yield f"linkStyle {','.join(indices)} stroke:{COLOURS[state][1]},stroke-width:2px"


def mermaid_text(diagram: Diagram) -> str:
    lines = [f"caption[{_label(diagram.title)}]", "style caption fill:none,stroke:none"]
    lines += _contents(diagram.root)
    for arrow in diagram.arrows:
        line = "-.-" if arrow.opens else "-.->" if arrow.state == "removed" else "-->"
        label = f"|{_label([arrow.label])}|" if arrow.label else ""
        lines.append(f"{arrow.source} {line}{label} {arrow.target}")
    return "flowchart TD\n" + "".join(f"  {line}\n" for line in (*lines, *_styles(diagram)))
