"""Names in recordings from a real GPU."""

import pytest

from graphreel.format.reader import read_trace
from graphreel.model.facts import Facts
from graphreel.model.run import Run
from support.hook_reference import agreement
from support.running import TESTS

RECORDED = TESTS / "recorded"


def run_of(name):
    return Run(read_trace(RECORDED / f"{name}.reel"))


def nodes_of(name):
    run = run_of(name)
    return run, run.derived(Facts), run.nodes.first_param_row[1:].tolist()


@pytest.mark.parametrize(("hooked", "plain", "count"), [("llama_7b_hooks", "llama_7b", 1658)])
def test_every_node_in_a_module_has_the_names_that_hooks_see(hooked, plain, count):
    assert agreement(run_of(f"names/{hooked}"), run_of(f"names/{plain}")) == (count, count)


def test_a_triton_kernel_has_its_arguments_names_and_types():
    _, facts, rows = nodes_of("triton_softmax")
    assert [facts.argument_name(rows[1], offset) for offset in (0, 8)] == ["scores", "weights"]
    assert [each.type_text for each in facts.tensors(rows[1])] == 2 * ["f32[256, 1000]"]
