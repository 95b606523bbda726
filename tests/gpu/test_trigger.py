"""`record --trigger` on a real GPU, and `bisect` on what it kept."""

import json
import re

import pytest

from support.fake import record
from support.running import graphreel
from support.workloads import command_of, replays_bit_for_bit

pytestmark = pytest.mark.gpu


def triggered(folder, built, workload, *options):
    program, *words = workload.split()
    options = "--trigger", "nan,fault", *options
    done, trace = record(folder, *command_of(program, built), *words, options=options)
    assert not trace.header.trigger.blind_spot, done.stderr
    return done, trace


def blamed(path):
    """All the text of the first error that `bisect` finds."""
    done = graphreel("bisect", "--json", path)
    assert done.returncode == 1, done.stdout + done.stderr
    return json.dumps(json.loads(done.stdout)["findings"][0])


@pytest.mark.parametrize(
    ("workload", "kind", "launch", "named"),
    [
        ("amp_nan.py growth", "nan", 203, "# BUG"),
        ("amp_nan.py drift", "nan", None, "blocks.1"),
        ("model_cases.py nan_at_step_200", "nan", 213, "blocks.4.mlp"),
        ("jax_nan.py", "nan", 6, "launch 6"),
        ("trigger_cases.py decode", "fault", 40, "# the wild read"),
        ("trigger_cases.cu large_f32", "nan", 70, "accumulate"),
        ("trigger_cases.cu large_fault", "fault", 70, "gather"),
    ],
)
def test_bisect_names_the_node_in_the_launch_that_fired(
    tmp_path, built, workload, kind, launch, named
):
    done, trace = triggered(tmp_path, built, workload)
    launch = launch or int(re.search(r"step (\d+) loss nan", done.stdout)[1])
    trigger = trace.header.trigger
    assert (trigger.kind, trigger.launch, trigger.problem) == (kind, launch, "")
    assert len(trace.definitions.snapshots) == 1
    assert named in blamed(trace.path)


def test_the_overflows_of_a_programs_own_loss_scaler_do_not_use_it_up(tmp_path, built):
    _, trace = triggered(tmp_path, built, "trigger_cases.py healthy_decode train")
    assert (trace.header.trigger.first_harmless, trace.header.trigger.launch) == (124, 160)


@pytest.mark.parametrize("case", ["f16", "f64", "grow_negative", "table"])
def test_the_memory_that_was_kept_gives_the_same_launch_again(tmp_path, built, case):
    _, trace = triggered(tmp_path, built, f"trigger_cases.cu {case}", "--keep", "1M")
    assert trace.header.trigger.launch == 70
    replays_bit_for_bit(trace.path, case)


def test_memory_that_the_launch_allocates_is_watched(tmp_path, built):
    assert triggered(tmp_path, built, "trigger_cases.cu allocates")[1].header.trigger.launch == 70


def test_without_a_shadow_the_launch_is_still_named(tmp_path, built):
    done, trace = triggered(tmp_path, built, "trigger_cases.cu f32", "--memory-limit", "1K")
    assert "no room" in trace.header.trigger.problem and "--memory --launch 70 --" in done.stderr


@pytest.mark.parametrize(
    "workload",
    [
        "trigger_cases.cu mask",
        "trigger_cases.cu integers",
        "trigger_cases.cu passing",
    ],
)
def test_masks_integers_and_handled_overflows_do_not_fire(tmp_path, built, workload):
    done, trace = triggered(tmp_path, built, workload)
    assert "the trigger did not fire" in done.stderr and not trace.definitions.snapshots
