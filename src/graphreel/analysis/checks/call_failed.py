"""Graph calls that failed, where the program neither tried again nor did without."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis import evidence_text
from graphreel.analysis.checks.registry import check
from graphreel.analysis.faults.call_diagnosis import CallDiagnosis, diagnose
from graphreel.analysis.faults.error_recovery import null_exec_uses, were_handled
from graphreel.analysis.faults.run_failure import DEVICE_FAULTS
from graphreel.analysis.findings import Finding, Unchecked, cite, finding
from graphreel.format.totals import has_failed, is_update
from graphreel.model.arrays import group_by, take_or
from graphreel.model.run import Run
from graphreel.spec import FAMILIES
from graphreel.spec.enums import RESULT
from graphreel.text import counted

_MOST_DIAGNOSED = 100
_GRAPH_CALLS = {*FAMILIES["Graphs and captures"], *FAMILIES["Nodes"]}
# Other checks explain these, or they only mean that the context is gone.
_ECHOES = """
    CONTEXT_IS_DESTROYED STREAM_CAPTURE_INVALIDATED STREAM_CAPTURE_UNJOINED
    STREAM_CAPTURE_WRONG_THREAD
"""
_NOT_OURS = [*DEVICE_FAULTS, *(RESULT[name] for name in _ECHOES.split())]


def _finding(run: Run, row: int, diagnosis: CallDiagnosis | None, count: int) -> Finding:
    calls = run.calls
    message = f"{evidence_text.function_name(run, row)} failed"
    message += f": {diagnosis.reason}" if diagnosis else ", and the program did not make up for it"
    evidence = [cite(run.trace, "failed", row, evidence_text.result_text(run, row))]
    evidence += diagnosis.evidence if diagnosis else []
    nulls = (
        null_exec_uses(run) if calls.operation(row).name == "instantiate" else np.zeros(0, np.int64)
    )
    return finding(
        diagnosis.code if diagnosis else "call-failed",
        message,
        evidence,
        "mend the call, and check its result: what follows runs without it",
        count=count,
        explains=calls.at("number", nulls[nulls > row][:100]),
    )


@check("call-failed", "graph-memory")
def failed_calls(run: Run) -> Iterator[Finding | Unchecked]:
    calls = run.calls
    rows = np.flatnonzero(has_failed(calls["result"]))
    rows = rows[~np.isin(calls["result"][rows], _NOT_OURS)]
    is_captured = calls.where(lambda op: op.verb == "run")[rows] & (calls.at("capture", rows) != 0)
    # A failure inside a capture that it broke is that capture's finding.
    is_captured &= take_or(run.captures.result, run.captures.of_rows(rows)) == 0
    is_refusal = calls.where(is_update)[rows] & run.executables.exist(
        calls.at("executable", rows), rows
    )
    rows = rows[(calls.where(_GRAPH_CALLS.__contains__)[rows] | is_captured) & ~is_refusal]
    if not len(rows):
        return
    handled, count = were_handled(run, rows), 0
    groups = group_by(rows, evidence_text.call_site_keys(run, rows), calls["result"][rows], handled)
    for place, group in enumerate(groups):
        row, is_handled = int(rows[group[0]]), handled[group[0]]
        diagnosis = diagnose(run, row) if place < _MOST_DIAGNOSED or not is_handled else None
        # What graph memory forbids does not vary between machines, so nothing probes for it.
        if not is_handled or (diagnosis and diagnosis.code == "graph-memory"):
            yield _finding(run, row, diagnosis, len(group))
        else:
            count += len(group)
    if count:
        what = counted(count, "failed graph call")
        yield Unchecked(f"{what} that the program seems to have handled (`calls --failed`)")
