"""What a reduction has to keep."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphreel.analysis.checks.runner import check_run
from graphreel.analysis.findings import Finding
from graphreel.analysis.trimming.selection import numbers_text, select_finding
from graphreel.analysis.trimming.trim import is_same_finding
from graphreel.analysis.updates.explanation import explain_update, recorded_result
from graphreel.errors import GraphreelError
from graphreel.model.arrays import factorize, hash_rows
from graphreel.model.labels import location_label, work_label
from graphreel.model.run import Run

ANY_REFUSAL = "refused"


@dataclass(frozen=True)
class ReduceTarget:
    description: str
    calls: tuple[int, ...]
    """The numbers of the calls that must stay."""
    holds: Callable[[Run], bool]
    judged_by: str
    finding: Finding | None = None

    def description_in(self, smaller: Run) -> str:
        """A finding's counts and times shrink with the trace."""
        if not self.finding:
            return self.description
        found = check_run(smaller).findings
        return next(each.headline for each in found if is_same_finding(self.finding, each))


def finding_target(run: Run, wanted: str, call: int | None = None) -> ReduceTarget:
    """A smaller trace must not have mistakes that the program did not make."""
    findings = run.derived(check_run).findings
    finding, codes = select_finding(findings, wanted, call), {each.code for each in findings}

    def holds(smaller: Run) -> bool:
        found = check_run(smaller).findings
        is_faithful = all(each.code in codes for each in found if each.severity == "error")
        return is_faithful and any(is_same_finding(finding, each) for each in found)

    return ReduceTarget(finding.headline, tuple(sorted(finding.calls)), holds, "`check`", finding)


def _reasons(run: Run, row: int) -> list[tuple[str, str, str]]:
    """Each reason's kind, and the work and the line that it is about."""
    return [
        (reason.kind, work_label(run.trace, reason.row), location_label(run.trace, reason.row))
        if reason.row is not None
        else (reason.kind, "", "")
        for reason in explain_update(run, row).reasons
    ]


def find_refusal(run: Run, verdict: str = ANY_REFUSAL, call: int | None = None) -> int:
    """The row of the first update that the runtime refused in this way."""
    calls, rows = run.calls, run.executables.updates
    rows = rows[calls["result"][rows] > 0]
    first, which = factorize(hash_rows(calls["result"][rows], calls["update_result"][rows]))
    results = np.array([recorded_result(run, row) for row in rows[first].tolist()], str)[which]
    wanted = verdict.strip().upper().replace("-", "_")
    fits = (results == wanted) | (wanted == ANY_REFUSAL.upper())
    if len(found := rows[fits & (call is None or calls["number"][rows] == call)]):
        return int(found[0])
    known = [
        f"{result} at call {numbers_text(calls['number'][rows[results == result]])}"
        for result in dict.fromkeys(results.tolist())
    ]
    how = "" if wanted == ANY_REFUSAL.upper() else f" with {wanted}"
    raise GraphreelError(
        f"no update was refused{how}" + ("" if call is None else f" at call {call:,}"),
        "\n".join(["The trace's refusals:", *known]) if known else "The trace has no refusals.",
    )


def verdict_target(run: Run, row: int) -> ReduceTarget:
    """The refusal must stay for one of its own reasons, and not because a reduction made one."""
    number, result = run.calls.value("number", row), recorded_result(run, row)
    predicted = explain_update(run, row).own
    if predicted.result != result:
        raise GraphreelError(
            f"call {number:,} gave {result}, and the rules of {predicted.rules} predict "
            f"{predicted.result}, so only a runtime can judge a smaller trace",
            f"Pass --on {run.vendor} to test each step in a replay.",
        )
    reasons = set(_reasons(run, row))

    def holds(smaller: Run) -> bool:
        own = smaller.calls.row_of(number)
        return own is not None and set(_reasons(smaller, own)) <= reasons

    description = f"{result} at call {number:,}"
    return ReduceTarget(description, (number,), holds, f"the rules of {predicted.rules}")


def default_target(run: Run, call: int | None = None) -> ReduceTarget:
    """The first error, else the first refused update, else the first warning or note."""
    findings = [each for each in run.derived(check_run).findings if call in (None, *each.calls)]
    rows = run.executables.updates
    rows = rows[
        (run.calls["result"][rows] > 0) & (call is None or run.calls["number"][rows] == call)
    ]
    if len(rows) and not any(each.severity == "error" for each in findings):
        return verdict_target(run, int(rows[0]))
    if findings:
        return finding_target(run, findings[0].code, call)
    raise GraphreelError(
        "the trace has no finding and no refused update"
        + ("" if call is None else f" at call {call:,}"),
        "To keep what a replay shows, pass --on cuda or --on hip.",
    )
