"""`bisect` clears a launch only if it has looked at it, and compares the right launches."""

import numpy as np
import pytest

from graphreel.analysis.diff.runs import diff_runs
from graphreel.errors import GraphreelError
from graphreel.format.records import Trigger
from graphreel.format.writer import write_trace
from graphreel.model.run import Run
from support.running import graphreel
from support.valued import Computation, found, ramp


def test_every_launch_with_memory_is_looked_at(bisect):
    program = Computation()
    program.node("logarithm", source := program.buffer(ramp()), program.buffer(64))
    for launch in range(1, 15):
        program.contents[source] = ramp(start=-1 if launch == 13 else launch).tobytes()
        run = program.launched(again=launch > 1)
    result = bisect(run, nan=True)
    assert [(each.code, each.launch) for each in result.findings] == [("non-finite", 13)]
    assert "in launches 1 to 13 of 14" in result.text


@pytest.mark.parametrize(("factor", "lines", "longer_side"), [(1, None, 0), (3, [101], 1)])
def test_more_nodes_are_a_difference_if_they_change_the_result(bisect, factor, lines, longer_side):
    sides = Computation(), Computation()
    for program in sides:
        program.node("times", program.buffer(ramp()), out := program.buffer(64), 2)
    for value in factor, 1, 1:
        sides[longer_side].node("scale", out, out, value)
    assert found(bisect(*sides)) == ([("values", "error", lines)] if lines else [])


def test_a_result_that_only_one_trace_has_is_a_difference(bisect):
    sides = Computation(), Computation()
    for program in sides:
        program.node("times", program.buffer(ramp()), out := program.buffer(64), 2)
    sides[1].node("exponent", out, sides[1].buffer(32), count=32)
    assert "that only the second has" in bisect(*sides).findings[0].message


def racing(order, factors=(2, 3), recorded=(0, 1)):
    """Two threads each make and launch a graph of the same kernel, on their own inputs."""
    program, made = Computation(), {}
    buffers = [(program.buffer(ramp(start=n + 1)), program.buffer(64)) for n in (0, 1)]
    regions = [program.region(*each) for each in program.contents.items()]
    for region in regions:
        region.after = b""
    for thread in order:
        program.node("times", *buffers[thread], factors[thread], graph=(graph := program.graph()))
        made[thread] = program.instantiate(graph, thread=thread)
    for thread in order:
        program.launch_with(made[thread], *regions)
        program.rows[-1]["thread"] = program.definitions.threads.index(1000 + thread)
        if thread not in recorded:
            program.definitions.snapshots.pop()
    return Run(program.build())


def test_the_launches_of_racing_threads_pair_by_their_inputs(bisect):
    result = bisect(racing((0, 1)), racing((1, 0), factors=(2, 5)))
    assert [each.number for each in result.launches[1]] == [2, 1] and not result.missed
    assert [(each.code, each.launch) for each in result.findings] == [("values", 2)]


def test_launches_of_different_threads_are_not_compared(bisect):
    with pytest.raises(GraphreelError, match="no launch in common") as error:
        bisect(racing((0, 1), recorded=[0]), racing((1, 0), recorded=[1]))
    assert "several threads launch the same kernels" in error.value.advice


def test_a_launch_on_another_launchs_memory_exits_with_2(driver, tmp_path):
    program = Computation()
    program.node("logarithm", weights := program.buffer(ramp()), program.buffer(64))
    program.launched({})
    program.header.keep = 1 << 20
    program.call("memset", destination=weights, width=64, element_size=4, value=0xBF80_0000)
    program.launch(program.executable)
    write_trace(program.build(), path := tmp_path / "run.reel")
    done = graphreel("bisect", path, "--launch", 2, "--nan", "--driver", driver)
    assert done.returncode == 2 and done.stdout.startswith("no verdict in launch 2")


def test_a_node_that_cannot_run_withholds_the_verdict(bisect):
    program = Computation()
    program.node("times", program.buffer(ramp()), out := program.buffer(64), 2)
    program.node("ncclDevKernel_AllReduce", out, out)
    result = bisect(program, nan=True)
    assert "comparison stops at node 1" in result.missed[0] and "no findings" not in result.text
    kept = Run(result.trace_with_values())
    assert "comparison stops" in diff_runs(kept, kept).not_compared[0].caveat


def test_a_nan_that_only_the_recording_has_is_reported(bisect):
    program = Computation()
    program.node("times", program.buffer(ramp()), out := program.buffer(64), 2)
    result = bisect(program.launched({out: np.append(np.nan, 2 * ramp()[1:])}), nan=True)
    assert found(result) == [("values", "error", [100])] and "NaN in the recording" in result.text


