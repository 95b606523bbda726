"""What a replay's runtime does not support, and the updates that cannot be compared as a result."""

import numpy as np

from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.analysis.diff.call_results import verdict_text
from graphreel.analysis.diff.divergence import Divergence
from graphreel.format.array_types import CallRows, Mask
from graphreel.format.replayed import SkipRemark
from graphreel.model.arrays import NEVER, find_sorted
from graphreel.model.run import Run
from graphreel.spec.enums import RESULT


def rows_of(run: Run, remark: SkipRemark) -> CallRows:
    rows = find_sorted(run.calls["number"], remark.numbers)
    return np.asarray(rows[rows >= 0])


def _first_alterations(run: Run, altered: CallRows) -> tuple[CallRows, CallRows]:
    """For each graph and executable, the first of the rows that left it other than recorded."""
    calls, root = run.calls, run.graphs.root
    graphs, executables = np.full(len(root), NEVER), np.full(len(run.executables), NEVER)
    building = altered[calls["executable"][altered] == 0]
    for ids in calls["graph"][building], run.nodes.graph[calls["node"][building]]:
        np.minimum.at(graphs, root[ids], building)
    graphs[0] = NEVER
    for row in np.flatnonzero((calls["source_graph"] != 0) & (calls["graph"] != 0)).tolist():
        source, target = (root[calls[name][row]] for name in ("source_graph", "graph"))
        if graphs[source] < row:
            graphs[target] = min(graphs[target], graphs[source])
    made = run.executables.instantiated
    inherited = graphs[root[run.executables.graph]]
    executables = np.where(
        inherited < made, inherited, np.where(np.isin(made, altered), made, NEVER)
    )
    return graphs[root], executables


def _invalidated_by(run: Run, failures: CallRows) -> Mask:
    """A mask of the calls that found their capture invalidated after one of the failures."""
    begins = run.captures.begin
    rows = np.flatnonzero(run.calls["result"] == RESULT["STREAM_CAPTURE_INVALIDATED"])
    mask = np.zeros(len(run.calls), bool)
    mask[rows] = np.isin(np.searchsorted(begins, rows), np.searchsorted(begins, failures))
    return mask


def report_unsupported(pair: AlignedRuns) -> tuple[Mask, dict[int, Divergence]]:
    """Returns the calls that cannot be compared, and the cause of each update's divergence."""
    run, calls = pair.first, pair.first.calls
    not_comparable = np.zeros(len(calls), bool)
    reported: dict[int, Divergence] = {}
    reasons: dict[int, str] = {}
    remarks = [remark for account in pair.replay_records for remark in account.remarks]
    building = calls.where(lambda op: op.verb in ("add", "set", "run")) & (calls["node"] != 0)
    for remark in remarks:
        rows = rows_of(run, remark)
        if remark.kind in ("unsupported", "dropped"):
            # The call may have failed because of the very part that the replay left out.
            not_comparable[rows] |= calls["result"][rows] > 0
            for row in rows.tolist():
                if row not in reported or reasons[row] != remark.text:
                    reported[row] = pair.report("unsupported", row, remark.text)
                    reasons[row] = remark.text
        elif remark.kind == "skipped":
            reasons |= dict.fromkeys(rows[building[rows]].tolist(), remark.text)
            not_comparable |= _invalidated_by(run, rows[calls["result"][rows] > 0])
    causes: dict[int, Divergence] = {}
    if not reasons:
        return not_comparable, causes

    graphs, executables = _first_alterations(run, np.array(sorted(reasons)))
    updates = calls.rows("update_graph")
    firsts = np.minimum(graphs[calls["graph"][updates]], executables[calls["executable"][updates]])
    for row, first in zip(updates.tolist(), firsts.tolist(), strict=True):
        other_row = int(pair.partner[row])
        if first > row or other_row < 0 or pair.second.calls["result"][other_row] < 0:
            continue
        not_comparable[row] = True
        if first in reported and calls["result"][row] >= 0:
            one, other = pair.diff.sides
            verdicts = verdict_text(run, row), verdict_text(pair.second, other_row)
            message = f"this update is not the recorded one, since {reasons[first]}; "
            message += f"{one} {verdicts[0]}, and {other} {verdicts[1]}"
            causes[id(pair.report("unsupported", row, message, "an update"))] = reported[first]
    return not_comparable, causes
