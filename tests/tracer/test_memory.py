import struct

import numpy as np
import pytest

from graphreel.format.container import map_file
from graphreel.format.journal.definitions import JournalDefinitions, MemoryDefinition
from graphreel.format.trace import Pages
from graphreel.tracer.environment import MemoryOptions
from support.fake import calls_of, record, run_under_shim

TARGET_SIZE = (3 << 16) + 5


def content(trace, region, pages):
    return Pages(trace).read(np.frombuffer(pages, "<u4"))[: region.size].tobytes()


def chosen_launches(trace):
    numbers = [call.number for call in calls_of(trace, "launch_graph")]
    return [numbers.index(snapshot.call) + 1 for snapshot in trace.definitions.snapshots]


def test_a_default_recording_holds_neither_memory_nor_code(tmp_path, cases):
    _, trace = record(tmp_path, cases, "memory")
    assert not trace.blobs and not trace.definitions.snapshots


def test_a_snapshot_holds_what_the_launch_can_reach_and_no_more(tmp_path, cases):
    _, trace = record(tmp_path, cases, "memory", options=["--memory"])
    assert chosen_launches(trace) == [1, 2]
    first, second = ({r.size: r for r in each.regions} for each in trace.definitions.snapshots)
    assert first.keys() == {16, TARGET_SIZE, 8}
    target, rest = first[TARGET_SIZE], b"\7" * (TARGET_SIZE - 4)
    assert content(trace, target, target.before) == struct.pack("f", 0) + rest
    assert content(trace, target, target.after) == struct.pack("f", 3) + rest
    assert target.before[4:] == target.after[4:]
    assert len(set(np.frombuffer(target.before, "<u4"))) == 3
    gain = second[8]
    assert (gain.symbol, content(trace, gain, gain.after)) == ("gain", struct.pack("ff", 0, 1))
    assert b"secret code" in trace.image(trace.definitions.kernels[1].image)


def test_pinned_buffers_and_nested_graphs_are_followed(tmp_path, cases):
    _, trace = record(tmp_path, cases, "pinned", options=["--memory"])
    regions = trace.definitions.snapshots[0].regions
    assert {(region.size, region.on_host) for region in regions} == {(64, True), (256, False)}
    _, trace = record(tmp_path, cases, "nested", options=["--memory", "--force"])
    assert {region.size for region in trace.definitions.snapshots[0].regions} == {256, 8}


@pytest.mark.parametrize(
    ("selector", "launches"),
    [
        ("--launch 3,6-7", [3, 6, 7]),
        ("--every 4", [4, 8]),
        ("--graph 2", [2]),
        ("--graph 2 --launch 3", [6]),
        ("--graph 1 --every 2", [3, 7]),
    ],
)
def test_selectors_choose_the_launches(tmp_path, cases, selector, launches):
    _, trace = record(tmp_path, cases, "memory", options=["--memory", *selector.split()])
    assert chosen_launches(trace) == launches


def test_a_selector_that_matches_nothing_says_so(tmp_path, cases):
    done, _ = record(tmp_path, cases, "memory", options=["--memory", "--launch", "11"])
    assert "no memory was recorded" in done.stderr


def test_the_cap_leaves_out_a_launch_and_says_so(tmp_path, cases):
    done, trace = record(tmp_path, cases, "memory", options=["--memory", "--memory-limit", "128K"])
    assert chosen_launches(trace) == [2]
    assert "--memory-limit" in done.stderr
    assert done.stdout == "x=7.5\n"


def test_a_region_that_has_not_changed_is_listed_once_and_read_each_time(tmp_path, server):
    _, (trace,) = run_under_shim(tmp_path, server, "churn", 20, memory=MemoryOptions(every=1))
    stored = [
        region
        for each in JournalDefinitions(map_file(trace.path))[MemoryDefinition]
        for region in each.regions
    ]
    lists = [pages for _, size, *_, pages in stored if size == 4096]
    assert len(lists) == 40 and [*filter(None, lists)] == lists[:1]
    regions = [r for each in trace.definitions.snapshots for r in each.regions if r.size == 4096]
    assert len(regions) == 20 and all(each.before == each.after == lists[0] for each in regions)
