"""A program that is replayed on its own runtime gives no divergence, however odd its calls are."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from graphreel.format.trace import Pages
from graphreel.replay.worker.address_space import AddressSpace
from graphreel.replay.worker.exclusions import BAD_ARGUMENT
from graphreel.replay.worker.ranges import MappedRange
from graphreel.spec.enums import MEMORY_TYPE
from graphreel.tracer.environment import MemoryOptions
from support.fake import calls_of, run_under_shim
from support.graphs import BUFFER, Program
from support.hip import build_hip_program, soft_environment
from support.replaying import ProgramWithMemory, kinds, on_soft

MIB = 1 << 20


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    source = Path(__file__).parent / "programs" / "hip_odd_calls.c"
    program = build_hip_program(source, tmp_path_factory.mktemp("odd") / "program")

    def record(case, memory=None):
        folder = tmp_path_factory.mktemp(case)
        done, (trace,) = run_under_shim(
            folder, program, case, memory=memory, env=soft_environment()
        )
        assert done.returncode == 0, done.stdout
        return trace

    return record


def functions_used(replay, operation):
    return [replay.trace.definitions.symbols[e.symbol] for e in calls_of(replay.trace, operation)]


def test_a_3d_copy_keeps_its_pitch_where_xsize_is_another(recorded):
    trace = recorded("pitched_copy", MemoryOptions())
    for copy in calls_of(trace, "memcpy")[0], *calls_of(trace, "add_memcpy_node"):
        assert (copy["source_pitch"], copy["destination_pitch"]) == (64, 128)
    diff = on_soft(trace).diff
    assert (kinds(diff), diff.compared_bytes, diff.differing_bytes) == ([], 1 << 16, 0)


def test_a_blocking_fill_breaks_the_capture_again(recorded):
    trace = recorded("blocking_fill")
    replay = on_soft(trace)
    assert calls_of(trace, "memset")[0].result and not kinds(replay.diff) and not replay.skipped
    assert functions_used(replay, "memset") == ["hipMemset"]


def test_a_fill_stays_blocking_or_asynchronous_on_the_other_vendor():
    program = Program()
    program.call("allocate", address=BUFFER, size=MIB)
    fill = {"destination": BUFFER, "width": 4, "height": 1, "element_size": 4}
    for symbol in "cuMemsetD32_v2", "cuMemsetD32Async":
        program.definitions.symbols.append(symbol)
        index = len(program.definitions.symbols) - 1
        program.call("memset", stream=program.stream, symbol=index, **fill)
    assert functions_used(on_soft(program), "memset") == ["hipMemsetD32", "hipMemsetD32Async"]


def test_a_pageable_source_is_recorded_and_restored(recorded):
    trace = recorded("pageable_source", MemoryOptions())
    regions = trace.definitions.snapshots[0].regions
    assert sum(each.size for each in regions if each.is_pageable) == 8
    diff = on_soft(trace).diff
    assert (kinds(diff), diff.compared_bytes, diff.differing_bytes) == ([], (1 << 16) + 8, 0)


def test_memory_from_another_graphs_allocation_node_is_recorded_and_restored(recorded):
    diff = on_soft(recorded("graph_memory", MemoryOptions())).diff
    assert (kinds(diff), diff.compared_bytes, diff.differing_bytes) == ([], (1 << 16) + 256, 0)


def test_freeing_the_memory_of_a_launch_that_is_skipped_is_no_divergence():
    program, kept = ProgramWithMemory("hip"), BUFFER + 64 * MIB
    program.call("allocate", address=BUFFER, size=4096)
    program.add(
        maker := program.graph(),
        "alloc",
        address=kept,
        size=256,
        allocation_type=1,
        location="DEVICE",
    )
    program.launch(program.instantiate(maker))
    program.add(freer := program.graph(), "free", address=kept)
    for graph in freer, program.graph("memset"):
        program.launch_with(program.instantiate(graph), program.region(BUFFER, bytes(4096)))
    diff = on_soft(program).diff
    assert kinds(diff) == [] and diff.compared_bytes >= 4096


def test_several_groups_of_pages_are_recorded_whole_and_in_order(recorded):
    trace = recorded("large_copy", MemoryOptions())
    regions = trace.definitions.snapshots[0].regions
    assert len(regions) == 2 and sum(label.startswith("pages/") for label in trace.blobs) >= 5
    for region in regions:
        words = Pages(trace).read(np.frombuffer(region.after, "<u4"))[: region.size].view("<u4")
        assert (words == np.arange((4 << 20) + 100)).all()


@pytest.mark.parametrize("case", ["bad_objects", "bad_transfers", "bad_nodes"])
def test_a_call_that_failed_for_a_bad_argument_does_not_succeed(recorded, case):
    trace = recorded(case)
    replay = on_soft(trace)
    has_failed = trace.calls["result"] > 0
    assert has_failed.sum() > 15 and replay.trace.calls["result"][has_failed].all()
    assert [each.message for each in replay.diff.divergences] == []
    assert BAD_ARGUMENT in [each.text for each in replay.account.remarks]


def test_an_allocation_across_an_older_one_maps_back_to_its_own_addresses():
    program = Program()
    program.add(program.graph(), "memset")
    calls = program.build().calls
    row, actual = len(calls) - 1, 0x1000 * MIB
    space = AddressSpace(calls, SimpleNamespace(), np.zeros(len(calls), np.int32))
    # The second has the first one's recorded address and size, and starts inside it in the replay.
    for recorded_start, shift in (
        (BUFFER, 0),
        (BUFFER, MIB),
        (BUFFER + 64 * MIB, 2 * MIB),
        (BUFFER + 128 * MIB, 2 * MIB),
    ):
        space.allocations.add(MappedRange(recorded_start, 4 * MIB, actual + shift, 4 * MIB))
        here = space.resolve(recorded_start + 256, 8, MEMORY_TYPE["DEVICE"], row, False)
        assert (here, space.recorded_address(here)) == (actual + shift + 256, recorded_start + 256)
