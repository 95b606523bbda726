"""`compare` on every case of its table, recorded now."""

import pytest

from graphreel.errors import GraphreelError
from support.compared_cases import CASES, check_case, name_of, record_cases
from support.running import graphreel
from support.workloads import command_of

pytestmark = pytest.mark.gpu
GROUPS = {
    "reports": ("model_", "torch_", "other_", "cuda_"),
    "others_programs": ("hf_", "jax_", "probed_"),
    "later_reports": ("loop_",),
    "noise": ("noisy_",),
}
PROCESSES = 6


@pytest.mark.parametrize("group", GROUPS)
def test_each_case_gets_what_the_table_expects(built, tmp_path, group):
    rows = [row for row in CASES if row["program"].startswith(GROUPS[group])]
    record_cases(rows, tmp_path, built, PROCESSES)
    failures = []
    for row in rows:
        try:
            check_case(row, tmp_path)
        except (AssertionError, GraphreelError) as error:
            failures.append(f"{name_of(row)}: {error}")
    print(f"compare, {group}: {len(rows) - len(failures)} of {len(rows)} cases as expected")
    assert not failures, "\n\n".join(failures)


def test_the_command_runs_a_program_both_ways(built, tmp_path):
    command = *command_of("cuda_cases.cu", built), "counter_not_rezeroed"
    done = graphreel("compare", "--eager-env", "EAGER=1", "--", *command, cwd=tmp_path)
    assert done.returncode == 1 and "launch 2 is the first that differs" in done.stdout
