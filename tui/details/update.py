"""One update: what the driver said, why, and what each vendor would say."""

from collections.abc import Iterable, Iterator

import numpy as np

from graphreel.analysis.updates.explanation import UpdateExplanation, recorded_release, verdict_text
from graphreel.analysis.updates.history import UpdateHistory
from graphreel.analysis.updates.verdict import UpdateRemark, UpdateResult
from graphreel.format.array_types import Array
from graphreel.model.arrays import NEVER
from graphreel.model.run import Run
from graphreel.report.updates import change_text
from graphreel.text import counted
from graphreel.tui.details.fields import field_items
from graphreel.tui.details.finding import findings_items
from graphreel.tui.details.sources import cited, stack_items
from graphreel.tui.lines import line
from graphreel.tui.links import AtCall, AtGraph, node_link
from graphreel.tui.rows.document import Item, heading
from graphreel.tui.state import ViewState

_MOST_LINES = 30


def _limited(items: Iterable[Item]) -> Iterator[Item]:
    every = list(items)
    yield from every[:_MOST_LINES]
    if rest := len(every[_MOST_LINES:]):
        yield Item((f"and {rest:,} more, which `graphreel updates --all` lists", "dim"), " ")


def _remark_item(run: Run, remark: UpdateRemark, label: str, ink: str) -> Item:
    place = node_link(run, remark.nodes[0]) if remark.nodes else None
    return Item((remark.message, ink), (label, "link" if place and label.strip() else "dim"), place)


def _driver_items(run: Run, explanation: UpdateExplanation) -> Iterator[Item]:
    ink = "good" if explanation.result == UpdateResult.SUCCESS else "error"
    how = "replayed" if run.trace.header.origin else "recorded"
    unnamed = ", with no error node" * (ink == "error" and not explanation.error_node)
    text = line((explanation.result, ink), (f"{unnamed} ({how} on {recorded_release(run)})", "dim"))
    yield Item(text, ("driver", "dim"))
    for label, node in (
        ("error node", explanation.error_node),
        ("from node", explanation.error_from_node),
    ):
        if node:
            place = node_link(run, node)
            yield Item(
                (run.label("node", node), "link" if place else "text"), (label, "dim"), place
            )


def _predicted_items(run: Run, explanation: UpdateExplanation) -> Iterator[Item]:
    told = set(map(str, explanation.reasons))
    for verdict in explanation.predicted.values():
        ink = "good" if verdict.result == UpdateResult.SUCCESS else "error"
        text = verdict_text(verdict.result, verdict.error_node, verdict.error_from_node)
        yield Item(line((text, ink), (" (predicted)", "dim")), (verdict.rules, "dim"))
        remarks = (each for each in verdict.objections + verdict.hazards if str(each) not in told)
        yield from _limited(_remark_item(run, each, " ", "warning") for each in remarks)


def _change_items(run: Run, rows: Array) -> Iterator[Item]:
    history = run.derived(UpdateHistory)
    for fold in history.groups(np.isin(history.rows, rows), _MOST_LINES):
        for change in fold.changes:
            yield Item(change_text(change, fold), ("changed", "link"), AtCall(change.row))


def update_items(study: ViewState, explanation: UpdateExplanation, rows: Array) -> Iterator[Item]:
    """`rows` are the updates that one entry stands for, and the explanation is of the first."""
    run, row = study.run, explanation.row
    is_accepted = run.calls["result"][row] == 0
    yield from _limited(_remark_item(run, each, "reason", "strong") for each in explanation.reasons)
    if is_accepted:
        yield from list(_limited(_change_items(run, rows))) or [Item("nothing", ("changed", "dim"))]
    if len(rows) > 1:
        yield heading(f"The first of these {len(rows):,}")
    yield from _driver_items(run, explanation)
    yield from _predicted_items(run, explanation)
    yield cited(run, "at", row)
    yield from findings_items(run, study.findings_by_row.get(row, ()))
    yield from stack_items(run, row)


def executable_items(study: ViewState, name: int) -> Iterator[Item]:
    run, table = study.run, study.run.executables
    made, destroyed = int(table.instantiated[name]), int(table.destroyed[name])
    yield cited(run, "made", made)
    yield from field_items(run, made, ("executable",))
    first, count = run.launches.between(np.array([name]), 0, NEVER)
    if count[0]:
        yield cited(run, "launched", int(first[0]), (f"first of {count[0]:,}", "dim"))
    own = run.calls["executable"][table.updates] == name
    updates = (
        f"{counted(int(own.sum()), 'update')}, {int((own & ~table.is_accepted).sum()):,} refused"
    )
    yield Item(
        line(updates, "  ", ("as it was last", "link")),
        ("history", "dim"),
        AtGraph("executable", name),
    )
    if destroyed != NEVER:
        yield cited(run, "destroyed", destroyed)
    yield from findings_items(run, study.findings_by_row.get(made, ()))
