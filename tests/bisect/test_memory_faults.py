"""What `bisect` finds by running a launch again with other contents in its memory."""

import struct

import numpy as np
import pytest

from graphreel.model.run import Run
from support.valued import BASE, Computation, found, ramp


def padded(then):
    """A buffer of 64 floats, of which node 0 writes 48."""
    program = Computation()
    rows, out = program.empty(64), program.buffer(64)
    program.node("times", program.buffer(ramp()), rows, 2, count=48)
    then(program, rows, out)
    return program


def test_a_result_that_depends_on_unwritten_padding_names_the_bytes_and_the_reader(bisect):
    def then(program, rows, out):
        program.node("times", rows, program.buffer(64), 2, count=48)
        program.node("total", rows, out)

    result = bisect(padded(then))
    assert found(result) == [("uninitialized", "error", [102])]
    assert "depends on bytes 192 to 255 of a buffer of 256" in result.findings[0].message
    assert result.findings[0].source.line == 10 and result.findings[0].launch == 1


@pytest.mark.parametrize("exported", ["input", "output"])
def test_a_block_that_another_process_can_fill_is_not_unwritten(bisect, exported):
    program = Computation()
    buffers = {"input": program.empty(ramp()), "output": program.buffer(64, apart=True)}
    program.call("allocate_block", address=buffers["input"], size=256)
    program.call("export_memory", address=buffers[exported])
    program.node("times", *buffers.values())
    expected = [] if exported == "input" else ["uninitialized"]
    assert [each.code for each in bisect(program).findings] == expected


def test_a_sum_into_unwritten_memory_is_found(bisect):
    program = Computation()
    program.node("accumulate", program.buffer(ramp()), program.empty(64))
    assert found(bisect(program)) == [("uninitialized", "error", [100])]


@pytest.mark.parametrize(
    ("count", "expected"), [(48, []), (64, [("uninitialized", "note", [101])])]
)
def test_padding_that_reaches_no_other_element_is_no_error(bisect, count, expected):
    program = padded(lambda own, rows, out: own.node("times", rows, out, 3, count=count))
    assert found(bisect(program)) == expected


def test_a_node_that_differs_from_itself_does_not_depend_on_padding(bisect):
    program = padded(lambda own, rows, out: own.node("noisy", rows, out, 3, count=48))
    assert found(bisect(program)) == [("nondeterministic", "note", [101])]


def with_table(kernel, freed, is_rewritten=False):
    """The kernel follows entry 0. One entry's target is freed between the two launches."""
    program = Computation()
    targets = [program.buffer(ramp(), apart=True) for _ in range(2)]
    table, other = program.buffer(np.array(targets, "u8")), program.buffer(ramp())
    program.node("fill", out=program.buffer(64))
    program.node(kernel, *((table, other) if kernel == "indirect" else (other, table)), 2)
    program.launched()
    program.call("free", address=targets[freed], line=50)
    if is_rewritten:
        program.call("memcpy", destination=table, width=8)
    program.launch(program.executable)
    return Run(program.build())


@pytest.mark.parametrize(("kernel", "verb"), [("indirect", "reads"), ("scatter", "writes")])
def test_a_stored_pointer_into_freed_memory_is_found(bisect, kernel, verb):
    result = bisect(with_table(kernel, 0))
    assert found(result) == [("stale-pointer", "error", [101])]
    (finding,) = result.findings
    assert (finding.source.line, finding.launch) == (50, 2)
    assert "entry 0 of the table" in finding.message and f"{verb} through it" in result.text


@pytest.mark.parametrize(("freed", "is_rewritten"), [(1, False), (0, True)])
def test_an_entry_that_is_unused_or_written_again_is_not_stale(bisect, freed, is_rewritten):
    assert found(bisect(with_table("indirect", freed, is_rewritten))) == []


def test_a_node_that_faults_on_other_contents_names_the_unwritten_buffer(bisect):
    program = Computation()
    program.node("indirect", program.empty(2), program.buffer(64))
    result = bisect(program)
    assert found(result) == [("uninitialized", "error", [100])]
    assert "fails with other contents in a part of a buffer of 8 B" in result.text


def test_a_fault_through_a_stored_pointer_names_the_free(bisect):
    program = Computation()
    target = program.buffer(ramp(), apart=True)
    program.node("indirect", program.buffer(np.array([target], "u8")), program.buffer(64))
    program.call("free", address=target, line=50)
    del program.contents[target]
    result = bisect(program)
    assert found(result) == [("stale-pointer", "error", [100])]
    assert result.findings[0].source.line == 50


@pytest.mark.parametrize("is_filled", [True, False])
def test_a_block_that_a_kernel_filled_through_a_table_is_written(bisect, is_filled):
    program = Computation()
    segment = program.empty(np.append(np.full(64, BASE + 512, "u8").view("f4"), ramp(128)))
    table, block = segment, segment + 512
    for address in table, block:
        program.call("allocate_block", address=address, size=512)
    if is_filled:
        arguments = struct.pack("<3Qfi", 0, 0, table, 1, 64)
        program.call("launch_kernel", kernel=program.kernel("scatter"), arguments=arguments)
    program.node("times", block, program.buffer(64))
    assert found(bisect(program)) == ([] if is_filled else [("uninitialized", "error", [100])])
