"""A copy node from a local variable, on the real driver."""

import pytest

from support.dead_locals import SOURCE, check_case
from support.workloads import nvcc

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("case", ["returned", "healthy_main"])
def test_a_local_variable_is_stale_once_its_function_has_returned(tmp_path, built, case):
    check_case(tmp_path, nvcc(SOURCE, built / "locals", "-g", "-lcuda"), case)
