"""A diff as text, with repeats and consequences folded, and as JSON."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from graphreel.analysis.diff.divergence import Diff, Divergence
from graphreel.analysis.findings import cite
from graphreel.errors import GraphreelError
from graphreel.format.replayed import UnreadLaunch
from graphreel.format.trace import Trace
from graphreel.report.findings import location_text
from graphreel.text import counted

MAX_GROUPS_SHOWN = 40


@dataclass
class DivergenceGroup:
    """A first cause, the others like it, and what followed from them."""

    first: Divergence
    count: int = 0
    consequences: Counter[str] = field(default_factory=Counter)


def group_divergences(diff: Diff) -> list[DivergenceGroup]:
    """In call order, except that unsupported features come last."""
    groups: dict[tuple[str, str, str], DivergenceGroup] = {}
    group_of: list[DivergenceGroup] = []
    # There can be a divergence for every call, but few have a frame or topic of their own.
    known: dict[tuple[str, str, int], DivergenceGroup] = {}
    for each in diff.divergences:
        if each.cause is not None and each.cause < len(group_of):
            group_of.append(group_of[each.cause])
            group_of[-1].consequences[each.kind] += 1
            continue
        if not (group := known.get(key := (each.kind, each.topic, id(each.source)))):
            line = each.source.place if each.source and each.kind != "unsupported" else ""
            group = groups.setdefault((each.kind, each.topic, line), DivergenceGroup(each))
            known[key] = group
        group_of.append(group)
        group.count += 1
    return sorted(groups.values(), key=lambda group: group.first.kind == "unsupported")


def _tally(kinds: Counter[str]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())


def group_lines(group: DivergenceGroup, trace: Trace) -> Iterator[str]:
    """`trace` is the first of the two."""
    first = group.first
    yield f"{first.kind}: {first.message}"
    if first.call is None or (row := trace.calls.row_of(first.call)) is None:
        return
    line = f"  at {location_text(cite(trace, '', row))}, call {first.call:,}"
    if names := [each for each in (first.module, first.op) if each and each not in first.message]:
        line += f", in {', '.join(names)}"
    if group.count > 1:
        line += f"; and {group.count - 1:,} more like it"
    if group.consequences:
        line += f"; then {_tally(group.consequences)}"
    yield line


def diff_summary(diff: Diff) -> str:
    scope = [counted(diff.compared_calls, "result")]
    if diff.compared_launches:
        launches = counted(diff.compared_launches, "launch")
        scope.append(f"{counted(diff.compared_dispatches, 'dispatch')} of {launches}")
    if diff.differing_bytes is not None:
        scope.append(
            f"{counted(diff.compared_bytes, 'byte')}, of which {diff.differing_bytes:,} differ"
        )
    kinds = Counter[str](each.kind for each in diff.divergences)
    found = (
        f"{counted(kinds.total(), 'divergence')} ({_tally(kinds)})" if kinds else "no divergence"
    )
    return f"{found}; compared {', '.join(scope)}"


def diff_lines(diff: Diff, trace: Trace) -> Iterator[str]:
    if diff.unrelated:
        yield diff.divergences[0].message
        return
    groups = group_divergences(diff)
    for group in groups[:MAX_GROUPS_SHOWN]:
        yield from group_lines(group, trace)
    if rest := groups[MAX_GROUPS_SHOWN:]:
        yield f"and {counted(len(rest), 'more cause')}, which --json lists"
    yield from (f"note: {note}" for note in diff.notes)
    yield diff_summary(diff)


def diff_json(diff: Diff) -> dict[str, Any]:
    names = "divergences", "compared_bytes", "differing_bytes", "notes", "unrelated"
    counts = "compared_calls", "compared_launches", "compared_dispatches"
    not_compared = [{"call": each.call, "reason": each.caveat} for each in diff.not_compared]
    return {name: getattr(diff, name) for name in (*names, *counts)} | {
        "not_compared": not_compared
    }


def refuse_to_pass_unchecked(diff: Diff) -> None:
    """Without this, "no divergence" would read as if every launch had been compared."""
    if diff.divergences or not diff.not_compared:
        return
    first = diff.not_compared[0]
    launches = counted(sum(type(each) is type(first) for each in diff.not_compared), "launch")
    if isinstance(first, UnreadLaunch):
        raise GraphreelError(
            f"the dispatches of {launches} were not read back (first: call {first.call:,})",
            f"The reason: {first.caveat}.",
        )
    raise GraphreelError(
        f"the memory of {launches} was not compared (first: call {first.call:,})",
        "`replay --no-memory` checks the calls alone.",
    )
