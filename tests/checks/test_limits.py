"""Faults that lie past the sizes at which a check could stop looking. Real limits say so."""

import pytest

from graphreel.analysis.checks import runner
from graphreel.format.writer import write_trace
from graphreel.model.graphs import MAX_NESTING
from graphreel.model.work_limits import WorkLimits
from support.checking import problems, verdicts
from support.graphs import BUFFER
from support.memory import MemoryProgram
from support.running import graphreel

STALE, FROZEN = [("error", "stale-pointer")], [("warning", "frozen-value")]


@pytest.fixture
def program():
    return MemoryProgram()


def test_a_stale_pointer_after_many_remappings(program):
    executable = program.executable_of(address := program.map_new_pages())
    for _ in range(300):
        program.unmap(address), program.map_new_pages(address)
        program.launch(executable)
    program.unmap(address, line=77)
    program.launch(executable)
    (found,) = program.report().findings
    assert (found.code, found.source.line, found.launch) == ("stale-pointer", 77, 301)


def test_a_dangling_pointer_among_many_harmless_numbers(program):
    program.call("free", address=(address := program.allocate()))
    with program.capturing() as graph:
        for offset in range(300):
            program.work(address + 8 * offset, name="f(long)")
        program.work(address, name="g(float*)")
    program.launch(program.instantiate(graph))
    assert verdicts(program.report()) == STALE


def nested(program, depth):
    program.allocate(address=BUFFER)
    inner = program.graph("a")
    for _ in range(depth):
        graph = program.graph()
        # The node takes the graph over, so that nothing is copied.
        program.add(graph, "child", source_graph=inner)
        inner = graph
    executable = program.instantiate(inner)
    program.call("free", address=BUFFER)
    program.launch(executable)


def test_a_stale_pointer_under_many_child_graphs(program):
    nested(program, MAX_NESTING)
    report = program.report()
    assert problems(report) == STALE and not report.past_limits


def test_deeper_nesting_is_reported_and_does_not_exit_with_0(program, tmp_path):
    nested(program, MAX_NESTING + 1)
    write_trace(program.build(), tmp_path / "run.reel")
    done = graphreel("check", tmp_path / "run.reel")
    assert done.returncode == 2 and "nested too deeply, past the limit of 200" in done.stdout
    done = graphreel("export", tmp_path / "run.reel", "--to", "sarif", "-o", "-")
    assert done.returncode == 2 and '"executionSuccessful": false' in done.stdout


@pytest.mark.parametrize(("nodes", "eager", "patterns"), [(4100, 0, 0), (0, 4100, 0), (0, 0, 20)])
def test_a_frozen_value_among_many_calls_of_its_kernel(program, nodes, eager, patterns):
    arena = program.allocate(1 << 20)

    def work(value, *pointers):
        program.work(value, *pointers, *[0] * (5 - len(pointers)))

    work(0, *[arena + 8] * 5)
    for value in 1, 2, 3:
        work(value, arena)
    for index in range(eager):
        work(0, arena + 16 + 8 * index)
    with program.capturing() as graph:
        for index in range(nodes):
            work(0, arena + 16 + 8 * index)
        for bits in range(1, patterns):
            work(0, 0, *(arena + 8 if bits >> bit & 1 else 0 for bit in range(4)))
            work(0, arena + 8, *(arena + 8 if bits >> bit & 1 else 0 for bit in range(4)))
        work(4, arena)
    executable = program.instantiate(graph)
    for _ in range(3):
        program.launch(executable)
    assert problems(program.report()) == FROZEN


def test_a_dead_local_after_many_others_and_many_updates(program):
    address, graph = 0x7FFC_0000_1000, program.graph()
    node = program.add(graph, "host", user_data=0)
    executable, others = program.instantiate(graph), [address - 8 * n for n in range(1, 300)]
    for step in range(20):
        program.update_node(executable, node, "host", user_data=address if step == 19 else 0)
        program.launch(executable, dead_locals=[*others, address])
    assert problems(program.report()) == STALE


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_a_lost_table_that_is_first_read_after_many_launches(program, is_rewritten):
    table, output, name = program.map_new_pages(), program.allocate(), "f(int const*, int*)"
    writer = program.executable_of(output, table, name=name)
    reader, other = program.executable_of(table, output, name=name), program.executable_of(output)
    program.unmap(table), program.map_new_pages(table)
    for step in range(2100):
        program.launch(writer if is_rewritten and step == 200 else other)
    program.launch(reader)
    assert problems(program.report()) == ([] if is_rewritten else [("error", "uninitialized")])


def test_more_findings_than_are_listed(program, monkeypatch):
    monkeypatch.setattr(runner, "MAX_FINDINGS_OF_A_CHECK", 3)
    for line in range(1, 5):
        executable = program.executable_of(address := program.allocate())
        program.call("free", address=address, line=line)
        program.launch(executable)
    report = program.report()
    assert len(report.findings) == 3
    assert report.past_limits == ["more findings of stale-pointer, past the limit of 3"]


def test_too_many_pairs_are_reported(program, monkeypatch):
    monkeypatch.setattr(WorkLimits, "MOST_PAIRS", 10)
    address = program.map_new_pages()
    executable = program.executable_of(*range(address, address + 64, 8))
    for _ in range(8):
        program.unmap(address), program.map_new_pages(address)
        program.launch(executable)
    assert "mapped again, past the limit of 10" in program.report().past_limits[0]
