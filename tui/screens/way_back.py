"""Two runs that were recorded with --values: where they first differ, and why."""

from functools import partial

from graphreel.tui.app_access import viewer_of
from graphreel.tui.details.finding import findings_items
from graphreel.tui.details.way_back import step_items, verdict_items, work_link
from graphreel.tui.links import AtDivergence, AtGraph
from graphreel.tui.rows.document import Item
from graphreel.tui.rows.way_back import WayBackRows, step_role
from graphreel.tui.screens.list_and_graph import ListAndGraphView
from graphreel.tui.state import ViewState
from graphreel.tui.widgets.pane import Pane


class WayBackView(ListAndGraphView):
    """It takes the place of DivergenceView."""

    def __init__(self) -> None:
        super().__init__()
        self.main = Pane(self._moved, self._chosen, classes="main")

    @property
    def _rows(self) -> WayBackRows | None:
        return self.main.rows if isinstance(self.main.rows, WayBackRows) else None

    def current_link(self) -> AtDivergence:
        return AtDivergence(line=self.main.cursor if self._rows else None)

    def fill(self, link: AtDivergence, before: ViewState | None) -> None:
        state, comparison = self.state, self.state.comparison
        assert state.reference
        if comparison and comparison.way_back:
            rows = self._rows or WayBackRows(comparison, state.reference, state.run)
            self.main.show(rows, len(rows) if link.line is None else link.line, rows is self._rows)
            self._moved()
            return
        self.main.set_titles("Divergence")
        self._graph.preview(state, None)
        if comparison:
            self.show_text(
                *findings_items(state.run, comparison.findings), *verdict_items(comparison)
            )
        elif error := state.comparison_error:
            self.show_text(Item((error[0], "error")), *error[1:])
        else:
            self.show_text(Item((state.comparing, "strong")))

    def _moved(self) -> None:
        state, index = self.state, self.main.cursor
        if (rows := self._rows) and state.reference:
            comparison = rows.comparison
            self.main.set_titles(
                "The way back to the cause", f"step {index + 1:,} of {len(rows):,}"
            )
            items = partial(step_items, state.run, state.reference, comparison, index)
            self.details.describe(step_role(comparison, index), items)
            link = work_link(state.run, comparison.way_back[index].trace)
            self._graph.preview(state, link if isinstance(link, AtGraph) else None)

    def _chosen(self) -> None:
        if rows := self._rows:
            step = rows.comparison.way_back[self.main.cursor]
            viewer_of(self).main_screen.go(work_link(self.state.run, step.trace))
