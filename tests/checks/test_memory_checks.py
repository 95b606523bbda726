"""Mechanisms around memory that no recording shows."""

import pytest

from support.checking import problems, verdicts
from support.memory import HEAP, MemoryProgram

STALE = [("error", "stale-pointer")]


@pytest.fixture
def program():
    return MemoryProgram()


def test_memory_that_is_mapped_again_at_its_address_is_not_stale(program):
    address = program.allocate(operation="map_memory")
    executable = program.executable_of(address)
    for _ in range(3):
        program.call("unmap_memory", address=address, size=4096)
        program.allocate(operation="map_memory", address=address)
        program.launch(executable)
    assert not verdicts(program.report())
    program.call("unmap_memory", address=address, size=4096, line=77)
    program.launch(executable)
    (found,) = program.report().findings
    assert (found.code, found.source.line) == ("stale-pointer", 77)


def test_a_mapping_in_a_new_reservation_is_other_memory(program):
    address = program.allocate(operation="map_memory")
    executable = program.executable_of(address)
    program.call("unmap_memory", address=address, size=4096)
    program.call("free_addresses", address=address, size=4096)
    program.allocate(operation="map_memory", address=address)
    program.launch(executable)
    assert verdicts(program.report()) == STALE


@pytest.mark.parametrize(("name", "expected"), [("f(float*)", STALE), ("f(long)", [])])
def test_a_pointer_argument_may_dangle_from_the_start(program, name, expected):
    program.call("free", address=(address := program.allocate()))
    program.launch(program.executable_of(address, name=name))
    assert verdicts(program.report()) == expected


@pytest.mark.parametrize(("elsewhere", "severity"), [(0, "error"), (0x5561_0000_0042, "note")])
def test_a_word_of_a_struct_is_doubted_if_it_holds_junk_elsewhere(program, elsewhere, severity):
    x, y = program.allocate(), program.allocate()
    program.work(x, elsewhere, packed=True)
    executable = program.executable_of(x, y, packed=True)
    program.call("free", address=y)
    program.launch(executable)
    assert verdicts(program.report()) == [(severity, "stale-pointer")]


def test_a_leftover_between_blocks_does_not_hold_its_segment(program):
    segment = program.allocate()
    program.call("free_block", address=program.block(segment))
    executable = program.executable_of(1, segment, packed=True)
    program.call("free", address=segment)
    program.launch(executable)
    assert not verdicts(program.report())


def test_a_pool_block_is_safe_until_its_pool_goes(program):
    with program.capturing() as graph:
        segment = program.allocate()
        program.work(program.block(segment))
    executable = program.instantiate(graph)
    program.call("free_block", address=segment)
    program.launch(executable)
    assert not verdicts(program.report())
    program.call("free", address=segment)
    program.launch(executable)
    assert verdicts(program.report()) == STALE


def test_a_pinned_block_goes_stale_like_any_other(program):
    source, x = (
        program.block(program.allocate(operation="allocate_pinned"), device=-1),
        program.allocate(),
    )
    with program.capturing() as graph:
        program.copy(x, source, source_type="HOST")
    executable = program.instantiate(graph)
    program.call("free_block", address=source, device=-1)
    program.launch(executable)
    report = program.report()
    assert [each.message for each in report.findings] == [
        "graph 1 reads pinned memory that was freed"
    ]
    assert not any("pinned" in line for line in report.unchecked)


def test_one_free_under_many_graphs_and_launches_is_one_finding(program):
    address = program.allocate()
    executables = [program.executable_of(address) for _ in range(30)]
    program.call("free", address=address, line=5)
    for executable in executables * 10:
        program.launch(executable)
    (found,) = program.report().findings
    assert "299 later launches, with 29 more graphs" in found.evidence[1].detail


def test_a_free_on_another_stream_races_with_a_launch(program):
    address = program.allocate(operation="allocate_async", stream=program.stream)
    program.launch(program.executable_of(address + 256))
    program.submit("free_async", program.side, address=address)
    assert verdicts(program.report()) == [("error", "unordered-launch")]


