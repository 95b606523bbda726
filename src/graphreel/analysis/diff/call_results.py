"""Calls that gave different results in the two runs, or that only one run survived."""

import signal
from functools import cache

import numpy as np

from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.analysis.evidence_text import function_name
from graphreel.format.array_types import Array, CallRows, Indices, Mask, NodeIds
from graphreel.format.calls import IN_FLIGHT
from graphreel.model.labels import handle_label, node_label
from graphreel.model.run import Run
from graphreel.spec.enums import RESULT, UPDATE_RESULT

_FATAL_SIGNALS = {
    each.value: each.name
    for each in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
}


def _without_timing(results: Array) -> Array:
    """Whether a query finds the work done is a matter of timing."""
    return np.where(results == RESULT["NOT_READY"], 0, results)


def verdict_name(run: Run, row: int) -> str:
    result, verdict = (run.calls.value(name, row) for name in ("result", "update_result"))
    return UPDATE_RESULT.name_of(verdict) if result and verdict else RESULT.name_of(result)


def verdict_text(run: Run, row: int) -> str:
    """`accepted it`, or `refused it (TOPOLOGY_CHANGED at node 2 (add))`."""
    if not run.calls["result"][row]:
        return "accepted it"
    node, before = (run.calls.value(name, row) for name in ("error_node", "error_from_node"))
    where = f" at {node_label(run, node)}" if node else ""
    where += f" from {node_label(run, before)}" if before else ""
    return f"refused it with {verdict_name(run, row)}{where}"


def _node_keys(run: Run, nodes: NodeIds, same_ids: bool) -> NodeIds:
    """Keys that can be compared between runs. All nodes that a runtime made itself get one key."""
    known = nodes if same_ids else 1 + run.nodes.number[nodes]
    return np.where(run.nodes.graph[nodes] != 0, known, np.where(nodes != 0, -1, 0))


def _reports_from_node(run: Run, rows: CallRows) -> Mask:
    """Whether each update reports `errorFromNode`. Only CUDA's newer function has it."""
    symbols = run.trace.definitions.symbols
    return np.array([each == "cuGraphExecUpdate_v2" for each in symbols])[run.calls["symbol"][rows]]


def _compare_verdicts(pair: AlignedRuns, indices: Indices) -> None:
    first, second, (one, other) = pair.first, pair.second, pair.diff.sides
    rows, other_rows = pair.rows[indices], pair.other_rows[indices]

    def differs(name: str) -> Mask:
        left, right = first.calls[name][rows], second.calls[name][other_rows]
        if name.endswith("node"):
            left, right = (
                _node_keys(run, nodes, pair.same_ids)
                for run, nodes in ((first, left), (second, right))
            )
        return np.asarray(left != right)

    refused = first.calls["result"][rows] != 0
    both_report_it = _reports_from_node(first, rows) & _reports_from_node(second, other_rows)
    details = differs("update_result") | differs("error_node")
    details |= differs("error_from_node") & both_report_it
    for index in np.flatnonzero(differs("result") | refused & details).tolist():
        row, other_row = int(rows[index]), int(other_rows[index])
        executable, graph = (
            handle_label(first.trace, kind, first.calls.value(kind, row))
            for kind in ("executable", "graph")
        )
        message = (
            f"update of {executable} to {graph}: {one} {verdict_text(first, row)}, "
            f"and {other} {verdict_text(second, other_row)}"
        )
        names = verdict_name(first, row), verdict_name(second, other_row)
        topic = f"{names[0]} on {one}, {names[1]} on {other}"
        if names[0] == names[1]:
            topic = f"{names[0]} on both, at another node"
        blamed = second.calls.value("error_node", other_row) if pair.same_ids else 0
        blamed = first.calls.value("error_node", row) or blamed
        pair.report("verdict", row, message, topic, blamed if blamed < len(first.nodes) else 0)


def compare_results(pair: AlignedRuns, not_comparable: Mask) -> None:
    """`excused` marks the rows of the first run whose results say nothing."""
    first, (one, other) = pair.first, pair.diff.sides
    left, right = map(_without_timing, pair.columns("result"))
    returned = (left >= 0) & (right >= 0)
    pair.diff.compared_calls = int(np.count_nonzero(returned))
    returned &= ~not_comparable[pair.rows]
    updates = first.calls.mask("update_graph")[pair.rows]
    if len(indices := np.flatnonzero(returned & updates)):
        _compare_verdicts(pair, indices)
    indices = np.flatnonzero(returned & ~updates & (left != right))
    rows, name = pair.rows[indices], cache(RESULT.name_of)
    messages = [
        f"{function_name(first, row)}: {one} gave {name(own)}, and {other} gave {name(others)}"
        for row, own, others in np.stack([rows, left[indices], right[indices]], 1).tolist()
    ]
    pair.report_each("result", rows, messages, messages)


def _fatal_calls(pair: AlignedRuns, side: int) -> dict[int, tuple[str, str]]:
    """The calls that one side did not survive, by the first run's row, with a kind and a detail."""
    run = (pair.first, pair.second)[side]
    rows = (pair.rows, pair.other_rows)[side]
    indices = np.flatnonzero(run.calls["result"][rows] == IN_FLIGHT)
    faults = {each.call: (each.kind, each.detail) for each in pair.replay_records[side].faults}
    ending = run.trace.header.ending
    if len(indices) == 1 and ending.how == "signal" and ending.code in _FATAL_SIGNALS:
        faults[run.calls.value("number", rows[indices[0]])] = "crash", _FATAL_SIGNALS[ending.code]
    numbers = zip(
        pair.rows[indices].tolist(), run.calls["number"][rows[indices]].tolist(), strict=True
    )
    return {row: faults[number] for row, number in numbers if number in faults}


def compare_crashes(pair: AlignedRuns) -> None:
    fatal, sides = [_fatal_calls(pair, side) for side in (0, 1)], pair.diff.sides
    both_alike = len({bool(run.trace.header.origin) for run in (pair.first, pair.second)}) == 1
    for row in sorted({*fatal[0], *fatal[1]}):
        side = int(row in fatal[1])
        (kind, detail), both = fatal[side][row], row in fatal[0] and row in fatal[1]
        other_run, other_row = (pair.first, row) if side else (pair.second, pair.partner[row])
        if (both and both_alike) or other_run.calls["result"][other_row] < IN_FLIGHT:
            continue
        run, own_row = (pair.second, pair.partner[row]) if side else (pair.first, row)
        verb = "crashed" if kind == "crash" else "hung"
        message = f"{sides[side]} {verb} in {function_name(run, own_row)} ({detail})"
        if both:
            message += f", as {sides[0]} did"
        elif run.calls.operation(own_row).name == "update_graph":
            message += f", where {sides[1 - side]} {verdict_text(other_run, other_row)}"
        else:
            message += f", and {sides[1 - side]} did not"
        pair.report("crash" if kind == "crash" else "hang", row, message)
