"""`record --keep`: the disk is bounded, and what is left still checks and replays."""

import copy
import os
import random
import signal
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from graphreel.analysis.checks.runner import check_run
from graphreel.errors import TraceError
from graphreel.format.journal.layout import is_being_written
from graphreel.format.journal.part_reader import RetainedCalls, read_retained
from graphreel.format.journal.parts import RETAINED_FILE, parts_folder
from graphreel.format.reader import read_trace
from graphreel.format.small_copies import small_copies
from graphreel.model.run import Run
from graphreel.tracer.environment import MemoryOptions
from graphreel.tracer.retention import Retention, without_partial_history
from support.fake import PROGRAMS, build_program, calls_of, run_under_shim
from support.flight_recorder import check_stale_pointer, disk_used, fly, start
from support.replaying import kinds, on_soft
from support.running import graphreel, graphreel_json, wait_for

MIB = 1 << 20


def test_the_disk_is_bounded_and_a_fault_in_the_first_graph_is_found(tmp_path, server):
    flown = fly(tmp_path, "4M", server, "launches", 200_000)
    assert 2 * MIB < max(flown.disk) <= 4 * MIB
    assert [path.name for path in tmp_path.iterdir()] == ["run.reel"]
    check_stale_pointer(tmp_path / "run.reel", flown.calls)
    trace = read_trace(tmp_path / "run.reel")
    assert trace.header.complete and 5000 < len(trace.calls) < 50_000
    first = trace.calls["number"][trace.calls.after_last_gap()]
    assert f"dropped most of the calls before call {first:,}" in flown.messages


def test_what_is_made_and_replaced_for_ever_does_not_pile_up(tmp_path, server):
    flown = fly(tmp_path, "16M", server, "churn", 5000, 1000, 2)
    assert max(flown.disk) <= 16 * MIB
    check_stale_pointer(tmp_path / "run.reel", flown.calls)
    trace = read_trace(tmp_path / "run.reel")
    gap = trace.calls.after_last_gap()
    assert trace.header.complete and gap < 100 and trace.calls["number"][gap] > 50_000
    replay = on_soft(replace(trace, calls=trace.calls.take(np.arange(900))))
    assert kinds(replay.diff) == [] and not replay.skipped and replay.diff.compared_dispatches


def test_a_signal_or_a_command_writes_a_dump_and_the_program_goes_on(tmp_path, server):
    with start(tmp_path, "4M", server, "launches", 0, 20_000) as recorder:
        assert f"kill -USR2 {recorder.pid}" in recorder.stderr.readline()
        wait_for(lambda: [*tmp_path.glob(f"*.parts/{RETAINED_FILE}")])
        recorder.send_signal(signal.SIGUSR2)
        assert "wrote" in recorder.stderr.readline()
        (by_signal,), (journal,) = tmp_path.glob("run.snapshot-*"), tmp_path.glob("*.journal")
        assert graphreel("finish", journal, "-o", tmp_path / "asked.reel").returncode == 0
        calls = int(recorder.communicate()[0])
    paths = by_signal, tmp_path / "asked.reel", tmp_path / "run.reel"
    first, second, last = (read_trace(path).calls["number"][-1] for path in paths)
    assert 10_000 < first < second < last == calls
    for path in paths[:2]:
        assert graphreel_json("check", path)["findings"] == []
        assert read_trace(path).source(4).file.endswith("server.c")


def test_a_folder_gets_a_snapshot_of_each_process_apart_from_its_traces(tmp_path, server):
    script = f"exec 3<&0; for each in 1 2; do {server} launches 0 1000 <&3 & done; wait"
    with start(tmp_path, "4M", "sh", "-c", script, output="") as recorder:
        wait_for(lambda: len([*tmp_path.glob("*.parts/2-0")]) == 2)
        recorder.send_signal(signal.SIGUSR2)
        wait_for(lambda: [*tmp_path.glob("snapshot-*")])
        recorder.communicate()
    (snapshot,) = tmp_path.glob("snapshot-*")
    names = [sorted(path.name for path in each.glob("*.reel")) for each in (snapshot, tmp_path)]
    assert names[0] == names[1] and len(names[0]) == 2


def test_without_record_the_process_keeps_the_bound_by_itself(tmp_path, server):
    with start(tmp_path, "2M", server, "launches", 100_000, 100_000) as recorder:
        (journal,) = wait_for(lambda: [*tmp_path.glob("*.journal")])
        recorder.kill()
        calls = int(recorder.stdout.read())
    wait_for(lambda: not is_being_written(journal))
    assert disk_used(tmp_path) <= 2 * MIB
    assert graphreel("finish", journal, "-o", tmp_path / "run.reel").returncode == 0
    check_stale_pointer(tmp_path / "run.reel", calls)
    assert [path.name for path in tmp_path.iterdir()] == ["run.reel"]


