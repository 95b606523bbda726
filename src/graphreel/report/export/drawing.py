"""Makes the diagram of a graph, or of an update's difference."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from graphreel.analysis.trimming.selection import check_graph
from graphreel.analysis.updates.explanation import explain_update, node_number, verdict_text
from graphreel.analysis.updates.matched_nodes import changed_attributes, same_kind_pairs
from graphreel.analysis.updates.matching import Matching
from graphreel.analysis.updates.param_diff import aspect_name, aspect_value, param_differences
from graphreel.analysis.updates.wording import node_location, node_text
from graphreel.errors import GraphreelError
from graphreel.model.arrays import NONE, take_or
from graphreel.model.graph import Graph
from graphreel.model.labels import location_label
from graphreel.model.run import Run
from graphreel.report.export.diagram import Arrow, Box, ChangeState, Diagram, Subgraph
from graphreel.report.measures import bytes_text, edge_text, launch_text
from graphreel.text import counted

_MOST_UNFOLDED = 40
_MOST_LINES = 4


def _shape(graph: Graph, position: int) -> str:
    describe = launch_text if graph.kind(position) == "kernel" else bytes_text
    return describe(graph.calls, int(graph.param_rows[position]))


def _changes(matching: Matching) -> dict[int, list[str]]:
    """For each node whose kind, parameters or order changed, how."""
    old, new, (was, now) = matching.old, matching.new, same_kind_pairs(matching)
    assert new.run
    trace = new.run.trace
    notes = {at: [f"was {old.kind(matching.old_of[at] or 0)}"] for at in matching.retyped}
    found = param_differences(trace, old.param_rows[was], new.param_rows[now])
    for pair, aspect in zip(found.pair.tolist(), found.aspect.tolist(), strict=True):
        rows = int(old.param_rows[was[pair]]), int(new.param_rows[now[pair]])
        values = " → ".join(aspect_value(trace, aspect, row) for row in rows)
        notes.setdefault(int(now[pair]), []).append(
            f"{aspect_name(trace, aspect, rows[1])}: {values}"
        )
    for position, graph_id in changed_attributes(matching):
        notes.setdefault(position, []).append(f"{graph_id} changed")
    for position in matching.early:
        notes.setdefault(position, []).insert(0, "created earlier")
    for position in matching.reordered:
        notes.setdefault(position, []).insert(0, "dependencies in another order")
    return notes


def _few(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return lines if rest <= 1 else [*lines[:_MOST_LINES], f"and {rest:,} more"]


class _Drawing:
    def __init__(self, blamed: tuple[int, ...] = ()) -> None:
        self._keys, self._blamed = count(), blamed
        self.arrows: list[Arrow] = []

    def _group(self, graph: Graph) -> Subgraph:
        return Subgraph(f"g{next(self._keys)}", f"graph {graph.id}")

    def _box(self, graph: Graph, position: int, state: ChangeState, notes: list[str]) -> Box:
        is_blamed = state != "removed" and graph.node_ids[position] in self._blamed
        marks = ([state] if state in ("added", "removed") else []) + ["the runtime names it"] * int(
            is_blamed
        )
        lines = node_text(graph, position), *marks, _shape(graph, position), *_few(notes)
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

    def _shown(self, matching: Matching, notes: dict[int, list[str]]) -> list[bool]:
        """In a large graph, what changed and its neighbours. Parameters count only if alone."""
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
        new, notes, added, keys = matching.new, _changes(matching), set(matching.added), list[str]()
        shown = [*self._shown(matching, notes), True]
        for position in range(len(new)):
            if shown[position]:
                state: ChangeState = (
                    "added" if position in added else "changed" if position in notes else "same"
                )
                group.boxes.append(self._box(new, position, state, notes.get(position, [])))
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


def _most_launched(run: Run) -> int:
    """Or, with no launch, the first of the largest."""
    held = run.exec_versions.current(run.launches.executable, run.launches.row)
    launches = np.bincount(take_or(run.exec_versions.graph, held, 0), minlength=len(run.graphs))
    graph_ids = np.flatnonzero(run.graphs.created >= 0)
    if not len(graph_ids):
        raise GraphreelError("the trace has no graph to draw")
    return int(
        graph_ids[np.lexsort((-run.nodes.of_graph.lengths[graph_ids], -launches[graph_ids]))[0]]
    )


def graph_diagram(run: Run, graph_id: int | None = None) -> Diagram:
    """A graph as it last was. By default the one that was launched most."""
    graph_id = _most_launched(run) if graph_id is None else graph_id
    check_graph(run, graph_id)
    graph, drawing = run.graph(graph_id), _Drawing()
    counts = f"{counted(len(graph), 'node')}, {counted(len(graph.edge_data), 'edge')}"
    title = f"graph {graph_id}: {counts}, made at {location_label(run.trace, run.graphs.created[graph_id])}"
    return Diagram([title], drawing.whole(graph), drawing.arrows)


def update_diagram(run: Run, row: int) -> Diagram:
    """What an update offered, over what its executable held."""
    explanation, number = explain_update(run, row), run.calls["number"][row]
    if explanation.matching is None:
        raise GraphreelError(
            f"call {number:,} offers its executable no graph, so there is no difference to draw",
            f"`graphreel updates --call {number}` says what it changed.",
        )
    blamed = explanation.error_node, explanation.error_from_node
    verdict = verdict_text(explanation.result, *(node_number(run, node) for node in blamed))
    graphs = f"graph {explanation.matching.old.id} → graph {explanation.matching.new.id}"
    title = f"call {number:,} at {location_label(run.trace, row)}: {graphs}, {verdict}"
    drawing = _Drawing(tuple(filter(None, blamed)))
    root = drawing.difference(explanation.matching)
    return Diagram([title, *_few([*map(str, explanation.reasons)])], root, drawing.arrows)
