import shutil
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from graphreel.analysis.trimming.trim import trim_to_rows
from graphreel.errors import GraphreelError
from graphreel.format.writer import write_trace
from graphreel.model.run import Run
from graphreel.replay.replaying import replay_trace
from graphreel.replay.reproducer import program as assembly
from graphreel.replay.reproducer.calls import declared_symbols
from graphreel.replay.reproducer.program import write_reproducer
from graphreel.replay.reproducer.spelling import constant_name
from graphreel.replay.reproducer.verifying import build, target_for, verify
from graphreel.spec import FIELDS, OPERATIONS, enums
from graphreel.spec.enumeration import Enumeration
from support.fake import record
from support.graphs import BUFFER, Program
from support.headers import headers
from support.hostile import hostile_trace
from support.replaying import kinds, sample
from support.running import graphreel, table
from support.update_cases import case_reproducers, printed_verdict

RELEASES = {"cuda12": "cuda", "cuda13": "cuda", "hip6": "hip", "hip7": "hip"}


def complaints(source, release):
    options = (
        "-std=c++17",
        "-Wall",
        "-Wno-deprecated-declarations",
        "-fsyntax-only",
        "-D__HIP_PLATFORM_AMD__",
    )
    # Only the older of the two wheels has hiprtc.h.
    folders = "-isystem", headers(release), "-idirafter", headers("hip6")
    command = ["c++", *options, *folders, "-xc++", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True).stderr[:3000]


def in_parallel(work, items):
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(items, pool.map(work, items.values()), strict=True))


def test_every_update_case_compiles_for_cuda_with_nothing_left_out():
    reproducers = case_reproducers("cuda")
    assert len(reproducers) == 65
    assert not [line for each in reproducers.values() for line in each.caveats if "call" in line]
    found = in_parallel(lambda each: complaints(each.source, "cuda13"), reproducers)
    assert not any(found.values()), found


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_reproducer_compiles_as_a_cu_file(tmp_path):
    """nvcc reads those with a front end of its own, and hands other files to the host's."""
    source = tmp_path / "repro.cu"
    source.write_text(write_reproducer(sample("stale-pointer"), "cuda").source)
    command = ["nvcc", "-std=c++17", "-ptx", source]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr[:3000]) == (0, "")


def test_every_update_case_gives_hips_verdict_on_the_soft_gpu():
    """All in one program, as starting HIP 65 times is slow. The crash has its own, further down."""
    run, cases = Run(sample("update-cases")), table("update_cases_hip.tsv")
    rows = run.calls.rows("update_graph")
    answered = np.array([case["result"] not in ("unsupported", "crashed") for case in cases])
    output = verify(write_reproducer(trim_to_rows(run, rows[answered]), "hip")).output
    assert [printed_verdict(line)[:2] for line in output if "verdict" in line] == [
        (case["result"], case["error_node"]) for case in np.array(cases)[answered]
    ]
    reproducers = case_reproducers("hip")
    for case in np.array(cases)[~answered]:
        assert not complaints(reproducers[case["case"]].source, "hip6")
        # HIP has a priority, and refuses every value of it.
        is_expressed = case["result"] == "crashed" or "priority" in case["case"]
        assert is_expressed or reproducers[case["case"]].caveats, case["case"]


def lowest_constant(enum, vendor):
    return 0 if enum.is_mask else min(enum[name] for name in enum.numbers(vendor))


