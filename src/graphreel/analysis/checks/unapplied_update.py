"""Updates that HIP accepts without applying them, or refuses after applying a part."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.findings import Finding, Severity, Unchecked, cite, finding
from graphreel.analysis.updates.evidence import (
    MAX_CASES,
    by_case,
    cite_launches_after,
    cite_remarks,
    next_graph_rows,
)
from graphreel.analysis.updates.explanation import prediction_agrees, recorded_release
from graphreel.analysis.updates.history import UpdateHistory
from graphreel.analysis.updates.predict_batch import predict_batch
from graphreel.analysis.updates.verdict import RULES_OF, UpdateResult
from graphreel.format.array_types import Array
from graphreel.model.arrays import NEVER, next_rows
from graphreel.model.nodes import successful_rows
from graphreel.model.run import Run

_ADVICE = {
    "child-kept": "use hipGraphExecChildGraphNodeSetParams, or instantiate the graph anew",
    "half-applied": "after a refusal, destroy the executable and instantiate the graph anew",
}


def _next_child_updates(run: Run, rows: Array) -> Array:
    """Those do rebuild a child's kernels, so they are the way around that fault."""
    updates, names = successful_rows(run.calls, "update_child_node"), run.calls["executable"]
    return next_rows(names[updates], updates, names[rows], rows)


@check("unapplied-update")
def unapplied_updates(run: Run) -> Iterator[Finding | Unchecked]:
    if run.vendor != "hip" or not len(run.executables.updates):
        return
    calls, predicted, rows = run.calls, predict_batch(run, "hip"), run.executables.updates
    results, names = calls["result"][rows], calls.at("executable", rows)
    suspect = np.flatnonzero(np.where(results == 0, predicted.has_hazards, results > 0))
    rows, names, refused = rows[suspect], names[suspect], results[suspect] > 0
    stops = np.where(refused, next_graph_rows(run, rows), NEVER)
    launches, counts = run.launches.between(names, rows, stops)
    kept = np.flatnonzero(~refused | (counts > 0))
    repairs = _next_child_updates(run, rows)
    release = recorded_release(run)
    for number, alike in enumerate(by_case(run, suspect[kept])):
        if number == MAX_CASES:
            yield Unchecked(f"unapplied updates past the first {MAX_CASES} kinds")
            return
        places = kept[alike]
        explanation = run.derived(UpdateHistory).explanation(int(suspect[places[0]]))
        verdict = explanation.predicted["hip"]
        kinds = {each.kind for each in verdict.hazards}
        if kinds == {"child-kept"}:
            places = places[
                (repairs[places] == NEVER)
                | ((counts[places] > 0) & (launches[places] < repairs[places]))
            ]
        if not kinds or not len(places) or not prediction_agrees(run, explanation.row, verdict):
            continue
        launched = places[counts[places] > 0]
        severity: Severity = "error" if release == RULES_OF["hip"] else "warning"
        row = int(rows[(launched if len(launched) else places)[0]])
        executable = run.label("executable", int(calls.at("executable", row)))
        basis = f"predicted from the rules of {verdict.rules}" + (
            "" if severity == "error" else f"; this is {release}"
        )
        if verdict.result == UpdateResult.SUCCESS:
            role, message = (
                "accepted",
                f"HIP accepted an update of {executable} without applying all of it",
            )
        else:
            role, message = (
                "refused",
                f"HIP refused an update of {executable} after applying a part of it",
            )
        evidence = [
            cite(run.trace, role, row, basis),
            *cite_remarks(run, "effect", verdict.hazards, row),
        ]
        if len(launched):
            evidence.append(cite_launches_after(run, rows[launched], stops[launched]))
        yield finding(
            "unapplied-update",
            message,
            evidence,
            help=_ADVICE.get(
                min(kinds), "instantiate the new graph, since HIP cannot make this change"
            ),
            severity=severity if len(launched) else "note",
            count=len(places),
            explains=calls.at("number", rows[places[:1000]]) if role == "refused" else (),
        )
