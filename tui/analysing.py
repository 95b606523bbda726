"""Asks the analyses for all that they can say of a trace."""

from dataclasses import replace

from graphreel.analysis.checks.runner import CheckReport, check_run
from graphreel.analysis.findings import SEVERITIES
from graphreel.analysis.values import findings
from graphreel.analysis.values.stepped import stepped_launches
from graphreel.model.run import Run


def full_report(run: Run) -> CheckReport:
    """What `check` finds, and the races and faults that `bisect` left in the trace."""
    report = check_run(run)
    found, unchecked = list(report.findings), list(report.unchecked)
    for stepped in run.derived(stepped_launches):
        found += findings.race_findings(stepped)
        unchecked += findings.unchecked_lines(stepped)
        if (stop := stepped.values.stop) and stop.stage != "rewrites":
            found.append(findings.stop_finding(stepped, stop))
    found.sort(key=lambda each: SEVERITIES.index(each.severity))
    return replace(report, findings=found, unchecked=unchecked)
