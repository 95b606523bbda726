"""Every check against programs that were recorded on a real GPU."""

import re

import pytest

from graphreel.analysis.checks.runner import codes
from support.checking import (
    assert_as_marked,
    cases_in,
    lines_shown,
    problems,
    report_of,
    verdicts,
)
from support.running import TESTS, TRACES, WORKLOADS, table

RECORDED = TESTS / "recorded"
MARKED = [
    pytest.param(RECORDED / program.stem / f"{case.name}.reel", case, id=case.name)
    for program in (WORKLOADS / "more_faults.cu", WORKLOADS / "more_torch_faults.py")
    for case in cases_in(program)
]
# What the table's last column says, as lines of fault_cases.cu.
CUDA_LINES = {
    "alloc_node_relaunched_without_free": {195, 191},
    "end_on_other_thread": {38, 111},
    "free_node_not_after_user": {182, 183},
    "freed_and_unmapped": {147, 143, 148},
    "freed_then_address_reused": {131, 132, 129},
    "kernel_escapes_capture": {119},
    "malloc_during_capture": {89},
    "other_thread_device_sync": {80},
    "pinned_source_freed": {159, 156},
    "unjoined_side_stream": {97, 98},
    "wait_on_uncaptured_event": {106, 104},
}
TORCH_CODES = {
    "stale": "stale-pointer",
    "work escapes": "escaped-capture",
    "value frozen": "frozen-value",
    "capture invalidated": "capture-invalidated",
    "shared pool": "pool-overwrite",
}


@pytest.mark.parametrize("row", table("fault_cases.tsv"), ids=lambda row: row["case"])
def test_a_cuda_fault_gives_its_code_first(row):
    report = report_of(RECORDED / "fault_cases" / f"{row['case']}.reel")
    if row["finding"] in ("-", "race"):
        assert not problems(report)
        return
    assert [code for _, code in problems(report)] == [row["finding"]]
    assert CUDA_LINES.get(row["case"], set()) <= lines_shown(report.findings[0])


@pytest.mark.parametrize(
    "row", [row for row in table("expected.tsv") if row["case"] != "-"], ids=lambda row: row["case"]
)
def test_a_pytorch_fault_gives_its_code_and_lines(row):
    report = report_of(RECORDED / "torch_faults" / f"{row['case']}.reel")
    wanted = [code for start, code in TORCH_CODES.items() if row["fault class"].startswith(start)]
    assert [code for _, code in problems(report)] == wanted
    if wanted:
        named = row["what a debugger should name"].partition("Not line")[0]
        lines = [
            int(line)
            for line in re.findall(r"(?:[Ll]ine|from|writing \(|reading \() ?(\d+)", named)
        ]
        assert report.findings[0].source.line == lines[0]
        assert set(lines) <= lines_shown(report.findings[0])


@pytest.mark.parametrize(("path", "case"), MARKED)
def test_a_marked_case(path, case):
    assert_as_marked(report_of(path), case)


@pytest.mark.parametrize(
    "path",
    [
        TRACES / "gpt2-decode.reel",
        TRACES / "decode-update.reel",
        *(
            RECORDED / f"{name}.reel"
            for name in """resnet_train llama_compile jax_mlp cupy_stencil triton_softmax
                two_workers inference_server""".split()
        ),
    ],
    ids=lambda path: path.stem,
)
def test_a_healthy_workload_gets_a_quiet_report(path):
    report = report_of(path)
    assert report.launches and report.unchecked and not problems(report)


def test_a_fault_is_folded_under_its_cause():
    report = report_of(RECORDED / "fault_cases" / "freed_and_unmapped.reel")
    assert verdicts(report) == [("error", "stale-pointer")]
    details = {line.role: line.detail for line in report.findings[0].evidence}
    assert details["launched"] == "launch 2, node 1 (add), argument 1"
    assert details["led to"].startswith("device-fault: the GPU faulted with ILLEGAL_ADDRESS")


def test_every_code_has_an_entry_in_the_docs():
    manual = (TESTS.parent / "docs" / "checks.md").read_text()
    headings = " ".join(re.findall(r"^##+ .*", manual, re.M))
    assert [code for code in codes() if f"`{code}`" not in headings] == []
