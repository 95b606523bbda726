"""`profile` of real programs, against what PyTorch says of them."""

import re

import pytest

from support.running import WORKLOADS, graphreel, graphreel_json

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("program", "changed"),
    [
        ("private_pools.py", "shape"),
        ("compile_rerecords.py params", "address"),
    ],
)
def test_pools_and_recaptures(program, changed, tmp_path):
    name, *arguments = program.split()
    path = tmp_path / "run.reel"
    done = graphreel("record", "-o", path, "--", "python3", WORKLOADS / name, *arguments)
    printed = re.search("pools MiB (.*)", done.stdout)[1].split()
    profile = graphreel_json("profile", path)
    assert [each["peak_bytes"] >> 20 for each in profile["memory"]["pools"]] == [*map(int, printed)]
    assert profile["captures"][0]["captures"][-1]["changed"] == changed
