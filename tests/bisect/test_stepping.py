"""`bisect` from end to end, on a fake driver whose kernels compute."""

import numpy as np
import pytest

from graphreel.analysis.values.elements import Tolerance
from graphreel.analysis.values.stepped import final_memory
from graphreel.errors import GraphreelError
from graphreel.model.run import Run
from support.valued import BASE, Computation, found, ramp


def floats_at(result, address, count=64):
    return final_memory(result.launches[0][0]).read((address, address + 4 * count)).view("f4")


def layers(base=BASE, change=0.0, leftover=0.0, settled=False):
    """Three layers. `settled` is the memory that an earlier launch on the same inputs left."""
    program, weights = Computation(base), [ramp(3000, start) for start in (2, 3, 4)]
    weights[1][2100:2112] *= 1 + change
    values = ramp(3000)
    hidden = program.buffer(values)
    for each in weights:
        values = values * each
        old = np.append(values if settled else np.full(3000, leftover), np.full(70, leftover))
        source, hidden = hidden, program.buffer(old)
        program.node("weigh", source, hidden, other=program.buffer(each), count=3000)
    program.output, program.expected = hidden, values
    return program


@pytest.mark.parametrize("trouble", ["", "FAKE_NO_PTX", "FAKE_ADDRESSES_TAKEN"])
def test_the_values_after_the_last_node_are_numpys(bisect, monkeypatch, trouble):
    if trouble:
        monkeypatch.setenv(trouble, "1")
    result = bisect(program := layers())
    assert found(result) == []
    assert np.array_equal(floats_at(result, program.output, 3000), program.expected)
    assert result.launches[0][0].values.is_hashed_on_device == (trouble != "FAKE_NO_PTX")


def test_an_output_larger_than_the_scanners_room_comes_back_whole(bisect):
    program, count = Computation(), (9 << 20) + 3
    program.node("fill", out=(out := program.buffer(count)), value=7, count=count)
    assert np.all(floats_at(bisect(program, nan=True), out, count) == 7)


@pytest.mark.parametrize("settled", [False, True])
def test_a_changed_weight_names_the_node_that_reads_it(bisect, settled):
    other = layers(BASE + (96 << 20) + 512, change=0.5, leftover=9, settled=settled)
    result = bisect(layers(settled=settled), other)
    assert found(result) == [("values", "error", [101])]
    assert "12 values differ, the first at element 2,100" in result.findings[0].message
    lines = {line.role: line for line in result.findings[0].evidence}
    assert (lines["output"].source.line, lines["input"].source.line) == (13, 14)
    assert "f32 (a guess)" in lines["output"].detail and "1 later node differs" in result.text


def test_addresses_padding_and_leftovers_are_no_difference(bisect):
    def program(base, leftover):
        own = layers(base, leftover=leftover)
        own.node("address", own.output, own.buffer(128))
        own.node("fill", out=own.buffer(np.full(64, leftover)), value=0)
        return own

    result = bisect(program(BASE, 0.0), program(BASE + (96 << 20) + 512, 5.5))
    assert found(result) == [] and result.compared_bytes > 30_000


def test_a_tolerance_looks_past_small_differences(bisect):
    tolerance = Tolerance("f32", rtol=1e-3)
    assert found(bisect(layers(), layers(change=1e-4), tolerance=tolerance)) == []
    result = bisect(layers(), layers(change=1e-2), tolerance=tolerance)
    assert found(result) == [("values", "error", [101])] and "guess" not in result.text


def test_another_kernel_in_a_nodes_place_is_compared_by_its_output(bisect):
    def program(name, factor):
        own = layers()
        own.node(name, own.output, own.buffer(64), factor)
        return own

    assert found(bisect(program("times_v1", 2), program("times_v2", 2))) == []
    assert "has node 3 (times_v2)" in bisect(program("times_v1", 2), program("times_v2", 3)).text


