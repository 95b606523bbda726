"""Restoring and comparing memory: with kernels on a fake CUDA driver, with copies on real HIP."""

import json
import struct

import numpy as np
import pytest

from graphreel.analysis.trimming.subset import with_calls
from graphreel.errors import GraphreelError
from graphreel.format.container import Sections
from graphreel.format.reader import read_trace
from graphreel.format.records import PAGE_SIZE, Region
from graphreel.format.trace import Pages
from graphreel.format.writer import write_trace
from graphreel.model.run import Run
from graphreel.replay.plan import plan_job
from graphreel.replay.replaying import replay_trace
from graphreel.spec.enums import RESULT
from graphreel.tracer.environment import MemoryOptions
from support.fake import PROGRAMS, build_driver, build_program, run_under_shim
from support.replaying import ProgramWithMemory, floats, kinds, on_soft
from support.running import graphreel

DATA, TABLE, PINNED, GLOBAL = 0x7F10_0020_0000, 0x7F10_0020_1000, 0x7F10_0040_0200, 0x7F10_0060_0000


def program_with(data_before=1.0):
    """(1 + 2 + 4) × 3, through a pointer in memory and a device global."""
    program = ProgramWithMemory()
    graph = program.graph()
    program.kernel_node(graph, "add", DATA, 2)
    program.kernel_node(graph, "indirect", TABLE, 4)
    program.kernel_node(graph, "scale", DATA)
    program.kernel_node(graph, "add", PINNED, 5)
    executable = program.instantiate(graph)
    program.launch(executable)
    number = program.launch_with(
        executable,
        program.region(DATA, floats(data_before, 9), floats(21, 9)),
        program.region(TABLE, struct.pack("<Q", DATA)),
        program.region(PINNED, floats(1), floats(6), on_host=True),
        program.region(GLOBAL, struct.pack("<f4xQ", 3, 0xDEAD0000), symbol="table", image=1),
    )
    return program, number


def is_relocated(replay):
    return any("relocated" in label for label in replay.labels)


def test_a_launch_leaves_the_recorded_bytes_at_the_recorded_addresses(driver):
    replay = replay_trace(program_with()[0].build(), driver=driver)
    assert (replay.diff.compared_bytes, replay.diff.differing_bytes) == (36, 0)
    assert kinds(replay.diff) == [] and not is_relocated(replay)
    assert replay.skipped == 1, "recorded code must not run in the launch that has no memory"


@pytest.mark.parametrize("how", ["asked", "forced"])
def test_a_relocated_replay_patches_pointers_and_says_so(driver, monkeypatch, how):
    if how == "forced":
        monkeypatch.setenv("FAKE_ADDRESSES_TAKEN", "1")
    replay = replay_trace(program_with()[0].build(), driver=driver, relocate=how == "asked")
    assert is_relocated(replay) and replay.diff.differing_bytes == 0


def test_a_recorded_kernel_gets_its_arguments_where_its_own_layout_has_them(driver):
    """The driver reports 48 as the offset of a first argument that is aligned to 64."""
    program = ProgramWithMemory()
    graph, kernel = program.graph(), program.kernel("add", ((48, 8), (56, 4)))
    program.add(graph, "add", kernel=kernel, arguments=struct.pack("<48xQf", DATA, 2))
    program.launch_with(program.instantiate(graph), program.region(DATA, floats(1), floats(3)))
    diff = replay_trace(program.build(), driver=driver).diff
    assert (kinds(diff), diff.differing_bytes) == ([], 0)


def test_another_input_gives_other_bytes(driver):
    program, number = program_with(data_before=2)
    (found,) = replay_trace(program.build(), driver=driver).diff.divergences
    assert (found.kind, found.call) == ("values", number)
    assert floats(21).hex() in found.message and floats(24).hex() in found.message


def test_a_launch_that_is_left_out_gives_other_bytes(driver):
    program, number = program_with()
    replay = replay_trace(program.build(), driver=driver, left_out=frozenset([number]))
    assert kinds(replay.diff) == ["values", "values"] and replay.diff.differing_bytes == 4


def test_without_memory_stand_ins_write_back_their_arguments(driver):
    diff = replay_trace(program_with()[0].build(), driver=driver, memory=False).diff
    assert (kinds(diff), diff.compared_dispatches, diff.differing_bytes) == ([], 4, None)


@pytest.mark.parametrize(
    ("kernel", "image", "why"),
    [
        ("ncclDevKernel_AllReduce", b"code", "waits for other processes"),
        ("add", None, "lacks the code"),
        ("add", b"for another GPU", "NO_BINARY_FOR_GPU"),
    ],
)
def test_a_launch_that_cannot_run_is_not_compared_and_says_why(driver, kernel, image, why):
    program = ProgramWithMemory()
    graph = program.graph()
    program.kernel_node(graph, kernel, DATA, 2)
    program.launch_with(program.instantiate(graph), program.region(DATA, floats(1), floats(3)))
    program.blobs["image/1"] = image
    if not image:
        del program.blobs["image/1"]
    diff = replay_trace(program.build(), driver=driver).diff
    assert diff.differing_bytes is None and kinds(diff) == []
    assert any(why in note for note in diff.notes)