def call_of_each_binding(vendor):
    """One call through each function that a reproducer can use, with every field set."""
    program = Program(vendor)
    names = {kind: program.new(kind) for kind in program.handles} | {"stream": program.stream}
    program.call("allocate", address=BUFFER, size=1 << 20)
    lists = {"dependencies": [1], "dependents": [1], "edge_data": [1], "access": bytes(12)}
    lists |= {"attributes": struct.pack("<Q16I", 2, 1, *[0] * 15), "arguments": bytes(12)}
    lists["operations"] = b"".join(struct.pack("<I4xQ32x", op, BUFFER) for op in (1, 2, 3))
    expected = set()
    program.call("create_graph", graph=names["graph"])
    program.call("add_empty_node", graph=names["graph"], node=names["node"])
    program.call("instantiate", graph=names["graph"], executable=names["executable"])
    for operation in sorted(OPERATIONS, key=lambda each: not each.name.startswith("create_")):
        for binding in operation.bindings[vendor] if operation.replay == "call" else ():
            if binding.replays and binding.symbol in declared_symbols(vendor):
                values = {}
                for name in binding.carried & {*operation.fields}:
                    field = FIELDS[name]
                    plain = BUFFER if field.is_address else 1
                    plain = lowest_constant(field.enum, vendor) if field.enum else plain
                    single = names[field.handle] if field.handle else plain
                    values[name] = lists.get(name, []) if field.is_list else single
                if "source_type" in operation.fields:
                    values |= {"source_type": "DEVICE", "destination_type": "DEVICE"}
                values |= {"kernel": program.kernel("k")} if "kernel" in values else {}
                program.definitions.symbols.append(binding.symbol)
                symbol = len(program.definitions.symbols) - 1
                program.call(operation.name, symbol=symbol, **values | binding.constants)
                expected.add(binding.symbol)
    return program.build(), expected


@pytest.mark.parametrize("release", ["cuda13", "hip7"])
def test_every_binding_of_the_spec_compiles(release):
    trace, symbols = call_of_each_binding(RELEASES[release])
    source = write_reproducer(trace, RELEASES[release]).source
    assert not complaints(source, release)
    assert not {symbol for symbol in symbols if f" {symbol}(" not in source}


@pytest.mark.parametrize(("recorded", "release"), [("cuda", "hip6"), ("hip", "cuda12")])
def test_the_other_vendors_calls_compile_with_the_oldest_header(recorded, release):
    trace, _ = call_of_each_binding(recorded)
    assert not complaints(write_reproducer(trace, RELEASES[release]).source, release)


def test_a_call_that_needs_a_newer_hip_is_named_and_the_rest_runs():
    run = Run(sample("healthy_event_nodes"))
    made = write_reproducer(trim_to_rows(run, run.launches.row[:1]), "hip")
    assert "hipEventRecordWithFlags, unless it is built with HIP 7" in " ".join(made.caveats)
    assert "calls that `trim` left out" in made.source and not complaints(made.source, "hip7")
    assert any("hipEventRecordWithFlags needs HIP 7" in line for line in verify(made).output)


@pytest.mark.parametrize(("release", "vendor"), RELEASES.items())
def test_each_constant_is_spelt_as_its_header_does(release, vendor):
    lines = [write_reproducer(Program().build(), vendor).source]
    for enum in (each for each in vars(enums).values() if isinstance(each, Enumeration)):
        for name, number in enum.numbers(vendor).items():
            if spelt := constant_name(enum, name, vendor):
                lines.append(f"static_assert({spelt} == {number});")
    assert len(lines) > 100 and not complaints("\n".join(lines), release)


@pytest.mark.parametrize("release", ["cuda13", "hip6"])
def test_names_stay_comments(release):
    reproducer = write_reproducer(hostile_trace(), RELEASES[release], "a\n#error.cpp")
    assert not complaints(reproducer.source, release)
    assert "*/#error" in reproducer.source and "\x1b" not in reproducer.source


def test_recording_a_reproducer_gives_the_same_graph_and_arguments(tmp_path, monkeypatch):
    run = Run(sample("gpt2-decode"))
    trace, target = trim_to_rows(run, run.launches.row[:1]), target_for("hip")
    (tmp_path / "repro.cpp").write_text(write_reproducer(trace, "hip").source)
    program = build(tmp_path / "repro.cpp", target)
    monkeypatch.setenv("LD_PRELOAD", target.soft_gpu)
    done, again = record(tmp_path, program)
    assert "finished: 0 failed, 0 not as recorded" in done.stdout
    old, new = (each.executable(each.launches.executable[0]) for each in (Run(trace), Run(again)))
    assert len(old) > 100 and old.dependency_lists == new.dependency_lists
    for name in "grid_x", "block_x", "width":
        assert np.array_equal(old.values(name), new.values(name))
    assert np.array_equal(np.minimum(old.values("shared_bytes"), 65536), new.values("shared_bytes"))
    before, after = (each.calls.lists("arguments").take(each.param_rows) for each in (old, new))
    assert np.array_equal(before.offsets, after.offsets)
    # Only pointers that stand alone are moved to the new allocations.
    assert np.mean(before.items == after.items) > 0.9


