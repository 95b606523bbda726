"""Updates that HIP accepts without applying them, or refuses after applying a part."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.findings import Finding, Severity, cite, finding
from graphreel.analysis.updates.evidence import (
    cite_launches_after,
    cite_remarks,
    explained_cases,
    next_graph_rows,
)
from graphreel.analysis.updates.explanation import (
    UpdateExplanation,
    prediction_agrees,
)
from graphreel.analysis.updates.param_diff import params_differ
from graphreel.analysis.updates.predict_batch import predict_batch
from graphreel.analysis.updates.verdict import UpdateRemark, UpdateResult
from graphreel.format.array_types import (
    CallRows,
    Mask,
)
from graphreel.model.arrays import NEVER, next_rows
from graphreel.model.labels import handle_label
from graphreel.model.nodes import successful_rows
from graphreel.model.run import Run, recorded_release
from graphreel.spec.releases import Update

_ADVICE = {
    "child-kept": "use hipGraphExecChildGraphNodeSetParams, or instantiate the graph again",
    "copy-kept": "use hipGraphExecMemcpyNodeSetParams1D, or instantiate the graph again",
    "half-applied": "after a refusal, destroy the executable and instantiate the graph again",
}
_OTHER_ADVICE = "instantiate the new graph, since HIP cannot make this change"


def _corrected_in_time(run: Run, rows: CallRows, first_launches: CallRows) -> Mask:
    """Whether the program updated the child nodes by themselves before the next launch.

    Those calls do apply new parameters. Each child node that the update changed needs one.
    """
    calls, history = run.calls, run.exec_nodes
    sets = successful_rows(calls, "update_child_node")
    exec_ids = calls["executable"]
    followed = next_rows(exec_ids[sets], sets, exec_ids[rows], rows) < first_launches
    if not followed.any():
        return followed
    entries = np.flatnonzero(np.isin(history.start, rows[followed]))
    in_child = run.graphs.parent_node[run.nodes.graph[history.node[entries]]] != 0
    entries = entries[in_child]
    entries = entries[params_differ(calls, *(history.param_row[entries - back] for back in (1, 0)))]
    owners = np.searchsorted(rows, history.start[entries])
    before_launch = np.minimum(first_launches[owners], len(calls)) - 1
    held = history.entries(history.executable[entries], history.slot[entries], before_launch)
    followed[owners[~np.isin(history.start[held], sets)]] = False
    return followed


def _effects(run: Run, explanation: UpdateExplanation) -> tuple[UpdateRemark, ...]:
    verdict = explanation.own
    if prediction_agrees(run, explanation.row, verdict):
        return verdict.hazards
    # The runtime misread a node, and this time that led to no refusal and no crash.
    went_on = verdict.varies and explanation.result == UpdateResult.SUCCESS
    return verdict.objections if went_on else ()


@check("unapplied-update")
def unapplied_updates(run: Run) -> Iterator[Finding]:
    if Update.PAIRS_FROM_SINKS in run.rules.update or not len(run.executables.updates):
        return
    calls, predicted, rows = run.calls, predict_batch(run, run.rules), run.executables.updates
    results = calls["result"][rows]
    is_doubtful = predicted.has_hazards | (predicted.result != 0)
    updates = np.flatnonzero(np.where(results == 0, is_doubtful, results > 0))
    rows, refused = rows[updates], results[updates] > 0
    stops = np.where(refused, next_graph_rows(run, rows), NEVER)
    launches, counts = run.launches.between(calls.at("executable", rows), rows, stops)
    corrected = _corrected_in_time(run, rows, np.where(counts > 0, launches, NEVER))
    kept = np.flatnonzero(~refused | (counts > 0))
    # The rules of a release that was not measured are only those of the nearest one.
    severity: Severity = "error"
    basis = f"predicted from the rules of {run.rules.name}"
    if (release := recorded_release(run)) != run.rules.name:
        severity, basis = "warning", f"{basis}; this is {release}"
    for alike, explanation in explained_cases(run, updates[kept]):
        indices = kept[alike]
        accepted = explanation.result == UpdateResult.SUCCESS
        effects = _effects(run, explanation)
        kinds = {each.kind for each in effects}
        if kinds == {"child-kept"}:
            indices = indices[~corrected[indices]]
        if not kinds or not len(indices):
            continue
        launched = indices[counts[indices] > 0]
        row = int(rows[(launched if len(launched) else indices)[0]])
        executable = handle_label(run.trace, "executable", int(calls.at("executable", row)))
        evidence = [
            cite(run.trace, "accepted" if accepted else "refused", row, basis),
            *cite_remarks(run, "effect", effects, row),
        ]
        if len(launched):
            evidence.append(cite_launches_after(run, rows[launched], stops[launched]))
        if accepted:
            message = f"HIP accepted an update of {executable} without applying all of it"
        else:
            message = f"HIP refused an update of {executable} after applying a part of it"
        yield finding(
            "unapplied-update",
            message,
            evidence,
            help=_ADVICE.get(min(kinds), _OTHER_ADVICE) if len(kinds) == 1 else _OTHER_ADVICE,
            severity=severity if len(launched) else "note",
            count=len(indices),
            explains=() if accepted else calls.at("number", rows[indices]),
        )
