"""The checks on updates, on fresh recordings of AMD's runtime over the soft GPU."""

import tempfile
from functools import cache
from pathlib import Path

import msgspec
import pytest

from graphreel.analysis.checks.runner import check_run
from graphreel.analysis.updates.explanation import explain_update, prediction_agrees
from graphreel.format.reader import read_trace
from graphreel.model.run import Run
from support.checking import assert_as_marked, cases_in, problems
from support.fake import run_under_shim
from support.hip import build_hip_program, code_object, soft_environment
from support.running import WORKLOADS, graphreel

SOURCE = Path(__file__).parent / "programs" / "hip_updates.c"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hip")
    program, kernels = (
        build_hip_program(SOURCE, folder / "hip_updates", "-O0"),
        folder / "kernels.co",
    )
    kernels.write_bytes(code_object(WORKLOADS / "two_vendors_kernels.cu"))

    @cache
    def record(case):
        path = folder / f"{case}.reel"
        done = graphreel("record", "-o", path, "--", program, kernels, case, env=soft_environment())
        assert done.returncode == 0, done.stderr
        return path

    def run_of(case, with_lines=False):
        if with_lines:
            return Run(read_trace(record(case)))
        own = Path(tempfile.mkdtemp(dir=folder))
        done, (trace,) = run_under_shim(own, program, kernels, case, env=soft_environment())
        assert done.returncode == 0, done.stderr
        return Run(trace)

    return run_of


@pytest.mark.parametrize("case", list(cases_in(SOURCE)), ids=lambda case: case.name)
def test_a_marked_case(recorded, case):
    run = recorded(case.name, with_lines=bool(case.lines))
    assert_as_marked(check_run(run), case)
    for row in run.executables.updates.tolist():
        assert prediction_agrees(run, row, explain_update(run, row).predicted["hip"])


def test_on_a_release_that_was_not_measured_a_prediction_is_a_warning(recorded):
    run = recorded("child_kernel_changed")
    runtimes = run.trace.header.runtimes
    runtimes[:] = [msgspec.structs.replace(each, version=70100000) for each in runtimes]
    report = check_run(Run(run.trace))
    assert problems(report) == [("warning", "unapplied-update")]
    assert "HIP 7.2; this is HIP 7.1" in report.findings[0].evidence[0].detail


def test_without_packet_capture_a_child_is_updated(recorded):
    run = recorded("child_kernel_changed")
    run.trace.header.environment["DEBUG_CLR_GRAPH_PACKET_CAPTURE"] = "0"
    assert problems(check_run(run)) == []
