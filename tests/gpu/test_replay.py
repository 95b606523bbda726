"""What only NVIDIA's driver can show of a replay."""

import numpy as np
import pytest

from graphreel.format.reader import read_trace
from graphreel.format.records import PAGE_SIZE, PAGES_PER_BLOB, Region
from graphreel.format.writer import write_trace
from graphreel.replay.replaying import replay_trace
from graphreel.replay.report import replay_lines
from support.fake import record
from support.replaying import kinds, sample
from support.running import TESTS, TRACES, graphreel, graphreel_json
from support.workloads import command_of

pytestmark = pytest.mark.gpu

RECORDED = sorted([*TRACES.glob("*.reel"), *(TESTS / "recorded").rglob("*.reel")])


def with_memory(folder, built, program, *words):
    done, trace = record(folder, *command_of(program, built), *words, options=["--memory"])
    assert done.returncode == 0, done.stderr
    trace.blobs = dict(trace.blobs)
    return trace


def on_cuda(trace, **options):
    replay = replay_trace(trace, on="cuda", **options)
    print(*replay_lines(replay), sep="\n")
    return replay


def is_relocated(replay):
    return any("relocated" in label for label in replay.labels)


def test_the_bytes_differ_if_an_input_is_changed_or_the_launch_is_left_out(tmp_path, built):
    trace = with_memory(tmp_path, built, "fault_cases.cu", "healthy_pointer_table")
    (snapshot,) = trace.definitions.snapshots
    replay = on_cuda(trace)
    assert replay.diff.differing_bytes == 0 and not is_relocated(replay)
    assert on_cuda(trace, left_out=frozenset([snapshot.call])).diff.differing_bytes > 0

    # x is the lowest buffer, and is only read. It changes before and after alike, so only
    # the kernel's output can differ.
    x = min((each for each in snapshot.regions if not each.symbol), key=lambda each: each.address)
    group = sum(label.startswith("pages/") for label in trace.blobs)
    trace.blobs[f"pages/{group}"] = np.full(PAGE_SIZE // 4, 7, "<f4").tobytes()
    x.before = x.after = np.array([group * PAGES_PER_BLOB + 1], "<u4").tobytes()
    replay = on_cuda(trace)
    assert kinds(replay.diff) == ["values"]
    assert replay.account.comparisons[0].differences[0].address != x.address


@pytest.mark.parametrize(
    "workload",
    [
        "fault_cases.cu healthy_pointer_table",
        "fault_cases.cu healthy_staging_buffer",
        "decode_update.cu 3",
    ],
)
def test_a_relocated_replay_gives_the_same_bytes_and_says_that_it_is_one(tmp_path, built, workload):
    replay = on_cuda(with_memory(tmp_path, built, *workload.split()), relocate=True)
    assert is_relocated(replay) and (kinds(replay.diff), replay.diff.differing_bytes) == ([], 0)


@pytest.mark.parametrize("case", ["healthy_alloc_and_free_nodes", "pool_memory_freed"])
def test_memory_of_pools_and_allocation_nodes_is_restored(tmp_path, built, case):
    replay = on_cuda(with_memory(tmp_path, built, "more_faults.cu", case))
    assert kinds(replay.diff) == [] and not replay.diff.differing_bytes


def test_a_trace_that_needs_more_memory_than_the_gpu_has_is_refused(tmp_path, built):
    trace = with_memory(tmp_path, built, "fault_cases.cu", "healthy_fork_join")
    zeros = bytes(4 * (300 << 30) // PAGE_SIZE)
    trace.definitions.snapshots[0].regions.append(Region(0x7000 << 32, 300 << 30, zeros, zeros))
    write_trace(trace, tmp_path / "large.reel")
    done = graphreel("replay", tmp_path / "large.reel", "--on", "cuda", cwd=tmp_path)
    assert done.returncode == 2 and "300 GiB of GPU memory" in done.stderr, done.stderr


def test_stand_ins_write_back_what_each_of_gpt2s_nodes_received():
    diff = on_cuda(sample("gpt2-decode")).diff
    assert kinds(diff) == [] and diff.compared_dispatches > 200


@pytest.mark.parametrize("share", range(8))
def test_every_cuda_recording_replays_without_divergence(share):
    failures = []
    for path in RECORDED[share::8]:
        if (trace := read_trace(path)).header.vendor == "cuda":
            replay = replay_trace(trace, on="cuda", timeout=10)
            # A program that crashed in its own code does not crash again.
            if set(kinds(replay.diff)) - {"crash"} or replay.account.faults:
                failures += [str(path), *list(replay_lines(replay))[:14]]
    assert not failures, "\n".join(failures)


def test_the_doctor_finds_the_gpu():
    abilities = {each["name"]: each for each in graphreel_json("doctor")["abilities"]}
    assert abilities["replay on CUDA"]["works"], abilities


@pytest.mark.parametrize(
    "case",
    ["pageable", "host_function", "graph_memory", "linear_texture", "array_texture", "atomic_sum"],
)
def test_memory_beyond_plain_allocations_is_restored(tmp_path, built, case):
    replay = on_cuda(with_memory(tmp_path, built, "restore_cases.cu", case))
    assert (kinds(replay.diff), replay.diff.not_compared, replay.diff.differing_bytes) == (
        [],
        [],
        0,
    )


def test_the_heap_of_kernels_is_not_compared_and_no_divergence(tmp_path, built):
    replay = on_cuda(with_memory(tmp_path, built, "restore_cases.cu", "kernel_heap"))
    assert kinds(replay.diff) == [] and len(replay.diff.not_compared) == 1
