"""The checks on fresh recordings, and the server at its full size."""

import os
import signal
import subprocess
import time

import pytest

from support.checking import assert_as_listed, assert_as_marked, cases_in, report_of
from support.running import GRAPHREEL, WORKLOADS, graphreel, graphreel_json, table
from support.workloads import command_of

pytestmark = pytest.mark.gpu

# Each process takes seconds, so the committed recordings stand for the other cases.
NAMES = """
    allocation_in_conditional borrowed_params_edited graph_allocation_leaks graph_cache_grows
    wake_loses_contents cache_built_in_capture cupy_output_rebound temp rebind trim healthy
    position_frozen buffer_lost_in_sleep restored_after_sleep grid_frozen
""".split()
SILENT_FAULTS = [
    row for row in table("findings.tsv") if row["case"].removeprefix("healthy_") in NAMES
]
MARKED = [
    (program, case)
    for program in ("more_faults.cu", "more_torch_faults.py")
    for case in cases_in(WORKLOADS / program)
    if case.name.removeprefix("healthy_") in NAMES
]


def test_a_server_that_is_interrupted_gets_a_quiet_report(tmp_path):
    trace = tmp_path / "server.reel"
    command = [
        *GRAPHREEL,
        "record",
        "-o",
        trace,
        "--",
        *command_of("inference_server.py", tmp_path),
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as server:
        try:
            assert server.stdout.readline().startswith("serving with 2000 graphs")
            time.sleep(1)
            os.killpg(server.pid, signal.SIGINT)
            server.communicate(timeout=60)
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
    info = graphreel_json("info", trace)
    assert info["graphs"] == 2000 and info["launches"] > 2000 and info["ending"]["requested"], info
    findings = graphreel_json("check", trace)["findings"]
    assert {each["severity"] for each in findings} <= {"note"}, graphreel("check", trace).stdout


def _checked(program, case, built, folder):
    graphreel("record", "-o", folder / "run.reel", "--", *command_of(program, built), case)
    return report_of(folder / "run.reel")


@pytest.mark.parametrize("row", SILENT_FAULTS, ids=lambda row: row["case"])
def test_a_silent_fault_is_found_and_its_twin_is_quiet(row, built, tmp_path):
    assert_as_listed(_checked(row["program"], row["case"], built, tmp_path), row)


@pytest.mark.parametrize(("program", "case"), MARKED, ids=lambda each: getattr(each, "name", ""))
def test_a_marked_case(program, case, built, tmp_path):
    assert_as_marked(_checked(program, case.name, built, tmp_path), case)
