"""Two runs of a program, whose handles, addresses and interleaving differ."""

import re
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphreel.analysis.diff.runs import diff_runs
from graphreel.analysis.diff.sequences import align
from graphreel.model.run import Run
from support.graphs import Program
from support.replaying import kinds, sample

STRUCT = ((0, 16), (16, 4))


def diff_of(first, second):
    return diff_runs(Run(first), Run(second))


def run_of(base, scalar=1, padding=0, offset=0, buffer=0, order=(0, 1), lines=(1, 2)):
    """Two threads each allocate and launch. The kernel takes {int, pointer} and an int."""
    program = Program()
    for _ in range(base >> 40 & 3):
        program.new("graph"), program.new("node")
    for thread in order:
        program.call(
            "allocate", address=base + (thread << 20), size=4096, thread=thread, line=lines[thread]
        )
    for thread in order * 3:
        pointer = base + (buffer << 20) + offset
        arguments = struct.pack("<iiQi", 7, padding, pointer, scalar)
        kernel = program.kernel(f"step{thread}", STRUCT)
        program.call("launch_kernel", kernel=kernel, arguments=arguments, thread=thread, line=5)
        program.call("query_stream", thread=thread, result=600 * order[0], line=6)
    return program.build()


def test_two_real_runs_of_one_program_do_not_diverge():
    diff = diff_of(sample("decode-update"), sample("decode_update_again"))
    assert kinds(diff) == [] and diff.compared_calls > 50_000


def test_addresses_threads_and_polling_are_no_divergence():
    diff = diff_of(run_of(0x7F << 40), run_of(0x7E << 40, order=(1, 0)))
    assert (kinds(diff), diff.notes, diff.compared_calls) == ([], [], 8)


def test_other_bytes_inside_a_struct_are_only_a_note():
    diff = diff_of(run_of(0x7F << 40), run_of(0x7E << 40, padding=99))
    assert kinds(diff) == [] and "may be padding" in diff.notes[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"scalar": 2}, "argument 2 = 1 in the first, and 2 in the second"),
        ({"offset": 64}, "byte 64 of the allocation at program.cu:1 in the second"),
        ({"buffer": 1}, "byte 0 of the allocation at program.cu:2 in the second"),
    ],
)
def test_another_scalar_or_another_place_diverges(change, words):
    diff = diff_of(run_of(0x7F << 40), run_of(0x7E << 40, **change))
    assert kinds(diff) == ["arguments"] * 6 and words in diff.divergences[0].message


def test_two_allocations_of_one_line_are_told_apart_by_their_calls():
    first, second = run_of(0x7F << 40, lines=(1, 1)), run_of(0x7E << 40, buffer=1, lines=(1, 1))
    one, other = re.findall(
        r"program.cu:1 \(call (\d)\)", diff_of(first, second).divergences[0].message
    )
    assert int(other) == int(one) + 1


def test_an_old_pointer_in_an_unused_slot_of_a_struct_is_only_a_note():
    def run(leftover):
        program, base = Program(), (0x7F << 40) + (2 << 20)
        program.call("allocate", address=base, size=4096)
        for slot in 12345, base + leftover:
            arguments = struct.pack("<QQi", base, slot, 1)
            program.call(
                "launch_kernel", kernel=program.kernel("step", STRUCT), arguments=arguments
            )
        return program.build()

    diff = diff_of(run(0), run(512))
    assert kinds(diff) == [] and "may be padding" in diff.notes[0]


def test_a_launch_that_only_one_run_made_is_one_divergence():
    trace = sample("decode-update")
    other, gone = sample("decode_update_again"), trace.calls.rows("launch_graph")[500]
    other.calls = other.calls.take(np.delete(np.arange(len(other.calls)), gone))
    (found,) = diff_of(trace, other).divergences
    assert (found.kind, found.call) == ("calls", trace.calls["number"][gone])
    assert "only the second" in diff_of(other, trace).divergences[0].message


def server(steps, skipped=None, scalar=1, threads=1):
    """Each step launches twelve graphs from one line, then sets and enables a node."""
    program = Program()
    graphs = [program.graph("piece") for _ in range(12)]
    executables = [program.instantiate(graph) for graph in graphs]
    program.call("synchronize_device", thread=threads - 1, line=6)
    for step in range(steps):
        for piece, executable in enumerate(executables):
            if (step, piece) != skipped:
                program.launch(executable, line=7)
        (node,) = program.nodes[graphs[0]]
        program.update_node(executables[0], node, "piece", scalar=scalar * step, line=8)
        program.call("enable_node", executable=executables[0], node=node, enabled=scalar, line=9)
    return program.build()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("skipped", [(0, 0), (1, 4), (2, 11)])
