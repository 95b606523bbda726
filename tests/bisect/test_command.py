"""The command, and `diff`, on traces that a real GPU left with their values."""

from dataclasses import replace

import numpy as np
import pytest

from graphreel.analysis.diff.runs import diff_runs
from graphreel.analysis.values.stepped import stepped_launches
from graphreel.analysis.values.trace_diff import diff_values
from graphreel.errors import TraceError
from graphreel.format.container import encode
from graphreel.format.scrubbing import for_sharing
from graphreel.format.values import has_values, read_values
from graphreel.format.writer import write_trace
from graphreel.model.run import Run
from support import pipeline
from support.replaying import sample
from support.running import TESTS, TRACES, graphreel, graphreel_json
from support.valued import Computation, ramp

SAME, WEIGHT, RACE = (
    TESTS / f"recorded/values/pipeline{end}.reel" for end in ("", "_weight", "_race")
)


def test_the_stored_values_are_numpys():
    (stepped,) = stepped_launches(Run(sample("pipeline")))
    assert stepped.values.device.name.startswith("NVIDIA")
    assert np.array_equal(pipeline.outputs(stepped), pipeline.reference())


def test_diff_names_the_first_node_that_differs_and_bisect_its_input():
    (values,) = (
        each for each in graphreel_json("diff", SAME, WEIGHT)["divergences"] if each["node"]
    )
    assert values["kind"] == "values" and values["source"]["line"] == pipeline.line("weigh")
    assert "12 values differ, the first at element 4,096" in values["message"]
    (finding,) = graphreel_json("bisect", SAME, WEIGHT)["findings"]
    lines = {each["role"]: each["source"]["line"] for each in finding["evidence"]}
    assert (lines["input"], lines["output"]) == (pipeline.line("weights"), pipeline.line("hidden"))


def test_all_downstream_differs_and_a_trace_agrees_with_itself():
    run = Run(sample("pipeline"))
    (diff,) = diff_values(run, Run(sample("pipeline_weight")))
    assert diff.differing == [2, *diff.sides[0].downstream(2)] == [2, 3, 4, 5]
    again = diff_runs(run, Run(sample("pipeline")))
    assert (again.divergences, again.differing_bytes) == ([], 0) and again.compared_bytes > 100_000


@pytest.mark.parametrize(("options", "code"), [([], 1), (["--rtol", 0.1], 1), (["--atol", 99], 0)])
def test_the_exit_code_follows_the_tolerance(options, code):
    assert graphreel("bisect", SAME, WEIGHT, "--dtype", "F32", *options).returncode == code


def test_a_race_cites_the_reader_and_then_the_writer():
    (finding,) = graphreel_json("bisect", RACE)["findings"]
    lines = [each["source"]["line"] for each in finding["evidence"] if each["node"]]
    assert (finding["code"], lines) == ("race", [*map(pipeline.line, ("subtract", "offset"))])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            [TRACES / "stale-pointer.reel"],
            "record --memory -- python3 torch_faults.py input_rebound",
        ),
        ([TESTS / "recorded/fault_cases/freed_and_unmapped.reel"], "record --memory --launch 2 --"),
        ([SAME, "--launch", 2], "no memory for launch 2, only for 1"),
        ([SAME, "--launch", 0], "there is no launch 0"),
        ([SAME, "--rtol", "nan"], "not a number from 0 up"),
        ([SAME, WEIGHT, "--nan"], "--nan looks into one trace"),
        ([SAME, "--kernels", "nowhere.cu"], "does not exist"),
        ([SAME, "--device", "soft"], "the soft GPU runs no kernel code"),
    ],
)
def test_what_cannot_be_done_is_refused_with_its_cause(arguments, message):
    done = graphreel("bisect", *arguments)
    assert done.returncode == 2 and message in done.stderr


def test_the_values_that_replay_and_bisect_keep_compare_without_a_gpu(driver, tmp_path):
    for name, factor in ("a", 2), ("b", 3):
        program = Computation()
        program.node("times", program.buffer(ramp()), out := program.buffer(64), factor)
        write_trace(program.launched({out: ramp() * factor}).trace, tmp_path / f"{name}.reel")
    options = {"cwd": tmp_path}
    graphreel("bisect", "a.reel", "b.reel", "--driver", driver, "-o", "kept.reel", **options)
    graphreel("replay", "a.reel", "--values", "--driver", driver, "-o", "replay.reel", **options)
    assert graphreel("bisect", "replay.reel", "kept.reel", **options).returncode == 0
    result = graphreel_json("diff", "replay.reel", "kept-other.reel", **options)
    assert "values" in [each["kind"] for each in result["divergences"]]


def test_sharing_drops_the_values():
    assert has_values(sample("pipeline")) and not has_values(for_sharing(sample("pipeline")))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda values: setattr(values.steps[2], "node", 10**6),
        lambda values: setattr(values.steps[2], "after", [2]),
        lambda values: setattr(values.steps[2], "parts", 1 << 60),
        lambda values: setattr(values.steps[2], "rewritten", [(8, 1 << 50)]),
        lambda values: setattr(values.steps[2].pointers[2], "buffer", 999),
        lambda values: setattr(values.steps[2].pointers[2], "address", 8),
        lambda values: setattr(values.buffers[3], "size", 1 << 56),
        lambda values: setattr(values.regions[0], "size", 1 << 50),
        lambda values: values.regions.pop(),
    ],
)
def test_a_spoiled_record_is_refused(spoil):
    trace = sample("pipeline")
    spoil((launches := read_values(trace))[0])
    spoiled = replace(trace, blobs={**trace.blobs, "values": encode(launches)})
    with pytest.raises(TraceError, match="values"):
        diff_runs(Run(spoiled), Run(trace))
