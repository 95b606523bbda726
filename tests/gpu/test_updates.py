"""Predictions against the driver, on seeds that the rules have never seen."""

import json
import random
import subprocess

import pytest

from graphreel.analysis.updates.explanation import explain_update, prediction_agrees
from graphreel.format.reader import read_trace
from graphreel.model.run import Run
from support.pairs import mispredicted
from support.running import graphreel
from support.workloads import command_of

pytestmark = pytest.mark.gpu


@pytest.fixture
def seed():
    return random.SystemRandom().randrange(3, 1 << 30)


def test_3000_fresh_pairs(built, seed):
    output = subprocess.check_output([*command_of("update_pairs.cu", built), str(seed), "3000"])
    pairs = [json.loads(line) for line in output.splitlines()]
    assert len(pairs) == 3000
    assert mispredicted(pairs, pairs, "cuda")[:3] == [], f"seed {seed}"


def test_fresh_updates_of_every_kind(built, seed, tmp_path):
    path = tmp_path / "mix.reel"
    done = graphreel("record", "-o", path, "--", *command_of("update_mix.cu", built), seed, 1500)
    assert done.returncode == 0, done.stderr
    run = Run(read_trace(path))
    explained = [explain_update(run, row) for row in run.executables.updates.tolist()]
    assert len(explained) > 1500
    wrong = [
        each for each in explained if not prediction_agrees(run, each.row, each.predicted["cuda"])
    ]
    told = [(each.row, each.result, *map(str, each.reasons)) for each in wrong[:5]]
    assert not wrong, f"seed {seed}: {len(wrong)} of {len(explained)}: {told}"