def test_a_write_through_a_pointer_in_memory_is_compared(bisect):
    def program(base, factor):
        own = Computation(base)
        table = own.buffer(np.array([own.buffer(64)], "u8"))
        own.node("scatter", own.buffer(ramp()), table, factor)
        return own

    assert found(bisect(program(BASE, 2), program(BASE + 4096, 3))) == [("values", "error", [100])]


def branches(*nodes):
    """Each node is a kernel, a source and an output, by the buffer's letter, and more options."""
    program = Computation()
    at = {name: program.buffer(ramp(256, start)) for start, name in enumerate("xyzw", 1)}
    at["t"], at[""] = program.buffer(np.array([at["y"]], "u8")), 0
    for name, source, out, more in nodes:
        shift = 4 * more.pop("shift", 0)
        program.node(name, at[source], at[out] + shift, **{"after": [], **more})
    return program


RACES = {
    "both write": [("fill", "", "y", {"value": 3}), ("fill", "", "y", {"value": 7, "shift": 63})],
    "read of a write": [("times", "x", "y", {"value": 3}), ("times", "y", "z", {})],
    "through memory": [("fill", "", "y", {"value": 3}), ("indirect", "t", "z", {})],
    "hidden by a later fill": [
        ("fill", "", "y", {"value": 3}),
        ("fill", "", "y", {"value": 3.000001}),
        ("fill", "", "y", {"after": [0, 1]}),
    ],
}
NO_RACES = {
    "two readers": [("times", "x", "y", {"value": 3}), ("times", "x", "z", {"value": 5})],
    "separate parts": [("fill", "", "y", {"count": 1, "shift": n}) for n in range(200)],
    "the same value": [("fill", "", "y", {"value": 3}), ("fill", "", "y", {"value": 3})],
    "ordered": [("times", "x", "y", {"value": 3}), ("times", "y", "z", {"after": [0]})],
}


@pytest.mark.parametrize("case", RACES)
def test_a_race_names_both_nodes_and_the_edge(bisect, case):
    result = bisect(branches(*RACES[case]))
    ((code, severity, lines),) = found(result)
    assert (code, severity, sorted(lines)) == ("race", "error", [100, 101])
    assert "edge from node 0 to node 1" in result.findings[0].help
    assert ("write the same 4 bytes" in result.text) == (case == "both write")


@pytest.mark.parametrize("case", NO_RACES)
def test_what_commutes_is_no_race(bisect, case):
    assert found(bisect(branches(*NO_RACES[case]))) == []


def test_a_race_is_found_among_many_branches_and_its_effects_are_not(bisect):
    harmless = [("times", "x", "w", {"count": 1, "shift": n, "value": 2}) for n in range(40)]
    after = ("times", "z", "w", {"shift": 100, "after": [41]})
    nodes = [*harmless[:20], RACES["read of a write"][0], *harmless[20:]]
    result = bisect(branches(*nodes, RACES["read of a write"][1], after))
    assert found(result) == [("race", "error", [141, 120])]


def test_sums_that_round_differently_are_a_note(bisect):
    adds = [("accumulate", "x", "y", {"value": value}) for value in (0.1, 0.7)]
    assert found(bisect(branches(*adds))) == [("nondeterministic", "note", [100, 101])]


def test_a_node_that_differs_from_itself_is_nondeterministic_and_no_race(bisect):
    result = bisect(branches(("times", "x", "z", {"value": 2}), ("noisy", "x", "y", {"value": 3})))
    assert found(result) == [("nondeterministic", "note", [101])]


def test_a_race_inside_a_child_graph_and_across_it(bisect):
    program = Computation()
    shared, inner = program.buffer(64), program.graph()
    program.node("fill", out=shared, value=1, graph=inner)
    program.node("fill", out=shared, value=2)
    program.child(program.main, inner)
    assert [each.code for each in bisect(program).findings] == ["race"]


def chain(start, *steps):
    program = Computation()
    hidden = program.buffer(start)
    for name, value in steps:
        program.node(name, hidden, hidden := program.buffer(64), value)
    return program


