"""The real shim, between small programs and a fake driver."""

import errno
import signal
import struct
import subprocess

import numpy as np
import pytest

from graphreel.format.calls import IN_FLIGHT
from graphreel.format.reader import read_trace
from graphreel.spec.enums import CAPTURE_STATUS, LAUNCH_ATTRIBUTE, RESULT, UPDATE_RESULT
from support.fake import PROGRAMS, build_program, calls_of, line_with, record

SOURCE = PROGRAMS / "cases.c"


@pytest.mark.parametrize("case", ["update", "invalidated", "nested", "found_at_run_time"])
def test_the_program_prints_what_it_prints_bare(tmp_path, cases, case):
    bare = subprocess.run([cases, case], capture_output=True, text=True, check=True)
    done, trace = record(tmp_path, cases, case)
    assert (done.stdout, done.returncode) == (bare.stdout, 0)
    assert trace.header.complete
    assert [path.name for path in tmp_path.iterdir()] == ["run.reel"]


def test_captured_calls_carry_their_nodes_though_addresses_are_reused(tmp_path, cases):
    _, trace = record(tmp_path, cases, "update")
    launches = calls_of(trace, "launch_kernel")
    assert [(c["graph"], c["node"], c["dependencies"]) for c in launches] == [
        (1, 1, []),
        (1, 2, [1]),
        (2, 3, []),
        (2, 4, [3]),
        (2, 5, [4]),
    ]
    assert set(trace.handles["node"][1:3]) & set(trace.handles["node"][3:])
    (allocation,), (update,) = calls_of(trace, "allocate"), calls_of(trace, "update_graph")
    assert launches[0]["arguments"] == struct.pack("Qf", allocation["address"], 1.5)
    kernel = trace.definitions.kernels[launches[0]["kernel"]]
    assert (kernel.demangled, kernel.parameters) == ("add(float*, float)", ((0, 8), (8, 4)))
    assert update.result == RESULT["GRAPH_EXEC_UPDATE_FAILURE"]
    assert update["update_result"] == UPDATE_RESULT["TOPOLOGY_CHANGED"]
    assert (update["graph"], update["error_node"], update["error_from_node"]) == (2, 5, 0)
    assert (trace.header.devices[0].name, trace.header.runtimes[0].version) == ("Fake GPU", 13000)


def test_a_kernels_function_has_its_name_though_the_query_is_not_recorded(tmp_path, cases):
    _, trace = record(tmp_path, cases, "library_kernels")
    names = [trace.definitions.kernels[c["kernel"]].name for c in calls_of(trace, "launch_kernel")]
    assert names == ["_Z3addPff", "_Z3addPff", "crash", "_Z3addPff"]
    assert not calls_of(trace, "get_kernel_function")


def test_each_call_lies_between_the_programs_own_looks_at_the_clock(tmp_path, cases):
    _, trace = record(tmp_path, cases, "clocked")
    rows = trace.calls.rows("launch_kernel")
    looks = np.array([struct.unpack("qf", trace.calls.value("arguments", row))[0] for row in rows])
    starts = trace.calls["start"][rows]
    ends = starts + trace.calls["duration"][rows]
    assert len(rows) == 300 and np.all(ends[:-1] <= starts[1:])
    # The trace's zero is unknown, but one zero must suit every call.
    assert np.max(looks - starts) <= np.min(looks[1:] - ends[:-1]) + 20_000


def test_a_failed_capture_keeps_its_nodes_and_its_failed_calls(tmp_path, cases):
    _, trace = record(tmp_path, cases, "invalidated")
    calls = calls_of(trace, "launch_kernel", "memcpy", "synchronize_stream")
    seen = [(CAPTURE_STATUS.name_of(c["capture"]), c.values.get("node"), c.result) for c in calls]
    assert seen == [
        ("ACTIVE", 1, 0),
        ("ACTIVE", 0, 0),
        ("ACTIVE", None, 900),
        ("INVALIDATED", 0, 901),
        ("NONE", 0, 0),
    ]


def test_copied_graphs_are_paired_with_their_originals(tmp_path, cases):
    _, trace = record(tmp_path, cases, "nested")
    (child,), (clone,) = calls_of(trace, "add_child_node"), calls_of(trace, "clone_graph")
    assert (child["original_nodes"], child["copied_nodes"]) == ([1, 2], [4, 5])
    assert clone["original_graphs"] == [child["graph"], *child["copied_graphs"]]
    assert clone["copied_graphs"][0] == clone["graph"]
    assert clone["original_nodes"] == [3, *range(6, 18), 4, 5]
    assert calls_of(trace, "add_empty_node")[-1]["dependencies"] == [3, *range(6, 17)]
    (novel,) = calls_of(trace, "unknown")
    assert trace.definitions.symbols[novel.symbol] == "cuGraphAddNode_v2"


