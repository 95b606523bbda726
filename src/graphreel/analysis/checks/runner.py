"""Runs every check, and puts what they find in the order in which to read it."""

import importlib
import pkgutil
from collections.abc import Iterator
from dataclasses import replace

from graphreel.analysis import checks
from graphreel.analysis.checks.registry import CHECKS
from graphreel.analysis.faults.finding_context import with_context
from graphreel.analysis.findings import (
    SEVERITIES,
    CheckReport,
    Evidence,
    Finding,
    Unchecked,
)
from graphreel.model.run import Run

MAX_FINDINGS_OF_A_CHECK = 1000


def codes() -> list[str]:
    """Every code that a check can report."""
    for module in pkgutil.iter_modules(checks.__path__):
        importlib.import_module(f"{checks.__name__}.{module.name}")
    return sorted({code for own in CHECKS.values() for code in own})


def _rank(finding: Finding) -> tuple[int, int, str]:
    return SEVERITIES.index(finding.severity), finding.call or 0, finding.code


def _merged(findings: list[Finding]) -> list[Finding]:
    """The same mistake on the same lines is one finding."""
    merged: dict[object, Finding] = {}
    for finding in findings:
        lines = tuple((line.role, line.source or line.call) for line in finding.evidence)
        key = finding.code, finding.severity, lines or finding.message
        if first := merged.get(key):
            explains = (*first.explains, *finding.explains)
            finding = replace(first, count=first.count + finding.count, explains=explains)
        merged[key] = finding
    return list(merged.values())


def _as_consequence(finding: Finding) -> Evidence:
    line = next((each for each in finding.evidence if each.role == "reported"), finding.evidence[0])
    return replace(line, role="led to", detail=f"{finding.code}: {finding.message}", callers=())


def _folded(findings: list[Finding]) -> list[Finding]:
    """Each finding about a call that another explains becomes a line of that other."""
    causes: dict[int, int] = {}
    kept: list[Finding] = []
    # A finding that explains nothing cannot be a cause, so it is placed after those that can.
    for finding in sorted(findings, key=lambda each: (_rank(each)[0], not each.explains)):
        index = causes.get(finding.call or 0)
        if index is None or not finding.evidence or _rank(kept[index]) == _rank(finding):
            index = len(kept)
            kept.append(finding)
        elif finding.code != "call-failed" or finding.call not in kept[index].calls:
            evidence = (*kept[index].evidence, _as_consequence(finding))
            kept[index] = replace(kept[index], evidence=evidence)
        for call in finding.explains:
            causes.setdefault(call, index)
    return sorted(kept, key=_rank)


def _results(run: Run) -> Iterator[Finding | Unchecked]:
    codes()
    for check, own in sorted(CHECKS.items(), key=lambda item: not item[1]):
        count = 0
        for result in check(run):
            count += isinstance(result, Finding)
            if count > MAX_FINDINGS_OF_A_CHECK:
                run.limits.report(f"more findings of {', '.join(own)}", MAX_FINDINGS_OF_A_CHECK)
                break
            yield result


def check_run(run: Run) -> CheckReport:
    results = list(_results(run))
    findings = sorted((each for each in results if isinstance(each, Finding)), key=_rank)
    findings = [with_context(run, each) for each in _folded(_merged(findings))]
    past_limits = list(run.limits.reached)
    unchecked = [*past_limits, *(each.message for each in results if isinstance(each, Unchecked))]
    counts = len(run.calls), len(run.launches)
    return CheckReport(findings, list(dict.fromkeys(unchecked)), *counts, past_limits=past_limits)
