"""Failed calls and bad endings that no recording shows."""

import signal

import pytest

from graphreel.format.calls import IN_FLIGHT
from graphreel.format.records import Ending, Frame
from support.checking import verdicts
from support.memory import MemoryProgram

SECOND = 1_000_000_000


@pytest.fixture
def program():
    program = MemoryProgram()
    program.launch(program.executable_of(program.allocate()))
    return program


def codes(program):
    return [code for _, code in verdicts(program.report())]


@pytest.mark.parametrize(
    ("number", "requested", "seconds", "expected"),
    [
        (signal.SIGINT, True, 0.4, []),
        (signal.SIGINT, True, 3, ["hang"]),
        (signal.SIGKILL, False, 0.4, []),
        (signal.SIGKILL, False, 3, ["hang"]),
        (signal.SIGSEGV, False, 60, ["crash"]),
        (signal.SIGABRT, False, 3, ["crash"]),
        (signal.SIGABRT, False, 600, ["hang"]),
    ],
)
def test_how_a_wait_that_never_returned_is_read(program, number, requested, seconds, expected):
    program.call("synchronize_stream", IN_FLIGHT, stream=program.stream)
    program.header.ending = Ending("signal", int(number), requested, int(seconds * SECOND))
    report = program.report()
    assert [each.code for each in report.findings] == expected
    assert signal.Signals(number).name in report.unchecked[0]


def test_a_wait_no_longer_than_its_usual_is_no_hang(program):
    program.call("synchronize_stream", stream=program.stream, duration=2 * SECOND)
    program.launch(1)
    program.call("synchronize_stream", IN_FLIGHT, stream=program.stream, start=2 * SECOND)
    program.header.ending = Ending("signal", signal.SIGINT.value, True, 4 * SECOND)
    assert not codes(program)


def test_polling_for_ever_is_a_hang(program):
    for tick in range(1, 30):
        program.call("query_stream", "NOT_READY", stream=program.stream, start=tick * SECOND // 10)
    program.header.ending = Ending("signal", signal.SIGTERM.value, True, 3 * SECOND)
    assert codes(program) == ["hang"]


def test_a_fault_is_not_blamed_on_a_launch_that_had_finished(program):
    program.call("synchronize_stream", stream=program.stream)
    program.work(0, name="eager(float*)", line=9)
    program.call("synchronize_device", "ILLEGAL_ADDRESS")
    (found,) = program.report().findings
    assert (found.code, found.source.line) == ("device-fault", 9)
    assert found.evidence[-1].detail.endswith("argument 1 is null")


def test_a_node_that_is_added_at_the_second_try_is_handled(program):
    graph = program.graph()
    program.add(graph, "a", block_x=2048, result="INVALID_VALUE")
    program.add(graph, "a")
    program.launch(program.instantiate(graph))
    report = program.report()
    assert not report.findings and any("1 failed graph call" in line for line in report.unchecked)


def test_falling_back_to_eager_work_is_handling(program):
    program.call("instantiate", "OUT_OF_MEMORY", graph=1)
    assert codes(program) == ["call-failed"]
    program.work(0)
    assert not codes(program)


def test_launching_a_destroyed_executable_shows_where_it_went(program):
    program.call("destroy_executable", executable=1, line=12)
    for _ in range(3):
        program.launch(1, result="INVALID_VALUE", line=13)
        program.work(0)
    (found,) = program.report().findings
    assert found.message.endswith("executable 1 had been destroyed") and found.count == 3
    assert [line.source.line for line in found.evidence] == [13, 12]


def test_a_second_executable_of_an_allocating_graph_is_refused(program):
    with program.capturing() as graph:
        program.submit("allocate_async", address=1 << 33, size=4096)
    executable = program.instantiate(graph)
    program.call("instantiate", "NOT_SUPPORTED", graph=graph)
    program.launch(executable)
    assert codes(program) == ["graph-memory"]


def test_a_capture_that_is_never_ended_still_has_its_culprit(program):
    program.call("begin_capture", stream=program.stream, graph=program.new("graph"))
    program.call("synchronize_device", "STREAM_CAPTURE_UNSUPPORTED", line=31)
    (found,) = program.report().findings
    assert (found.code, found.source.line) == ("capture-invalidated", 31)


def test_a_capture_broken_by_an_unrecorded_call_says_so(program):
    program.call("begin_capture", stream=program.stream, graph=program.new("graph"))
    program.call("end_capture", "STREAM_CAPTURE_INVALIDATED", stream=program.stream)
    (found,) = program.report().findings
    assert "not in the trace" in found.message


def test_a_stripped_program_gets_offsets_and_the_reason(program):
    program.launch(1, result="INVALID_VALUE", line=1)
    program.definitions.frames[:] = [Frame(module="/opt/serve", offset=0x1A2B, own=True)] * 2
    report = program.report()
    assert report.findings[0].source.place == "serve+0x1a2b"
    assert any("serve has no debug information" in line for line in report.unchecked)


def test_the_next_node_of_a_loop_is_no_second_try(program):
    graph = program.graph()
    program.add(graph, "a", scalar=1, result="INVALID_VALUE")
    program.add(graph, "a", scalar=2)
    program.launch(program.instantiate(graph))
    assert codes(program) == ["call-failed"]


def test_a_crash_in_a_launch_points_at_its_copy_from_ordinary_host_memory(program):
    device, pinned = program.allocate(), program.allocate(operation="allocate_pinned")
    with program.capturing() as graph:
        for line, source in enumerate([pinned, 0x5500_0000_0010], 7):
            program.copy(device, source, source_type="HOST", line=line)
    program.launch(program.instantiate(graph), result=IN_FLIGHT)
    program.header.ending = Ending("signal", int(signal.SIGSEGV))
    (found,) = program.report().findings
    assert [each.source.line for each in found.evidence if each.role == "suspect"] == [8]
