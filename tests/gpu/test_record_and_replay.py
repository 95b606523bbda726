"""Real programs on the real driver: recording changes nothing, and replay gives the same bytes."""

import re
import signal
import subprocess

import pytest

from graphreel.format.reader import read_trace
from graphreel.spec.enums import UPDATE_RESULT
from support.fake import calls_of, record
from support.running import graphreel_json, table
from support.workloads import APPLICATIONS, command_of, replays_bit_for_bit

pytestmark = pytest.mark.gpu

FAULTS = table("fault_cases.tsv")
TORCH_FAULTS = [row for row in table("expected.tsv") if row["program"] == "torch_faults.py"]
HEALTHY = [row["case"] for row in FAULTS if row["case"].startswith("healthy_")]


def checksum(done):
    assert done.returncode == 0, done.stderr
    return re.search(r"checksum=\S+", done.stdout)[0]


@pytest.mark.parametrize("program", APPLICATIONS)
def test_a_workload_prints_the_same_checksum_recorded_as_bare(tmp_path, built, program):
    command = command_of(program, built)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as bare:
        done, trace = record(tmp_path, *command)
        assert checksum(done) in bare.stdout.read().split()
    assert trace.header.complete and not trace.header.notes
    launches = trace.calls.rows("launch_graph")
    assert len(launches) >= 200
    assert trace.source(launches[-1]).file.endswith(program) or program == "jax_mlp.py"


@pytest.mark.parametrize(
    "workload",
    [
        *APPLICATIONS,
        *(f"fault_cases.cu {case}" for case in HEALTHY),
        "aligned_buffer.cu",
        "many_buffers.cu --every=1",
        "decode_update.cu --launch=500",
        "jax_mlp.py --launch=500",
    ],
)
def test_a_recording_with_memory_replays_bit_for_bit(tmp_path, built, workload):
    program, *words = workload.split()
    options = [word for word in words if word.startswith("--")]
    command = [*command_of(program, built), *(word for word in words if word not in options)]
    done, _ = record(tmp_path, *command, options=["--memory", *options])
    assert done.returncode == 0, done.stderr
    print(done.stdout, done.stderr)
    traces = sorted(tmp_path.glob("*.reel"))
    assert len(traces) == (2 if program == "two_workers.py" else 1)
    for path in traces:
        replays_bit_for_bit(path, workload)


@pytest.mark.parametrize("row", FAULTS, ids=lambda row: row["case"])
def test_a_fault_keeps_its_symptom(tmp_path, built, row):
    command = [*command_of("fault_cases.cu", built), row["case"]]
    bare = subprocess.run(command, capture_output=True, text=True)
    done, _ = record(tmp_path, *command)
    assert (
        done.returncode
        == bare.returncode
        == (-signal.SIGSEGV if "SIGSEGV" in row["symptom"] else 0)
    )
    # Which branch wins a race is not part of the symptom.
    if row["finding"] == "race":
        assert len(set(done.stdout.split()[1:])) == 1
    else:
        assert done.stdout == bare.stdout
        assert set(re.findall(r"\w+=\S+", row["symptom"])) <= set(done.stdout.split())


@pytest.mark.parametrize("row", TORCH_FAULTS, ids=lambda row: row["case"])
def test_a_pytorch_fault_keeps_its_symptom(tmp_path, built, row):
    done, _ = record(tmp_path, *command_of("torch_faults.py", built), row["case"])
    pattern = r"exit (\d), (?:'([^']+)'|(value=\S+ expected=[\d.]+))"
    code, message, values = re.match(pattern, row["symptom as observed"]).groups()
    assert done.returncode == int(code)
    assert (message or values) in done.stdout


def verdicts_of(trace):
    return [
        (str(call.result), UPDATE_RESULT.name_of(call["update_result"]))
        for call in calls_of(trace, "update_graph")
    ]


def test_all_65_update_verdicts_hold_when_recorded_and_when_replayed(tmp_path, built):
    rows = table("update_cases.tsv")
    done, trace = record(tmp_path, *command_of("update_cases.cu", built))
    assert done.stdout.splitlines()[1:] == ["\t".join(row.values()) for row in rows]
    result = graphreel_json("replay", trace.path, "--on", "cuda", "-o", tmp_path / "again.reel")
    assert result["divergences"] == [], result
    again = read_trace(tmp_path / "again.reel")
    expected = [(row["return"], row["result"]) for row in rows]
    assert verdicts_of(trace) == verdicts_of(again) == expected
    assert len(expected) == 65
