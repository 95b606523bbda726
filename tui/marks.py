"""The signs for kinds of node, and for what has been found about a node."""

from typing import NamedTuple

import numpy as np

from graphreel.analysis.findings import Finding
from graphreel.model.graph import Graph
from graphreel.tui.layout.outline import GraphTree
from graphreel.tui.lines import Span
from graphreel.tui.links import END
from graphreel.tui.node_values import NodeValues
from graphreel.tui.state import ViewState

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
    style: str
    text: str
    is_minor: bool = False
    """The keys for the next and previous mark pass it by, if there are others."""
    lacks: int = 0
    """The id of a node that it should have an edge from."""

    @property
    def span(self) -> Span:
        return self.sign, self.style


Marks = dict[int, Mark]
"""By slot."""


def kind_sign(kind: str) -> Span:
    return KIND_SIGNS.get(kind, ("?", "dim"))


def finding_mark(finding: Finding) -> Mark:
    is_note = finding.severity == "note"
    return Mark(
        SEVERITY_SIGNS[finding.severity], finding.severity, "" if is_note else finding.code, is_note
    )


def _value_marks(values: NodeValues) -> dict[int, Mark]:
    """By node. Every node downstream of the first wrong one has a mark."""
    by_step = dict.fromkeys(values.downstream, Mark(DOWNSTREAM, "note", "", True))
    by_step |= dict.fromkeys(values.differing, Mark(DIVERGES, "warning", "", True))
    if values.first_wrong is not None:
        by_step[values.first_wrong] = Mark(DIVERGES, "error", "first wrong values")
    marks = {node: by_step[step] for node, step in values.steps.items() if step in by_step}
    numbers = values.stepped.run.nodes.number
    for race in reversed(values.races):
        first, second = values.node(race.first), values.node(race.second)
        marks.setdefault(first, Mark("✗", "error", f"races with {numbers[second]}"))
        marks[second] = Mark("✗", "error", f"missing edge from {numbers[first]}", lacks=first)
    return marks


def node_marks(state: ViewState, graph: Graph, row: int = END) -> Marks:
    """The nodes that findings and divergences name. `row` can pick a launch's values."""
    by_node = {
        node: Mark(DIVERGES, "warning", state.divergences[indices[0]].kind)
        for node, indices in state.divergences_by_node.items()
    }
    for step in state.comparison.way_back if state.comparison else ():
        by_node[step.trace.node or 0] = Mark(DIVERGES, "warning", "")
    for node, findings in state.findings_by_node.items():
        if node not in by_node or findings[0].severity == "error":
            by_node[node] = finding_mark(findings[0])
    node_ids = GraphTree(graph).node_ids
    if len(node_ids) and (values := state.values_at(row, int(node_ids[0]))):
        for node, mark in _value_marks(values).items():
            if not mark.is_minor or node not in by_node or by_node[node].is_minor:
                by_node[node] = mark
    slots = np.flatnonzero(np.isin(node_ids, list(by_node)))
    return {slot: by_node[node_ids[slot]] for slot in slots.tolist()}
