import json
import os
import sys

import pytest

from graphreel.format.user_code import python_frames
from support.fake import PROGRAMS, calls_of, record

# More interpreters to try can be named, as a PATH is.
PYTHONS = [sys.executable, *filter(None, os.environ.get("GRAPHREEL_TEST_PYTHONS", "").split(":"))]
SITE = "/env/lib/python3.12/site-packages"


@pytest.mark.parametrize("python", PYTHONS)
def test_stacks_are_those_that_the_interpreter_sees(tmp_path, driver, python):
    done, trace = record(tmp_path, python, PROGRAMS / "stacks.py", driver)
    expected = json.loads(done.stdout)
    stacks = {str(call["size"]): trace.stack(call.row) for call in calls_of(trace, "allocate")}
    assert len(expected) == 800
    assert {
        size: [[f.file, f.line] for f in stack[1:]] for size, stack in stacks.items()
    } == expected
    assert {stack[0].text.partition("(")[0] for stack in stacks.values()} == {
        "driver.cuMemAlloc_v2"
    }
    assert "größe_层" in {frame.function for frame in trace.definitions.frames}


@pytest.mark.parametrize(
    ("files", "own"),
    [
        ([f"{SITE}/torch/cuda/graphs.py", f"{SITE}/vllm/runner.py", "/app/serve.py"], [2]),
        ([f"{SITE}/torch/cuda/graphs.py", f"{SITE}/vllm/runner.py", "/env/bin/vllm"], [1]),
        ([f"/data/cache/2t/c2t{'x' * 49}.py", "model.py"], [1]),
        (["/tmp/torchinductor_me/ab/c.py", "model.py", "<frozen runpy>"], [1]),
        ([f"{SITE}/torch/x.py", "/usr/lib/python3.12/threading.py"], []),
    ],
)
def test_the_users_frames_are_told_from_a_frameworks(files, own):
    frames = python_frames([(file, "function", 1) for file in files])
    assert [place for place, frame in enumerate(frames) if frame.own] == own