@pytest.mark.parametrize(
    ("start", "steps", "line"),
    [
        (ramp(), [("hide", 1), ("exponent", 1), ("times", 1e37), ("times", 0)], 102),
        (ramp(), [("hide", 1), ("times", 2), ("exponent", 1)], None),
        (ramp(), [("fill", -np.inf), ("exponent", 1), ("fill", np.inf)], None),
        (ramp(start=0), [("times", 2), ("logarithm", 1), ("times", 0)], 101),
        (ramp(start=0), [("logarithm", 1)], 100),
    ],
    ids=["overflow after a mask", "only a mask", "constants", "-inf, then NaN", "-inf that stays"],
)
def test_nan_names_the_node_that_makes_it(bisect, start, steps, line):
    expected = [("non-finite", "error", [line])] if line else []
    assert found(bisect(chain(start, *steps), nan=True)) == expected


@pytest.mark.parametrize(
    "base", [0x7F10_7C00_0000, 0x7F10_7F80_0000, 0x7F80_3F80_0000, 0x7C00_3C00_0000]
)
@pytest.mark.parametrize("count", [1, 8, 64])
def test_a_table_of_pointers_holds_no_infinity(bisect, base, count):
    program = Computation(base)
    program.node("address", program.buffer(ramp()), program.buffer(128), count=count)
    assert found(bisect(program, nan=True)) == []


def test_a_nan_from_before_the_launch_is_blamed_on_the_input(bisect):
    result = bisect(chain(np.append(ramp(63), np.nan), ("times", 2), ("times", 2)), nan=True)
    assert found(result) == [("non-finite", "error", [100])]
    assert "its input already held NaN" in result.text


def test_the_faulting_launch_starts_from_an_earlier_snapshot_less_the_frees(bisect):
    program = Computation()
    buffers = program.buffer(64), program.buffer(64, apart=True), program.buffer(64)
    for each in buffers:
        program.node("fill", out=each)
    program.launched({})
    program.call("synchronize_device")
    program.call("free", address=buffers[1], line=50)
    program.launch(program.executable)
    program.call("synchronize_device", result="ILLEGAL_ADDRESS")
    result = bisect(run := Run(program.build()))
    assert found(result) == [("device-fault", "error", [101])]
    assert "freed      program.cu:50" in result.text and "launch 2" in result.text
    assert found(bisect(run, launch=1, nan=True)) == []


@pytest.mark.parametrize(("results", "severity"), [({}, "warning"), (None, "error")])
def test_a_fault_is_a_warning_if_the_recording_saw_the_launch_end_well(bisect, results, severity):
    program = Computation()
    program.node("asserts", program.buffer(64), program.buffer(64))
    result = bisect(program.launched(results))
    assert found(result) == [("device-fault", severity, [100])]
    assert result.missed == ["the output of node 0 (asserts)"]


def test_a_reader_of_another_graphs_memory_is_not_run_on_zeros(bisect):
    program, kept = Computation(), BASE + (1 << 30)
    program.add(maker := program.graph(), "alloc", address=kept, size=256)
    program.launch(program.instantiate(maker))
    program.node("times", kept, out := program.buffer(64), 2)
    result = bisect(program.launched({out: ramp()}))
    assert found(result) == [] and "another graph allocated" in result.text


def test_a_reader_of_its_own_graphs_memory_runs(bisect):
    program, own = Computation(), BASE + (1 << 30)
    program.add(program.main, "alloc", address=own, size=256)
    program.node("fill", out=own, value=3)
    program.node("times", own, out := program.buffer(64), 2)
    result = bisect(program)
    assert result.unchecked == [] and floats_at(result, out)[0] == 6


def test_a_kernel_that_is_given_a_graph_to_launch_is_not_run(bisect):
    program = Computation()
    inner = program.instantiate(program.graph(), instantiate_flags="DEVICE_LAUNCH")
    program.node(
        "fill", out=(out := program.buffer(64)), other=program.handles["executable"][inner]
    )
    result = bisect(program.launched({out: ramp()}))
    assert found(result) == [] and "launches a graph from the device" in result.text


