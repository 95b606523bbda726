"""A graph beside a list, drawn around the node that the list's cursor is about."""

from graphreel.tui.app_access import viewer_of
from graphreel.tui.details.graph import graph_of, size_phrase
from graphreel.tui.drawing import draw
from graphreel.tui.links import AtGraph
from graphreel.tui.marks import node_marks
from graphreel.tui.rows.graph import GraphRows
from graphreel.tui.state import ViewState
from graphreel.tui.widgets.graph_pane import GraphPane


class NodePreview(GraphPane):
    def __init__(self) -> None:
        super().__init__(chosen=self._open, id="diverging")
        self.at: AtGraph | None = None

    @property
    def node(self) -> int:
        """The id of the node under its cursor, or 0."""
        outline_row = self.outline_row
        return (
            int(self.drawing.tree.node_ids[outline_row.slot]) if self.drawing and outline_row else 0
        )

    def preview(self, state: ViewState, at: AtGraph | None) -> None:
        viewer, self.at = viewer_of(self), at
        viewer.main_screen.update_bars()
        if not at:
            viewer.background.drop(NodePreview)
            self.set_titles("")
            self.show_text("The graph of a divergence is drawn here.")
            return

        def work() -> tuple[GraphRows, int | None]:
            graph = graph_of(state.run, at)
            drawing = draw(state.run, graph, node_marks(state, graph, at.row))
            slot = drawing.tree.slot_of(at.node)
            return GraphRows(drawing.showing(slot)), slot

        def arrived(result: tuple[GraphRows, int | None]) -> None:
            self.set_titles(f"{at.kind} {at.id}", size_phrase(result[0].drawing.tree.graph))
            self.draw(*result)

        viewer.work(NodePreview, work, arrived, patience=0)

    def _open(self) -> None:
        if (at := self.at) and self.node:
            viewer_of(self).main_screen.go(AtGraph(at.kind, at.id, at.row, self.node))
