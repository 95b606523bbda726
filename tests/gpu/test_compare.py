"""`compare` on every case of its table, recorded now."""

import pytest

from graphreel.errors import GraphreelError
from support.compared_cases import CASES, check_case, name_of, record_cases
from support.running import graphreel
from support.workloads import command_of

pytestmark = pytest.mark.gpu
# These compile for half a minute, so they start first.
SLOW_FIRST = sorted(CASES, key=lambda row: not ("hf_" in name_of(row) or "compiled" in row["case"]))


def test_each_case_gets_what_the_table_expects(built, tmp_path):
    record_cases(SLOW_FIRST, tmp_path, built)
    failures = []
    for row in CASES:
        try:
            check_case(row, tmp_path)
        except (AssertionError, GraphreelError) as error:
            failures.append(f"{name_of(row)}: {error}")
    print(f"{len(CASES) - len(failures)} of {len(CASES)} cases as expected")
    assert not failures, "\n\n".join(failures)


def test_the_command_runs_a_program_both_ways(built, tmp_path):
    command = *command_of("cuda_cases.cu", built), "counter_not_rezeroed"
    done = graphreel("compare", "--eager-env", "EAGER=1", "--", *command, cwd=tmp_path)
    assert done.returncode == 1 and "launch 2 is the first that differs" in done.stdout
