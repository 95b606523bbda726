"""What a row of a graph says, to the right of its lanes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from graphreel.model.arrays import factorize, hash_rows
from graphreel.report.measures import chevrons_text, edge_text, launch_shape
from graphreel.spec.enums import CONDITION
from graphreel.text import counted
from graphreel.tui.drawing import Drawing
from graphreel.tui.labels import source_location, work_text
from graphreel.tui.layout.outline import OutlineRow
from graphreel.tui.lines import Line, Span, cell, clipped, joined, line, tail, width_of

_WIDEST_COLUMN = 25
_EXAMPLES = 512
_ROOM_FOR_TAGS = 18
_SHORTEST_CUT_NAME = 38
_EDGES_SHOWN = 3


class _Column(NamedTuple):
    text: Callable[[int], str]
    style: str
    width: int


class NodeLabels:
    def __init__(self, drawing: Drawing) -> None:
        self._drawing, self._run = drawing, (run := drawing.run)
        parts = list(drawing.tree.graph.walk())
        self._digits = len(str(max(part.numbers.max(initial=0) for part in parts)))
        rows = np.concatenate([part.param_rows for part in parts])
        looks = hash_rows(*(run.calls[name][rows] for name in ("stack", "kernel", "grid_x")))
        examples = rows[factorize(looks)[0][:_EXAMPLES]].tolist()
        self._name_width = max((width_of(work_text(run, row)) for row in examples), default=0)
        # A compiler such as XLA makes every node from one function, which then tells nothing.
        inner = [(self._inner, "dim")] if len({*map(self._inner, examples)}) > 1 else []
        texts = *inner, (self._location, "location"), (self._shape, "dim")
        columns = (
            _Column(text, style, max(map(len, map(text, examples)), default=0))
            for text, style in texts
        )
        self._columns = [
            each._replace(width=min(each.width, _WIDEST_COLUMN)) for each in columns if each.width
        ]
        """Most useful first."""

    def _inner(self, row: int) -> str:
        """The library function that the user's line had called."""
        frame = next(iter(self._run.trace.stack(row)), None)
        return frame.function if frame and frame.file.endswith(".py") and not frame.own else ""

    def _location(self, row: int) -> str:
        return tail(source_location(self._run, row), _WIDEST_COLUMN)

    def _shape(self, row: int) -> str:
        if self._run.calls.operation(row).kind != "kernel":
            return ""
        return chevrons_text(*launch_shape(self._run.calls, row))

    def _tags(self, outline_row: OutlineRow) -> Iterator[Span]:
        graph, nodes, position = (
            outline_row.level.graph,
            outline_row.level.nodes,
            outline_row.position,
        )
        rank, opened = nodes.rank[position], self._drawing.outline.opened
        for repeat in nodes.around(rank):
            done, step = divmod(rank - repeat.start, repeat.period)
            if repeat.period > 1 and not step:
                count = f"{done + 1:,} of" if nodes.fold(repeat) in opened else "×"
                yield f"{count} {repeat.rounds:,}", "heading"
        if mark := self._drawing.marks.get(outline_row.slot):
            yield mark.text, mark.style
        if not graph.enabled[position]:
            yield "disabled", "warning"
        if bodies := graph.bodies.get(position):
            arrow = "▾" if (outline_row.slot,) in opened else "▸"
            yield f"{arrow} {counted(sum(map(len, bodies)), 'node')}", "inner"
        edges = slice(*graph.dependencies.offsets[position : position + 2])
        sources, data = graph.dependencies.items[edges], graph.edge_data[edges]
        special, cyclic = np.flatnonzero(data), sources[nodes.rank[sources] >= rank]
        for edge in special[:_EDGES_SHOWN]:
            yield f"⇢ {edge_text(int(data[edge]))} from {graph.numbers[sources[edge]]}", "event"
        for source in cyclic[:_EDGES_SHOWN]:
            yield f"↺ cycle: waits for {graph.numbers[source]}", "error"
        if rest := len(special[_EDGES_SHOWN:]) + len(cyclic[_EDGES_SHOWN:]):
            yield f"and {rest:,} more", "dim"

    def _node(self, outline_row: OutlineRow, room: int) -> Line:
        row, mark = (
            int(outline_row.level.graph.param_rows[outline_row.position]),
            self._drawing.mark_at(outline_row),
        )
        name, tags = work_text(self._run, row), joined(self._tags(outline_row), "  ")
        if mark and not mark.is_minor:
            name[0] = name[0][0], mark.style
        wanted, columns, left = self._name_width + _ROOM_FOR_TAGS, list[Line](), room
        for text_of, style, width in self._columns:
            if left - width - 2 >= min(wanted, _SHORTEST_CUT_NAME + 8 * len(columns)):
                columns.append(line("  ", cell((text_of(row), style), width)))
                left -= width + 2
        text, left = joined([name, tags], "  "), min(left, wanted + _ROOM_FOR_TAGS)
        if not tags or width_of(text) <= left:
            return line(cell(text, left), *columns)
        # Tags matter more than the columns, and than the end of a long name.
        return joined([clipped(name, max(room - width_of(tags) - 2, room // 2)), tags], "  ")

    def _title(self, outline_row: OutlineRow) -> Line:
        parent, body = outline_row.outer[-1], outline_row.level.graph
        graph, role = parent.level.graph, "child"
        if graph.kind(parent.position) == "conditional":
            body_index = graph.bodies[parent.position].index(body)
            condition = CONDITION.name_of(int(graph.values("condition_type")[parent.position]))
            roles = {"IF": "else" if body_index else "if true", "WHILE": "while true"}
            role = roles.get(condition, f"case {body_index}")
        return line(
            (f"{role}: graph {body.id}", "inner"),
            ((", with no nodes" if not len(body) else ""), "dim"),
        )

    def label(self, outline_row: OutlineRow, room: int) -> Line:
        if outline_row.row < 0:
            return line(" " * (self._digits + 3), self._title(outline_row))
        graph, mark, repeat = (
            outline_row.level.graph,
            self._drawing.mark_at(outline_row),
            outline_row.repeat,
        )
        number = "" if repeat else graph.numbers[outline_row.position]
        start = line(mark.span if mark else " ", (f" {number:>{self._digits}} ", "dim"))
        if not repeat:
            return start + self._node(outline_row, room - width_of(start))
        what = "the node above" if repeat.period == 1 else f"the {repeat.period:,} nodes above"
        last = graph.numbers[self._drawing.hidden(outline_row)].max()
        rest = f", {counted(repeat.rounds - 1, 'more time')}, up to node {last}"
        text = line(start, (f"× {repeat.rounds:,}", "heading"), (f"  {what}", "dim"))
        return line(text, (rest, "dim")) if width_of(text) + len(rest) <= room else text
