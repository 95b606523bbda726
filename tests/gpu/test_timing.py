"""`record --timing` with the real CUPTI."""

import pytest

from support.fake import record
from support.timed_graphs import assert_each_kernel_took_its_argument
from support.workloads import command_of

pytestmark = pytest.mark.gpu


def test_each_time_goes_to_its_node(built, tmp_path):
    done, trace = record(tmp_path, *command_of("timed_graphs.cu", built), options=["--timing"])
    assert done.stdout == "done\n"
    assert_each_kernel_took_its_argument(trace)
