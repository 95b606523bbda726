"""The graph that an executable held, beside the one that an update gave it."""

from dataclasses import dataclass
from functools import partial

from textual.app import ComposeResult
from textual.containers import Horizontal

from graphreel.analysis.updates.explanation import UpdateExplanation
from graphreel.analysis.updates.matched_nodes import nested_matchings
from graphreel.analysis.updates.matching import match_graphs
from graphreel.model.run import Run
from graphreel.tui.app_access import viewer_of
from graphreel.tui.change_marks import matching_marks
from graphreel.tui.details.graph import size_phrase
from graphreel.tui.drawing import draw
from graphreel.tui.layout.outline import GraphTree
from graphreel.tui.links import AtGraph, node_link
from graphreel.tui.marks import Mark
from graphreel.tui.rows.graph import GraphRows
from graphreel.tui.widgets.graph_pane import GraphPane


@dataclass(frozen=True)
class GraphSides:
    """Each pair is of the old side and the new."""

    row: int
    sides: tuple[GraphRows, GraphRows]
    partners: tuple[dict[int, int], dict[int, int]]
    """For each slot, the other side's. A node without one has that of the node before it."""
    titles: tuple[str, str]


def graph_sides(run: Run, explanation: UpdateExplanation) -> GraphSides:
    row, executable = explanation.row, int(run.calls["executable"][explanation.row])
    matching = explanation.matching or match_graphs(
        run.executable(executable, row - 1), run.executable(executable, row)
    )
    marks = matching_marks(matching)
    named = int(run.calls["node"][row]) if run.calls["result"][row] else 0
    blamed = {
        explanation.error_from_node: "from-node",
        explanation.error_node: "error node",
        named: "refused",
    }
    for graph, own in zip((matching.old, matching.new), marks, strict=True):
        for node, role in blamed.items():
            # The driver names nodes of the new graph, which can be the old one edited.
            is_meant = graph is matching.new or GraphTree(matching.new).slot_of(node) is None
            if is_meant and (slot := GraphTree(graph).slot_of(node)) is not None:
                own[slot] = Mark(
                    "✗", "error", f"{role}: {own[slot].text}".rstrip(": ") if slot in own else role
                )
    partners: tuple[dict[int, int], dict[int, int]] = {}, {}
    for level in nested_matchings(matching):
        ways = (level.old, level.new, level.new_of), (level.new, level.old, level.old_of)
        for found, (graph, other, partner_of) in zip(partners, ways, strict=True):
            latest = 0
            for position, partner in enumerate(partner_of if len(other) else ()):
                latest = latest if partner is None else partner
                found[graph.first_slot + position] = other.first_slot + latest
    old, new = (
        GraphRows(draw(run, graph, own, by_marks=True, by_module=False))
        for graph, own in zip((matching.old, matching.new), marks, strict=True)
    )
    old.spaced_for = new.spaced_for = max(len(old), len(new))
    titles = (
        f"old: executable {executable}",
        f"new: graph {matching.new.id}" if explanation.matching else "after it",
    )
    return GraphSides(row, (old, new), partners, titles)


class SideBySide(Horizontal, inherit_bindings=False):
    """The cursor of one side follows that of the other."""

    def __init__(self) -> None:
        super().__init__(id="comparison", classes="group")
        self.panes = [
            GraphPane(partial(self._moved, side), partial(self._chosen, side)) for side in (0, 1)
        ]
        self.compared: GraphSides | None = None

    def compose(self) -> ComposeResult:
        yield from self.panes

    def show_text(self, text: str) -> None:
        self.compared = None
        for pane, title in zip(self.panes, ("old", "new"), strict=True):
            pane.set_titles(title)
            pane.show_text(text)

    def show(self, compared: GraphSides) -> None:
        self.compared = compared
        for pane, rows, title in zip(self.panes, compared.sides, compared.titles, strict=True):
            pane.set_titles(title, size_phrase(rows.drawing.tree.graph))
            pane.draw(rows, min(rows.drawing.important or rows.drawing.marks, default=None))
        self._moved(self.panes.index(self.leading_pane))

    @property
    def leading_pane(self) -> GraphPane:
        """The new side, unless only the old has an important mark."""
        old, new = (pane.drawing and pane.drawing.important for pane in self.panes)
        return self.panes[0 if old and not new else 1]

    def _moved(self, side: int) -> None:
        pane, other = self.panes[side], self.panes[1 - side]
        if (
            self.compared
            and (outline_row := pane.outline_row)
            and outline_row.slot in self.compared.partners[side]
        ):
            other.point_at(self.compared.partners[side][outline_row.slot], pane.cursor_offset)

    def _chosen(self, side: int) -> None:
        pane = self.panes[side]
        if not self.compared or not pane.drawing or not (outline_row := pane.outline_row):
            return
        if outline_row.row < 0 or outline_row.repeat:
            pane.action_toggle_fold()
            return
        run, row, node = (
            pane.drawing.run,
            self.compared.row,
            int(outline_row.graph.node_ids[outline_row.position]),
        )
        held = AtGraph("executable", int(run.calls["executable"][row]), row - 1, node)
        viewer_of(self).main_screen.go(node_link(run, node, row) if side else held)