def test_leftover_bytes_around_arguments_and_attributes_are_left_out(tmp_path, cases):
    _, trace = record(tmp_path, cases, "forms")
    (launch,) = calls_of(trace, "launch_kernel")
    assert launch["arguments"][8:] == struct.pack("f", 2)
    assert launch["attributes"] == struct.pack("QI60x", LAUNCH_ATTRIBUTE["PRIORITY"], 5)
    shape = [launch[f"{part}_{axis}"] for part in ("grid", "block") for axis in "xyz"]
    assert [*shape, launch["shared_bytes"]] == [3, 4, 5, 6, 7, 8, 9]
    assert trace.handles["stream"][launch["stream"]] == 1


def test_calls_are_seen_however_the_program_finds_them(tmp_path, cases):
    done, trace = record(tmp_path, cases, "found_at_run_time")
    assert done.stdout.startswith("novel=42 novel=42 absent=1")
    assert [call["size"] for call in calls_of(trace, "allocate")] == [256, 111, 222]
    (wait,) = calls_of(trace, "synchronize_stream")
    assert trace.definitions.symbols[wait.symbol] == "cuStreamSynchronize_ptsz"
    assert trace.handles["stream"][wait["stream"]] == 2
    assert not trace.header.notes


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
def test_cached_stacks_tell_call_sites_apart(tmp_path, driver, optimisation):
    program = build_program(SOURCE, driver, optimisation, name=f"cases{optimisation}")
    _, trace = record(tmp_path, program, "call_sites")
    stacks = [trace.stack(row) for row in trace.calls.rows("launch_kernel")]
    sites = [line_with(SOURCE, f"{which} site") for which in ("first", "second")]
    assert [stack[1].line for stack in stacks] == sites * 3
    assert {stack[0].line for stack in stacks} == {line_with(SOURCE, "the launch")}
    assert stacks[0][1].text == "launch(add, stream, x, 1);  // first site"


def test_a_stripped_program_gives_offsets_and_says_why(tmp_path, driver):
    done, trace = record(tmp_path, build_program(SOURCE, driver, "-s", name="bare"), "update")
    assert trace.source(0).place.startswith("bare+0x")
    assert "without -g" in done.stderr


def test_errno_survives_the_journal_growing(tmp_path, cases):
    done, trace = record(tmp_path, cases, "keeps_errno")
    assert done.stdout == f"errno={errno.EDOM} x=2000\n"
    assert len(trace.calls.rows("launch_kernel")) == 2000


def test_threads_that_capture_at_once_keep_their_own_graphs(tmp_path, cases):
    _, trace = record(tmp_path, cases, "threads", 200)
    by_graph = {}
    for call in calls_of(trace, "launch_kernel"):
        by_graph.setdefault(call["graph"], []).append(call)
    assert len(by_graph) == 1600
    for first, second, third in by_graph.values():
        assert first.thread == second.thread == third.thread
        assert (second["dependencies"], third["dependencies"]) == (
            [first["node"]],
            [second["node"]],
        )
    assert sorted(call["graph"] for call in calls_of(trace, "destroy_graph")) == sorted(by_graph)


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL])
def test_a_program_that_dies_leaves_the_fatal_call_in_flight(tmp_path, cases, number):
    done, trace = record(tmp_path, cases, "dies", int(number))
    assert done.returncode == -number
    assert (trace.header.ending.how, trace.header.ending.code) == ("signal", number)
    assert not trace.header.complete
    *earlier, fatal = (trace.calls.call(row) for row in range(len(trace.calls)))
    assert {call.result for call in earlier} == {0}
    assert (fatal.result, trace.definitions.kernels[fatal["kernel"]].name) == (IN_FLIGHT, "crash")
    assert f"during call {fatal.number}, cuLaunchKernel" in done.stderr


def test_the_first_process_to_make_a_graph_gets_the_named_file(tmp_path, cases):
    _, child = record(tmp_path, cases, "forks")
    (other,) = tmp_path.glob("run.*pid*.reel")
    assert (child.header.totals.graphs, child.header.ending.code) == (2, 7)
    assert child.definitions.kernels[1].name == "_Z3addPff"
    parent = read_trace(other).header
    assert (parent.totals.graphs, parent.ending.code) == (0, 0)


def test_small_pinned_sources_get_a_hash_with_a_secret_key(tmp_path, cases):
    def hashes():
        _, trace = record(tmp_path, cases, "pinned", options=["--force"])
        return [call["source_hashes"][1:] for call in calls_of(trace, "memcpy", "launch_graph")]

    captured, zero, one, zero_again, copied, after_free = hashes()
    assert captured == after_free == []
    assert zero == zero_again == copied != one
    assert zero[0] == 8
    assert hashes()[1] != zero
