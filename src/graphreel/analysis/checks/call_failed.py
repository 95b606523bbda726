"""Graph calls that failed, where the program did not retry or fall back."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import call_site_keys, function_name, result_text
from graphreel.analysis.faults.call_diagnosis import CallDiagnosis, diagnose
from graphreel.analysis.faults.error_recovery import null_exec_uses, were_handled
from graphreel.analysis.findings import Finding, Unchecked, cite, finding
from graphreel.format.totals import has_failed
from graphreel.model.arrays import group_by, take_or
from graphreel.model.run import Run
from graphreel.spec import GRAPH_API
from graphreel.spec.effects import Effect
from graphreel.spec.enums import DEVICE_FAULTS, RESULT
from graphreel.text import counted

_ADVICE = "fix this call and check its return code; the program continued as if it had succeeded"
# Other checks explain these, or they only mean that the context is gone.
_FOLLOW_UPS = """
    CONTEXT_IS_DESTROYED STREAM_CAPTURE_INVALIDATED STREAM_CAPTURE_UNJOINED
    STREAM_CAPTURE_WRONG_THREAD
"""
_EXPLAINED_ELSEWHERE = [*DEVICE_FAULTS, *(RESULT[name] for name in _FOLLOW_UPS.split())]


def _finding(run: Run, row: int, diagnosis: CallDiagnosis | None, count: int) -> Finding:
    calls, message = run.calls, f"{function_name(run, row)} failed"
    if diagnosis:
        message += f": {diagnosis.reason}"
    else:
        message += ", and the program did not retry or fall back"
        diagnosis = CallDiagnosis("")
    evidence = [*diagnosis.evidence]
    failed = cite(run.trace, "failed", row, result_text(run, row))
    evidence.insert(len(evidence) if diagnosis.is_cause else 0, failed)
    instantiates = calls.operation(row).name == "instantiate"
    uses = run.derived(null_exec_uses) if instantiates else np.zeros(0, np.int64)
    return finding(
        diagnosis.code,
        message,
        evidence,
        diagnosis.advice or _ADVICE,
        count=count,
        explains=calls.at("number", uses[uses > row]),
    )


@check("call-failed", "graph-memory")
def failed_calls(run: Run) -> Iterator[Finding | Unchecked]:
    calls = run.calls
    rows = np.flatnonzero(has_failed(calls["result"]))
    rows = rows[~np.isin(calls["result"][rows], _EXPLAINED_ELSEWHERE)]
    is_captured = calls.where(lambda op: op.verb == "run")[rows] & (calls.at("capture", rows) != 0)
    # A failure inside a capture that it broke is that capture's finding.
    is_captured &= take_or(run.captures.result, run.captures.of_rows(rows)) == 0
    is_refusal = calls.mask(Effect.UPDATES_EXECUTABLE)[rows] & run.executables.exist(
        calls.at("executable", rows), rows
    )
    rows = rows[(calls.where(GRAPH_API.__contains__)[rows] | is_captured) & ~is_refusal]
    if not len(rows):
        return
    handled, count = were_handled(run, rows), 0
    groups = group_by(rows, call_site_keys(run, rows), calls["result"][rows], handled)
    for group in groups:
        row, is_handled = int(rows[group[0]]), handled[group[0]]
        diagnosis = diagnose(run, row)
        # What graph memory forbids does not vary between machines, so nothing probes for it.
        if not is_handled or (diagnosis and diagnosis.code == "graph-memory"):
            yield _finding(run, row, diagnosis, len(group))
        else:
            count += len(group)
    if count:
        what = counted(count, "failed graph call")
        yield Unchecked(f"{what} that the program seems to have handled (`calls --failed`)")
