import subprocess
import sys

from support.running import TESTS


def test_a_million_launches_take_under_ten_megabytes():
    command = [sys.executable, TESTS.parent / "benchmarks" / "all.py", "size"]
    row = subprocess.check_output(command, text=True).splitlines()[-1]
    assert row.startswith("| A million launches") and row.endswith("| met |")
