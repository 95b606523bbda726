"""Uninitialized reads, leaks, frozen values and names, in ways that no recording shows."""

import struct
from pathlib import Path

import pytest

from graphreel.analysis.checks.runner import check_run
from graphreel.format.records import Frame
from graphreel.model.kernels import value_text
from graphreel.model.run import Run
from graphreel.spec.frameworks import SHARED_POOL
from support.checking import problems, verdicts
from support.fake import build_driver, build_program, line_with, record
from support.memory import MemoryProgram
from support.named_model import WEIGHT, named_program

UNINITIALIZED, LEAK = [("error", "uninitialized")], [("warning", "graph-leak")]
COPY = "copy(float const*, float*)"
BORROWED = Path(__file__).parent / "programs" / "borrowed.c"


@pytest.fixture
def program():
    return MemoryProgram()


@pytest.mark.parametrize(
    ("between", "expected"),
    [("nothing", UNINITIALIZED), ("much work", UNINITIALIZED), ("a fill", []), ("a launch", [])],
)
def test_garbage_counts_if_it_is_still_there_at_the_download(program, between, expected):
    source, table, result, other = (program.allocate() for _ in range(4))
    program.fill(source)
    writer = program.executable_of(source, table, name=COPY)
    repairer = program.executable_of(source, result, name=COPY)
    program.work(table, result, name=COPY)
    program.launch(writer)
    for _ in range(1500 if between == "much work" else 0):
        program.work(other)
    if between == "a fill":
        program.fill(result)
    if between == "a launch":
        program.launch(repairer)
    program.download(result)
    assert problems(program.report()) == expected


@pytest.mark.parametrize(("is_same_step", "expected"), [(True, UNINITIALIZED), (False, [])])
def test_a_kernel_in_place_goes_on_with_the_garbage_of_its_step(program, is_same_step, expected):
    source, table, segment = (program.allocate() for _ in range(3))
    writer = program.executable_of(source, table, name=COPY)
    program.work(table, program.block(segment))
    if not is_same_step:
        program.launch(writer)
    program.work(segment, name="in_place")
    program.download(segment)
    assert problems(program.report()) == expected


@pytest.mark.parametrize("kind", ["allocate_pinned", "allocate_managed"])
def test_the_host_may_have_written_what_it_can_reach(program, kind):
    source, table = program.allocate(), program.allocate(operation=kind)
    program.executable_of(source, table, name=COPY)
    program.download(table)
    assert not verdicts(program.report())


@pytest.mark.parametrize(("uploaded", "expected"), [(True, ["warning"]), (False, [])])
def test_a_lost_table_of_unknown_use_is_a_warning_if_it_was_uploaded(program, uploaded, expected):
    table = program.map_new_pages()
    if uploaded:
        program.copy(table, 0x5500_0000_0000, source_type="HOST")
    executable = program.executable_of(table, name="f(float*)")
    program.unmap(table), program.map_new_pages(table)
    program.launch(executable)
    assert [severity for severity, _ in verdicts(program.report())] == expected


def test_a_table_must_be_restored_after_each_sleep(program):
    table, output = program.map_new_pages(), program.allocate()
    executable = program.executable_of(table, output, name=COPY)
    for cycle in range(4):
        program.unmap(table), program.map_new_pages(table)
        if cycle != 2:
            program.fill(table)
        program.launch(executable)
    (found,) = program.report().findings
    assert (found.code, found.launch, found.count) == ("uninitialized", 3, 1)


@pytest.mark.parametrize(
    ("count", "varies", "is_read", "expected"),
    [
        (10, False, False, LEAK),
        (9, False, True, []),
        (120, True, False, []),
        (80, True, True, []),
        (120, True, True, LEAK),
    ],
)
def test_executables_leak_if_no_fixed_set_explains_them(program, count, varies, is_read, expected):
    address = program.allocate()
    program.fill(address)
    for step in range(count):
        program.launch(program.executable_of(address, step if varies else 0))
        if is_read:
            program.download(address)
    assert problems(program.report()) == expected


def test_equal_executables_that_take_turns_are_no_leak(program):
    address = program.allocate()
    for executable in [program.executable_of(address) for _ in range(16)] * 2:
        program.launch(executable)
    assert not verdicts(program.report())


def test_a_leak_counts_although_the_program_tidies_up_at_its_exit(program):
    address, executables = program.allocate(), []
    for _ in range(12):
        executables.append(program.executable_of(address))
        program.launch(executables[-1])
    for executable in executables:
        program.call("destroy_executable", executable=executable)
    assert problems(program.report()) == LEAK


@pytest.mark.parametrize(("values", "is_frozen"), [((8, 9, 10, 11), True), ((3, 9, 10, 14), False)])
def test_a_value_for_a_buffer_of_the_pool_must_change_evenly(program, values, is_frozen):
    segment = program.allocate()
    for value in values[:-1]:
        program.work(program.block(segment), value, line=7)
        program.call("free_block", address=segment)
    with program.capturing() as graph:
        program.work(program.block(program.allocate()), values[-1], line=7)
    executable = program.instantiate(graph)
    for _ in range(3):
        program.launch(executable)
    assert problems(program.report()) == ([("warning", "frozen-value")] if is_frozen else [])


