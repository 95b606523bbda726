"""Makes the diagram of a graph, or of an update's difference."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from graphreel.analysis.trimming.selection import check_graph
from graphreel.analysis.updates.explanation import explain_update, node_number, verdict_text
from graphreel.analysis.updates.matching import Matching
from graphreel.analysis.updates.wording import node_location
from graphreel.errors import GraphreelError
from graphreel.model.arrays import NONE
from graphreel.model.graph import Graph
from graphreel.model.labels import location_label, node_text
from graphreel.model.main_graph import main_graph
from graphreel.model.run import Run
from graphreel.model.work_titles import work_titles
from graphreel.report.call_facts import fact_phrases
from graphreel.report.export.diagram import Arrow, Box, ChangeState, Diagram, Subgraph
from graphreel.report.measures import bytes_text, edge_text, launch_text
from graphreel.report.node_changes import NodeChange, node_changes
from graphreel.text import counted, shortened

_MOST_UNFOLDED = 40
_MOST_LINES = 4


def _shape(graph: Graph, position: int) -> str:
    describe = launch_text if graph.kind(position) == "kernel" else bytes_text
    return describe(graph.calls, int(graph.param_rows[position]))


class _Drawing:
    def __init__(self, run: Run, blamed: tuple[int, ...] = ()) -> None:
        self._keys, self._blamed, self._trace = count(), blamed, run.trace
        self._phrases = fact_phrases(run, run.nodes.first_param_row.clip(0))
        """By node id."""
        self.arrows: list[Arrow] = []

    def _group(self, graph: Graph) -> Subgraph:
        return Subgraph(f"g{next(self._keys)}", f"graph {graph.id}")

    def _box(self, graph: Graph, position: int, state: ChangeState, notes: list[str]) -> Box:
        is_blamed = state != "removed" and graph.node_ids[position] in self._blamed
        marks: list[str] = [state] if state in ("added", "removed") else []
        if is_blamed:
            marks.append("the runtime's error node")
        title = node_text(
            graph.numbers[position], work_titles(self._trace, graph.param_rows[[position]])[0]
        )
        names = self._phrases[graph.node_ids[position]]
        lines = title, names, *marks, _shape(graph, position), *shortened(notes, _MOST_LINES)
        shown = [line for line in (*lines, node_location(graph, position)) if line]
        return Box(f"n{next(self._keys)}", shown, state, bool(is_blamed))

    def _open(self, outer: Subgraph, key: str, inner: Subgraph, state: ChangeState) -> None:
        if not inner.boxes:
            inner.boxes.append(Box(f"n{next(self._keys)}", ["no nodes"], "folded"))
        outer.groups.append(inner)
        self.arrows.append(Arrow(key, inner.boxes[0].key, state, opens=True))

    def _edges(self, graph: Graph) -> Iterator[tuple[int, int, str]]:
        lists = graph.dependencies
        labels = map(edge_text, graph.edge_data.tolist())
        return zip(lists.items.tolist(), lists.owners.tolist(), labels, strict=True)

    def whole(self, graph: Graph, state: ChangeState = "same") -> Subgraph:
        group = self._group(graph)
        group.boxes += [self._box(graph, position, state, []) for position in range(len(graph))]
        keys = [box.key for box in group.boxes]
        self.arrows += [
            Arrow(keys[one], keys[two], state, text) for one, two, text in self._edges(graph)
        ]
        for position, bodies in graph.bodies.items():
            for body in bodies:
                self._open(group, keys[position], self.whole(body, state), state)
        return group

    def _shown(self, matching: Matching, notes: dict[int, list[NodeChange]]) -> list[bool]:
        """In a large graph, the nodes that changed and their neighbours.

        Changed parameters count only if the topology is the same.
        """
        new = matching.new
        if len(new) <= _MOST_UNFOLDED:
            return [True] * len(new)
        shown = np.isin(new.node_ids, self._blamed)
        shown[[*matching.added, *matching.retyped, *matching.early, *matching.reordered]] = True
        for edge in matching.edges:
            ends = [edge.source, edge.target]
            moved = [matching.new_of[end] if edge.kind == "removed" else end for end in ends]
            shown[[end for end in moved if end is not None]] = True
        if not shown.any():
            shown[[*notes]] = True
        shown[[*new.bodies]] = True
        sources, targets = new.dependencies.items, new.dependencies.owners
        near = shown[sources] | shown[targets]
        shown[sources[near]] = shown[targets[near]] = True
        return list(shown)

    def _new_boxes(self, matching: Matching, group: Subgraph) -> list[str]:
        """Returns each new node's key. Folded nodes share one."""
        new, added, keys = matching.new, set(matching.added), list[str]()
        notes = node_changes(matching, with_values=True)
        shown = [*self._shown(matching, notes), True]
        for position in range(len(new)):
            if shown[position]:
                state: ChangeState = (
                    "added" if position in added else "changed" if position in notes else "same"
                )
                texts = [each.text for each in notes.get(position, ())]
                group.boxes.append(self._box(new, position, state, texts))
            elif not position or shown[position - 1]:
                stop = shown.index(True, position)
                changed = sum(each in notes for each in range(position, stop))
                lines = [f"{counted(stop - position, 'node')} in both graphs"]
                lines += [f"{changed:,} with other parameters"] if changed else []
                group.boxes.append(Box(f"n{next(self._keys)}", lines, "folded"))
            keys.append(group.boxes[-1].key)
        return keys

    def difference(self, matching: Matching) -> Subgraph:
        old, new, group = matching.old, matching.new, self._group(matching.new)
        keys = self._new_boxes(matching, group)
        old_keys = ["" if now is None else keys[now] for now in matching.new_of]
        for was in matching.removed:
            group.boxes.append(self._box(old, was, "removed", []))
            old_keys[was] = group.boxes[-1].key
            for body in old.bodies.get(was, ()):
                self._open(group, old_keys[was], self.whole(body, "removed"), "removed")
        before = {(one, two): text for one, two, text in self._edges(old)}
        arrows, was_of = [], [NONE if was is None else was for was in matching.old_of]
        for source, target, text in self._edges(new):
            was_text = before.pop((was_of[source], was_of[target]), None)
            state: ChangeState = (
                "added" if was_text is None else "same" if was_text == text else "changed"
            )
            arrows.append(Arrow(keys[source], keys[target], state, text))
        arrows += [
            Arrow(old_keys[one], old_keys[two], "removed", text)
            for (one, two), text in before.items()
        ]
        self.arrows += [arrow for arrow in dict.fromkeys(arrows) if arrow.source != arrow.target]
        for position, bodies in new.bodies.items():
            matched = [*map(self.difference, matching.bodies.get(position, ()))]
            for inner in matched + [self.whole(body, "added") for body in bodies[len(matched) :]]:
                self._open(group, keys[position], inner, "same")
        return group


