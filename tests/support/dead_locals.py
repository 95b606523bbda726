"""What `check` must say of tests/checks/programs/locals.c."""

import re

from graphreel.analysis.checks.runner import check_run
from graphreel.model.run import Run
from support.fake import line_with, record
from support.running import TESTS

SOURCE = TESTS / "checks" / "programs" / "locals.c"
CASES = re.findall(r'IS\("(\w+)"\)', SOURCE.read_text())


def check_case(folder, program, case):
    done, trace = record(folder, program, case)
    assert done.returncode == 0, done.stderr
    findings = check_run(Run(trace)).findings
    if case.startswith("healthy"):
        assert [each.message for each in findings if each.severity != "note"] == []
        return
    (found,) = (each for each in findings if each.severity == "error")
    assert found.code == "stale-pointer" and "reads a local variable" in found.message
    lines = {each.role: each.source.line for each in found.evidence}
    assert lines == {role: line_with(SOURCE, role) for role in ("captured", "launched")}
    assert "2 later launches" in found.evidence[1].detail