def test_a_race_is_found_although_the_launch_before_left_the_right_values(bisect):
    program = Computation()
    x, y, z = (program.buffer(ramp() * factor) for factor in (1, 2, 8))
    program.node("times", x, y, 2)
    program.node("times", y, z, 4, after=[])
    assert found(bisect(program)) == [("race", "error", [101, 100])]


def test_a_race_is_found_after_harmless_pairs_from_the_same_line(bisect):
    program = Computation()
    out = program.buffer(64)
    for index, element in enumerate([*range(9), 0]):
        program.node("fill", out=out + 4 * element, value=index + 1, count=1, after=[])
        program.rows[-1]["stack"] = program.rows[-1 - index]["stack"]
    assert "node 0 (fill) and node 9 (fill) write the same" in bisect(program).findings[0].message


def test_updates_that_commute_are_listed_since_they_may_not_be_atomic(bisect):
    program = Computation()
    ones, total = program.buffer(np.ones(64)), program.buffer(64)
    for value in 1, 2:
        program.node("accumulate", ones, total, value, after=[])
    result = bisect(program)
    assert found(result) == [] and "use atomics" in result.unchecked[0]


def triggered(**trigger):
    """In launch 2, node 0 overflows and node 1 makes the NaN that fired the trigger."""
    program = Computation()
    source, overflowed, out = program.buffer(ramp()), program.buffer(64), program.buffer(64)
    program.node("times", source, overflowed, 1e30)
    program.node("logarithm", source, out)
    program.launched()
    program.contents[source] = ramp(start=-1e20).tobytes()
    program.launched(again=True)
    program.header.trigger = Trigger(["nan"], "nan", len(program.rows), 178, True, out, **trigger)
    return program


def test_a_trigger_selects_its_launch_and_its_nan(bisect):
    result = bisect(Run(triggered().build()))
    assert found(result) == [("non-finite", "error", [101])] and result.findings[0].launch == 178
    assert "from node 0 (times) on, which do not lead to" in result.text


def test_a_trigger_without_memory_gives_the_command_that_records_it(bisect):
    program = triggered(problem="the GPU is full")
    program.definitions.snapshots.pop()
    with pytest.raises(GraphreelError, match=r"launch 178 fired .* the GPU is full") as error:
        bisect(Run(program.build()))
    assert "record --memory --launch 178 -- program" in error.value.advice


def test_a_nan_that_lasts_is_preferred_to_one_that_is_overwritten(bisect):
    program = Computation()
    source, guarded, out = program.buffer(-ramp()), program.buffer(64), program.buffer(64)
    program.node("logarithm", source, guarded)
    program.node("fill", out=guarded)
    program.node("logarithm", source, out)
    program.node("times", out, out, -2)
    assert found(bisect(program, nan=True)) == [("non-finite", "error", [102])]


def test_an_overflow_that_leads_to_a_nan_is_no_mask_because_another_reader_absorbs_it(bisect):
    program = Computation()
    overflowed = program.buffer(64)
    program.node("logarithm", program.buffer(ramp(start=0)), overflowed)
    program.node("times", overflowed, program.buffer(64), 0)
    program.node("exponent", overflowed, program.buffer(64))
    assert found(bisect(program, nan=True)) == [("non-finite", "error", [100])]


def copy_with_array(program, **side):
    (name,) = {"source", "destination"} - side.keys()
    array = {name: 0x5555, f"{name}_type": "ARRAY"}
    program.add(program.main, "memcpy", program.nodes[program.main][-1:], **side, **array)


def test_a_launch_whose_only_node_is_stepped_over_has_no_verdict(bisect):
    program = Computation()
    copy_with_array(program, destination=(y := program.buffer(64)))
    result = bisect(program.launched({y: ramp()}))
    assert result.missed == ["launch 1, since none of its nodes ran"]


def test_a_copy_to_an_array_is_not_stepped_over(bisect):
    program = Computation()
    program.node("times", program.buffer(ramp()), y := program.buffer(64), 2)
    copy_with_array(program, source=y)
    result = bisect(program.launched({y: ramp() * 2}))
    assert "no verdict" in result.text and "the trace lacks its output" in result.missed[0]


@pytest.mark.parametrize("ends_as_recorded", [True, False])
def test_a_copy_from_an_array_that_changes_nothing_passes_only_with_bytes_compared(
    bisect, ends_as_recorded
):
    program = Computation()
    y, z = program.buffer(ramp()), program.buffer(ramp() * 2)
    copy_with_array(program, destination=y)
    program.node("times", y, z, 2)
    result = bisect(program.launched({} if ends_as_recorded else {z: ramp()}))
    assert (result.compared_bytes, len(result.missed)) == ((512, 0) if ends_as_recorded else (0, 1))
