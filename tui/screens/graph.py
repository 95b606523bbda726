"""One graph or executable, at any call."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np
from textual.app import ComposeResult
from textual.binding import BindingType

from graphreel.analysis.call_filter import CallFilter, select_calls
from graphreel.analysis.updates.wording import node_text
from graphreel.errors import GraphreelError
from graphreel.format.array_types import Array
from graphreel.format.values import has_values
from graphreel.model.run import Run
from graphreel.text import counted
from graphreel.tui.details.graph import graph_of, life_items, size_phrase
from graphreel.tui.details.node import node_items, repeat_items
from graphreel.tui.drawing import draw
from graphreel.tui.host import host
from graphreel.tui.keys import key
from graphreel.tui.labels import call_label, source_location
from graphreel.tui.layout.groups import main_graph
from graphreel.tui.layout.outline import GraphTree
from graphreel.tui.layout.search import next_marked, typed_number, typed_row
from graphreel.tui.links import END, AtCall, AtGraph, ShowElements
from graphreel.tui.marks import study_marks
from graphreel.tui.rows.graph import GraphRows
from graphreel.tui.screens.picker import Choice
from graphreel.tui.screens.view import BaseView
from graphreel.tui.state import ViewState
from graphreel.tui.widgets.graph_pane import GraphPane

_EDITS = "add_edges", "remove_edges", "destroy_node", "set_node_attribute", "copy_node_attributes"


def _changes(run: Run, at: AtGraph) -> Array:
    """The rows of the calls that made or changed it."""
    calls, table = run.calls, run.executables
    if at.kind == "executable":
        own = table.accepted[calls["executable"][table.accepted] == at.id]
        return np.append(table.instantiated[at.id], own)
    edits = calls.mask(*_EDITS) | (
        calls.where(lambda op: op.verb in ("run", "add", "set")) & (calls["node"] != 0)
    )
    graphs = np.where(calls["node"], run.nodes.graph[calls["node"]], calls["graph"])
    is_own = (graphs == at.id) | (run.graphs.root[graphs] == at.id)
    return np.union1d(
        np.flatnonzero(edits & is_own & (calls["result"] == 0)), [max(run.graphs.created[at.id], 0)]
    )


def _names(run: Run, kind: str) -> Array:
    if kind == "executable":
        return np.flatnonzero(run.executables.instantiated >= 0)
    return np.flatnonzero((run.graphs.created >= 0) & (run.graphs.parent_node == 0))


def _matching_slots(run: Run, tree: GraphTree, text: str) -> tuple[int, ...]:
    holders = tree.graph.all_param_rows()
    return tuple(
        np.flatnonzero(np.isin(holders, select_calls(run, CallFilter(text=text)))).tolist()
    )


class GraphView(BaseView[AtGraph]):
    NAME = "Graph"
    start = AtGraph()
    main: GraphPane
    BINDINGS: ClassVar[list[BindingType]] = [
        key("v", "values", "list the values that differ after the node", "v", "values"),
        key("p", "pick", "pick a graph or an executable", "p", "graphs"),
        key("right_parenthesis", "neighbour(1)", "the next graph", ")"),
        key("left_parenthesis", "neighbour(-1)", "the previous graph", "("),
        key("less_than_sign", "travel(-1)", "the graph one change earlier", "<", "time"),
        key("greater_than_sign", "travel(1)", "the graph one change later", ">"),
        key("at", "ask_call", "the graph at a call or a time of day", "@"),
        key("slash", "search", "search kernels, source lines and addresses", "/", "search"),
        key("colon", "ask_node", "go to a node by its number", ":"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.main = GraphPane(self._moved, self._chosen, classes="main")
        self._at = self.start

    def compose(self) -> ComposeResult:
        yield self.main
        yield self.details

    def current_place(self) -> AtGraph:
        spot = self.main.spot
        if not spot or not self.main.drawing:
            return self._at
        return replace(self._at, node=int(self.main.drawing.tree.node_ids[spot.slot]))

    def fill(self, place: AtGraph, before: ViewState | None) -> None:
        study, drawing = self.study, self.main.drawing
        if not place.id and self._at.id:
            place = self.current_place()
        is_same = (place.kind, place.id) == (self._at.kind, self._at.id)
        # A folded row stands for a hidden node, which must not open as it is drawn again.
        stays = is_same and place.node == self.current_place().node
        if drawing and before is study and is_same and place.row == self._at.row:
            host(self).background.drop(self)
            if not stays:
                self.main.go_to(drawing.tree.slot_of(place.node) or 0)
            return

        def work() -> tuple[AtGraph, GraphRows, int | None]:
            at = replace(place, id=place.id or main_graph(study.run))
            graph = graph_of(study.run, at)
            opened = drawing.outline.opened if drawing and is_same else None
            new = draw(study.run, graph, study_marks(study, graph, at.row), opened)
            if (slot := new.tree.slot_of(at.node)) is None:
                slot = (
                    len(graph) - 1
                    if is_same and at.node and len(graph)
                    else next(iter(new.weighty), None)
                )
            return at, GraphRows(new if stays else new.showing(slot)), slot

        self.load(work, lambda result: self._arrived(*result), keep=is_same and drawing is not None)

    def _arrived(self, at: AtGraph, rows: GraphRows, slot: int | None) -> None:
        run, self._at = self.study.run, at
        if not at.id:
            self.main.entitle("Graph")
            self.say("This trace has no graphs. Calls (5) lists what the program did.")
            return
        graph, when = (
            rows.drawing.tree.graph,
            "" if at.row >= len(run.calls) else f" after {call_label(run, at.row)}",
        )
        holds = f" (graph {graph.id})" * (at.kind == "executable" and bool(graph.id))
        repeats = rows.drawing.tree.ordered(graph).repeats
        largest = max(repeats, key=lambda each: each.stop - each.start, default=None)
        block = f", a block of {largest.period:,} × {largest.rounds:,}" if largest else ""
        self.main.entitle(f"{at.kind} {at.id}{holds}{when}", size_phrase(graph) + block)
        self.main.draw(rows, slot)
        self._moved()

    def _moved(self) -> None:
        study, at, spot = self.study, self._at, self.main.spot
        if not spot or spot.row < 0:
            name = (
                spot.level.graph.id
                if spot
                else at.id
                if at.kind == "graph"
                else int(study.run.executables.graph[at.id])
            )
            self.details.describe(
                f"graph {name}" * bool(name), partial(life_items, study.run, name)
            )
        elif spot.repeat:
            self.details.describe(f"× {spot.repeat.rounds:,}", partial(repeat_items, study, spot))
        else:
            graph, position = spot.level.graph, spot.position
            title = node_text(graph, position) + f" of graph {graph.id}" * bool(spot.outer)
            self.details.describe(title, partial(node_items, study, at, graph, position))

    def _chosen(self) -> None:
        if not (spot := self.main.spot):
            return
        if spot.row < 0 or spot.repeat or spot.position in spot.level.graph.bodies:
            self.main.action_toggle_fold()
        else:
            host(self).frame.go(AtCall(int(spot.level.graph.param_rows[spot.position])))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool(self.place.id) and (action != "values" or has_values(self.study.trace))

    def action_values(self) -> None:
        host(self).show_elements(ShowElements(self.place.node, self.place.row))

    async def action_pick(self) -> None:
        run, go, here = self.study.run, host(self).frame.go, self.place

        def choices() -> tuple[list[Choice], int]:
            found, cursor, places = list[Choice](), 0, dict[int, str]()
            sizes, stacks = run.nodes.of_graph.lengths.tolist(), run.calls["stack"]
            for at, created in (
                (AtGraph("graph"), run.graphs.created),
                (AtGraph("executable"), run.executables.instantiated),
            ):
                for name in _names(run, at.kind).tolist():
                    row = int(created[name])
                    if (stack := int(stacks[row])) not in places:
                        places[stack] = source_location(run, row)
                    what = (
                        counted(sizes[name], "node")
                        if at.kind == "graph"
                        else f"of graph {run.executables.graph[name]}"
                    )
                    text = [
                        (f"{f'{at.kind} {name}':17} {what:16}", "text"),
                        (f"{call_label(run, row):16}", "dim"),
                        (places[stack], "place"),
                    ]
                    cursor = len(found) if (at.kind, name) == (here.kind, here.id) else cursor
                    found.append(Choice(text, partial(go, AtGraph(at.kind, name))))
            return found, cursor

        await host(self).offer("Graphs and executables", choices)

    def action_neighbour(self, step: int) -> None:
        at = self.place
        if name := next_marked(_names(self.study.run, at.kind), at.id, step):
            self.enter(self.study, AtGraph(at.kind, name))

    def action_travel(self, step: int) -> None:
        at, study = self.place, self.study

        def arrived(rows: Array) -> None:
            index = int(np.searchsorted(rows, at.row, "right")) - 1 + step
            if 0 <= index < len(rows):
                node = int(study.run.calls["node"][rows[index]]) or at.node
                self.enter(self.study, replace(at, row=int(rows[index]), node=node))
                host(self).tell(f"change {index + 1:,} of {len(rows):,}")
            else:
                host(self).tell(
                    f"{at.kind} {at.id} has no {'later' if step > 0 else 'earlier'} change"
                )

        host(self).work("changes", partial(_changes, study.run, at), arrived)

    async def action_ask_call(self) -> None:
        def answered(text: str) -> None:
            row = typed_row(self.study.trace, text) if text else END
            host(self).frame.go(replace(self.place, row=row))

        await host(self).ask(
            "Show it at", "a call number or a time of day; nothing for the end", answered
        )

    async def action_ask_node(self) -> None:
        def answered(text: str) -> None:
            spot = self.main.spot
            if spot and text:
                graph = spot.level.graph
                if not len(found := np.flatnonzero(graph.numbers == typed_number(text))):
                    raise GraphreelError(f"graph {graph.id} has no node {text}")
                host(self).frame.go(replace(self.place, node=int(graph.node_ids[found[0]])))

        await host(self).ask("Go to node", "its number", answered)

    async def action_search(self) -> None:
        def answered(text: str) -> None:
            drawing = self.main.drawing

            def arrived(slots: tuple[int, ...]) -> None:
                if drawing and self.main.drawing and self.main.drawing.tree is drawing.tree:
                    self.main.matches = slots
                    if slots:
                        self.main.action_seek(1)
                    else:
                        host(self).tell(f"no node matches '{text}'")

            self.main.matches = ()
            if drawing and text:
                host(self).work(
                    "search", partial(_matching_slots, self.study.run, drawing.tree, text), arrived
                )

        await host(self).ask(
            "Search the nodes", "part of a kernel's name, a file:line or an address", answered
        )
