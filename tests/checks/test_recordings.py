"""Every check against programs that were recorded on a real GPU."""

import re

import pytest

from graphreel.analysis.checks.runner import codes
from support.checking import (
    MARKED_PROGRAMS,
    assert_as_listed,
    assert_as_marked,
    cases_in,
    problems,
    report_of,
    verdicts,
)
from support.running import TESTS, TRACES, WORKLOADS, table

RECORDED = TESTS / "recorded"
MARKED = [
    pytest.param(RECORDED / source.stem / f"{case.name}.reel", case, id=case.name)
    for source in map(WORKLOADS.joinpath, MARKED_PROGRAMS)
    for case in cases_in(source)
]
NEVER_CHECKED = ["pointers that are stored", "races between the nodes", "what kernels compute"]
HEALTHY = {
    TRACES / "gpt2-decode.reel": [],
    TRACES / "decode-update.reel": [],
    RECORDED / "resnet_train.reel": [],
    RECORDED / "llama_compile.reel": [],
    RECORDED / "triton_softmax.reel": [],
    RECORDED / "two_workers.reel": [],
    RECORDED / "inference_server.reel": [],
    RECORDED / "healthy_offload.reel": [],
    RECORDED / "cupy_pool" / "healthy.reel": [],
    RECORDED / "jax_mlp.reel": [
        "ordering through host callbacks",
        "frees inside JAX's own allocator",
    ],
}


@pytest.mark.parametrize("row", table("findings.tsv"), ids=lambda row: row["case"])
def test_a_listed_case(row):
    folder = RECORDED / row["program"].partition(".")[0]
    assert_as_listed(report_of(folder / f"{row['case']}.reel"), row)


@pytest.mark.parametrize(("path", "case"), MARKED)
def test_a_marked_case(path, case):
    assert_as_marked(report_of(path), case)


@pytest.mark.parametrize("path", HEALTHY, ids=lambda path: path.stem)
def test_a_healthy_workload_gets_a_quiet_report(path):
    report = report_of(path)
    assert report.launches and not problems(report)
    expected = [*HEALTHY[path], *NEVER_CHECKED]
    assert len(report.unchecked) == len(expected), report.unchecked
    assert all(map(str.startswith, report.unchecked, expected)), report.unchecked


def test_a_fault_is_folded_under_its_cause():
    report = report_of(RECORDED / "fault_cases" / "freed_and_unmapped.reel")
    assert verdicts(report) == [("error", "stale-pointer")]
    details = {line.role: line.detail for line in report.findings[0].evidence}
    assert details["launched"] == "launch 2, node 1 (add), argument 1"
    assert details["led to"].startswith("device-fault: the GPU faulted with ILLEGAL_ADDRESS")


def test_a_finding_has_its_launch_op_and_tensor():
    path = RECORDED / "more_torch_faults" / "buffer_lost_in_sleep.reel"
    (found,) = report_of(path).findings
    assert (found.launch, found.op) == (2, "aten::mul")
    assert "`scale`" in found.message


def test_every_code_has_an_entry_in_the_docs():
    manual = (TESTS.parent / "docs" / "checks.md").read_text()
    headings = " ".join(re.findall(r"^##+ .*", manual, re.M))
    assert [code for code in codes() if f"`{code}`" not in headings] == []
