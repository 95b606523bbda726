"""The layout of both divergence views: a list, and beside it the details and the graph."""

from textual.app import ComposeResult
from textual.containers import Vertical

from graphreel.tui.links import AtDivergence
from graphreel.tui.screens.view import BaseView
from graphreel.tui.widgets.node_preview import NodePreview


class ListAndGraphView(BaseView[AtDivergence]):
    NAME = "Divergence"
    start = AtDivergence()

    def __init__(self) -> None:
        super().__init__()
        self._graph = NodePreview()

    def compose(self) -> ComposeResult:
        yield self.main
        with Vertical(id="beside", classes="group"):
            yield self.details
            yield self._graph
