"""A graph's nodes, one to a row, with their edges in lanes at the left."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphreel.analysis.updates.applied import call_sites
from graphreel.format.ragged import Array
from graphreel.model.arrays import mixed, sums
from graphreel.model.graph import Graph
from graphreel.model.run import Run
from graphreel.spec.enums import CONDITION
from graphreel.text import counted
from graphreel.tui.layout.lanes import Row, cells
from graphreel.tui.layout.outline import Fold, Outline, Spot, Tree
from graphreel.tui.lines import Line, Span, cell, clipped, joined, line, spread, tail, width_of
from graphreel.tui.marks import Marks, kind_sign
from graphreel.tui.rows.base import Rows
from graphreel.tui.words import edge_text, shape_text, source_place, work_text

_LANE_INKS = 4
_MOST_TO_OPEN = 40
_FOLDED: Span = "⋮", "strong"


@dataclass(frozen=True)
class Drawing:
    run: Run
    outline: Outline
    marks: Marks

    @property
    def tree(self) -> Tree:
        return self.outline.tree

    def with_open(self, opened: frozenset[Fold]) -> "Drawing":
        if opened == self.outline.opened:
            return self
        return Drawing(self.run, Outline(self.tree, opened), self.marks)

    def showing(self, slot: int) -> "Drawing":
        return self.with_open(self.outline.opened.union(self.tree.folds_over(slot)))

    def first_marked(self) -> int | None:
        return min(self.marks, key=lambda slot: (self.marks[slot].is_minor, slot), default=None)


def draw(run: Run, graph: Graph, marks: Marks, opened: frozenset[Fold] | None = None) -> Drawing:
    """Nodes fold only into those of the same kernel, line and mark, so no mark is lost from sight."""
    signs = np.zeros(sum(map(len, graph.walk())), np.int64)
    signs[list(marks)] = [hash(mark) for mark in marks.values()]

    def keys(part: Graph) -> Array:
        own = signs[part.first : part.first + len(part)]
        edges = sums(mixed(part.edge_data), part.dependencies.offsets)
        sites = run.derived(call_sites)[part.holders]
        found = mixed(part.kinds, part.values("kernel"), sites, part.enabled, edges, own)
        for position, bodies in part.bodies.items():
            inner = [(keys(body).tobytes(), body.dependencies.items.tobytes()) for body in bodies]
            found[position] ^= np.uint64(abs(hash(tuple(inner))))
        return found

    tree = Tree(graph, keys)
    if opened is None:
        opened = tree.inner_folds() if len(signs) <= _MOST_TO_OPEN else frozenset()
    inside = {fold for slot in marks if slot >= len(graph) for fold in tree.folds_over(slot)}
    return Drawing(run, Outline(tree, opened | {fold for fold in inside if len(fold) == 1}), marks)


def _passing(row: Row) -> Row:
    return Row(-1, row.below, row.below, 0)


class GraphRows(Rows):
    """Where there is room, a line of edges alone lies between each two nodes."""

    def __init__(self, drawing: Drawing) -> None:
        self.drawing, self._outline, self._run = drawing, drawing.outline, drawing.run
        parts = list(drawing.tree.graph.walk())
        self._digits = len(str(max(part.numbers.max(initial=0) for part in parts)))
        self._stride, self._first_lane = 1, 0
        self._has_brackets = any(
            repeat.period > 1 for part in parts for repeat in drawing.tree.sequenced(part).repeats
        )
        rows = np.concatenate([part.holders for part in parts])
        examples = rows[np.unique(self._run.calls["stack"][rows], return_index=True)[1]].tolist()
        self._place_width = max((len(source_place(self._run, row)) for row in examples), default=0)
        self._inner_width = max((len(self._inner(row)) for row in examples), default=0)

    def __len__(self) -> int:
        return len(self._outline)

    def fit(self, width: int, height: int) -> None:
        self.width, self._stride = width, 2 if 2 * len(self) - 1 <= height else 1

    @property
    def height(self) -> int:
        return max(self._stride * (len(self) - 1) + 1, 0)

    def lines_of(self, entry: int) -> range:
        return range(entry * self._stride, entry * self._stride + 1)

    def entry_at(self, y: int) -> int:
        return y // self._stride

    @property
    def _lane_count(self) -> int:
        return min(self._outline.width, max(self.width // 6, 3))

    def prepare(self, lines: range, cursor: int) -> None:
        """Of more lanes than fit, those around the cursor's node are shown."""
        if len(self):
            spot = self._outline[cursor]
            own = spot.level.lanes[spot.row].column if spot.row >= 0 else 0
            column = sum(each.level.lanes.width for each in spot.outer) + own
            self._first_lane = min(column, max(self._first_lane, column + 1 - self._lane_count))

    def _lanes(self, spot: Spot, is_gap: bool) -> Line:
        rows = [
            (each.level.lanes.width, _passing(each.level.lanes[each.row])) for each in spot.outer
        ]
        if spot.row >= 0:
            row = spot.level.lanes[spot.row]
            rows.append((spot.level.lanes.width, _passing(row) if is_gap else row))
        spans: Line = []
        first, stop = self._first_lane, self._first_lane + self._lane_count
        for width, row in rows:
            lanes = range(max(first, 0), min(stop, width))
            for lane, (sign, gap) in zip(lanes, cells(row, lanes), strict=True):
                ink = f"lane{lane % _LANE_INKS}"
                across = f"lane{self._crossing(row, lane) % _LANE_INKS}"
                spans += [
                    (sign, across if sign == "─" else ink) if sign else self._sign(spot),
                    (gap, across),
                ]
            first, stop = first - width, stop - width
        spans = cell(spans, 2 * self._lane_count)
        if self._lane_count == self._outline.width:
            return spans
        more = self._first_lane + self._lane_count < self._outline.width
        return line(
            ("«" if self._first_lane else " ", "dim"), spans, ("» " if more else "  ", "dim")
        )

    @staticmethod
    def _crossing(row: Row, lane: int) -> int:
        """The lane that the level line after this one belongs to."""
        joined = row.inputs | (1 << row.feeds if row.feeds >= 0 else 0)
        if lane < row.column:
            return (joined & ((2 << lane) - 1)).bit_length() - 1
        return lane + ((later := joined >> lane + 1) & -later).bit_length()

    def _sign(self, spot: Spot) -> Span:
        if spot.repeat:
            return _FOLDED
        sign, ink = kind_sign(spot.level.graph.kind(spot.position))
        return sign, ink if spot.level.graph.enabled[spot.position] else "dim"

    def _bracket(self, spot: Spot, is_gap: bool) -> Span:
        """Spans a round of the outermost repeat."""
        sign = " "
        if spot.row >= 0 and (
            found := spot.level.nodes.around(rank := spot.level.starts[spot.row])
        ):
            repeat, is_open = found[0], spot.level.nodes.fold(found[0]) in self._outline.opened
            step = (rank - repeat.start) % repeat.period
            if spot.repeat == repeat or (is_open and step == repeat.period - 1):
                sign = " " if is_gap or repeat.period == 1 else "└"
            elif repeat.period > 1:
                sign = "│" if step or is_gap else "┌"
        return (f"{sign} " if self._has_brackets else ""), "dim"

    def _inner(self, row: int) -> str:
        """The library function that the user's line had called."""
        frames = self._run.trace.stack(row)
        return (
            frames[0].function
            if frames and frames[0].file.endswith(".py") and not frames[0].own
            else ""
        )

    def _tags(self, spot: Spot) -> Iterator[Span]:
        graph, nodes, position = spot.level.graph, spot.level.nodes, spot.position
        rank = nodes.rank[position]
        for repeat in nodes.around(rank):
            if repeat.period > 1 and not (rank - repeat.start) % repeat.period:
                round_number = (rank - repeat.start) // repeat.period + 1
                is_open = nodes.fold(repeat) in self._outline.opened
                yield (
                    f"{round_number} of {repeat.rounds}" if is_open else f"× {repeat.rounds:,}",
                    "heading",
                )
        if mark := self.drawing.marks.get(spot.slot):
            yield mark.text, mark.ink
        if not graph.enabled[position]:
            yield "disabled", "warning"
        if bodies := graph.bodies.get(position):
            arrow = "▾" if (spot.slot,) in self._outline.opened else "▸"
            yield f"{arrow} {counted(sum(map(len, bodies)), 'node')}", "inner"
        edges = slice(*graph.dependencies.offsets[position : position + 2])
        sources, data = graph.dependencies.items[edges], graph.edge_data[edges]
        for edge in np.flatnonzero(data)[:3]:
            yield f"⇢ {edge_text(int(data[edge]))} from {graph.numbers[sources[edge]]}", "event"
        for source in sources[nodes.rank[sources] >= rank][:3]:
            yield f"↺ cycle: waits for {graph.numbers[source]}", "error"

    def _columns(self, row: int, room: int) -> Line:
        """What fits beside a name, most useful first."""
        place, inner = min(self._place_width, 26), min(self._inner_width, 26)
        is_kernel = self._run.calls.operation(row).kind == "kernel"
        shape = (
            ", ".join(shape_text(self._run, row, what) for what in ("grid", "block")) * is_kernel
        )
        columns = [
            (inner, (self._inner(row), "dim")),
            (place, (tail(source_place(self._run, row), place), "place")),
            (18, (f"<<<{shape}>>>" if shape else "", "dim")),
        ]
        shown: list[Line] = []
        for width, text in columns:
            if width and (room := room - width - 2) >= 40:
                shown.append(line(" ", cell(text, width + 1)))
        return line(*shown[2:], *shown[:2])

    def _title(self, spot: Spot) -> Line:
        holder, body = spot.outer[-1], spot.level.graph
        graph, role = holder.level.graph, "child"
        if graph.kind(holder.position) == "conditional":
            place = [id(each) for each in graph.bodies[holder.position]].index(id(body))
            condition = CONDITION.name_of(
                int(self._run.calls["condition_type"][graph.holders[holder.position]])
            )
            role = {"IF": "else" if place else "if true", "WHILE": "while true"}.get(
                condition, f"case {place}"
            )
        return line(
            (f"{role}: graph {body.name}", "inner"), ("" if len(body) else ", with no nodes", "dim")
        )

    def _label(self, spot: Spot, room: int) -> Line:
        graph = spot.level.graph
        if spot.row < 0:
            return line(" " * (self._digits + 3), self._title(spot))
        if repeat := spot.repeat:
            hidden = graph.numbers[
                spot.level.nodes.order[repeat.start + repeat.period : repeat.stop]
            ]
            what = "the node above" if repeat.period == 1 else f"the {repeat.period:,} nodes above"
            more = f"  {what}, {counted(repeat.rounds - 1, 'more time')}, up to node {hidden.max()}"
            return line(
                " " * (self._digits + 3), (f"× {repeat.rounds:,}", "heading"), (more, "dim")
            )
        row, mark = int(graph.holders[spot.position]), self.drawing.marks.get(spot.slot)
        start = line(
            mark.span if mark else " ", (f" {graph.numbers[spot.position]:>{self._digits}} ", "dim")
        )
        tags, room = joined(self._tags(spot), "  "), room - width_of(start)
        name = work_text(self._run, row)
        if mark and not mark.is_minor:
            name[0] = name[0][0], mark.ink
        columns = self._columns(row, room)
        if tags and width_of(name) + width_of(tags) + width_of(columns) + 3 > room:
            columns = columns if width_of(tags) < 8 else []
            name = clipped(name, max(room - width_of(columns) - width_of(tags) - 3, room // 2))
        return start + spread(joined([name, tags], "  "), columns, room)

    def line(self, y: int) -> Line:
        spot, is_gap = self._outline[y // self._stride], bool(y % self._stride)
        start = line(self._lanes(spot, is_gap), self._bracket(spot, is_gap))
        return start if is_gap else start + self._label(spot, self.width - width_of(start))
