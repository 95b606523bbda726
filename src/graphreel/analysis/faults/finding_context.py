"""Gives a finding the launch, the module and the op that its evidence is about."""

from dataclasses import replace

import numpy as np

from graphreel.analysis.findings import Finding
from graphreel.model.arrays import find_sorted
from graphreel.model.facts import Facts
from graphreel.model.run import Run
from graphreel.model.scopes import module_text


def _with_launch(run: Run, finding: Finding, rows: list[int]) -> Finding:
    launches = find_sorted(run.launches.row, np.array(rows, np.int32)) + 1
    if finding.launch is not None or not launches.any():
        return finding
    evidence = tuple(
        replace(line, detail=", ".join(filter(None, (f"launch {launch:,}", line.detail))))
        if launch and line.role != "led to"
        else line
        for line, launch in zip(finding.evidence, launches.tolist(), strict=True)
    )
    return replace(finding, evidence=evidence, launch=int(launches[launches > 0][0]))


def _with_scope(run: Run, finding: Finding, rows: list[int]) -> Finding:
    """The node says best what a finding is about. Without one, the call to blame does."""
    nodes = [line.node for line in finding.evidence if run.nodes.graph[line.node]]
    if finding.module or finding.op or not rows:
        return finding
    scope = run.derived(Facts).scope(run.nodes.first_param_row[nodes[0]] if nodes else rows[0])
    return replace(finding, module=module_text(scope) or None, op=scope.op or None)


def with_context(run: Run, finding: Finding) -> Finding:
    """What the check has said itself stays."""
    rows = [run.calls.row_of(line.call) or 0 for line in finding.evidence]
    return _with_scope(run, _with_launch(run, finding, rows), rows)
