"""Replaced tensors in recordings from a real GPU, whole and with calls left out."""

from dataclasses import replace

import numpy as np
import pytest

from graphreel.analysis.checks.runner import check_run
from graphreel.analysis.trimming.live_calls import rows_of_live_objects
from graphreel.analysis.trimming.trim import trim_to_finding, trim_to_rows
from graphreel.format.reader import read_trace
from graphreel.format.records import TensorType
from graphreel.model.facts import Facts
from graphreel.model.nvtx_ranges import NvtxRanges
from graphreel.model.run import Run
from graphreel.spec.frameworks import ASSIGNED, LAST_ASSIGNMENT, TYPE_SHIFT
from support.graphs import BUFFER, Program
from support.named_programs import assert_rebound_as_marked
from support.running import TESTS

RECORDED = TESTS / "recorded" / "names"
WEIGHT = "layers.3.mlp.down.weight"


@pytest.fixture(scope="module")
def cases():
    return Run(read_trace(RECORDED / "rebound_cases.reel"))


@pytest.fixture(scope="module")
def adapter():
    return Run(read_trace(RECORDED / "adapter_swapped.reel"))


def rebound(trace):
    return [each for each in check_run(Run(trace)).findings if each.code == "rebound-tensor"]


def errors(trace):
    return [each.call for each in rebound(trace) if each.severity == "error"]


def dropped_before(trace, cut):
    """As --keep leaves it."""
    older = Run(replace(trace, calls=trace.calls.take(np.arange(cut))))
    kept = rows_of_live_objects(older, np.ones(len(trace.definitions.threads), bool))
    return replace(trace, calls=trace.calls.take(np.append(kept, np.arange(cut, len(trace.calls)))))


def last_launch_of_each_case(run):
    ranges = run.derived(NvtxRanges)
    return run.launches.row[np.searchsorted(run.launches.row, ranges.end) - 1].tolist()


def test_each_fault_is_found_and_no_look_alike(cases):
    assert_rebound_as_marked(check_run(cases))


def test_a_swapped_adapter_is_named_with_its_launch_and_both_lines(adapter):
    (finding,) = check_run(adapter).findings
    assert (finding.code, finding.launch) == ("rebound-tensor", 20) and WEIGHT in finding.message
    assert (finding.module, finding.op) == ("layers.3.mlp.down", "aten::linear")
    assigned, allocated = (line.source.text for line in finding.evidence[:2])
    assert "CAUSE" in assigned and allocated.startswith("merged =")


def test_trimming_keeps_the_names_and_the_finding(adapter):
    (finding,) = check_run(adapter).findings
    assert len(trim_to_finding(adapter, finding).calls) < len(adapter.calls) / 2
    for launch, codes in (2, []), (30, [finding.call]):
        run = Run(trim_to_rows(adapter, adapter.launches.row[[launch]]))
        tensors = map(run.derived(Facts).tensors, run.nodes.first_param_row[1:].tolist())
        assert WEIGHT in {tensor.name for own in tensors for tensor in own}
        assert errors(run.trace) == codes


def test_leaving_calls_out_neither_loses_nor_invents_a_finding(cases):
    whole, trimmed, dropped = errors(cases.trace), [], set()
    for launch in last_launch_of_each_case(cases):
        trimmed += errors(trim_to_rows(cases, np.array([launch])))
        found = errors(dropped_before(cases.trace, launch))
        assert set(found) <= set(whole)
        dropped.update(found[:1])
    assert trimmed == whole == sorted(dropped)


def test_a_name_that_changes_too_often_is_reported_as_not_checked():
    program = Program()
    program.definitions.tensor_types.append(TensorType("f32", (4,), (1,)))

    def name(offset, flags):
        tensors = BUFFER + offset, 1 << TYPE_SHIFT
        program.call("name_tensor", text=b"cache", value=1, flags=flags, tensors=tensors)

    for offset in 0, 4096:
        program.call("allocate", address=BUFFER + offset, size=4096)
    executable = program.instantiate(program.capture("reads"))
    name(0, 0)
    name(4096, ASSIGNED | LAST_ASSIGNMENT)
    program.launch(executable)
    report = check_run(program.run())
    assert not report.findings and any("assignments to cache" in each for each in report.unchecked)
