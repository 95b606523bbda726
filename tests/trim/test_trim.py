import os
from datetime import datetime

import numpy as np
import pytest

from graphreel.analysis.checks.runner import check_run
from graphreel.analysis.trimming.selection import Selection, numbers_text, select_rows
from graphreel.analysis.trimming.trim import is_same_finding, trim_to_finding, trim_to_rows
from graphreel.errors import GraphreelError
from graphreel.format.reader import read_trace
from graphreel.format.records import PAGE_SIZE
from graphreel.format.replayed import Replayed, RuntimeFailure, read_replayed
from graphreel.format.trace import Pages
from graphreel.format.values import has_values
from graphreel.format.writer import write_trace
from graphreel.model.run import Run
from graphreel.spec.enums import INSTANTIATE_FLAGS
from support.graphs import BUFFER, Program
from support.replaying import ProgramWithMemory, on_soft, sample
from support.running import TESTS, TRACES, graphreel, graphreel_json

SMALL = [
    path
    for path in sorted(TESTS.glob("recorded/*/*.reel"))
    if path.stat().st_size < 12_000 and path.parent.name != "compare"
]


def trimmed(run, **selectors):
    return Run(trim_to_rows(run, select_rows(run, Selection(**selectors))))


def operations(run):
    return [run.calls.operation(row).name for row in range(len(run.calls))]


def launched(run, launch):
    """All that a launch runs, by the numbers of the calls that describe it."""
    row = run.launches.row[launch]
    graphs = run.executable(run.calls["executable"][row], row).walk()
    return [
        (each.values("number").tolist(), each.dependency_lists, each.enabled.tolist())
        for each in graphs
    ]


def errors(run):
    return {each.code for each in check_run(run).findings if each.severity == "error"}


@pytest.mark.parametrize("path", SMALL, ids=lambda path: path.stem)
def test_trimming_keeps_a_finding_and_makes_no_new_error(path):
    run = Run(read_trace(path))
    for finding in check_run(run).findings[:1]:
        smaller = Run(trim_to_finding(run, finding))
        assert any(is_same_finding(finding, each) for each in check_run(smaller).findings)
        # A finding in stored values needs them, and only the whole trace has them.
        needs_all = finding.severity != "error" or has_values(smaller.trace)
        assert len(smaller.calls) < len(run.calls) or needs_all
    assert errors(trimmed(run, graph=int(np.argmax(run.graphs.created >= 0)))) <= errors(run)
    if len(run.launches):
        assert launched(trimmed(run, launch=-1), -1) == launched(run, -1)


@pytest.mark.parametrize("name", ["decode-update", "gpt2-decode", "llama_compile", "jax_mlp"])
def test_a_launch_of_a_real_program_replays_alone(name, tmp_path):
    run = Run(sample(name))
    write_trace(trimmed(run, launch=-1).trace, tmp_path / "small.reel")
    smaller = Run(read_trace(tmp_path / "small.reel"))
    assert len(smaller.launches) == 1 and len(smaller.calls) < len(run.calls) / 3
    assert launched(smaller, 0) == launched(run, -1) and not errors(smaller)
    replay = on_soft(smaller.trace)
    assert not [each for each in replay.account.remarks if each.kind == "dependent"]
    assert {each.kind for each in replay.diff.divergences} <= {"unsupported"}


def test_only_the_updates_that_a_launch_still_sees_are_kept():
    program = Program()
    graph = program.graph("a", "b 0")
    first, second = program.nodes[graph]
    executable = program.instantiate(graph)
    kept = [program.call("enable_node", executable=executable, node=second, enabled=0)]
    program.update_node(executable, first, "a", scalar=2)
    program.update(executable, program.graph("a", "b 0"))
    kept.append(program.update(executable, program.graph("a", "b 0")))
    program.update_node(executable, first, "a", scalar=3)
    kept.append(program.update_node(executable, first, "a", scalar=4))
    program.launch(executable)
    run = program.run()
    smaller = trimmed(run, launch=1)
    assert (smaller.calls["number"][smaller.executables.updates] - 1).tolist() == kept
    assert launched(smaller, 0) == launched(run, 0)


def test_a_marked_range_keeps_its_threads_calls_and_the_ranges_around_it():
    program = Program()
    program.call("push_range", text=b"epoch")
    for step in 1, 2:
        program.call("push_range", text=b"step %d" % step)
        program.call("synchronize_device")
        program.call("synchronize_device", thread=1)
        program.call("pop_range")
    program.call("pop_range")
    assert trimmed(program.run(), mark="step 2").calls["number"].tolist() == [1, 6, 7, 9, 10]
    assert len(trimmed(program.run(), mark="Step *").calls) == 8


