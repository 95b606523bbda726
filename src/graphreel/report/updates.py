"""The history of updates as text, and as JSON."""

import json
from collections.abc import Iterator
from functools import cache

import numpy as np

from graphreel.analysis.updates.applied_changes import ParamChange
from graphreel.analysis.updates.explanation import (
    UpdateExplanation,
    node_number,
    rules_in_use,
    verdict_text,
)
from graphreel.analysis.updates.history import UpdateGroup, UpdateHistory
from graphreel.analysis.updates.verdict import UpdateResult, Verdict
from graphreel.format.array_types import (
    Indices,
    Mask,
)
from graphreel.model.arrays import NONE, distinct, factorize
from graphreel.model.run import Run, recorded_release
from graphreel.text import counted

MOST_CASES = 30
_MOST_LINES = 12
_BATCH = 1 << 12


def _kind(run: Run, row: int) -> str:
    operation = run.calls.operation(row)
    if operation.name == "enable_node":
        return "node enable call"
    return f"{operation.kind.replace('_', ' ')} node update" if operation.kind else "update"


def heading(run: Run, group: UpdateGroup) -> str:
    row, explanation = int(group.rows[0]), group.explanation
    code = run.calls["result"][row]
    outcome = "accepted" if code == 0 else "refused" if code > 0 else "unanswered"
    numbers = [f"{number:,}" for number in run.calls.at("number", group.rows[:4]).tolist()]
    calls = f"call {numbers[0]}" if len(numbers) == 1 else f"calls {'; '.join(numbers)}"
    if len(group.rows) > len(numbers):
        calls = f"calls {numbers[0]} to {run.calls.at('number', group.rows[-1]):,}"
    nodes = (
        node_number(run, each) for each in (explanation.error_node, explanation.error_from_node)
    )
    verdict = f": {verdict_text(explanation.result, *nodes)}" if code else ""
    frame = run.trace.source(row)
    parts = [
        f"{counted(len(group.rows), _kind(run, row))} {outcome}{verdict}",
        frame.place if frame else "",
        calls,
    ]
    return "   ".join(filter(None, parts))


def change_text(change: ParamChange, group: UpdateGroup) -> str:
    share = f", in {counted(change.updates, 'update')}" if change.updates < len(group.rows) else ""
    first = "" if change.nodes == change.updates == 1 else "first "
    return (
        change.message + share + (f" ({first}{change.old} -> {change.new})" if change.old else "")
    )


def _predictions(run: Run, explanation: UpdateExplanation) -> Iterator[str]:
    """Those for other runtimes, where they say something that the recording does not."""
    recorded = explanation.result, node_number(run, explanation.error_node)
    told = set(map(str, explanation.reasons))
    for rules in rules_in_use(run)[1:]:
        other = explanation.predicted[rules.vendor]
        hazards = other.hazards if other.result == UpdateResult.SUCCESS else ()
        remarks = [text for text in map(str, other.objections + hazards) if text not in told]
        is_cured = rules.vendor == run.vendor and explanation.own.hazards and not other.hazards
        if remarks or is_cured or (other.result, other.error_node) != recorded:
            verdict = verdict_text(other.result, other.error_node, other.error_from_node)
            applies_all = is_cured and other.result == UpdateResult.SUCCESS
            yield f"predicted for {other.rules}: {verdict}{', all applied' if applies_all else ''}"
            yield from (f"  {text}" for text in remarks)


def _cut(lines: list[str], most: int | None) -> list[str]:
    if most is None or len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"and {len(lines) - most:,} more (--all shows them)"]


def _summary(run: Run, history: UpdateHistory, chosen: Mask) -> Iterator[str]:
    count = int(chosen.sum())
    accepted, refused = (int((each & chosen).sum()) for each in (history.accepted, history.refused))
    executables = len(distinct(run.calls.at("executable", history.rows[chosen])))
    outcomes = {"accepted": accepted, "refused": refused, "unanswered": count - accepted - refused}
    parts = ", ".join(f"{number:,} {word}" for word, number in outcomes.items() if number)
    header = run.trace.header
    how = "replayed" if header.origin else "recorded"
    soft = ", soft GPU" if any(device.kind == "soft" for device in header.devices) else ""
    subject = f"{counted(count, 'update')} of {counted(executables, 'executable graph')}"
    yield f"{subject}: {parts} ({how} on {recorded_release(run)}{soft})"
    if header.stopped:
        yield f"The trace is incomplete: {header.stopped}"