@pytest.mark.parametrize(
    ("type_name", "layout", "values", "shown"),
    [
        ("int", "<Qii", (300, 301, 302), "300, 301"),
        ("at::native::FillFunctor<c10::BFloat16>", "<QiH", (0x4100, 0x4110, 0x4120), "8, 9"),
    ],
)
def test_a_small_scalar_beside_another_is_no_address(program, type_name, layout, values, shown):
    address, size = program.allocate(), struct.calcsize(layout) - 12
    kernel = program.kernel(f"f(float*, int, {type_name})", [(0, 8), (8, 4), (12, size)])

    def work(value):
        program.submit(
            "launch_kernel", kernel=kernel, arguments=struct.pack(layout, address, 1, value)
        )

    work(values[0]), work(values[1])
    with program.capturing() as graph:
        work(values[2])
    executable = program.instantiate(graph)
    for _ in range(3):
        program.launch(executable)
    (found,) = program.report().findings
    assert found.evidence[1].detail == f"eager launches gave it {shown}"


@pytest.mark.parametrize(
    ("offsets", "is_frozen"), [((0, 64, 128, 192), True), ((0, 64, 128, 0), False)]
)
def test_a_copy_that_moves_through_a_cache_is_frozen(program, offsets, is_frozen):
    cache, key = program.allocate(), program.allocate()
    for offset in offsets[:-1]:
        program.copy(cache + offset, key, line=7)
    with program.capturing() as graph:
        program.copy(cache + offsets[-1], key, line=7)
    executable = program.instantiate(graph)
    for _ in range(3):
        program.launch(executable)
    details = [each.evidence[1].detail for each in program.report().findings]
    assert details == (["eager launches gave it 0, 64, 128"] if is_frozen else [])


@pytest.mark.parametrize(("owner_stays", "expected"), [(True, ["stale-pointer"]), (False, [])])
def test_a_shared_pools_temporary_is_stale_under_a_part_of_a_block(program, owner_stays, expected):
    segment = program.allocate()
    with program.capturing() as graph:
        program.work(program.block(segment, 2048, flags=SHARED_POOL))
        program.call("free_block", address=segment)
    executable = program.instantiate(graph)
    program.block(segment + 1024, flags=SHARED_POOL)
    if not owner_stays:
        program.call("free_block", address=segment + 1024)
    program.launch(executable)
    assert [code for _, code in verdicts(program.report())] == expected


def test_an_output_can_lie_on_another_graphs_temporary_in_a_shared_pool(program):
    segment = program.allocate()
    with program.capturing() as first:
        program.work(program.block(segment, flags=SHARED_POOL))
        program.call("free_block", address=segment)
    with program.capturing() as second:
        program.work(program.block(segment, flags=SHARED_POOL), name="produce")
    for graph in second, first:
        program.launch(program.instantiate(graph))
    program.download(segment)
    assert problems(program.report()) == [("error", "pool-overwrite")]


@pytest.mark.parametrize(
    ("order", "expected"), [("slu", [("warning", "stale-exec")]), ("sul", []), ("lsu", [])]
)
def test_an_update_that_always_comes_after_its_launch(program, order, expected):
    node = program.add(graph := program.graph())
    executable = program.instantiate(graph)
    actions = {
        "s": lambda step: program.set(node, scalar=10 + step),
        "l": lambda _: program.launch(executable),
        "u": lambda _: program.update(executable, graph),
    }
    for step in range(3):
        for action in order:
            actions[action](step)
    assert problems(program.report()) == expected


def test_a_finding_has_the_module_and_the_tensor_of_its_node():
    program, executable = named_program()
    program.call("free_block", address=WEIGHT)
    program.launch(executable)
    (found,) = check_run(program.run()).findings
    assert (found.launch, found.module, found.op) == (2, "head", "aten::mm")
    assert found.message == "graph 1 reads memory of `head.weight` that was freed"


def test_without_a_framework_a_node_has_its_nvtx_ranges(program):
    address = program.allocate()
    program.call("push_range", text=b"decode"), program.call("push_range", text=b"attention")
    executable = program.executable_of(address)
    program.call("pop_range"), program.call("pop_range")
    program.call("free", address=address)
    program.launch(executable)
    (found,) = program.report().findings
    assert "(work, in decode/attention)" in found.evidence[1].detail and found.module is None


@pytest.mark.parametrize(
    ("module", "is_pytorch"),
    [("/home/torch/llama.cpp/libggml-cuda.so", False), ("/lib/libtorch_cuda.so", True)],
)
def test_pytorch_is_mentioned_only_if_it_made_calls(program, module, is_pytorch):
    program.definitions.frames.append(Frame(module=module))
    assert any("PyTorch" in line for line in program.report().unchecked) == is_pytorch


def test_a_bf16_fill_is_shown_as_its_number():
    functor = "at::native::FillFunctor<c10::BFloat16>"
    assert value_text(struct.pack("<H", 51072), functor) == "-65536"


@pytest.fixture(scope="module")
def borrower(tmp_path_factory):
    return build_program(BORROWED, build_driver(tmp_path_factory.mktemp("borrowed")))


@pytest.mark.parametrize("case", ["for_one_executable", "asked_twice", "updated", "cloned"])
def test_a_write_through_borrowed_parameters(tmp_path, borrower, case):
    (found,) = check_run(Run(record(tmp_path, borrower, case)[1])).findings
    assert (found.code, found.source.line) == ("borrowed-parameters", line_with(BORROWED, "lent"))
    assert "argument 2" in found.message and "from 2 to 5" in found.message


@pytest.mark.parametrize("case", ["own_arguments", "set_afterwards", "graph_not_used"])
def test_harmless_uses_of_borrowed_parameters(tmp_path, borrower, case):
    assert not check_run(Run(record(tmp_path, borrower, f"healthy_{case}")[1])).findings