@pytest.mark.parametrize(
    ("span", "seconds"),
    [
        ("23:59:59..00:00:01", [1, 2, 3]),
        ("0:00:02-0:00:03", [4, 5]),
        ("2030-01-02T00:00:04", [6]),
        ("23:59", [0, 1]),
        ("1.5s..3000ms", [2, 3]),
        ("-1.5s..", [6, 7]),
        ("..1", [0, 1]),
    ],
)
def test_spans_of_time(span, seconds):
    program = Program()
    program.header.started = int(datetime(2030, 1, 1, 23, 59, 58).timestamp()) * 10**9
    for second in range(8):
        program.call("synchronize_device", start=second * 10**9)
    assert select_rows(program.run(), Selection(time=span)).tolist() == seconds


@pytest.mark.parametrize(
    "span", ["", "..", "soon", "25:00", "2s..1s", "1..2..3", "1999-13-01 1:00"]
)
def test_a_span_that_is_none(span):
    with pytest.raises(GraphreelError, match="14:03:10"):
        select_rows(Run(sample("stale-pointer")), Selection(time=span))


def test_only_the_memory_and_code_of_kept_launches_stay(tmp_path):
    program, executables = ProgramWithMemory(), []
    program.blobs["image/2"] = b"other code"
    for image in 1, 2:
        address, graph = BUFFER + (image << 24), program.graph()
        program.call("allocate", address=address, size=2 * PAGE_SIZE)
        program.add(graph, kernel=program.kernel(f"k{image}", image=image))
        executables.append(program.instantiate(graph))
        program.launch_with(executables[-1], program.region(address, bytes([image]) * 70_000))
    write_trace(trimmed(program.run(), launch=2).trace, tmp_path / "small.reel")
    smaller = read_trace(tmp_path / "small.reel")
    ((region,),) = (each.regions for each in smaller.definitions.snapshots)
    assert Pages(smaller).read(np.frombuffer(region.after, "<u4"))[:70_000].tolist() == [2] * 70_000
    assert {*smaller.blobs} == {"image/2", "pages/0"} and b"\1" not in smaller.blobs["pages/0"]
    assert smaller.calls["address"].max() == region.address
    assert "k1" not in {kernel.name for kernel in smaller.definitions.kernels}


def test_a_crash_is_not_blamed_on_a_call_before_the_cut():
    run = Run(sample("host_node_crashes"))
    early = trimmed(run, calls=(1, 10))
    assert errors(run) == {"crash"} and not errors(early)
    assert "SIGSEGV" in early.trace.header.stopped


def test_a_replays_trace_keeps_what_it_says_of_the_kept_calls():
    program = Program()
    for _ in range(2):
        program.call("synchronize_device", result=-1)
    program.blobs |= Replayed(
        faults=[RuntimeFailure(1, "crash", ""), RuntimeFailure(2, "hang", "")]
    ).as_blobs()
    assert read_replayed(trimmed(program.run(), calls=(2, 2)).trace).faults == [
        RuntimeFailure(2, "hang", "")
    ]


@pytest.mark.parametrize(
    ("selector", "listing"),
    [
        (["--graph", "7"], "Its graphs: 1."),
        (["--launch", "0"], "It has 2 graph launches, counted from 1."),
        (["--finding", "crash"], "1. error[stale-pointer]"),
        (["--calls", "90,000-"], "Its calls: 1 to "),
        (["--time", "3h..4h"], "Its calls run from 20"),
        (["--range", "step"], "marked none"),
        (["-o", "-"], "cannot go to stdout"),
        (["--launch", "1", "--calls", "1-2"], "Alone, they match"),
    ],
)
def test_a_selector_that_matches_nothing_lists_what_there_is(tmp_path, selector, listing):
    done = graphreel("trim", TRACES / "stale-pointer.reel", *selector, cwd=tmp_path)
    assert done.returncode == 2 and listing in done.stderr and not os.listdir(tmp_path)


def test_a_list_of_numbers_has_commas_only_between_them():
    assert numbers_text(np.array([123, 6484, 6485, 13903])) == "123, 6484 to 6485 and 13903"
    assert numbers_text(np.arange(1, 6013)) == "1 to 6,012"


def test_with_no_selector_every_call_stays(tmp_path):
    done = graphreel_json("trim", TRACES / "stale-pointer.reel", cwd=tmp_path)
    copy = read_trace(tmp_path / done["output"])
    assert copy.header == sample("stale-pointer").header and len(copy.calls) == done["calls"]


def test_a_graph_that_a_kernel_may_launch_is_kept_with_its_upload():
    program = Program()
    flags = INSTANTIATE_FLAGS["DEVICE_LAUNCH"]
    on_device = program.instantiate(program.capture("work"), instantiate_flags=flags)
    program.call("upload_graph", executable=on_device, stream=program.stream)
    program.instantiate(program.capture("unrelated"))
    scheduler = program.instantiate(program.capture("scheduler"))
    program.launch(scheduler)
    run = program.run()
    calls = trim_to_rows(run, run.launches.row).calls
    assert calls["executable"][calls.rows("instantiate")].tolist() == [on_device, scheduler]
    assert len(calls.rows("upload_graph")) == 1
