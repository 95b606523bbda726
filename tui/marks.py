"""The signs for kinds of node, and for what has been found about a node."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphreel.analysis.findings import Finding
from graphreel.analysis.updates.changes import aspect_name, differences
from graphreel.analysis.updates.matching import Matching
from graphreel.model.graph import Graph
from graphreel.tui.layout.outline import Tree
from graphreel.tui.lines import Span
from graphreel.tui.node_values import NodeValues
from graphreel.tui.places import END
from graphreel.tui.study import Study

KIND_SIGNS: dict[str, Span] = {
    "kernel": ("●", "kernel"),
    "memcpy": ("▶", "transfer"),
    "memcpy_batch": ("▷", "transfer"),
    "memset": ("■", "transfer"),
    "host": ("⌂", "host"),
    "child": ("▣", "inner"),
    "conditional": ("◆", "inner"),
    "empty": ("○", "dim"),
    "record_event": ("▲", "event"),
    "wait_event": ("▼", "event"),
    "signal_semaphore": ("△", "event"),
    "wait_semaphore": ("▽", "event"),
    "memory_ops": ("≡", "event"),
    "alloc": ("⊕", "memory"),
    "free": ("⊖", "memory"),
}
SEVERITY_SIGNS = {"error": "✗", "warning": "!", "note": "i"}
DIVERGES, DOWNSTREAM = "≠", "↓"


class Mark(NamedTuple):
    sign: str
    ink: str
    text: str
    is_minor: bool = False
    """The keys for the next and previous mark pass it by, if there are others."""
    lacks: int = 0
    """The name of a node that it should have an edge from."""

    @property
    def span(self) -> Span:
        return self.sign, self.ink


Marks = dict[int, Mark]
"""By slot."""


def kind_sign(kind: str) -> Span:
    return KIND_SIGNS.get(kind, ("?", "dim"))


def finding_mark(finding: Finding) -> Mark:
    is_note = finding.severity == "note"
    return Mark(
        SEVERITY_SIGNS[finding.severity], finding.severity, finding.code * (not is_note), is_note
    )


def _value_marks(values: NodeValues) -> dict[int, Mark]:
    """By node. Every node downstream of the first wrong one has a mark."""
    by_step = dict.fromkeys(values.downstream, Mark(DOWNSTREAM, "note", "", True))
    by_step |= dict.fromkeys(values.differing, Mark(DIVERGES, "warning", "", True))
    if values.first_wrong is not None:
        by_step[values.first_wrong] = Mark(DIVERGES, "error", "first wrong values")
    marks = {node: by_step[step] for node, step in values.steps.items() if step in by_step}
    numbers = values.stepped.run.nodes.index
    for race in reversed(values.races):
        first, second = values.node(race.first), values.node(race.second)
        marks.setdefault(first, Mark("✗", "error", f"races with {numbers[second]}"))
        marks[second] = Mark("✗", "error", f"missing edge from {numbers[first]}", lacks=first)
    return marks


def study_marks(study: Study, graph: Graph, row: int = END) -> Marks:
    """The nodes that findings and divergences speak of. `row` can pick a launch's values."""
    by_name = {
        node: Mark(DIVERGES, "warning", study.divergences[indices[0]].kind)
        for node, indices in study.divergences_by_node.items()
    }
    for node, findings in study.findings_by_node.items():
        if node not in by_name or findings[0].severity == "error":
            by_name[node] = finding_mark(findings[0])
    names = Tree(graph).names
    if len(names) and (values := study.values_at(row, int(names[0]))):
        for node, mark in _value_marks(values).items():
            if not mark.is_minor or node not in by_name or by_name[node].is_minor:
                by_name[node] = mark
    slots = np.flatnonzero(np.isin(names, list(by_name)))
    return {slot: by_name[names[slot]] for slot in slots.tolist()}


def _changed(matching: Matching) -> dict[int, str]:
    """What differs in each new node that has a partner of its own kind."""
    old, new = matching.old, matching.new
    pairs = [(was, now) for now, was in enumerate(matching.old_of) if was is not None]
    before, after = np.array(pairs, np.int64).reshape(-1, 2).T
    same = old.kinds[before] == new.kinds[after]
    before, after = before[same], after[same]
    changed: dict[int, list[str]] = {}
    if new.run:
        found = differences(new.run.trace, old.holders[before], new.holders[after])
        rows, names = new.holders[after[found.pair]], dict[tuple[int, int, int], str]()
        columns = found.aspect, new.calls["stack"][rows], new.calls["kernel"][rows]
        keys = zip(*(each.tolist() for each in columns), strict=True)
        for position, row, key in zip(after[found.pair].tolist(), rows, keys, strict=True):
            if key not in names:
                names[key] = aspect_name(new.run.trace, key[0], row)
            changed.setdefault(position, []).append(names[key])
    for name in sorted(old.attributes.keys() | new.attributes.keys()):
        was, now = (
            graph.attributes[name][own] if name in graph.attributes else 0
            for graph, own in ((old, before), (new, after))
        )
        for position in after[np.any(was != now, axis=1)].tolist():
            changed.setdefault(position, []).append(name.lower().replace("_", " "))
    return {position: ", ".join(aspects) for position, aspects in changed.items()}


def _marks_of(matching: Matching) -> Iterator[tuple[bool, int, Mark]]:
    """Whether it is in the new graph, a position and a mark. A later mark replaces an earlier."""
    old, new = matching.old, matching.new
    notes = {now: Mark("~", "note", text, True) for now, text in _changed(matching).items()}
    notes |= dict.fromkeys(matching.early, Mark("↕", "warning", "created earlier"))
    notes |= dict.fromkeys(matching.reordered, Mark("↕", "warning", "edges in another order"))
    notes |= dict.fromkeys(matching.retyped, Mark("~", "warning", "another kind"))
    for now, mark in notes.items():
        yield True, now, mark
        yield False, matching.old_of[now] or 0, mark._replace(text="")
    signs = {"added": ("+", "good"), "removed": ("-", "error"), "data": ("~", "warning")}
    for edge in matching.edges:
        if not edge.implied:
            graph, verb = (
                old if edge.kind == "removed" else new,
                edge.kind.replace("data", "changed"),
            )
            text = f"edge from {graph.numbers[edge.source]} {verb}"
            yield graph is new, edge.target, Mark(*signs[edge.kind], text)
    yield from ((True, now, Mark(*signs["added"], "added")) for now in matching.added)
    yield from ((False, was, Mark(*signs["removed"], "removed")) for was in matching.removed)


def levels_of(matching: Matching) -> Iterator[Matching]:
    yield matching
    for bodies in matching.bodies.values():
        for body in bodies:
            yield from levels_of(body)


def matching_marks(matching: Matching) -> tuple[Marks, Marks]:
    """For the old graph and the new."""
    marks: tuple[Marks, Marks] = {}, {}
    for level in levels_of(matching):
        for is_new, position, mark in _marks_of(level):
            marks[is_new][(level.new if is_new else level.old).first + position] = mark
    return marks