@pytest.mark.parametrize(("kernel", "kind"), [("fault", None), ("spin", "hang")])
def test_after_a_fault_or_a_hang_a_new_worker_compares_the_next_launch(driver, kernel, kind):
    program = ProgramWithMemory()
    numbers = []
    for name in kernel, "add":
        graph = program.graph()
        program.kernel_node(graph, name, DATA, 2)
        region = program.region(DATA, floats(1), floats(3))
        numbers.append(program.launch_with(program.instantiate(graph), region))
    replay = replay_trace(program.build(), driver=driver, timeout=0.5)
    diff = replay.diff
    if kind:
        assert [(each.kind, each.call) for each in diff.divergences] == [(kind, numbers[0])]
    else:
        assert not kinds(diff) and "outside its snapshot" in replay.diff.not_compared[0].caveat
    assert (diff.compared_bytes, diff.differing_bytes) == (4, 0)


def test_too_little_gpu_memory_is_refused_with_both_sizes(driver):
    program, _ = program_with()
    zeros = bytes(4 * (3 << 30) // PAGE_SIZE)
    program.definitions.snapshots[0].regions.append(Region(0x7F20 << 32, 3 << 30, zeros, zeros))
    with pytest.raises(GraphreelError, match=r"needs 3 GiB .* has 1 GiB free\s.*--no-memory"):
        replay_trace(program.build(), driver=driver)


@pytest.mark.parametrize("spoiled", [0, 3])
def test_copies_on_the_real_hip_runtime_leave_the_recorded_bytes(spoiled):
    size = (9 << 20) + 5
    content = np.random.default_rng(1).bytes(size)
    copy = DATA + (16 << 20)
    program = ProgramWithMemory("hip")
    graph = program.graph()
    program.add(graph, "memcpy", source=DATA, destination=copy, width=size)
    after = content[: size - spoiled] + bytes(byte ^ 1 for byte in content[size - spoiled :])
    regions = program.region(DATA, content), program.region(copy, bytes(size), after)
    program.launch_with(program.instantiate(graph), *regions)
    diff = on_soft(program).diff
    assert (diff.compared_bytes, diff.differing_bytes) == (2 * size, spoiled)


@pytest.mark.parametrize("has_texture", [False, True])
def test_other_bytes_are_not_compared_if_a_texture_was_not_recorded(driver, has_texture):
    program = ProgramWithMemory()
    if has_texture:
        program.call("create_texture")
    graph = program.graph()
    program.kernel_node(graph, "add", DATA, 2)
    program.launch_with(program.instantiate(graph), program.region(DATA, floats(1), floats(4)))
    replay = replay_trace(program.build(), driver=driver)
    assert kinds(replay.diff) == ([] if has_texture else ["values"])
    assert ["textures" in each.caveat for each in replay.diff.not_compared] == [True] * has_texture


@pytest.mark.parametrize("is_recorded", [False, True])
def test_another_graphs_memory_is_used_only_if_the_snapshot_holds_it(is_recorded):
    program, kept = ProgramWithMemory(), DATA + (1 << 30)
    maker, user = program.graph(), program.graph()
    program.add(maker, "alloc", address=kept, size=256)
    program.launch(program.instantiate(maker))
    program.kernel_node(user, "add", kept, 2)
    regions = [program.region(kept, bytes(256))] if is_recorded else []
    row = program.launch_with(program.instantiate(user), *regions) - 1
    why = plan_job(Run(program.build()), True, False, frozenset()).restores[row].why_unreplayable
    assert why == "" if is_recorded else "another graph allocated" in why


@pytest.mark.parametrize("flags", [0, "DEVICE_LAUNCH"])
def test_a_launch_that_launches_from_the_device_is_not_restored(flags):
    program = ProgramWithMemory()
    inner = program.instantiate(program.graph(), instantiate_flags=flags)
    program.kernel_node(outer := program.graph(), "add", program.handles["executable"][inner], 2)
    row = program.launch_with(program.instantiate(outer)) - 1
    restore = plan_job(Run(program.build()), True, False, frozenset()).restores[row]
    assert ("from the device" in restore.why_unreplayable) == bool(flags)


def test_replay_and_diff_exit_with_2_if_a_launch_was_not_compared(driver, tmp_path):
    program = ProgramWithMemory()
    program.kernel_node(graph := program.graph(), "ncclDevKernel_AllReduce", DATA, 2)
    call = program.launch_with(program.instantiate(graph), program.region(DATA, floats(1)))
    write_trace(program.build(), tmp_path / "run.reel")
    replayed = graphreel("replay", "run.reel", "--driver", driver, "--json", cwd=tmp_path)
    compared = graphreel("diff", "run.reel", "run-replay.reel", "--json", cwd=tmp_path)
    for done in replayed, compared:
        assert done.returncode == 2 and "1 launch was not compared" in done.stderr
        assert [each["call"] for each in json.loads(done.stdout)["not_compared"]] == [call]


@pytest.mark.parametrize(
    ("after", "is_compared"), [(floats(3, 0, 9, 9), False), (floats(4, 0, 0, 0), True)]
)
def test_what_the_host_wrote_during_a_launch_is_no_divergence(driver, after, is_compared):
    program = ProgramWithMemory()
    program.kernel_node(graph := program.graph(), "add", PINNED, 2)
    region = program.region(PINNED, floats(1, 0, 0, 0), after, on_host=True)
    program.launch_with(program.instantiate(graph), region)
    diff = replay_trace(program.build(), driver=driver).diff
    assert (kinds(diff), len(diff.not_compared)) == ((["values"], 0) if is_compared else ([], 1))


def test_other_bytes_in_a_process_that_shares_memory_are_no_divergence(driver):
    program = ProgramWithMemory()
    program.call("export_memory", address=DATA)
    program.kernel_node(graph := program.graph(), "add", DATA, 2)
    program.launch_with(program.instantiate(graph), program.region(DATA, floats(1), floats(4)))
    diff = replay_trace(program.build(), driver=driver).diff
    assert not kinds(diff) and "another process" in diff.not_compared[0].caveat


@pytest.mark.parametrize("launch_result", [0, "ILLEGAL_ADDRESS"])
@pytest.mark.parametrize("kernel", ["fault", "add"])
def test_a_launch_that_faulted_runs_again_on_the_memory_before_it(driver, kernel, launch_result):
    program = ProgramWithMemory()
    program.kernel_node(graph := program.graph(), kernel, DATA, 2)
    program.launch(executable := program.instantiate(graph))
    number = program.launch_with(executable, program.region(DATA, floats(1), b""))
    program.rows[number - 1]["result"] = launch_result and RESULT[launch_result]
    program.call("synchronize_device", result="ILLEGAL_ADDRESS")
    replay = replay_trace(program.build(), driver=driver)
    faults_again = any("faults here too, with ILLEGAL_ADDRESS" in each for each in replay.labels)
    assert (kinds(replay.diff), faults_again) == ([], kernel == "fault")
    assert ["and not here" in e.caveat for e in replay.diff.not_compared] == [True] * (
        kernel == "add"
    )


def test_a_launch_whose_stream_is_gone_counts_as_not_compared(driver):
    program = ProgramWithMemory()
    program.kernel_node(graph := program.graph(), "add", DATA, 2)
    program.call("create_stream", stream=program.stream, result="OUT_OF_MEMORY")
    number = program.launch_with(program.instantiate(graph), program.region(DATA, floats(1)))
    (found,) = replay_trace(program.build(), driver=driver).diff.not_compared
    assert found.call == number and "stream" in found.caveat


def test_a_launch_past_the_memory_limit_counts_as_not_compared(driver, tmp_path):
    program = build_program(PROGRAMS / "requests.c", build_driver(tmp_path))
    _, (trace,) = run_under_shim(tmp_path, program, 2, "pinned", memory=MemoryOptions(limit=1))
    (found,) = replay_trace(trace, driver=driver).diff.not_compared
    assert "--memory-limit" in found.caveat
    assert not replay_trace(trace, driver=driver, memory=False).diff.not_compared


@pytest.mark.parametrize("before", [floats(1), floats(1, 0)], ids=["outside", "inside"])
def test_a_result_that_depends_on_memory_outside_the_snapshot_is_not_compared(driver, before):
    program = ProgramWithMemory()
    program.kernel_node(graph := program.graph(), "add_next", DATA)
    region = program.region(DATA, before, floats(8) + before[4:])
    program.launch_with(program.instantiate(graph), region)
    diff = replay_trace(program.build(), driver=driver).diff
    assert (kinds(diff), len(diff.not_compared)) == (
        ([], 1) if len(before) == 4 else (["values"], 0)
    )


def test_trimming_copies_whole_groups_of_pages_without_decompressing_them(tmp_path, monkeypatch):
    program, size = ProgramWithMemory(), 130 * PAGE_SIZE
    contents = [np.random.default_rng(seed).bytes(size) for seed in range(2)]
    program.kernel_node(graph := program.graph(), "add", DATA, 2)
    region = program.region(DATA, contents[0], b"")
    program.launch_with(executable := program.instantiate(graph), region)
    program.launch_with(executable, program.region(DATA, contents[1], b""))
    write_trace(program.build(), tmp_path / "run.reel")
    trace, decompressed = read_trace(tmp_path / "run.reel"), []
    read = Sections.read
    monkeypatch.setattr(Sections, "read", lambda s, *a: decompressed.append(a[0]) or read(s, *a))
    for index, content in enumerate(contents):
        decompressed.clear()
        rows = np.append(np.arange(program.row - 1), program.row - 1 + index)
        write_trace(with_calls(trace, trace.calls.take(rows)), tmp_path / "part.reel", force=True)
        assert ("blob/pages/1" in decompressed, "blob/pages/2" in decompressed) == (False, True)
        part = read_trace(tmp_path / "part.reel")
        numbers = np.frombuffer(part.definitions.snapshots[0].regions[0].before, "<u4")
        assert Pages(part).read(numbers).tobytes() == content
