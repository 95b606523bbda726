"""A system that has neither the recorder nor the modules that only Linux has."""

import subprocess
import sys

import pytest

from support.running import TRACES

ELSEWHERE = """
import platform, subprocess, sys
import graphreel.tracer.environment as environment
environment.RECORDER_LIBRARY = "absent.so"
platform.system, platform.machine = lambda: sys.argv[1], lambda: "AMD64"
sys.modules.update(dict.fromkeys(["fcntl", "resource", "cuda", "rattler"]))
from graphreel.cli import main
main(sys.argv[2:])
"""
TRACE = min(TRACES.glob("*.reel"), key=lambda path: path.stat().st_size)


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (["record", "--", "true"], 2, "this system (Windows on AMD64) cannot record"),
        (["doctor"], 0, "no   record  this system (Windows on AMD64) cannot record"),
        (["replay", TRACE], 2, "replay needs Linux"),
        (["setup"], 2, "replay needs Linux"),
        (["info", TRACE], 0, "calls"),
    ],
)
def test_a_command_works_or_names_the_system(arguments, code, text):
    command = [sys.executable, "-c", ELSEWHERE, "Windows", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == code and text in done.stdout + done.stderr, done.stderr
