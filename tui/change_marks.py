"""The marks for what an update adds, removes and changes."""

from collections.abc import Iterator

from graphreel.analysis.updates.matched_nodes import (
    nested_matchings,
)
from graphreel.analysis.updates.matching import Matching
from graphreel.report.node_changes import NodeChange, node_changes
from graphreel.tui.marks import Mark, Marks


def _change_mark(changes: list[NodeChange]) -> Mark:
    if changes[0].what == "parameter":
        return Mark("~", "note", ", ".join(each.text for each in changes), is_minor=True)
    return Mark("↕" if changes[0].what == "order" else "~", "warning", changes[0].text)


def _marks_of(matching: Matching) -> Iterator[tuple[bool, int, Mark]]:
    """Whether it is in the new graph, a position and a mark. A later mark replaces an earlier."""
    old, new = matching.old, matching.new
    for now, changes in node_changes(matching).items():
        mark = _change_mark(changes)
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


def matching_marks(matching: Matching) -> tuple[Marks, Marks]:
    """For the old graph and the new."""
    marks: tuple[Marks, Marks] = {}, {}
    for level in nested_matchings(matching):
        for is_new, position, mark in _marks_of(level):
            marks[is_new][(level.new if is_new else level.old).first_slot + position] = mark
    return marks
