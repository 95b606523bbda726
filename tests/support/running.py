"""Runs graphreel as users do, and finds the project's data."""

import csv
import json
import subprocess
import sys
import time
from pathlib import Path

TESTS = Path(__file__).parent.parent
TRACES = TESTS.parent / "traces"
WORKLOADS = TESTS / "workloads"
GRAPHREEL = [sys.executable, "-m", "graphreel"]


def graphreel(*arguments, **options):
    """The finished process. No input may end in a traceback from graphreel itself."""
    command = [*GRAPHREEL, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **{"timeout": 300, **options})
    assert "graphreel/cli/__init__.py" not in done.stderr, done.stderr
    return done


def graphreel_json(command, *arguments, **options):
    done = graphreel(command, "--json", *arguments, **options)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def table(name):
    """The rows of one of the measured tables in tests/tables."""
    lines = (TESTS / "tables" / name).read_text().splitlines()
    if name.endswith(".jsonl"):
        return [json.loads(line) for line in lines]
    return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


def wait_for(condition):
    """Its first true answer."""
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return found