def text_lines(run: Run, chosen: Mask | None = None, everything: bool = False) -> Iterator[str]:
    """Repeats are one block. `chosen` is a mask beside `run.executables.updates`."""
    history = run.derived(UpdateHistory)
    chosen = np.ones(len(history), bool) if chosen is None else chosen
    if not chosen.any():
        made = counted(int((run.executables.instantiated >= 0).sum()), "executable graph")
        yield (
            "No update matches."
            if len(history)
            else f"No updates: the program made {made}, and changed none."
        )
        return
    yield from _summary(run, history, chosen)
    groups, most = (
        history.groups(chosen, None if everything else MOST_CASES),
        None if everything else _MOST_LINES,
    )
    for group in sorted(groups, key=lambda group: bool(run.calls["result"][group.rows[0]] == 0)):
        yield ""
        yield heading(run, group)
        changes = [change_text(change, group) for change in group.changes]
        reasons = _cut(list(map(str, group.explanation.reasons)), most) + _cut(changes, most)
        if not reasons and group.explanation.result == UpdateResult.SUCCESS:
            reasons = ["nothing changed"]
        for line in [
            *reasons,
            *_cut(list(_predictions(run, group.explanation)), most),
        ]:
            yield f"  {line}"
    if rest := int(chosen.sum()) - sum(len(group.rows) for group in groups):
        yield ""
        yield f"and {counted(rest, 'more update')}: --all shows them, and --call N one of them"


def _verdict_fields(verdict: Verdict) -> dict[str, object]:
    return {
        "result": verdict.result,
        "error_node": verdict.error_node,
        "error_from_node": verdict.error_from_node,
        "rules": verdict.rules,
        "remarks": list(map(str, verdict.objections + verdict.hazards)),
    }


def _shared_fields(
    run: Run, explanation: UpdateExplanation, changes: list[ParamChange]
) -> dict[str, object]:
    frame = run.trace.source(explanation.row)
    return {
        "operation": run.calls.operation(explanation.row).name,
        "source": frame
        and {
            "file": frame.file,
            "line": frame.line,
            "module": frame.module,
            "offset": frame.offset,
        },
        "result": explanation.result,
        "error_node": node_number(run, explanation.error_node),
        "error_from_node": node_number(run, explanation.error_from_node),
        "predicted": {
            vendor: _verdict_fields(each) for vendor, each in explanation.predicted.items()
        },
        "reasons": [*map(str, explanation.reasons), *(change.message for change in changes)],
    }


def json_chunks(run: Run, chosen: Mask | None = None) -> Iterator[str]:
    """One JSON object that lists every update, in pieces, so that a million never sit in memory."""
    updates = np.arange(len(run.executables.updates)) if chosen is None else np.flatnonzero(chosen)
    rules = {vendor: each.name for vendor, each in run.predicted_rules.items()}
    head = json.dumps({"vendor": run.vendor, "release": recorded_release(run), "rules": rules})
    batches = _json_updates(run, updates) if len(updates) else iter(())
    # The first batch does the analysis, so a trace that is refused leaves no half of an object.
    yield f'{head[:-1]}, "updates": [{next(batches, "")}'
    yield from batches
    yield "\n]}\n"


def _json_updates(run: Run, updates: Indices) -> Iterator[str]:
    history, calls = run.derived(UpdateHistory), run.calls
    indices, cases = factorize(history.case[updates])
    history.explain(firsts := updates[indices])
    first, alike = factorize(history.applied.signature[updates] + cases.astype(np.uint64))
    groups = np.full(len(history), NONE)
    groups[updates[first]] = np.arange(len(first))
    changes = history.applied.changes(groups, len(first))

    @cache
    def shared(group: int) -> str:
        explanation = history.explanation(int(firsts[cases[first[group]]]))
        return json.dumps(_shared_fields(run, explanation, changes[group]))[1:]

    for start in range(0, len(updates), _BATCH):
        rows = history.rows[updates[start : start + _BATCH]]
        nodes = calls.at("node", rows)
        graphs = np.where(nodes, run.nodes.graph[nodes], calls.at("graph", rows))
        columns = (
            calls.at("number", rows),
            calls.at("executable", rows),
            graphs,
            run.nodes.number[nodes],
            alike[start : start + _BATCH],
        )
        yield ("," if start else "") + ",".join(
            f'\n{{"call": {call}, "executable": {executable or "null"}, "graph": {graph or "null"},'
            f' "node": {node if node >= 0 else "null"}, {shared(group)}'
            for call, executable, graph, node, group in zip(
                *(each.tolist() for each in columns), strict=True
            )
        )
