"""Names in recordings from a real GPU."""

import pytest

from graphreel.format.reader import read_trace
from graphreel.model import tensors
from graphreel.model.allocations import Allocations
from graphreel.model.facts import Facts
from graphreel.model.run import Run
from graphreel.spec.frameworks import READ, WRITTEN
from support.hook_reference import agreement
from support.named_programs import assert_fused_kernels_have_modules
from support.running import TESTS

RECORDED = TESTS / "recorded"


def run_of(name):
    return Run(read_trace(RECORDED / f"{name}.reel"))


def nodes_of(name):
    run = run_of(name)
    return run, run.derived(Facts), run.nodes.first_param_row[1:].tolist()


@pytest.mark.parametrize(
    ("hooked", "plain", "count"),
    [
        ("llama_7b_hooks", "llama_7b", 1658),
        ("decode_hooks", "adapter_swapped", 238),
        ("ddp_step_hooks", "ddp_step", 41),
    ],
)
def test_every_node_in_a_module_has_the_names_that_hooks_see(hooked, plain, count):
    assert agreement(run_of(f"names/{hooked}"), run_of(f"names/{plain}")) == (count, count)


def test_a_triton_kernel_has_its_arguments_names_and_types():
    _, facts, rows = nodes_of("triton_softmax")
    assert [facts.argument_name(rows[1], offset) for offset in (0, 8)] == ["scores", "weights"]
    assert [each.type_text for each in facts.tensors(rows[1])] == 2 * ["f32[256, 1000]"]


def test_a_numba_kernel_has_its_arguments_names():
    _, facts, (row,) = nodes_of("names/numba_saxpy")
    assert [facts.argument_name(row, offset) for offset in (32, 56)] == ["result", "scale"]
    assert [each.text for each in facts.tensors(row)] == ["total f32[1024]", "steps f32[1024]"]


def test_every_fused_kernel_of_a_llama_has_its_modules_and_lines():
    assert_fused_kernels_have_modules(run_of("llama_compile"))


def test_a_compiled_backward_has_the_modules_and_lines_of_its_forward():
    run, facts, rows = nodes_of("names/compile_train")
    found = {(facts.scope(row).module, run.trace.source(row).line) for row in rows}
    backward = [row for row in rows if facts.scope(row).backward]
    assert len(backward) == 16 and {line for _, line in found} == {13, 14, 15}
    assert all(module for module, _ in found) and ("1.down", 15) in found


def test_a_training_step_names_its_gradients_and_its_optimizers_state():
    run, facts, rows = nodes_of("names/ddp_step")
    backward = [row for row in rows if facts.scope(row).module == "module.head"][2:]
    assert len(backward) >= 5 and all(facts.scope(row).backward for row in backward)
    assert {run.trace.source(row).text for row in backward} == {"return self.head(x)"}
    access = {(each.name, each.access) for row in rows for each in facts.tensors(row)}
    assert {("module.head.weight", READ), ("module.head.weight.grad", WRITTEN)} <= access
    assert ("optimizer.state[module.head.weight].exp_avg", WRITTEN) in access


def test_xlas_kernels_have_ops_lines_and_their_parts_of_the_arena():
    run, facts, rows = nodes_of("jax_mlp")
    assert all(facts.scope(row).op for row in rows)
    assert len({run.trace.source(row).line for row in rows}) >= 3
    assert all(0 < each.size <= 4 << 20 for row in rows for each in facts.tensors(row))
    assert facts.argument_name(rows[0], 0) == "inputs" and facts.tensors(rows[-1])


@pytest.mark.parametrize("name", ["names/ddp_step", "names/adapter_swapped", "names/compile_train"])
def test_a_long_traces_shortcut_finds_the_same_tensor_in_each_allocation(name, monkeypatch):
    def described():
        run = run_of(name)
        count = len(run.derived(Allocations))
        return list(map(run.derived(tensors.Tensors).of_allocation, range(count)))

    in_bulk = described()
    monkeypatch.setattr(tensors, "BATCH", 0)
    assert described() == in_bulk and any(in_bulk)
