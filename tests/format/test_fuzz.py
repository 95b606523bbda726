import os
import re
import subprocess
import sys

from support.running import TESTS


def test_mutated_traces_are_read_or_refused():
    """In a process of its own, for the caps on memory and time."""
    command = [sys.executable, TESTS / "format" / "fuzz.py", "0", "300"]
    environment = {**os.environ, "PYTHONPATH": str(TESTS)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    read, refused, _ = map(int, re.findall(r"\d+", done.stdout))
    assert read > 50 and refused > 50
