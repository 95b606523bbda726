"""Programs of PyTorch, Triton and JAX, with the values that `bisect -o` kept on a real GPU."""

import numpy as np
import pytest

import graphreel
from graphreel.analysis.values.kept_pages import trace_with_values
from graphreel.analysis.values.stepped import stepped_launches
from graphreel.model.run import Run
from graphreel.replay.stepping.bisection import BisectRequest, bisect_runs
from support.replaying import sample
from support.running import TESTS
from support.valued import Computation, ramp


def bisected(name, **request):
    return bisect_runs(Run(sample(name)), None, BisectRequest(**request))


def test_garbage_in_padding_names_the_rows_and_the_line():
    (finding,) = bisected("pool_garbage_in_padding").findings
    assert (finding.code, finding.severity) == ("uninitialized", "error")
    assert (finding.launch, finding.op) == (2, "aten::abs")
    assert "rows 6 and 7 of f32[8, 256]" in finding.message and "CAUSE" in finding.source.text


def test_padding_that_stays_in_its_rows_is_no_error_or_warning():
    result = bisected("healthy_padding_stays_in_its_rows")
    assert [each.severity for each in result.findings] == ["note"] and not result.missed


def test_a_stale_table_names_the_entry_and_the_line_and_check_repeats_it():
    (finding,) = bisected("triton_pointer_table_stale").findings
    assert (finding.code, finding.launch) == ("stale-pointer", 2)
    assert "entry 1 of the table" in finding.message and "CAUSE" in finding.source.text
    (stored,) = graphreel.check(sample("triton_pointer_table_stale")).failing
    assert stored.message == finding.message


@pytest.fixture(scope="module")
def layers():
    return graphreel.open(sample("hooked_layer"))


def test_a_middle_layers_value_is_what_a_forward_hook_saw(layers):
    node = layers.nodes.query("module == '2.2'")["number"].to_numpy()[-1]
    seen = np.load(TESTS / "recorded/values/hooked_layer.npy")
    assert seen.shape == (2, 5, 64) and np.array_equal(layers.value(1, node, "output"), seen)
    assert np.array_equal(layers.value(1, node + 1, "input"), seen)


def test_an_argument_is_found_by_its_number_or_its_tensors_name(layers):
    assert np.array_equal(layers.value(1, 6, 4), np.ones(64))
    assert layers.value(1, 6, "output").shape == (2, 5, 64)
    x, weight, bias = (layers.value(1, 7, each) for each in ("input", "2.1.weight", "2.1.bias"))
    assert np.allclose(layers.value(1, 7, "output"), x @ weight.T + bias, atol=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((2, 0, 1), "no values for launch 2, only for 1"),
        ((1, 99, 1), "has no node 99"),
        ((1, 6, 1), "has no pointer argument 1"),
    ],
)
def test_a_value_that_the_trace_lacks_is_refused_with_the_cause(layers, arguments, message):
    with pytest.raises(graphreel.GraphreelError, match=message):
        layers.value(*arguments)


def test_a_large_trace_keeps_its_values_without_its_weights(bisect):
    program = Computation()
    source, weights, out = (program.buffer(ramp(count)) for count in (64, 1 << 20, 64))
    program.node("weigh", source, out, other=weights)
    kept = trace_with_values(bisect(program, nan=True).launches[0], input_bytes=1 << 18)
    assert sum(len(kept.blobs[each]) for each in kept.blobs) < 1 << 18
    trace = graphreel.open(kept)
    assert np.array_equal(trace.value(1, 0, 3), ramp() * ramp())
    assert len(stepped_launches(trace.run)) == 1 and not kept.definitions.snapshots
    with pytest.raises(graphreel.GraphreelError, match="does not hold 4 MiB"):
        trace.value(1, 0, 2)


def test_a_nan_in_an_arena_is_found_in_its_launch_and_integers_are_none():
    result = bisected("jax_small_nan", nan=True)
    (finding,) = result.findings
    assert (finding.launch, len(result.launches[0])) == (10, 10)
    assert "not in its inputs" in finding.message
    assert "32 NaN as f32, the first at element [5, 0]" in finding.evidence[1].detail


def test_a_copy_in_an_arena_has_only_the_bytes_that_it_copies():
    trace = graphreel.open(sample("jax_small_nan"))
    (copy,) = (each for each in stepped_launches(trace.run)[5:6] if "memcpy" in each.label(0))
    source, destination = (trace.value(copy.number, 0, e) for e in ("source", "destination"))
    assert source.nbytes == 4 and np.array_equal(source, destination)
