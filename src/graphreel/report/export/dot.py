"""A diagram in Graphviz's language, and laid out by Graphviz as SVG."""

import subprocess
import sys
from collections.abc import Iterable, Iterator

from graphreel.errors import GraphreelError
from graphreel.report.export.diagram import COLOURS, Arrow, Box, Diagram, Subgraph
from graphreel.text import ellipsized, plain

MAX_LAID_OUT = 10_000
"""Nodes and edges together."""
MOST_SECONDS = 60
_MOST_CURVED = 1_000
_INSTEAD = "Export it with --to dot, or look at it in `graphreel view`."
_LAY_OUT = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format="svg", prog="dot"))
"""
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\ufffe": "?", "\uffff": "?"})
_LONGEST_LINE = 200


def _label(lines: Iterable[str]) -> str:
    escaped = (plain(ellipsized(line, _LONGEST_LINE)).translate(_ESCAPES) for line in lines)
    return 'label="{}"'.format("\\n".join(escaped))


def _box(box: Box) -> str:
    fill, line = COLOURS[box.state]
    looks = [_label(box.lines)]
    if box.state != "same":
        looks.append(f'fillcolor="{fill}", color="{line}"')
    if box.state in ("removed", "folded"):
        looks.append('style="rounded,filled,dashed"')
    if box.is_blamed:
        looks.append("penwidth=3")
    return f"{box.key} [{', '.join(looks)}];"


def _arrow(arrow: Arrow) -> str:
    looks = [] if arrow.state == "same" else [f'color="{COLOURS[arrow.state][1]}", penwidth=2']
    if arrow.label:
        looks.append(_label([arrow.label]))
    if arrow.opens:
        looks.append("style=dotted, arrowhead=none")
    elif arrow.state == "removed":
        looks.append("style=dashed")
    edge = f"{arrow.source} -> {arrow.target}"
    return f"{edge} [{', '.join(looks)}];" if looks else f"{edge};"


def _contents(group: Subgraph) -> Iterator[str]:
    yield from map(_box, group.boxes)
    for inner in group.groups:
        yield f"subgraph cluster_{inner.key} {{"
        yield from (f"  {line}" for line in (f"{_label([inner.title])};", *_contents(inner)))
        yield "}"


def dot_text(diagram: Diagram) -> str:
    (fill, line), font = COLOURS["same"], 'fontname="Helvetica,Arial,sans-serif"'
    # Graphviz's search for curves and for few crossings takes minutes on a large graph.
    hurry = ", splines=line, nslimit=1, mclimit=0.1" if len(diagram.arrows) > _MOST_CURVED else ""
    lines = [
        f"graph [{_label(diagram.title)}, labelloc=t, {font}, ranksep=0.3{hurry}];",
        f'node [shape=box, style="rounded,filled", fillcolor="{fill}", color="{line}", {font}];',
        f'edge [color="{line}", {font}];',
        *_contents(diagram.root),
        *map(_arrow, diagram.arrows),
    ]
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def svg_text(diagram: Diagram) -> str:
    if (size := len(diagram.boxes) + len(diagram.arrows)) > MAX_LAID_OUT:
        raise GraphreelError(
            f"the picture has {size:,} nodes and edges, and SVG is limited to {MAX_LAID_OUT:,}",
            _INSTEAD,
        )
    # In a process of its own, Graphviz can be stopped, and its warnings about fonts stay unseen.
    command, source = [sys.executable, "-P", "-c", _LAY_OUT], dot_text(diagram).encode()
    try:
        done = subprocess.run(command, input=source, capture_output=True, timeout=MOST_SECONDS)
    except subprocess.TimeoutExpired as error:
        cause = f"Graphviz found no layout within {MOST_SECONDS} s"
        raise GraphreelError(cause, _INSTEAD) from error
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise GraphreelError(f"Graphviz failed: {last or f'exit code {done.returncode}'}", _INSTEAD)
    return done.stdout.decode()