def test_a_copy_past_a_kernels_pointer_is_only_a_note(program):
    address = program.allocate()
    program.launch(program.executable_of(address))
    program.fill(address + 2048, stream=program.side)
    assert verdicts(program.report()) == [("note", "unordered-launch")]


@pytest.mark.parametrize(("after", "severity"), [(0, "error"), (0x7FFD_A29A_F9A8, "note")])
def test_a_word_before_junk_in_a_large_struct_gives_only_a_note(program, after, severity):
    address = program.allocate()
    with program.capturing() as graph:
        program.fill(address)
    program.launch(program.instantiate(graph))
    program.work(address, after, *[0] * 60, packed=True, stream=program.side)
    assert verdicts(program.report()) == [(severity, "unordered-launch")]


def test_an_event_node_orders_other_streams(program):
    address, event = program.allocate(), program.new("event")
    with program.capturing() as graph:
        program.fill(address)
        program.submit("record_event", event=event, external=1)
    program.launch(program.instantiate(graph))
    program.call("wait_event", stream=program.side, event=event)
    program.work(address, stream=program.side)
    assert not verdicts(program.report())


def test_a_callback_may_be_what_orders_two_streams(program):
    address = program.allocate()
    executable = program.executable_of(address)
    program.fill(address, stream=program.side)
    program.submit("launch_host", program.side)
    program.launch(executable)
    assert not verdicts(program.report())


@pytest.mark.parametrize(("writes_back", "codes"), [(False, ["host-overwrite"]), (True, [])])
def test_a_source_that_the_gpu_writes_changes_in_order(program, writes_back, codes):
    host, x = program.allocate(operation="allocate_pinned"), program.allocate()
    for step in range(3):
        program.copy(x, host, source_type="HOST", source_hashes=[host, 64, step])
        program.copy(host if writes_back else host + 64, x, destination_type="HOST")
    assert [code for _, code in verdicts(program.report())] == codes


@pytest.mark.parametrize(("offset", "expected"), [(64, [("error", "escaped-capture")]), (2048, [])])
def test_work_escapes_only_on_the_part_of_an_arena_that_the_graph_uses(program, offset, expected):
    arena = program.allocate()
    with program.capturing():
        program.work(arena + offset, stream=program.side, grid_x=1, block_x=32)
        program.work(arena, grid_x=1, block_x=32)
    assert verdicts(program.report()) == expected


def test_a_capture_that_got_nothing_has_lost_everything(program):
    address = program.allocate()
    with program.capturing() as graph:
        program.work(address, stream=program.default)
    program.launch(program.instantiate(graph))
    assert verdicts(program.report()) == [("error", "escaped-capture")]


def graphs_in_one_pool(program):
    with program.capturing() as first:
        program.work(program.block(program.allocate(address=HEAP)))
        program.call("free_block", address=HEAP)
    with program.capturing() as second:
        program.work(program.block(HEAP), name="produce")
    return program.instantiate(first), program.instantiate(second)


@pytest.mark.parametrize(
    ("steps", "is_lost"),
    [("sfr", True), ("sfg", True), ("srf", False), ("sfsr", False), ("sfwr", False), ("fr", False)],
)
def test_an_output_is_lost_only_between_its_writing_and_its_reading(program, steps, is_lost):
    first, second = graphs_in_one_pool(program)
    executables = {"f": first, "s": second, "g": program.executable_of(HEAP, name="consume")}
    for step in steps:
        if step in executables:
            program.launch(executables[step])
        else:
            (program.fill if step == "w" else program.work)(HEAP)
    assert verdicts(program.report()) == [("error", "pool-overwrite")] * is_lost


