"""What a row of a graph says, to the right of its lanes."""

from collections.abc import Iterator

import numpy as np

from graphreel.model.gpu_times import GpuTimes
from graphreel.report.measures import edge_text
from graphreel.spec.enums import CONDITION
from graphreel.text import counted, duration_text
from graphreel.tui.drawing import Drawing
from graphreel.tui.labels import work_text
from graphreel.tui.layout.outline import OutlineRow
from graphreel.tui.layout.repeats import Repeat
from graphreel.tui.lines import Line, Span, bar, cell, clipped, joined, line, tail, width_of
from graphreel.tui.rows.node_columns import NodeColumns, cells_after, cells_before

_ROOM_FOR_TAGS = 18
_BAR_WIDTH = 4
_EDGES_SHOWN = 3


class NodeLabels:
    def __init__(self, drawing: Drawing) -> None:
        self._drawing, self._run = drawing, (run := drawing.run)
        graph = drawing.tree.graph
        self._digits = len(str(max(part.numbers.max(initial=0) for part in graph.walk())))
        first_rows = run.nodes.first_param_row[drawing.tree.node_ids]
        self._times = run.derived(GpuTimes).median(drawing.tree.node_ids)
        self._slowest = self._slowest_row() if self._times.max(initial=0) > 0 else 0
        self._columns = NodeColumns(run, graph.all_param_rows(), first_rows)

    def _tags(self, outline_row: OutlineRow) -> Iterator[Span]:
        graph, nodes, position = outline_row.graph, outline_row.level.nodes, outline_row.position
        rank, opened = nodes.rank[position], self._drawing.outline.opened
        for repeat in nodes.around(rank):
            done, step = divmod(rank - repeat.start, repeat.period)
            if repeat.period > 1 and not step and not repeat.module:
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
        slot, mark = outline_row.slot, self._drawing.mark_at(outline_row)
        row = int(outline_row.graph.param_rows[outline_row.position])
        name, tags = work_text(self._run, row), joined(self._tags(outline_row), "  ")
        if mark and not mark.is_minor:
            name[0] = name[0][0], mark.style
        text, wanted = joined([name, tags], "  "), self._columns.name_width + _ROOM_FOR_TAGS
        before = cells_before(self._columns.before(room), slot)
        left = room - width_of(before)
        after = cells_after(self._columns.after(left, wanted), slot)
        left = min(left - width_of(after), wanted + _ROOM_FOR_TAGS)
        if not tags or width_of(text) <= left:
            return line(before, cell(text, left), after)
        # Tags matter more than the columns, and than the end of a long name.
        if width_of(before) + width_of(tags) + 2 <= room:
            return line(before, clipped(name, room - width_of(before + tags) - 2), "  ", tags)
        name = before if before and width_of(tags) < room // 2 else name
        return joined([clipped(name, max(room - width_of(tags) - 2, room // 2)), tags], "  ")

    def _module(self, outline_row: OutlineRow, module: Repeat, room: int) -> Line:
        mark, count = self._drawing.mark_at(outline_row), f"▸ {counted(module.period, 'node')}"
        tags = joined([(count, "inner"), (mark.text, mark.style) if mark else ""], "  ")
        columns = self._columns.before(room)
        width = min(
            columns[0].width if columns else room, max(room - width_of(tags) - 2, room // 3)
        )
        return line(cell((tail(module.module, width), "module"), width), "  ", tags)

    def _slowest_row(self) -> int:
        level = self._drawing.outline[0].level
        rows = np.bincount(level.row_of, self._times[level.nodes.order].clip(0))
        return int(max(rows.max(), self._times.max()))

    def _time(self, outline_row: OutlineRow) -> Line:
        """A folded row has the sum of its nodes. The slowest row has a full bar."""
        if not self._slowest:
            return []
        times = self._times[[outline_row.slot]]
        if outline_row.repeat:
            times = self._times[outline_row.graph.first_slot + self._drawing.hidden(outline_row)]
        total = int(times.clip(0).sum())
        text = cell(duration_text(total) if times.max() >= 0 else "", 7, right=True)
        return line(text, " ", (bar(total / self._slowest, _BAR_WIDTH), "kernel"), " ")

    def _title(self, outline_row: OutlineRow) -> Line:
        parent, body = outline_row.outer[-1], outline_row.graph
        graph, role = parent.level.graph, "child"
        if graph.kind(parent.position) == "conditional":
            body_index = graph.bodies[parent.position].index(body)
            condition = CONDITION.name_of(int(graph.values("condition_type")[parent.position]))
            roles = {"IF": "else" if body_index else "if true", "WHILE": "while true"}
            role = roles.get(condition, f"case {body_index}")
        return line(
            (f"{role}: graph {body.id}", "inner"),
            ("" if len(body) else ", with no nodes", "dim"),
        )

    def label(self, outline_row: OutlineRow, room: int) -> Line:
        if outline_row.row < 0:
            return line(" " * (self._digits + 3), self._title(outline_row))
        graph, repeat = outline_row.graph, outline_row.repeat
        mark = self._drawing.mark_at(outline_row)
        number = "" if repeat else graph.numbers[outline_row.position]
        start = line(mark.span if mark else " ", (f" {number:>{self._digits}} ", "dim"))
        start += self._time(outline_row)
        if not repeat:
            return start + self._node(outline_row, room - width_of(start))
        if repeat.module:
            return start + self._module(outline_row, repeat, room - width_of(start))
        what = "the node above" if repeat.period == 1 else f"the {repeat.period:,} nodes above"
        last = graph.numbers[self._drawing.hidden(outline_row)].max()
        rest = f", {counted(repeat.rounds - 1, 'more time')}, up to node {last}"
        text = line(start, (f"× {repeat.rounds:,}", "heading"), (f"  {what}", "dim"))
        return line(text, (rest, "dim")) if width_of(text) + len(rest) <= room else text
