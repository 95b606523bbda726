"""The marks for what an update adds, removes and changes."""

from collections.abc import Iterator

from graphreel.analysis.updates.matched_nodes import (
    changed_attributes,
    nested_matchings,
    same_kind_pairs,
)
from graphreel.analysis.updates.matching import Matching
from graphreel.analysis.updates.param_diff import aspect_name, param_differences
from graphreel.tui.marks import Mark, Marks


def _changed(matching: Matching) -> dict[int, str]:
    """What differs in each new node that has a partner of its own kind."""
    old, new, (before, after) = matching.old, matching.new, same_kind_pairs(matching)
    changed: dict[int, list[str]] = {}
    if new.run:
        found = param_differences(new.run.trace, old.param_rows[before], new.param_rows[after])
        rows, names = new.param_rows[after[found.pair]], dict[tuple[int, int, int], str]()
        columns = found.aspect, new.calls["stack"][rows], new.calls["kernel"][rows]
        keys = zip(*(each.tolist() for each in columns), strict=True)
        for position, row, key in zip(after[found.pair].tolist(), rows, keys, strict=True):
            if key not in names:
                names[key] = aspect_name(new.run.trace, key[0], row)
            changed.setdefault(position, []).append(names[key])
    for position, name in changed_attributes(matching):
        changed.setdefault(position, []).append(name)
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


def matching_marks(matching: Matching) -> tuple[Marks, Marks]:
    """For the old graph and the new."""
    marks: tuple[Marks, Marks] = {}, {}
    for level in nested_matchings(matching):
        for is_new, position, mark in _marks_of(level):
            marks[is_new][(level.new if is_new else level.old).first_slot + position] = mark
    return marks