def test_if_no_room_can_be_made_only_the_recording_stops(tmp_path, server):
    done, (trace,) = run_under_shim(tmp_path, server, "churn", 5000, keep=MIB)
    assert (done.returncode, disk_used(tmp_path) <= MIB) == (0, True) and int(done.stdout) > 80_000
    assert "--keep" in trace.header.stopped and len(trace.calls) > 1000


def test_dropping_loses_nothing_of_a_call_nor_does_a_kill_in_the_middle(tmp_path, server):
    _, (whole,) = run_under_shim(tmp_path, server, "churn", 800, 0, 2, keep=6 * MIB)
    folder = parts_folder(whole.path)
    parts = {path: path.read_bytes() for path in folder.iterdir()}
    assert not whole.calls.after_last_gap() and Retention(whole.path).drop_old_calls()
    assert not all(path.exists() for path in parts)
    after = read_trace(whole.path).calls
    rows = after["number"] - 1
    assert after.after_last_gap() and rows[-1] == len(whole.calls) - 1
    for name in "start", "duration", "operation", "address", "size":
        assert np.array_equal(after[name], whole.calls[name][rows])
    arguments = whole.calls.lists("arguments").take(rows)
    assert np.array_equal(after.lists("arguments").items, arguments.items)
    for path, content in parts.items():
        path.write_bytes(content)
    assert np.array_equal(read_trace(whole.path).calls["number"], after["number"])


def test_a_damaged_or_missing_folder_is_refused(tmp_path, server):
    _, (trace,) = run_under_shim(tmp_path, server, "launches", 10, keep=MIB)
    kept = parts_folder(trace.path) / RETAINED_FILE
    for content in (
        b"junk",
        RetainedCalls().to_bytes()[:-30],
        RetainedCalls(slots=bytes(32)).to_bytes(),
    ):
        kept.write_bytes(content)
        with pytest.raises(TraceError, match=RETAINED_FILE):
            read_trace(trace.path)
    os.rename(parts_folder(trace.path), tmp_path / "elsewhere")
    done = graphreel("check", trace.path)
    assert done.returncode == 2 and "holds the journal's calls" in done.stderr


def test_mutated_parts_and_older_calls_are_read_or_refused(tmp_path, server, rounds=60):
    _, (trace,) = run_under_shim(tmp_path, server, "churn", 150, keep=MIB)
    assert Retention(trace.path).drop_old_calls()
    folder, choose, outcomes = parts_folder(trace.path), random.Random(0), Counter()
    sound, kept = {path: path.read_bytes() for path in folder.iterdir()}, read_retained(trace.path)

    def mutated(content):
        changed = bytearray(content)
        for _ in range(choose.randint(1, 8)):
            changed[choose.randrange(-2000, 2000) % len(changed)] = choose.choice([0, 1, 128, 255])
        return bytes(changed[: choose.choice([None, None, None, choose.randrange(len(changed))])])

    for _ in range(rounds):
        path, column = choose.choice(sorted(sound)), choose.choice(["slots", "labels", "words", ""])
        if column:
            path, older = folder / RETAINED_FILE, copy.copy(kept)
            setattr(older, column, mutated(getattr(kept, column)))
        path.write_bytes(older.to_bytes() if column else mutated(sound[path]))
        try:
            check_run(Run(without_partial_history(read_trace(trace.path))))
            outcomes["read"] += 1
        except TraceError:
            outcomes["refused"] += 1
        path.write_bytes(sound[path])
    assert outcomes["read"] and outcomes["refused"]


def test_a_starting_snapshot_outlasts_the_dropping_and_takes_none_of_the_room(tmp_path, server):
    memory = MemoryOptions(every=1)
    _, (trace,) = run_under_shim(tmp_path, server, "launches", 5000, memory=memory, keep=3 * MIB)
    assert not trace.header.stopped and disk_used(tmp_path) > 3 * MIB
    assert Retention(trace.path).drop_old_calls()
    after = read_trace(trace.path)
    first = after.calls["number"][after.calls.after_last_gap()]
    earlier = [each.call for each in trace.definitions.snapshots if each.call < first]
    assert [each.call for each in after.definitions.snapshots if each.call < first] == earlier[-1:]


def test_pinned_memory_that_a_kernel_reads_is_recorded_at_each_launch(tmp_path, driver):
    program = build_program(PROGRAMS / "requests.c", driver)
    _, (trace,) = run_under_shim(tmp_path, program, 3, "direct", memory=MemoryOptions(), keep=MIB)
    launches, data = trace.calls.rows("launch_graph"), calls_of(trace, "allocate")[0]["address"]
    uploads = [each for each in small_copies(trace.calls) if each.row in launches]
    assert [each.content.view("<u8").tolist() for each in uploads] == [[data]] * 3