@pytest.mark.parametrize(
    ("eager", "captured", "options", "is_frozen"),
    [
        ([1, 2], [3], {}, True),
        ([0.5, 0.25], [0.125], {"packed": True}, True),
        ([1, 11, 2, 12], [3, 13], {}, True),
        ([1, 2], [1, 2], {}, False),
        ([7, 7], [3], {}, False),
        ([100, 3], [3], {}, False),
        ([1, 2], [3], {"name": "dropout"}, False),
        ([4, 8], [12], {"name": "dropout"}, False),
        ([4, 8], [12], {}, True),
        ([9, 2], [5], {"packed": True}, False),
        ([0x2D94_26F0, 0x2E49_3C40, 0x2EF4_5220], [0x2FB9_1F90], {"packed": True}, False),
        ([0x5561_0000_1000, 0x5561_0000_2000], [0x5561_0000_3000], {}, False),
    ],
)
def test_which_scalars_count_as_frozen(program, eager, captured, options, is_frozen):
    address = program.allocate()
    for value in eager:
        program.work(address, value, **options)
    with program.capturing() as graph:
        for value in captured:
            program.work(address, value, **options)
    executable = program.instantiate(graph)
    for _ in range(5):
        program.launch(executable)
    assert problems(program.report()) == [("warning", "frozen-value")] * is_frozen


def test_two_allocation_nodes_may_take_turns_at_one_address(program):
    with program.capturing() as graph:
        for _ in range(2):
            program.submit("allocate_async", address=HEAP, size=4096)
            program.work(HEAP)
            program.submit("free_async", address=HEAP)
    executable = program.instantiate(graph)
    program.launch(executable), program.launch(executable)
    assert not verdicts(program.report())


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("where", ["its graph", "another graph", "no graph"])
def test_a_freed_pointer_inside_a_struct_is_a_leftover(program, where, packed):
    def use():
        program.work(0, HEAP, packed=packed)

    with program.capturing() as graph:
        program.submit("allocate_async", address=HEAP, size=4096)
        program.submit("free_async", address=HEAP)
        if where == "its graph":
            use()
    program.launch(program.instantiate(graph))
    if where == "another graph":
        with program.capturing() as other:
            use()
        program.launch(program.instantiate(other))
    if where == "no graph":
        use()
    assert verdicts(program.report()) == [("error", "graph-memory")] * (not packed)


def test_a_pointer_inside_a_struct_counts_if_its_memory_outlives_its_graph(program):
    with program.capturing() as maker:
        program.submit("allocate_async", address=HEAP, size=4096)
    with program.capturing() as user:
        program.work(0, HEAP, packed=True)
    program.launch(program.instantiate(maker))
    program.launch(executable := program.instantiate(user))
    assert not verdicts(program.report())
    program.submit("free_async", address=HEAP)
    program.launch(executable)
    assert verdicts(program.report()) == [("error", "graph-memory")]


def test_a_free_node_cannot_run_twice_for_one_allocation(program):
    with program.capturing() as maker:
        program.submit("allocate_async", address=HEAP, size=4096)
    with program.capturing() as freer:
        program.submit("free_async", address=HEAP)
    program.launch(program.instantiate(maker))
    program.launch(executable := program.instantiate(freer))
    assert not verdicts(program.report())
    program.launch(executable, result="INVALID_VALUE")
    assert verdicts(program.report()) == [("error", "graph-memory")]


@pytest.mark.parametrize("sizes", [(8192, 1024), (1024, 8192)])
def test_allocation_nodes_may_take_turns_at_overlapping_addresses(program, sizes):
    with program.capturing() as graph:
        for place, size in enumerate(sizes * 2):
            address = HEAP + 512 * place
            program.submit("allocate_async", address=address, size=size)
            program.work(address)
            program.submit("free_async", address=address)
    executable = program.instantiate(graph)
    program.launch(executable), program.launch(executable)
    assert not verdicts(program.report())


def test_a_free_on_the_allocating_stream_must_wait_for_a_launch_on_another(program):
    side, address = program.new_stream(), 0x3_0200_0000
    program.call("allocate_async", address=address, size=256, stream=side)
    program.order(side, program.stream)
    program.launch(program.executable_of(address))
    program.call("free_async", address=address, stream=side)
    [found] = program.report().findings
    assert (found.severity, found.code) == ("error", "unordered-launch")
    assert found.message.endswith("one frees memory that the other uses")


