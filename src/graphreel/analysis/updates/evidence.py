"""What the checks on updates share: an update's launches, and its reasons as evidence."""

from collections.abc import Iterator, Sequence

import numpy as np

from graphreel.analysis.findings import Evidence, cite
from graphreel.analysis.updates.explanation import UpdateExplanation, explain_update
from graphreel.analysis.updates.history import UpdateHistory
from graphreel.analysis.updates.verdict import UpdateRemark, UpdateResult
from graphreel.format.array_types import (
    CallRows,
    Counts,
    Indices,
)
from graphreel.format.totals import is_update
from graphreel.model.arrays import NEVER, factorize, indices_by_key, take_or
from graphreel.model.run import Run
from graphreel.text import counted

_CASES_AT_ONCE = 32
_MOST_REMARKS = 4


def next_graph_rows(run: Run, rows: CallRows) -> CallRows:
    """When the executable of each call next accepts a whole graph, or NEVER."""
    versions = run.exec_versions
    return take_or(
        versions.row, versions.next_accepted(run.calls.at("executable", rows), rows), NEVER
    )


def by_case(run: Run, updates: Indices) -> list[Indices]:
    """For each case among some updates, its indices in `updates`, in the order of their first."""
    if not len(updates):
        return []
    members = indices_by_key(factorize(run.derived(UpdateHistory).case[updates])[1], 0)
    return [members[case] for case in range(len(members))]


def explained_cases(run: Run, updates: Indices) -> Iterator[tuple[Indices, UpdateExplanation]]:
    """`by_case`, with the explanation of each case's first update."""
    cases = by_case(run, updates)
    for start in range(0, len(cases), _CASES_AT_ONCE):
        history, some = run.derived(UpdateHistory), cases[start : start + _CASES_AT_ONCE]
        firsts = updates[[indices[0] for indices in some]]
        history.explain(firsts)
        yield from zip(some, map(history.explanation, firsts.tolist()), strict=True)


def refusal_causes(explanation: UpdateExplanation) -> list[UpdateRemark]:
    """Why an update was refused, without what the refusal left behind."""
    return [each for each in explanation.reasons if each.kind != "half-applied"]


def cite_remarks(run: Run, role: str, remarks: Sequence[UpdateRemark], row: int) -> list[Evidence]:
    """A line for each remark, at the node's own call if it names one, else at `row`."""
    lines = []
    for remark in remarks[:_MOST_REMARKS]:
        where = row if remark.row is None else remark.row
        frame = run.trace.source(where)
        text = remark.message.replace(f", at {frame.place}", "", 1) if frame else remark.message
        lines.append(cite(run.trace, role, where, text, remark.nodes[0] if remark.nodes else 0))
    if (rest := len(remarks) - _MOST_REMARKS) > 0:
        command = f"graphreel updates --call {run.calls.at('number', row)}"
        lines.append(cite(run.trace, role, row, f"and {rest:,} more: see {command}"))
    return lines


def cite_launches(run: Run, row: int, starts: Indices, counts: Counts) -> Evidence:
    """The launch at `row`, and how many more lie in some ranges of a list of launches."""
    order = np.argsort(starts)
    starts, stops = starts[order], np.maximum.accumulate((starts + counts)[order])
    later = int(np.sum(stops - np.maximum(starts, np.append(0, stops[:-1])))) - 1
    detail = f"and {counted(later, 'later launch')}" if later else ""
    return cite(run.trace, "launched", row, detail)


def cite_launches_after(run: Run, rows: CallRows, stops: CallRows) -> Evidence:
    """The launches of each call's executable, up to its stop. The first call must have one."""
    launches = run.launches
    starts, counts = launches.timeline.index_ranges(run.calls.at("executable", rows), rows, stops)
    return cite_launches(run, int(launches.row[launches.timeline.order[starts[0]]]), starts, counts)


def cite_predicted_crash(run: Run, row: int) -> list[Evidence]:
    """Why the runtime's rules expect it to die in a call, if that is an update and they do."""
    if not is_update(run.calls.operation(row)):
        return []
    verdict = explain_update(run, row).own
    return cite_remarks(
        run, "because", verdict.objections if verdict.result == UpdateResult.CRASH else (), row
    )
