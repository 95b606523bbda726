"""One graph or executable, at any call."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np
from textual.app import ComposeResult
from textual.binding import BindingType

from graphreel.analysis.call_filter import CallFilter, rows_in_scope, select_calls
from graphreel.analysis.updates.wording import work_name
from graphreel.errors import GraphreelError
from graphreel.format.array_types import CallRows, HandleIds
from graphreel.format.values import has_values
from graphreel.model.gpu_times import GpuTimes
from graphreel.model.labels import node_text
from graphreel.model.main_graph import main_graph, outermost_graphs
from graphreel.model.run import Run
from graphreel.spec.effects import Effect
from graphreel.text import counted, duration_text
from graphreel.tui.app_access import viewer_of
from graphreel.tui.details.graph import graph_of, life_items, size_phrase
from graphreel.tui.details.node import module_items, node_items, repeat_items
from graphreel.tui.drawing import draw, has_modules
from graphreel.tui.keys import key
from graphreel.tui.labels import call_label, source_location
from graphreel.tui.layout.outline import GraphTree
from graphreel.tui.layout.search import next_marked, typed_number, typed_row
from graphreel.tui.links import END, AtCall, AtGraph, ShowElements
from graphreel.tui.marks import node_marks
from graphreel.tui.rows.graph import GraphRows
from graphreel.tui.screens.picker import Choice
from graphreel.tui.screens.view import BaseView
from graphreel.tui.state import ViewState
from graphreel.tui.widgets.graph_pane import GraphPane


def _changes(run: Run, at: AtGraph) -> CallRows:
    """The rows of the calls that made or changed it."""
    calls, table = run.calls, run.executables
    if at.kind == "executable":
        own = table.accepted[calls["executable"][table.accepted] == at.id]
        return np.append(table.instantiated[at.id], own)
    edits = calls.where(lambda op: op.edits_graph)
    edits &= (calls["node"] != 0) | calls.mask(Effect.EDITS_EDGES)
    graphs = np.where(calls["node"], run.nodes.graph[calls["node"]], calls["graph"])
    is_own = (graphs == at.id) | (run.graphs.root[graphs] == at.id)
    return np.union1d(
        np.flatnonzero(edits & is_own & (calls["result"] == 0)), [max(run.graphs.created[at.id], 0)]
    )


def _handle_ids(run: Run, kind: str) -> HandleIds:
    if kind == "executable":
        return np.flatnonzero(run.executables.instantiated >= 0)
    return outermost_graphs(run)


def _matching_slots(run: Run, tree: GraphTree, text: str) -> tuple[int, ...]:
    rows = select_calls(run, CallFilter(text=text))
    is_match = np.isin(tree.graph.all_param_rows(), rows)
    # An update sets a node's parameters, but only its first call has the framework's names.
    is_match |= np.isin(run.nodes.first_param_row[tree.node_ids], rows_in_scope(run, text))
    return tuple(np.flatnonzero(is_match).tolist())


class GraphView(BaseView[AtGraph]):
    NAME = "Graph"
    start = AtGraph()
    main: GraphPane
    BINDINGS: ClassVar[list[BindingType]] = [
        key("v", "values", "list the values after the node", "v", "values"),
        key("m", "switch_folding", "fold by module, or by repeated block", "m", "modules"),
        key("p", "pick", "pick a graph or an executable", "p", "graphs"),
        key("right_parenthesis", "neighbour(1)", "the next graph", ")"),
        key("left_parenthesis", "neighbour(-1)", "the previous graph", "("),
        key("less_than_sign", "travel(-1)", "show the graph before its last change", "<", "time"),
        key("greater_than_sign", "travel(1)", "show the graph after its next change", ">"),
        key("at", "ask_call", "show the graph as it was at a call or a time of day", "@"),
        key(
            "slash",
            "search",
            "search modules, ops, tensors, kernels, lines and addresses",
            "/",
            "search",
        ),
        key("colon", "ask_node", "go to a node by its number", ":"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.main = GraphPane(self._moved, self._chosen, classes="main")
        self._at = self.start
        self._by_module, self._has_modules = True, False

    def compose(self) -> ComposeResult:
        yield self.main
        yield self.details

    def current_link(self) -> AtGraph:
        outline_row = self.main.outline_row
        if not outline_row or not self.main.drawing:
            return self._at
        return replace(self._at, node=int(self.main.drawing.tree.node_ids[outline_row.slot]))

    def fill(self, link: AtGraph, before: ViewState | None) -> None:
        state, drawing, by_module = self.state, self.main.drawing, self._by_module
        if not link.id and self._at.id:
            link = self.current_link()
        is_same = (link.kind, link.id) == (self._at.kind, self._at.id)
        # A folded row stands for a hidden node, which must not open as it is drawn again.
        stays = is_same and link.node == self.current_link().node
        if drawing and before is state and is_same and link.row == self._at.row:
            viewer_of(self).background.drop(self)
            if not stays:
                self.main.go_to(drawing.tree.slot_of(link.node) or 0)
            return

        def work() -> tuple[AtGraph, GraphRows, int | None]:
            at = replace(link, id=link.id or main_graph(state.run))
            graph = graph_of(state.run, at)
            opened = drawing.outline.opened if drawing and is_same else None
            new = draw(
                state.run, graph, node_marks(state, graph, at.row), opened, by_module=by_module
            )
            if (slot := new.tree.slot_of(at.node)) is None:
                slot = (
                    len(graph) - 1
                    if is_same and at.node and len(graph)
                    else next(iter(new.important), None)
                )
            return at, GraphRows(new if stays else new.showing(slot)), slot

        self.load(work, lambda result: self._arrived(*result), keep=is_same and drawing is not None)

    def _arrived(self, at: AtGraph, rows: GraphRows, slot: int | None) -> None:
        run, self._at = self.state.run, at
        if not at.id:
            self.main.set_titles("Graph")
            self.show_text("This trace has no graphs. Calls (5) lists what the program did.")
            return
        graph, when = (
            rows.drawing.tree.graph,
            "" if at.row >= len(run.calls) else f" after {call_label(run, at.row)}",
        )
        holds = f" (graph {graph.id})" if at.kind == "executable" and graph.id else ""
        self._has_modules = has_modules(run, graph)
        repeats = (each for each in rows.drawing.tree.ordered(graph).repeats if not each.module)
        largest = max(repeats, key=lambda each: each.stop - each.start, default=None)
        block = f", a block of {largest.period:,} × {largest.rounds:,}" if largest else ""
        times = run.derived(GpuTimes).median(rows.drawing.tree.node_ids)
        total = int(times.clip(0).sum())
        took = f", {duration_text(total)} on the GPU" if total else ""
        self.main.set_titles(f"{at.kind} {at.id}{holds}{when}", size_phrase(graph) + block + took)
        self.main.draw(rows, slot)
        self._moved()

    def _moved(self) -> None:
        state, at, outline_row = self.state, self._at, self.main.outline_row
        if not outline_row or outline_row.row < 0:
            graph_id = at.id if at.kind == "graph" else int(state.run.executables.graph[at.id])
            graph_id = outline_row.graph.id if outline_row else graph_id
            title = f"graph {graph_id}" if graph_id else ""
            self.details.describe(title, partial(life_items, state.run, graph_id))
        elif (repeat := outline_row.repeat) and repeat.module:
            self.details.describe(repeat.module, partial(module_items, state, at, outline_row))
        elif repeat:
            self.details.describe(f"× {repeat.rounds:,}", partial(repeat_items, state, outline_row))
        else:
            graph, position = outline_row.graph, outline_row.position
            graph_id = graph.id if outline_row.outer else 0
            title = node_text(graph.numbers[position], work_name(graph, position), graph_id)
            self.details.describe(title, partial(node_items, state, at, graph, position))

    def _chosen(self) -> None:
        if not (outline_row := self.main.outline_row):
            return
        if (
            outline_row.row < 0
            or outline_row.repeat
            or outline_row.position in outline_row.graph.bodies
        ):
            self.main.action_toggle_fold()
        else:
            viewer_of(self).main_screen.go(
                AtCall(int(outline_row.graph.param_rows[outline_row.position]))
            )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        possible = {"values": has_values(self.state.trace), "switch_folding": self._has_modules}
        return bool(self.link.id) and possible.get(action, True)

    def action_switch_folding(self) -> None:
        link, self._by_module = self.link, not self._by_module
        self.main.show_text("Working…")
        self.enter(self.state, link)

    def action_values(self) -> None:
        viewer_of(self).show_elements(ShowElements(self.link.node, self.link.row))

    async def action_pick(self) -> None:
        run, go, here = self.state.run, viewer_of(self).main_screen.go, self.link

        def choices() -> tuple[list[Choice], int]:
            found, cursor, locations = list[Choice](), 0, dict[int, str]()
            sizes, stacks = run.nodes.of_graph.lengths.tolist(), run.calls["stack"]
            for at, created in (
                (AtGraph("graph"), run.graphs.created),
                (AtGraph("executable"), run.executables.instantiated),
            ):
                for handle_id in _handle_ids(run, at.kind).tolist():
                    row = int(created[handle_id])
                    if (stack := int(stacks[row])) not in locations:
                        locations[stack] = source_location(run, row)
                    what = (
                        counted(sizes[handle_id], "node")
                        if at.kind == "graph"
                        else f"of graph {run.executables.graph[handle_id]}"
                    )
                    text = [
                        (f"{f'{at.kind} {handle_id}':17} {what:16}", "text"),
                        (f"{call_label(run, row):16}", "dim"),
                        (locations[stack], "location"),
                    ]
                    cursor = len(found) if (at.kind, handle_id) == (here.kind, here.id) else cursor
                    found.append(Choice(text, partial(go, AtGraph(at.kind, handle_id))))
            return found, cursor

        await viewer_of(self).offer("Graphs and executables", choices)

    def action_neighbour(self, step: int) -> None:
        at = self.link
        if handle_id := next_marked(_handle_ids(self.state.run, at.kind), at.id, step):
            self.enter(self.state, AtGraph(at.kind, handle_id))

    def action_travel(self, step: int) -> None:
        at, state = self.link, self.state

        def arrived(rows: CallRows) -> None:
            index = int(np.searchsorted(rows, at.row, "right")) - 1 + step
            if 0 <= index < len(rows):
                node = int(state.run.calls["node"][rows[index]]) or at.node
                self.enter(self.state, replace(at, row=int(rows[index]), node=node))
                viewer_of(self).show_message(f"change {index + 1:,} of {len(rows):,}")
            else:
                viewer_of(self).show_message(
                    f"{at.kind} {at.id} has no {'later' if step > 0 else 'earlier'} change"
                )

        viewer_of(self).work("changes", partial(_changes, state.run, at), arrived)

    async def action_ask_call(self) -> None:
        def answered(text: str) -> None:
            row = typed_row(self.state.trace, text) if text else END
            viewer_of(self).main_screen.go(replace(self.link, row=row))

        await viewer_of(self).ask(
            "Show it at", "a call number or a time of day; nothing for the end", answered
        )

    async def action_ask_node(self) -> None:
        def answered(text: str) -> None:
            outline_row = self.main.outline_row
            if outline_row and text:
                graph = outline_row.graph
                if not len(found := np.flatnonzero(graph.numbers == typed_number(text))):
                    raise GraphreelError(f"graph {graph.id} has no node {text}")
                viewer_of(self).main_screen.go(
                    replace(self.link, node=int(graph.node_ids[found[0]]))
                )

        await viewer_of(self).ask("Go to node", "its number", answered)

    async def action_search(self) -> None:
        def answered(text: str) -> None:
            drawing = self.main.drawing

            def arrived(slots: tuple[int, ...]) -> None:
                if drawing and self.main.drawing and self.main.drawing.tree is drawing.tree:
                    self.main.matches = slots
                    if slots:
                        self.main.action_seek(1)
                    else:
                        viewer_of(self).show_message(f"no node matches '{text}'")

            self.main.matches = ()
            if drawing and text:
                viewer_of(self).work(
                    "search", partial(_matching_slots, self.state.run, drawing.tree, text), arrived
                )

        await viewer_of(self).ask(
            "Search the nodes",
            "a module, op, tensor or kernel, a file:line or an address",
            answered,
        )
