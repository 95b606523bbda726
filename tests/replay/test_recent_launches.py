"""--keep with --memory: recent launches run again from a snapshot, on two fake CUDA drivers."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from graphreel.errors import TraceError
from graphreel.format.ragged import Ragged
from graphreel.format.scrubbing import for_sharing
from graphreel.format.small_copies import small_copies
from graphreel.replay.replaying import replay_trace
from graphreel.tracer.environment import MemoryOptions
from support.fake import PROGRAMS, build_driver, build_program, run_under_shim
from support.hip import build_hip_program, soft_environment
from support.replaying import kinds, on_soft

REQUESTS = 10_000


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    program = build_program(PROGRAMS / "requests.c", build_driver(tmp_path_factory.mktemp("fake")))

    def recorded(how, count=20, memory=MemoryOptions()):  # noqa: B008
        folder = tmp_path_factory.mktemp(how)
        return run_under_shim(folder, program, count, how, memory=memory, keep=1 << 20)[1][0]

    return recorded


def compared_downloads(replay):
    return [each for each in replay.account.comparisons if each.compared_bytes == 4]


@pytest.mark.parametrize("how", ["pinned", "pageable"])
def test_the_last_of_many_requests_gives_the_answer_that_it_gave(serve, driver, how):
    trace = serve(how, REQUESTS)
    *_, upload, download = small_copies(trace.calls)
    assert upload.content[:4].tobytes() == struct.pack("f", REQUESTS - 1)
    assert download.content.tobytes() == struct.pack("f", REQUESTS - 0.5)
    replay = replay_trace(trace, driver=driver)
    assert (kinds(replay.diff), replay.diff.differing_bytes) == ([], 0)
    assert compared_downloads(replay)[-1].call == trace.calls["number"][-2] > 4 * REQUESTS
    assert len(trace.calls) < REQUESTS and len(trace.definitions.snapshots) == 1
    assert any("not restored: what the dropped calls" in each for each in replay.labels)


@pytest.mark.parametrize("cut", range(4))
def test_a_request_that_lost_its_first_calls_is_no_divergence(serve, driver, cut):
    trace = serve("pinned")
    launches, rows = trace.calls.rows("launch_graph"), np.arange(len(trace.calls))
    calls = trace.calls.take(np.append(rows[: launches[0] + 1], rows[launches[10] + cut :]))
    replay = replay_trace(replace(trace, calls=calls), driver=driver)
    assert (kinds(replay.diff), replay.skipped) == ([], 0) and len(compared_downloads(replay)) >= 8


def test_another_upload_gives_another_answer_in_that_request_alone(serve, driver):
    trace = serve("pinned")
    column = trace.calls.lists("small_copies")
    row, items = trace.calls.rows("launch_graph")[10] - 1, column.items.copy()
    items[column.offsets[row + 1] - 1] = 0
    calls = trace.calls.replace(small_copies=Ragged(column.offsets, items))
    (found,) = replay_trace(replace(trace, calls=calls), driver=driver).diff.divergences
    assert (found.kind, found.call) == ("values", calls["number"][row + 2])
    assert struct.pack("f", 10.5).hex() in found.message and "starting snapshot" in found.message


def test_an_upload_that_was_too_large_is_not_compared(serve, driver):
    replay = replay_trace(serve("large", 3), driver=driver)
    assert any("large or unusual copy: 3 calls" in each for each in replay.labels)
    assert not kinds(replay.diff)
    assert "does not restore the work of call" in replay.diff.not_compared[-1].caveat


def test_what_a_kernel_outside_a_graph_computed_is_not_compared(serve, driver):
    replay = replay_trace(serve("eager"), driver=driver)
    assert any("kernel outside a graph: 20 calls" in each for each in replay.labels)
    assert not compared_downloads(replay) and "values" not in kinds(replay.diff)


def test_real_code_does_not_run_on_memory_outside_the_starting_snapshot(serve, driver):
    replay = replay_trace(serve("update"), driver=driver)
    remarks = replay.account.remarks
    (remark,) = (each for each in remarks if "outside the starting snapshot" in each.text)
    assert len(remark.numbers) == 19
    assert [each.call for each in replay.diff.not_compared] == [remark.numbers[0]]


def test_the_bytes_need_memory_and_are_not_shared(serve):
    assert not [*small_copies(serve("pinned", memory=None).calls)]
    trace = serve("pinned")
    assert len([*small_copies(trace.calls)]) == 42
    assert not [*small_copies(for_sharing(trace).calls)]


def test_a_copy_that_claims_more_than_it_has_is_refused(serve):
    calls = serve("pinned").calls
    column = calls.lists("small_copies")
    items = column.items.copy()
    items[1] = 1 << 40
    with pytest.raises(TraceError, match="wrong length"):
        list(small_copies(calls.replace(small_copies=Ragged(column.offsets, items))))


def test_each_form_of_copy_and_of_wait_on_the_real_hip_runtime(tmp_path):
    program = build_hip_program(PROGRAMS / "hip_requests.c", tmp_path / "requests")
    options = {"memory": MemoryOptions(), "keep": 1 << 20, "env": soft_environment()}
    done, (trace,) = run_under_shim(tmp_path, program, **options)
    assert done.returncode == 0
    copies = sorted(small_copies(trace.calls), key=lambda each: (each.row, each.is_download))
    seen = [(each.is_download, *each.content.view("<i4")) for each in copies]
    assert seen == [
        each
        for n in range(1, 7)
        for each in [(False, n), (False, 100 * n), (True, 100 * n), (True, n), (True, n)]
    ]
    replay = on_soft(trace)
    assert (kinds(replay.diff), replay.diff.differing_bytes, replay.skipped) == ([], 0, 0)
    assert len(compared_downloads(replay)) == 18
