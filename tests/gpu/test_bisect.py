"""`bisect` and `replay --kernels` on real programs and a real GPU."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from graphreel.analysis.values.stepped import stepped_launches
from graphreel.format.reader import read_trace
from graphreel.model.pointers import find_pointers
from graphreel.model.run import Run
from support import pipeline
from support.fake import record
from support.running import TESTS, WORKLOADS, graphreel
from support.workloads import APPLICATIONS, command_of

pytestmark = pytest.mark.gpu

HIP_PIPELINE = TESTS / "recorded/values/pipeline_hip.reel"


def recorded(folder, built, workload, *options):
    program, *words = workload.split()
    folder.mkdir(exist_ok=True)
    done, trace = record(
        folder, *command_of(program, built), *words, options=["--memory", *options]
    )
    assert trace.definitions.snapshots, done.stdout + done.stderr
    return trace.path, done.stdout


def reported(command, *arguments):
    """The JSON, printed in short."""
    started = time.perf_counter()
    done = graphreel(command, "--json", *arguments)
    assert done.returncode in (0, 1), done.stderr
    result = json.loads(done.stdout)
    print(f"{command} took {time.perf_counter() - started:.2f} s")
    for each in result.get("findings", ()):
        print(f"{each['severity']}[{each['code']}]: {each['message']}")
        for line in (line for line in each["evidence"] if line["role"] != "via"):
            print(f"  {line['role']} {(line['source'] or {}).get('line')} {line['detail']}")
    print({name: value for name, value in result.items() if name != "findings"})
    return result


def codes(result):
    return [(each["severity"], each["code"]) for each in result["findings"]]


def node_lines(finding):
    """The text of the lines that made the nodes that a finding cites."""
    lines = (line for line in finding["evidence"] if line["role"] != "via")
    return [line["source"]["text"] for line in lines if line["node"]]


def is_whole(result):
    """Every node ran, and together they left the bytes that the recording has."""
    return (
        not result["unchecked"]
        and result["compared_bytes"] > 0
        and all(each["hashed_on_device"] for each in result["launches"])
    )


@pytest.mark.parametrize(
    ("workload", "first", "second"),
    [
        ("fault_cases.cu branches_share_scratch", "(x, y, 3)", "(x, z, 7)"),
        ("torch_faults.py branch_read_before_join", "# culprit", "out=branch"),
        ("value_cases.cu race_through_table", "via_table", "fill"),
        ("value_cases.cu race_overwritten_later", "(y, 1)", "(y + 16, 2)"),
    ],
)
def test_a_race_names_both_nodes_and_their_lines(tmp_path, built, workload, first, second):
    result = reported("bisect", recorded(tmp_path, built, workload)[0])
    assert codes(result) == [("error", "race")]
    one, other = node_lines(result["findings"][0])
    assert first in one and second in other


HEALTHY = re.findall(r'"(healthy_\w+)"', (WORKLOADS / "value_cases.cu").read_text())


@pytest.mark.parametrize(
    "workload",
    [
        "fault_cases.cu healthy_fork_join",
        "torch_faults.py healthy_fork_join",
        *(f"value_cases.cu {case}" for case in HEALTHY),
        *(f"{program} 12" for program in APPLICATIONS if program != "gpt2_decode.py"),
    ],
)
def test_a_healthy_program_has_no_race_and_no_nan(tmp_path, built, workload):
    recorded(tmp_path, built, workload)
    for path in sorted(tmp_path.glob("*.reel")):
        result = reported("bisect", path)
        assert codes(result) == [] and result["compared_bytes"] > 0
        assert is_whole(result) or workload.endswith(("healthy_loop", "counters"))
        if "healthy" not in workload:
            assert codes(reported("bisect", path, "--nan")) == []


def test_gpt2(tmp_path, built):
    def variant(name):
        return recorded(tmp_path / name, built, f"gpt2_variant.py {name}")

    with ThreadPoolExecutor() as pool:
        (same, printed), (weight, _), (overflow, _), (long, _) = pool.map(
            variant, ["same", "weight", "overflow", "long"]
        )
    run = Run(read_trace(same))
    graph = run.executable(int(run.launches.executable[0]))
    found = find_pointers(run, graph.param_rows)
    reader = found.call_index[found.address == int(re.search(r"weight=(\d+)", printed)[1])].min()
    print(f"node {reader} is the first to read the weight")
    healthy, masks = reported("bisect", same), reported("bisect", same, "--nan")
    changed, infinite = reported("bisect", same, weight), reported("bisect", overflow, "--nan")
    longer = reported("bisect", long, "--nan")
    assert codes(healthy) == codes(masks) == codes(longer) == [] and is_whole(healthy)
    assert codes(changed) == [("error", "values")] and codes(infinite) == [("error", "non-finite")]
    for result in changed, infinite:
        assert result["findings"][0]["message"].count(f"node {reader} ") == 1
    assert "not in its inputs" in infinite["findings"][0]["message"]


def test_the_node_that_faulted_is_the_middle_one(tmp_path, built):
    result = reported("bisect", recorded(tmp_path, built, "fault_cases.cu freed_and_unmapped")[0])
    assert codes(result) == [("error", "device-fault")]
    assert result["findings"][0]["message"].startswith("node 1 (add) of graph 1 faults: ILLEGAL")


@pytest.mark.parametrize(
    ("case", "options", "code", "text"),
    [
        ("atomics_in_one_kernel", [], ("note", "nondeterministic"), "sum_atomically"),
        ("atomics_in_two_branches", [], ("note", "nondeterministic"), "add_atomically"),
        ("overflow_after_mask", ["--nan"], ("error", "non-finite"), "// overflows"),
        ("waits_for_its_sibling", ["--timeout", 1], ("error", "hang"), "wait_for"),
    ],
)
def test_a_case_gives_its_finding(tmp_path, built, case, options, code, text):
    result = reported("bisect", recorded(tmp_path, built, f"value_cases.cu {case}")[0], *options)
    assert codes(result) == [code] and text in node_lines(result["findings"][0])[0]


@pytest.mark.parametrize(
    ("case", "text"),
    [
        ("healthy_same_inputs", "(x, y, factor)"),
        ("healthy_child_and_graph_memory", "(y, z, factor)"),
        ("collective_output_lasts", "(y, z, factor)"),
        ("healthy_loop", "cudaGraphAddNode"),
    ],
)
def test_another_factor_is_found_in_a_later_launch(tmp_path, built, case, text):
    paths = [
        recorded(tmp_path / factor, built, f"value_cases.cu {case} {factor}", "--launch=2")[0]
        for factor in (("3", "0.25") if "same" in case or "lasts" in case else ("0.4", "0.2"))
    ]
    result = reported("bisect", *paths)
    assert codes(result) == [("error", "values")]
    # The first launch of a graph that feeds itself has already changed its input.
    assert text in node_lines(result["findings"][0])[0] or "graph_memory" in case


@pytest.mark.parametrize("build", ["source", "-cubin", "-fatbin", "-ptx", "-shared"])
def test_a_hip_recording_runs_here_with_the_same_kernels(tmp_path, build):
    kernels = pipeline.KERNELS if build == "source" else tmp_path / "kernels"
    if build != "source":
        command = ["nvcc", "-arch=sm_90", "-Xcompiler=-fPIC", build, pipeline.KERNELS]
        subprocess.run([*command, "-o", kernels], check=True)
    result = reported("replay", HIP_PIPELINE, "--kernels", kernels, "-o", tmp_path / "out.reel")
    assert result["device"]["kind"] == "gpu" and result["divergences"] == []
    assert any("6 of 6 nodes ran" in label for label in result["labels"])
    (stepped,) = stepped_launches(Run(read_trace(tmp_path / "out.reel")))
    assert np.array_equal(pipeline.outputs(stepped), pipeline.reference())


def test_the_two_vendors_recordings_have_the_same_values_until_a_weight_changes(tmp_path, built):
    same, weight = (recorded(tmp_path / n, built, f"pipeline.c {n}")[0] for n in ("same", "weight"))
    assert codes(reported("bisect", HIP_PIPELINE, same, "--kernels", pipeline.KERNELS)) == []
    result = reported("bisect", HIP_PIPELINE, weight, "--kernels", pipeline.KERNELS)
    assert "12 values differ, the first at element 4,096" in result["findings"][0]["message"]
    again = reported("replay", same, "--kernels", pipeline.KERNELS, "-o", tmp_path / "out.reel")
    assert again["differing_bytes"] == 0 and again["compared_bytes"] > 0


def test_the_launches_of_racing_threads_are_paired_rightly(tmp_path, built):
    first, swapped, changed = (
        recorded(tmp_path / str(index), built, f"racing_threads.cu {words}")[0]
        for index, words in enumerate(["0", "1", "1 4"])
    )
    same = reported("bisect", first, swapped)
    assert codes(same) == [] and [each["launch"] for each in same["other_launches"]] == [2, 1]
    (finding,) = reported("bisect", first, changed)["findings"]
    assert (finding["code"], finding["launch"]) == ("values", 2)