def test_each_thread_makes_its_own_calls():
    result = verify(write_reproducer(sample("end_on_other_thread"), "hip"))
    assert "hipErrorStreamCaptureWrongThread, as recorded" in result.output[0]


def test_verify_says_whether_it_still_fails(tmp_path):
    run = Run(sample("update-cases"))
    cases = dict(
        zip(
            (row["case"] for row in table("update_cases.tsv")),
            run.calls.rows("update_graph"),
            strict=True,
        )
    )
    for case, code, words in ("identical", 0, "does not fail"), ("child_node_added", 1, "crashed"):
        write_trace(trim_to_rows(run, np.array([cases[case]])), tmp_path / f"{case}.reel")
        done = graphreel("export", f"{case}.reel", "--to", "hip", "--verify", cwd=tmp_path)
        assert done.returncode == code and words in done.stdout, done.stderr


def test_a_reproducer_that_hangs_names_its_call():
    program = Program("hip")
    program.call("launch_host", stream=program.stream, callback=1)
    program.call("synchronize_stream", stream=program.stream)
    made = write_reproducer(program.build(), "hip")
    source = made.source.replace("do_nothing(void *) {}", "do_nothing(void *) { sleep(60); }")
    result = verify(assembly.Reproducer("hip", source, "", 2, []), timeout=2)
    assert result.outcome == "hangs" and "did not return" in result.detail


def test_a_host_function_stays_one_that_can_be_captured():
    program = Program()
    program.call("launch_host", stream=program.stream, callback=1)
    (trace := program.build()).definitions.symbols[-1] = "cuLaunchHostFunc_v2"
    assert "cuLaunchHostFunc(" in write_reproducer(trace, "cuda").source


def test_a_capture_into_a_body_that_hip_lacks_is_left_out_with_its_end():
    program = Program()
    graph, body, condition = program.graph(), program.new("graph"), program.new("condition")
    program.call("create_condition", graph=graph, condition=condition)
    program.add(graph, "conditional", condition=condition, count=1, bodies=[body])
    program.call("begin_capture_to_graph", stream=program.stream, graph=body)
    program.call("end_capture", stream=program.stream, capture="ACTIVE")
    assert set(kinds(replay_trace(trace := program.build(), on="hip").diff)) == {"unsupported"}
    assert verify(write_reproducer(trace, "hip")).outcome == "passes"


def test_a_pitched_allocation_is_no_failure_on_the_soft_gpu():
    program = Program()
    shape = {"width": 200, "height": 30, "pitch": 512, "element_size": 4}
    program.call("allocate_pitched", address=BUFFER + (1 << 30), **shape)
    assert verify(write_reproducer(program.build(), "hip")).outcome == "passes"


def test_too_many_calls_are_refused(monkeypatch):
    monkeypatch.setattr(assembly, "MAX_CALLS", 100)
    with pytest.raises(GraphreelError, match="graphreel trim"):
        write_reproducer(sample("update-cases"), "cuda")


def test_an_error_node_is_not_taken_for_a_destroyed_node_at_its_address():
    program = Program("hip")
    executable = program.instantiate(program.graph("kernel"))
    offered, gone = program.graph(), program.graph(*["kernel"] * 8)
    program.update(executable, gone, "TOPOLOGY_CHANGED")
    program.call("destroy_graph", graph=gone)
    node = program.add(offered, "memset")
    program.update(executable, offered, "NODE_TYPE_CHANGED", error_node=node)
    made = write_reproducer(program.build(), "hip")
    # Whether the allocator reuses an address is up to it, so the collision is made here.
    stale = f"for (Node &each : graph{gone}_nodes) each = graph{offered}_nodes[0];\n"
    start, verdict, rest = made.source.rpartition("    verdict(")
    result = verify(replace(made, source=start + stale + verdict + rest))
    assert f"NODE_TYPE_CHANGED at graph {offered} node 0, as recorded" in result.output[-2]
