"""Profiles of programs that were recorded on a real GPU."""

from collections import Counter

import pytest

import graphreel
from graphreel.report.profile.sections import profile_sections
from support.replaying import sample

MIB = 1 << 20
# What each program printed from torch.cuda.memory_snapshot(), in MiB.
POOLS = {
    "private_pools": [224, 114, 34, 24],
    "shared_pool": [228],
    "expandable_pools": [302, 162, 44, 24],
    "rerecords_shapes": [86],
    "rerecords_params": [104],
    "rerecords_breaks": [104],
    "rerecords_skip": [],
}


def profile(name):
    return graphreel.profile(sample(name))


def changes(line):
    return Counter(each.changed for each in line.captures if each.changed not in ("first", "empty"))


@pytest.mark.parametrize("name", POOLS)
def test_pools_have_the_sizes_that_pytorch_gives(name):
    assert [each.peak_bytes / MIB for each in profile(name).memory.pools] == POOLS[name]


def test_the_predicted_saving_is_what_a_shared_pool_saves():
    private, shared = profile("private_pools").memory, profile("shared_pool").memory
    saved = private.peak_bytes - shared.peak_bytes
    assert private.sharing_saves_bytes == pytest.approx(saved, rel=0.05)
    assert shared.sharing_saves_bytes == 0
    assert private.pools[0].holders[0].module == "conv1"


def test_new_shapes_are_captured_again():
    (line,) = profile("rerecords_shapes").captures
    assert changes(line) == {"shape": 23}
    assert "f32[1472, 512] → f32[1536, 512] in up" in line.captures[-1].detail


def test_a_moved_parameter_is_named_with_the_line_that_moved_it():
    (line,) = profile("rerecords_params").captures
    assert changes(line) == {"address": 23}
    last = line.captures[-1]
    assert last.detail.startswith("up.weight") and last.detail.endswith("compile_rerecords.py:37")
    assert "data pointer changed" in last.reason


def test_a_skipped_graph_has_the_reason_of_torch_compile():
    result = profile("rerecords_skip")
    assert (
        "mutated inputs" in result.skipped[0].reason
        and "compile_rerecords.py" in result.skipped[0].reason
    )
    assert (result.step.launches, result.step.outside_share) == (0, 1)


def test_a_graph_break_leaves_work_outside():
    step = profile("rerecords_breaks").step
    assert (step.total, step.nodes, step.outside_share) == (120, 4, 0.75)
    assert 27 in {each.source.line for each in step.outside if each.kind == "wait"}


def test_a_step_of_several_pieces():
    step = profile("inference_server").step
    assert (step.total, step.launches) == (20, 5)
    assert [each.outside for each in step.gaps] == [{"kernel": 2}] * 4


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("private_pools", "Memory"),
        ("rerecords_shapes", "Recapture"),
        ("rerecords_params", "Recapture"),
        ("rerecords_breaks", "Coverage"),
        ("decode-update", "Recapture"),
    ],
)
def test_the_largest_cost_comes_first(name, title):
    assert profile_sections(graphreel.open(sample(name)).run)[0].title == title


def test_a_slower_layer_of_the_7b_model_comes_first():
    change = graphreel.profile_change(sample("llama_7b_timed"), sample("llama_7b_slow"))
    assert change.modules[0].module == "model.layers.17.mlp"
    assert all(each.module.startswith("model.layers.17.mlp") for each in change.modules)
    slower = [each.kernel for each in change.kernels if each.change_ns > 0]
    assert slower == ["gemv2T_kernel_val", "gemvx::kernel"] and len(change.kernels) == 5


def test_allocation_nodes_that_are_never_freed_add_up():
    assert profile("graph_allocation_leaks").memory.end_bytes == 16 * 64 * MIB
