"""Two runs of a program, whose handles, addresses and interleaving differ."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphreel.analysis.diff.comparing import diff_runs
from graphreel.analysis.diff.sequences import align
from graphreel.model.run import Run
from support.graphs import Program
from support.replaying import kinds, sample

STRUCT = ((0, 16), (16, 4))


def diff_of(first, second):
    return diff_runs(Run(first), Run(second))


def run_of(base, scalar=1, padding=0, offset=0, buffer=0, order=(0, 1)):
    """Two threads each allocate and launch. The kernel takes {int, pointer} and an int."""
    program = Program()
    for _ in range(base >> 40 & 3):
        program.new("graph"), program.new("node")
    for thread in order:
        program.call(
            "allocate", address=base + (thread << 20), size=4096, thread=thread, line=thread + 1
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


def test_a_launch_that_only_one_run_made_is_one_divergence():
    trace = sample("decode-update")
    other, gone = sample("decode_update_again"), trace.calls.rows("launch_graph")[500]
    other.calls = other.calls.take(np.delete(np.arange(len(other.calls)), gone))
    (found,) = diff_of(trace, other).divergences
    assert (found.kind, found.call) == ("calls", trace.calls["number"][gone])
    assert "only the second" in diff_of(other, trace).divergences[0].message


@pytest.mark.parametrize(
    "names", [("decode-update", "gpt2-decode"), ("llama_compile", "gpt2-decode")]
)
def test_unrelated_programs_are_called_so(names):
    diff = diff_of(*map(sample, names))
    assert diff.unrelated and len(diff.divergences) == 1


@given(st.lists(st.integers(1, 5), max_size=80), st.lists(st.integers(1, 5), max_size=80))
def test_alignment_pairs_equal_tokens_in_order(left, right):
    left, right = np.array(left, np.uint64), np.array(right, np.uint64)
    here, there = align(left, right)
    assert (left[here] == right[there]).all()
    assert (np.diff(here) > 0).all() and (np.diff(there) > 0).all()