def test_a_launch_that_is_gone_from_a_row_of_launches_is_the_one_named(skipped, threads):
    whole, lacking = (server(3, each, threads=threads) for each in (None, skipped))
    gone = whole.calls["number"][whole.calls.rows("launch_graph")[12 * skipped[0] + skipped[1]]]
    (found,) = diff_of(whole, lacking).divergences
    assert (found.kind, found.call) == ("calls", gone)
    (found,) = diff_of(lacking, whole).divergences
    assert (found.kind, found.other_call) == ("calls", gone)


@pytest.mark.parametrize("steps", [0, 1, 3])
@pytest.mark.parametrize("name", ["two_workers", "triton_softmax", "jax_mlp", "resnet_train"])
def test_a_launch_or_steps_gone_from_a_real_loop_are_the_only_divergence(name, steps):
    """Each step copies from another place, which tells the steps apart."""
    trace, other = sample(name), sample(name)
    launches = trace.calls.rows("launch_graph")
    gone = np.arange(launches[4], launches[4 + steps] + (not steps))
    other.calls = other.calls.take(np.delete(np.arange(len(other.calls)), gone))
    found = diff_of(trace, other).divergences
    assert {each.kind for each in found} == {"calls"}
    assert launches[3] < trace.calls.row_of(found[0].call) < launches[5 + steps]


def counting(values):
    """Each step launches two kernels with its value. Every hundredth also waits."""
    program = Program()
    for value in values:
        for name in "first", "second":
            arguments, kernel = struct.pack("<Qi", 0, value), program.kernel(name)
            program.call("launch_kernel", kernel=kernel, arguments=arguments, line=3)
        if value % 100 == 0:
            program.call("synchronize_device", line=4)
    return program.build()


@pytest.mark.parametrize("is_first_whole", [True, False])
@pytest.mark.parametrize("missing", [130, 1530])
def test_after_too_long_a_gap_the_lost_alignment_is_the_first_divergence(missing, is_first_whole):
    traces = counting(range(3000)), counting([*range(250), *range(250 + missing, 3000)])
    first, other = traces if is_first_whole else traces[::-1]
    found = diff_of(first, other).divergences
    if missing == 130:
        assert [each.kind for each in found] == ["calls"] and "only the" in found[0].message
    else:
        assert "lost the alignment" in found[0].message
        assert found[0].call == first.calls["number"][first.calls.rows("launch_kernel")[500]]


@pytest.mark.parametrize("change", [lambda n: n + 2, lambda n: (n * 7919) % 3001 | 1])
def test_other_values_in_every_step_are_no_lost_alignment(change):
    steps = range(1, 3000, 2)
    found = diff_of(counting(steps), counting(map(change, steps))).divergences
    assert found and not any("lost the alignment" in each.message for each in found)


def test_each_of_many_divergences_has_its_own_call_and_values():
    first = server(40)
    found = diff_of(first, server(40, scalar=0)).divergences
    by_line = {line: [each for each in found if each.source.line == line] for line in (8, 9)}
    assert [each.message for each in by_line[8]] == [
        f"node 0 (piece) of graph 1 has argument 2 = {step} in the first, and 0 in the second"
        for step in range(1, 40)
    ]
    numbers = first.calls["number"][first.calls.rows("enable_node")].tolist()
    assert [(each.call, each.other_call) for each in by_line[9]] == [(n, n) for n in numbers]
    assert by_line[9][0].message == "enable node has enabled = 1 in the first, and 0 in the second"


@pytest.mark.parametrize(
    "names", [("decode-update", "gpt2-decode"), ("llama_compile", "gpt2-decode")]
)
def test_unrelated_programs_are_called_so(names):
    diff = diff_of(*map(sample, names))
    assert diff.unrelated and len(diff.divergences) == 1


_TOKENS = st.lists(st.tuples(st.integers(1, 3), st.integers(0, 2)), max_size=80)


@given(_TOKENS, _TOKENS)
def test_alignment_pairs_equal_tokens_in_order(left, right):
    (left, hints), (right, other_hints) = (
        np.array(each, np.uint64).reshape(-1, 2).T for each in (left, right)
    )
    here, there = align(left, right, hints=(hints, other_hints))
    assert (left[here] == right[there]).all()
    assert (np.diff(here) > 0).all() and (np.diff(there) > 0).all()
    saying_nothing = align(left, right, hints=(0 * hints, 0 * other_hints))
    assert np.array_equal(saying_nothing, align(left, right))
