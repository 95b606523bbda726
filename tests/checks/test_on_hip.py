"""The checks on fresh recordings of AMD's runtime, over the soft GPU."""

from pathlib import Path

import pytest

from support.checking import assert_as_marked, cases_in, report_of
from support.hip import build_hip_program, soft_environment
from support.running import graphreel

SOURCE = Path(__file__).parent / "programs" / "hip_faults.c"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build_hip_program(
        SOURCE, tmp_path_factory.mktemp("hip") / "hip_faults", "-O0", "-pthread"
    )


@pytest.mark.parametrize("case", list(cases_in(SOURCE)), ids=lambda case: case.name)
def test_a_marked_case(program, case, tmp_path):
    trace = tmp_path / "run.reel"
    graphreel("record", "-o", trace, "--", program, case.name, env=soft_environment())
    assert_as_marked(report_of(trace), case)