@pytest.mark.parametrize(
    "order", [("times", "exponent"), ("exponent", "times"), ("", "times", "exponent")]
)
def test_launches_pair_by_their_kernels_when_their_numbers_shift(bisect, order):
    def run(names):
        program = Computation()
        source, out = program.buffer(ramp()), program.buffer(64)
        for name in names:
            program.main = program.graph()
            if name:
                program.node(name, source, out, 2)
                made = program.launched()
            else:
                program.launch(program.instantiate(program.main))
        return made

    result = bisect(run(("times", "exponent")), run(order))
    assert found(result) == []
    assert [each.kernel(0).name for each in result.launches[1]] == ["times", "exponent"]


def test_a_node_that_hangs_is_named_and_the_values_before_it_are_kept(bisect):
    program = Computation()
    program.node("fill", out=(out := program.buffer(64)), value=3)
    program.node("spin", program.buffer(64), out)
    program.node("fill", out=out)
    result = bisect(program, timeout=0.3)
    assert found(result) == [("hang", "error", [101])] and floats_at(result, out)[0] == 3
    assert "1 node after node 1 (spin)" in result.unchecked


def test_a_kernel_that_cannot_bear_a_cleared_input_loses_no_result(bisect):
    program = Computation()
    program.node("asserts", program.buffer(ramp()), program.buffer(ramp()))
    result = bisect(program)
    assert found(result) == [] and "kept their old bytes" in result.text


@pytest.mark.parametrize("lasts", [True, False])
def test_a_collective_gets_its_recorded_output_only_if_that_lasts(bisect, lasts):
    program = Computation()
    x, y, z = program.buffer(ramp()), program.buffer(64), program.buffer(64)
    program.node("times", x, y, 2)
    program.node("ncclDevKernel_AllReduce", y, y)
    program.node("times", y, z, 4)
    if not lasts:
        program.node("fill", out=y, value=1)
    result = bisect(program.launched({y: ramp() * 16 if lasts else np.ones(64), z: ramp() * 64}))
    assert found(result) == []
    assert np.array_equal(floats_at(result, z), ramp() * 64 * lasts)
    stops = "comparison stops at node 1 (ncclDevKernel_AllReduce) at program.cu:101, with 2 nodes"
    assert (stops in result.text, "stepped over" in result.text) == (not lasts, lasts)


def test_a_result_other_than_the_recorded_one_names_its_last_writer(bisect):
    program = chain(ramp(), ("times", 2), ("times", 2))
    _, y, z = program.contents
    result = bisect(program.launched({y: ramp() * 2, z: ramp() * 4 + (np.arange(64) == 9)}))
    assert found(result) == [("values", "warning", [101])] and "at element 9" in result.text


def test_too_little_gpu_memory_is_refused(bisect):
    program = chain(ramp(), ("times", 2))
    run = program.launched()
    region = run.trace.definitions.snapshots[0].regions[-1]
    region.size, region.before = 3 << 30, bytes(3 << 16)
    with pytest.raises(GraphreelError, match="needs 3 GiB"):
        bisect(run)


def test_a_copy_from_pageable_memory_runs_on_the_bytes_that_it_had(bisect):
    program, on_stack = Computation(), 0x7FFC_0000_1238
    uploaded, out = program.buffer(64), program.buffer(64)
    ends = {"source": on_stack, "source_type": "HOST", "destination": uploaded}
    program.add(program.main, "memcpy", **ends, destination_type="DEVICE", width=256, height=1)
    program.node("times", uploaded, out, 2)
    regions = [
        program.region(on_stack, ramp().tobytes(), on_host=True, is_pageable=True),
        program.region(uploaded, bytes(256), ramp().tobytes()),
        program.region(out, bytes(256), (2 * ramp()).tobytes()),
    ]
    program.launch_with(program.instantiate(program.main), *regions)
    result = bisect(Run(program.build()))
    assert found(result) == [] and "2 of 2 nodes ran" in result.text
    assert np.array_equal(floats_at(result, out), 2 * ramp())
