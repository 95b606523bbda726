"""Each rule of the profile, on a program that has only that."""

import pytest

import graphreel
from graphreel.format.records import Device
from graphreel.format.writer import write_trace
from support.graphs import BUFFER, Program
from support.running import graphreel as run
from support.running import graphreel_json
from support.timed import add_times, timed_model


def profile(program):
    return graphreel.profile(program.build())


def eager(program, line):
    program.call("launch_kernel", stream=program.stream, kernel=program.kernel("eager"), line=line)


def test_what_changed_between_captures():
    program = Program()
    program.call("allocate", address=BUFFER, size=1 << 20, line=1)
    for steps in (
        [("scale", {"line": 5})],
        [("scale", {"line": 5})],
        [("scale", {"line": 5, "scalar": 7})],
        [("scale", {"line": 5, "scalar": 8, "pointer": BUFFER + 512})],
        [("scale", {"line": 5, "grid_x": 4})],
        [("scale", {"line": 5}), ("clamp", {"line": 6})],
    ):
        program.capture(*steps)
    captures = profile(program).captures[0].captures
    assert [
        each.changed for each in captures
    ] == "first nothing value address shape topology".split()
    assert "argument 2, 1 → 7" in captures[2].detail
    assert "at another offset in the memory allocated at program.cu:1" in captures[3].detail
    assert "1 → 2 nodes" in captures[5].detail and "program.cu:6" in captures[5].detail


def test_allocation_nodes_count_until_their_free_nodes():
    program = Program()
    graph = program.graph()
    for kind, offset, size in (
        ("alloc", 0, 4096),
        ("free", 0, 0),
        ("alloc", 0, 1024),
        ("alloc", 8192, 512),
    ):
        program.add(graph, kind, address=BUFFER + offset, **({"size": size} if size else {}))
    (cost,) = profile(program).graphs
    assert (cost.pool_bytes, cost.peak_bytes, cost.kept_bytes) == (4096, 4096, 1536)


def test_the_step_lies_between_the_layer_loop_and_the_logging_loop():
    program = Program()
    pieces = [program.instantiate(program.graph("layer")) for _ in range(6)]
    for step in range(50):
        eager(program, line=10)
        for piece in pieces:
            program.launch(piece, line=11)
            eager(program, line=12)
        if step % 10 == 9:
            program.call("synchronize_device", line=13)
    step = profile(program).step
    assert (step.total, step.count, step.launches, step.outside_share) == (50, 45, 6, 7 / 13)


def test_threads_with_loops_of_their_own():
    program = Program()
    executable = program.instantiate(program.graph("work"))
    for step in range(40):
        eager(program, line=10)
        for _ in range(step * step % 11 % 3 * (step % 7) // 4):
            program.launch(executable, line=20 + step % 5, thread=1)
        program.launch(executable, line=11)
    assert profile(program).step.launches == 1


def test_a_program_without_a_loop_has_no_steady_step(tmp_path):
    program = Program()
    executable = program.instantiate(program.graph("work"))
    for line in range(1, 30):
        program.launch(executable, line=line)
    write_trace(program.build(), path := tmp_path / "once.reel")
    done = run("profile", path)
    assert done.returncode == 0 and "no steady step" in done.stdout and "--timing" in done.stdout
    done = run("profile", path, path)
    assert done.returncode == 2 and "--timing" in done.stderr


def test_the_recorder_says_why_it_has_no_times():
    program = Program()
    program.launch(program.instantiate(program.graph("work")))
    program.header.notes.append("GPU times, since libcupti.so was not found")
    assert profile(program).unchecked == ["no GPU times, since libcupti.so was not found"]


def test_an_empty_trace():
    result = profile(Program())
    assert (result.graphs, result.step, result.memory.peak_bytes) == ([], None, 0)


def test_critical_path_idle_time_and_overlap():
    program = Program()
    graph = program.graph("fork", "short 0", "long 0", "join 1 2")
    program.launch(program.instantiate(graph))
    add_times(program, program.row, [(0, 100), (100, 200), (100, 600), (1000, 100)])
    (launch,), nodes = profile(program).gpu.launches, program.nodes[graph]
    assert (launch.gpu_time_ns, launch.critical_path_ns, launch.idle_ns) == (1100, 800, 300)
    assert launch.critical_path == [nodes[0], nodes[2], nodes[3]]
    assert (launch.overlap, launch.longest_gaps) == (1000 / 800, [(nodes[3], 300)])
    program.header.devices = [Device("soft", kind="soft")]
    assert profile(program).gpu is None and "soft GPU" in profile(program).unchecked[0]


def test_json_has_times_by_graph_and_module(tmp_path):
    write_trace(timed_model(), path := tmp_path / "timed.reel")
    result = graphreel_json("profile", path)
    total = 13 * 50_000 + 49 * 2000
    (graph,) = result["graphs"]
    assert (graph["graph"], graph["launches"], graph["pool_bytes"]) == (1, 21, 0)
    assert graph["gpu_time_ns"] == total + 61 * 100
    for table in "modules", "layers", "ops", "kernels", "lines":
        assert sum(each["gpu_time_ns"] for each in result[table]) == total
    assert (result["layers"][0]["module"], result["layers"][0]["nodes"]) == (
        "model.layers.*.mlp.up",
        12,
    )


@pytest.mark.parametrize("is_reversed", [False, True])
def test_the_layer_that_changed_comes_first(is_reversed):
    traces = [timed_model(), timed_model(slow_layer=7, steps=30)][:: -1 if is_reversed else 1]
    change = graphreel.profile_change(*traces)
    assert [(each.module, abs(each.change_ns)) for each in change.modules] == [
        ("model.layers.7.mlp.up", 100_000)
    ]
    assert [each.kernel for each in change.kernels] == ["gemm"]
    assert graphreel.profile_change(traces[0], traces[0]).modules == []


def test_the_tables_have_the_times():
    trace = graphreel.open(timed_model())
    assert trace.nodes["gpu_time_ns"].sum() == 748_000
    assert trace.launches["gpu_time_ns"].dropna().to_dict() == {
        0: 9 * 748_000,
        3: 754_100,
        15: 754_100,
    }
