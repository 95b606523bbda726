"""What `bisect -o` or `replay --values` found when it ran the trace's launches node by node."""

from collections.abc import Iterator

from graphreel.analysis.checks.registry import check
from graphreel.analysis.findings import Finding, Unchecked
from graphreel.format.values import has_values
from graphreel.model.run import Run


@check(
    "race", "nondeterministic", "device-fault", "hang", "crash", "stale-pointer", "uninitialized"
)
def stored_value_findings(run: Run) -> Iterator[Finding | Unchecked]:
    if not has_values(run.trace):
        return
    from graphreel.analysis.values import coverage, failure_findings, findings
    from graphreel.analysis.values.memory_findings import memory_findings
    from graphreel.analysis.values.stepped import stepped_launches

    for stepped in run.derived(stepped_launches):
        yield from findings.race_findings(stepped)
        yield from memory_findings(stepped)
        if stop := stepped.failure:
            yield failure_findings.stop_finding(stepped, stop)
        yield from map(Unchecked, coverage.unchecked_lines(stepped))
