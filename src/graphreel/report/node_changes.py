"""How an update changes each node that is in both graphs, in a few words."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from graphreel.analysis.updates.matched_nodes import changed_attributes, same_kind_pairs
from graphreel.analysis.updates.matching import Matching
from graphreel.analysis.updates.param_diff import aspect_name, aspect_values, param_differences
from graphreel.model.run import run_of


class NodeChange(NamedTuple):
    what: Literal["kind", "order", "parameter"]
    text: str


def _parameter_changes(matching: Matching, with_values: bool) -> Iterator[tuple[int, str]]:
    old, new, (before, after) = matching.old, matching.new, same_kind_pairs(matching)
    run = run_of(new)
    assert run
    trace, names = run.trace, dict[tuple[int, int], str]()
    found = param_differences(trace, old.param_rows[before], new.param_rows[after])
    positions = after[found.pair]
    old_rows, new_rows = old.param_rows[before[found.pair]], new.param_rows[positions]
    columns = positions, found.aspect, new.calls.at("kernel", new_rows), old_rows, new_rows
    for position, aspect, kernel, *rows in zip(*(each.tolist() for each in columns), strict=True):
        if (aspect, kernel) not in names:
            names[aspect, kernel] = aspect_name(trace, aspect, rows[1])
        text = names[aspect, kernel]
        if with_values:
            text += ": " + " → ".join(aspect_values(run, aspect, *rows))
        yield position, text
    for position, name in changed_attributes(matching):
        yield position, f"{name} changed" if with_values else name


def node_changes(matching: Matching, with_values: bool = False) -> dict[int, list[NodeChange]]:
    """By position in the new graph. A node's most important change comes first."""
    old_kind, old_of = matching.old.kind, matching.old_of
    found = [
        *((at, NodeChange("kind", f"was {old_kind(old_of[at] or 0)}")) for at in matching.retyped),
        *((at, NodeChange("order", "dependencies in another order")) for at in matching.reordered),
        *((at, NodeChange("order", "created earlier")) for at in matching.early),
        *(
            (at, NodeChange("parameter", text))
            for at, text in _parameter_changes(matching, with_values)
        ),
    ]
    changes: dict[int, list[NodeChange]] = {}
    for position, change in found:
        changes.setdefault(position, []).append(change)
    return changes