@pytest.mark.parametrize("missing", [None, 70])
def test_order_is_followed_down_a_long_chain_of_streams(program, missing):
    address, stream = program.allocate(), program.stream
    executable = program.executable_of(address)
    program.fill(address)
    for step in range(150):
        earlier, stream = stream, program.new_stream()
        if step != missing:
            program.order(earlier, stream)
    program.call("launch_graph", executable=executable, stream=stream)
    assert verdicts(program.report()) == [("error", "unordered-launch")] * bool(missing)


def test_a_node_from_a_worker_thread_is_placed_after_the_users_last_line(program):
    address, kernel = program.allocate(), program.kernel("f(float*)", ((0, 8),))
    with program.capturing() as graph:
        for line, thread, word in (44, 0, 0), (45, 0, 0), (0, 1, 0), (0, 1, address), (46, 0, 0):
            work = {"kernel": kernel, "arguments": word.to_bytes(8, "little")}
            program.submit("launch_kernel", line=line, thread=thread, **work)
    program.call("free", address=address)
    program.launch(program.instantiate(graph))
    (found,) = program.report().findings
    (captured,) = (line for line in found.evidence if line.role == "captured")
    assert captured.detail.endswith("(after program.cu:45)")


@pytest.mark.parametrize(("wanted", "expected"), [(True, []), (False, STALE)])
def test_a_reservation_counts_as_kept_if_its_address_is_asked_for_again(program, wanted, expected):
    executable = program.executable_of(address := program.map_new_pages())
    program.unmap(address)
    program.call("free_addresses", address=address, size=4096)
    asked = address if wanted else 0
    program.call("reserve_addresses", address=address, size=4096, wanted_address=asked)
    program.map_new_pages(address)
    program.launch(executable)
    assert verdicts(program.report()) == expected


def test_a_block_is_stale_while_any_mapping_under_its_pointer_is_gone(program):
    first = program.map_new_pages()
    second = program.map_new_pages(first + 4096)
    executable = program.executable_of(program.block(first, 8192) + 5000)
    program.unmap(second)
    program.launch(executable)
    (found,) = program.report().findings
    assert found.message == "graph 1 uses memory that was unmapped"


@pytest.mark.parametrize(("serves_eager_code", "expected"), [(True, STALE), (False, [])])
def test_a_captured_pinned_block_is_safe_only_in_a_private_pool(
    program, serves_eager_code, expected
):
    device = program.allocate()
    with program.capturing() as graph:
        source = program.block(program.allocate(operation="allocate_pinned"), device=-1)
        program.copy(device, source, source_type="HOST")
        program.call("free_block", address=source, device=-1)
    executable = program.instantiate(graph)
    if serves_eager_code:
        program.block(source, device=-1)
    program.launch(executable)
    assert verdicts(program.report()) == expected


@pytest.mark.parametrize(("waits_on", "expected"), [(0, []), (1, [("error", "unordered-launch")])])
def test_a_device_wait_counts_only_for_its_device(waits_on, expected):
    program = MemoryProgram()
    contexts = [program.new("context"), program.new("context")]
    for device, context in enumerate(contexts):
        program.call("retain_context", device=device, context=context)
    program.call("set_context", context=contexts[0])
    address, program.stream = program.allocate(), program.new_stream()
    program.launch(program.executable_of(address))
    program.call("set_context", context=contexts[waits_on])
    program.call("synchronize_device")
    program.fill(address, stream=program.side)
    assert verdicts(program.report()) == expected


@pytest.mark.parametrize(
    ("name", "severity"),
    [
        ("g(float const*, float*)", "error"),
        ("g(float*, float*)", "note"),
        ("g(float*, float const*)", None),
    ],
)
def test_a_signature_tells_a_writer_from_a_reader(program, name, severity):
    shared, first, second = (program.allocate() for _ in range(3))
    program.launch(program.executable_of(shared, first, name="f(float const*, float*)"))
    program.work(second, shared, name=name, stream=program.side)
    assert verdicts(program.report()) == ([(severity, "unordered-launch")] if severity else [])
