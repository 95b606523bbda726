"""Modules, ops and tensors in `calls` and in the exports."""

import json

import pytest

from graphreel.format.writer import write_trace
from support.named_model import named_model, named_program, ranged_model
from support.running import graphreel, graphreel_json


@pytest.fixture
def named(tmp_path):
    write_trace(named_model(), path := tmp_path / "named.reel")
    return path


def test_calls_name_the_module_the_op_and_the_tensor(named):
    lines = graphreel("calls", named, "--grep", "head.weight").stdout.splitlines()
    assert "[head.weight bf16[32, 64]]" in lines[0]
    assert "[head, aten::mm: bf16[8, 64]]  gemm<<<" in lines[-1]
    calls = graphreel_json("calls", named, "--grep", "layers.1.mlp")["calls"]
    assert [(each["module"], each["op"]) for each in calls] == [
        ("model.layers.1.mlp.up", "aten::mm"),
        ("model.layers.1.mlp", "aten::silu"),
    ]


def test_calls_name_their_ranges(tmp_path):
    write_trace(ranged_model(), path := tmp_path / "ranged.reel")
    calls = graphreel_json("calls", path, "--grep", "sample", "--op", "add_kernel_node")["calls"]
    assert [(each["ranges"], each["module"]) for each in calls] == [("decode/sample", None)] * 8


def test_pictures_and_the_timeline_have_the_names(named, export):
    assert r"node 61 (gemm)\nhead, aten::mm: bf16[8, 64]" in export(named, "out.dot").read_text()
    events = json.loads(export(named, "out.json").read_text())["traceEvents"]
    modules = {each.get("args", {}).get("module") for each in events}
    assert {"head", "model.layers.0.norm", "model.layers.11.norm"} <= modules


def test_a_divergence_has_its_module_and_op(named, tmp_path):
    program, _ = named_program()
    program.rows[-4]["grid_x"] = 2
    write_trace(program.build(), other := tmp_path / "other.reel")
    (divergence,) = graphreel_json("diff", named, other)["divergences"]
    assert (divergence["module"], divergence["op"]) == ("head", "aten::mm")
    assert "head" in graphreel("diff", named, other).stdout
