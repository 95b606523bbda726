"""A graph's nodes, one to a row, with their edges in lanes at the left."""

from graphreel.tui.drawing import Drawing
from graphreel.tui.layout.lanes import LaneRow, cells
from graphreel.tui.layout.outline import OutlineRow
from graphreel.tui.lines import Line, Span, cell, line, width_of
from graphreel.tui.marks import kind_sign
from graphreel.tui.rows.base import Rows
from graphreel.tui.rows.node_labels import NodeLabels

_LANE_STYLES = 4
_FOLDED: Span = "┋", "strong"


def _passing(row: LaneRow) -> LaneRow:
    return LaneRow(-1, row.below, row.below, 0)


class GraphRows(Rows):
    """Where there is room, a line of edges alone lies between each two nodes."""

    def __init__(self, drawing: Drawing) -> None:
        self.drawing, self._outline, self._labels = drawing, drawing.outline, NodeLabels(drawing)
        self._stride, self._first_lane = 1, 0
        self.spaced_for = len(self)
        """The count of rows that decides it. Two graphs side by side must agree."""
        index_of, slot_of = self._outline.index_of, drawing.tree.slot_of
        lacking = (
            (slot_of(mark.lacks), slot) for slot, mark in drawing.marks.items() if mark.lacks
        )
        self._missing = [
            (index_of(one), index_of(other)) for one, other in lacking if one is not None
        ]
        """The rows at both ends of each missing edge. The first of them is drawn."""
        parts = map(drawing.tree.ordered, drawing.tree.graph.walk())
        self._has_brackets = any(
            repeat.period > 1 and not repeat.module for part in parts for repeat in part.repeats
        )

    def __len__(self) -> int:
        return len(self._outline)

    def fit(self, width: int, height: int) -> None:
        self.width, self._stride = width, 2 if 2 * self.spaced_for - 1 <= height else 1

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

    def prepare(self, lines: range, cursor: int) -> bool:
        """Of more lanes than fit, and of missing edges, those of the cursor's node are shown."""
        before = self._first_lane, self._missing[:1]
        self._missing.sort(key=lambda ends: cursor not in ends)
        if cursor < len(self):
            outline_row = self._outline[cursor]
            own = outline_row.level.lanes[outline_row.row].column if outline_row.row >= 0 else 0
            column = sum(each.level.lanes.width for each in outline_row.outer) + own
            self._first_lane = min(column, max(self._first_lane, column + 1 - self._lane_count))
        return (self._first_lane, self._missing[:1]) != before

    def _lanes(self, outline_row: OutlineRow, is_gap: bool) -> Line:
        rows = [
            (each.level.lanes.width, _passing(each.level.lanes[each.row]))
            for each in outline_row.outer
        ]
        if outline_row.row >= 0:
            row = outline_row.level.lanes[outline_row.row]
            rows.append((outline_row.level.lanes.width, _passing(row) if is_gap else row))
        spans: Line = []
        first, stop = self._first_lane, self._first_lane + self._lane_count
        for width, row in rows:
            lanes = range(max(first, 0), min(stop, width))
            for lane, (sign, gap) in zip(lanes, cells(row, lanes), strict=True):
                style = f"lane{lane % _LANE_STYLES}"
                across = f"lane{self._crossing(row, lane) % _LANE_STYLES}"
                spans += [
                    (sign, across if sign == "─" else style) if sign else self._sign(outline_row),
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
    def _crossing(row: LaneRow, lane: int) -> int:
        """The lane that the level line after this one belongs to."""
        joined = row.inputs | (1 << row.feeds if row.feeds >= 0 else 0)
        if lane < row.column:
            return (joined & ((2 << lane) - 1)).bit_length() - 1
        return lane + ((later := joined >> lane + 1) & -later).bit_length()

    def _with_missing_edge(self, lanes: Line, y: int) -> Line:
        if not self._missing:
            return lanes
        source, target = (self._stride * each for each in self._missing[0])
        top, bottom = sorted((source, target))
        if y not in (top, bottom) or top == bottom:
            return line(lanes, (" ╎ " if top < y < bottom else "   ", "error"))
        width = width_of(lanes)
        while lanes[-1][0].isspace():
            lanes.pop()
        dashes = ("◂" if y == target else "").ljust(width - width_of(lanes) + 1, "╌")
        return line(lanes, (dashes + ("╮ " if y == top else "╯ "), "error"))

    def _sign(self, outline_row: OutlineRow) -> Span:
        if outline_row.repeat:
            return _FOLDED
        sign, style = kind_sign(outline_row.graph.kind(outline_row.position))
        return sign, style if outline_row.graph.enabled[outline_row.position] else "dim"

    def _bracket(self, outline_row: OutlineRow, is_gap: bool) -> Span:
        """Spans a round of the outermost repeat."""
        sign = " "
        rank = outline_row.level.starts[outline_row.row] if outline_row.row >= 0 else -1
        if found := [each for each in outline_row.level.nodes.around(rank) if not each.module]:
            repeat, is_open = (
                found[0],
                outline_row.level.nodes.fold(found[0]) in self._outline.opened,
            )
            step = (rank - repeat.start) % repeat.period
            if outline_row.repeat == repeat or (is_open and step == repeat.period - 1):
                sign = " " if is_gap or repeat.period == 1 else "└"
            elif repeat.period > 1:
                sign = "│" if step or is_gap else "┌"
        return (f"{sign} " if self._has_brackets else ""), "dim"

    def line(self, y: int) -> Line:
        outline_row, is_gap = self._outline[y // self._stride], bool(y % self._stride)
        start = line(
            self._with_missing_edge(self._lanes(outline_row, is_gap), y),
            self._bracket(outline_row, is_gap),
        )
        return (
            start
            if is_gap
            else start + self._labels.label(outline_row, self.width - width_of(start))
        )