def graph_diagram(run: Run, graph_id: int | None = None) -> Diagram:
    """A graph as it last was. By default the one that was launched most."""
    if graph_id is None and not (graph_id := main_graph(run)):
        raise GraphreelError("the trace has no graph to draw")
    check_graph(run, graph_id)
    graph, drawing = run.graph(graph_id), _Drawing(run)
    counts = f"{counted(len(graph), 'node')}, {counted(len(graph.edge_data), 'edge')}"
    location = location_label(run.trace, run.graphs.created[graph_id])
    title = f"graph {graph_id}: {counts}, created at {location}"
    return Diagram([title], drawing.whole(graph), drawing.arrows)


def update_diagram(run: Run, row: int) -> Diagram:
    """An update's new graph, drawn over the one that its executable held."""
    explanation, number = explain_update(run, row), run.calls["number"][row]
    if explanation.matching is None:
        raise GraphreelError(
            f"call {number:,} updates one node, so there are no two graphs to draw",
            f"`graphreel updates --call {number}` says what it changed.",
        )
    blamed = explanation.error_node, explanation.error_from_node
    verdict = verdict_text(explanation.result, *(node_number(run, node) for node in blamed))
    graphs = f"graph {explanation.matching.old.id} → graph {explanation.matching.new.id}"
    title = f"call {number:,} at {location_label(run.trace, row)}: {graphs}, {verdict}"
    drawing = _Drawing(run, tuple(filter(None, blamed)))
    root = drawing.difference(explanation.matching)
    return Diagram(
        [title, *shortened([*map(str, explanation.reasons)], _MOST_LINES)], root, drawing.arrows
    )
