"""One update: what the driver said, why, and what each vendor would say."""

from collections.abc import Iterable, Iterator

import numpy as np

from graphreel.analysis.updates.explanation import UpdateExplanation, verdict_text
from graphreel.analysis.updates.history import UpdateHistory
from graphreel.analysis.updates.verdict import UpdateRemark, UpdateResult
from graphreel.format.array_types import CallRows
from graphreel.model.arrays import NEVER
from graphreel.model.labels import node_label
from graphreel.model.run import Run, recorded_release
from graphreel.report.updates import change_text
from graphreel.text import counted
from graphreel.tui.details.fields import field_items
from graphreel.tui.details.finding import findings_items
from graphreel.tui.details.sources import call_item, stack_items
from graphreel.tui.lines import line
from graphreel.tui.links import AtCall, AtGraph, node_link
from graphreel.tui.rows.document import Item, and_more, heading
from graphreel.tui.state import ViewState

_MOST_LINES = 30


def _limited(items: Iterable[Item]) -> Iterator[Item]:
    every = list(items)
    yield from every[:_MOST_LINES]
    yield from and_more(len(every) - _MOST_LINES, "that `graphreel updates --all` lists")


def _remark_item(run: Run, remark: UpdateRemark, label: str, style: str) -> Item:
    link = node_link(run, remark.nodes[0]) if remark.nodes else None
    return Item((remark.message, style), (label, "link" if link and label.strip() else "dim"), link)


def _driver_items(run: Run, explanation: UpdateExplanation) -> Iterator[Item]:
    style = "good" if explanation.result == UpdateResult.SUCCESS else "error"
    how = "replayed" if run.trace.header.origin else "recorded"
    unnamed = ", with no error node" if style == "error" and not explanation.error_node else ""
    text = line(
        (explanation.result, style), (f"{unnamed} ({how} on {recorded_release(run)})", "dim")
    )
    yield Item(text, ("driver", "dim"))
    for label, node in (
        ("error node", explanation.error_node),
        ("from node", explanation.error_from_node),
    ):
        if node:
            link = node_link(run, node)
            yield Item((node_label(run, node), "link" if link else "text"), (label, "dim"), link)


def _predicted_items(run: Run, explanation: UpdateExplanation) -> Iterator[Item]:
    reasons = set(map(str, explanation.reasons))
    for verdict in explanation.predicted.values():
        style = "good" if verdict.result == UpdateResult.SUCCESS else "error"
        text = verdict_text(verdict.result, verdict.error_node, verdict.error_from_node)
        yield Item(line((text, style), (" (predicted)", "dim")), (verdict.rules, "dim"))
        remarks = (
            each for each in verdict.objections + verdict.hazards if str(each) not in reasons
        )
        yield from _limited(_remark_item(run, each, " ", "warning") for each in remarks)


def _change_items(run: Run, rows: CallRows) -> Iterator[Item]:
    history = run.derived(UpdateHistory)
    groups = history.groups(np.isin(history.rows, rows), _MOST_LINES)
    for group in groups:
        for change in group.changes:
            yield Item(change_text(change, group), ("changed", "link"), AtCall(change.row))
    unexplained = len(rows) - sum(len(group.rows) for group in groups)
    yield from and_more(unexplained, "updates, which `graphreel updates --all` explains")


def update_items(
    state: ViewState, explanation: UpdateExplanation, rows: CallRows
) -> Iterator[Item]:
    """`rows` are the updates that one entry stands for, and the explanation is of the first."""
    run, row = state.run, explanation.row
    is_accepted = run.calls["result"][row] == 0
    yield from _limited(_remark_item(run, each, "reason", "strong") for each in explanation.reasons)
    if is_accepted:
        yield from list(_limited(_change_items(run, rows))) or [Item("nothing", ("changed", "dim"))]
    if len(rows) > 1:
        yield heading(f"The first of these {len(rows):,}")
    yield from _driver_items(run, explanation)
    yield from _predicted_items(run, explanation)
    yield call_item(run, "at", row)
    yield from findings_items(run, state.findings_by_row.get(row, ()))
    yield from stack_items(run, row)


def executable_items(state: ViewState, exec_id: int) -> Iterator[Item]:
    run, table = state.run, state.run.executables
    made, destroyed = int(table.instantiated[exec_id]), int(table.destroyed[exec_id])
    yield call_item(run, "instantiated", made)
    yield from field_items(run, made, ("executable",))
    first, count = run.launches.between(np.array([exec_id]), 0, NEVER)
    if count[0]:
        yield call_item(run, "launched", int(first[0]), (f"first of {count[0]:,}", "dim"))
    own = run.calls["executable"][table.updates] == exec_id
    updates = (
        f"{counted(int(own.sum()), 'update')}, {int((own & ~table.is_accepted).sum()):,} refused"
    )
    yield Item(
        line(updates, "  ", ("as it was last", "link")),
        ("history", "dim"),
        AtGraph("executable", exec_id),
    )
    if destroyed != NEVER:
        yield call_item(run, "destroyed", destroyed)
    yield from findings_items(run, state.findings_by_row.get(made, ()))
