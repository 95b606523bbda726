"""What `bisect` finds in memory on a real GPU, and the values that it keeps."""

import numpy as np
import pytest

import graphreel
from support.fake import record
from support.running import graphreel_json
from support.workloads import command_of

pytestmark = pytest.mark.gpu


def bisected(folder, built, workload, *options, recording=("--memory",)):
    program, *words = workload.split()
    _, trace = record(folder, *command_of(program, built), *words, options=list(recording))
    return graphreel_json("bisect", trace.path, *options)


@pytest.mark.parametrize(
    ("workload", "code", "message"),
    [
        ("torch_cases.py pool_garbage_in_padding", "uninitialized", "rows 6 and 7"),
        ("unwritten_cases.py sum_into_empty", "uninitialized", "all of"),
        ("unwritten_cases.py padding_times_zero", "uninitialized", "rows 6 and 7"),
        ("other_cases.py triton_pointer_table_stale", "stale-pointer", "entry 1"),
        ("unwritten_cases.py write_through_stale_entry", "stale-pointer", "entry 1"),
        ("stored_pointers.cu global", "stale-pointer", "entry 1"),
        ("stored_pointers.cu linked", "stale-pointer", "entry 1"),
        ("stored_pointers.cu tma", "stale-pointer", "entry 0"),
    ],
)
def test_a_fault_in_memory_is_found_at_its_line(tmp_path, built, workload, code, message):
    (finding,) = bisected(tmp_path, built, workload)["findings"]
    assert (finding["severity"], finding["code"]) == ("error", code)
    assert message in finding["message"]
    assert finding["source"]["text"].endswith(("CAUSE", "# padded", "# freed"))


@pytest.mark.parametrize(
    "workload",
    [
        "torch_cases.py healthy_pool_garbage_in_padding",
        "other_cases.py healthy_triton_pointer_table_stale",
        "unwritten_cases.py healthy_padding_sliced_off",
        "unwritten_cases.py healthy_padding_masked",
        "unwritten_cases.py healthy_unused_stale_entry",
        *(f"stored_pointers.cu healthy_{case}" for case in ("global", "linked", "tma")),
    ],
)
def test_a_look_alike_has_no_finding(tmp_path, built, workload):
    result = bisected(tmp_path, built, workload)
    assert result["findings"] == [] and result["is_complete"]


def test_a_nan_in_an_arena_is_found_in_the_launch_that_makes_it(tmp_path, built):
    every = "--memory", "--every=1"
    (finding,) = bisected(tmp_path, built, "jax_nan.py", "--nan", recording=every)["findings"]
    assert finding["launch"] == 6 and "not in its inputs" in finding["message"]


def test_a_middle_layers_value_is_what_a_forward_hook_sees(tmp_path, built):
    seen, kept = tmp_path / "seen.npy", tmp_path / "kept.values"
    bisected(tmp_path, built, f"hooked_layer.py {seen}", "-o", kept)
    trace = graphreel.open(kept)
    node = trace.nodes.query("module == '2.2'")["number"].max()
    assert np.array_equal(trace.value(1, node, "output"), np.load(seen))
