"""What must hold for the workloads that show names, whether recorded now or committed."""

import re

from graphreel.model.facts import Facts
from graphreel.model.labels import work_label
from support.checking import cases_in, lines_shown
from support.running import WORKLOADS

REBOUND_CASES = WORKLOADS / "rebound_cases.py"


def assert_rebound_as_marked(report):
    names = dict(re.findall(r"^def (\w+)\(\):  # (.+)$", REBOUND_CASES.read_text(), re.MULTILINE))
    faults = [case for case in cases_in(REBOUND_CASES) if case.name in names]
    problems = [finding for finding in report.findings if finding.severity != "note"]
    assert len(problems) == len(faults) >= 5, problems
    for finding, case in zip(problems, faults, strict=True):
        assert finding.code == "rebound-tensor" and finding.severity == "error"
        assert finding.message.endswith(f"the old `{names[case.name]}`")
        assert case.lines == {finding.source.line} and case.lines <= lines_shown(finding)


def assert_fused_kernels_have_modules(run):
    rows = run.nodes.first_param_row[1:].tolist()
    fused = [row for row in rows if work_label(run.trace, row).startswith("triton_")]
    scopes = list(map(run.derived(Facts).scope, fused))
    assert len(scopes) > 10 and all(scope.module and scope.op for scope in scopes)
    assert {"model.layers.0.mlp", "model.layers.1.mlp"} <= {scope.module for scope in scopes}
    assert all(scope.lines for scope in scopes)
    assert any(line.file.endswith("modeling_llama.py") for line in scopes[-1].lines)
