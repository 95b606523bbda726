"""Traces of each format version stay readable. These files are never remade."""

import numpy as np
import pytest

from graphreel.analysis.checks.runner import check_run
from graphreel.analysis.updates.explanation import explain_update
from graphreel.analysis.values.memory import MemoryImage, MemoryLayout
from graphreel.format.calls import DTYPES
from graphreel.format.container import FORMAT_VERSION, MAGIC
from graphreel.format.reader import read_trace
from graphreel.format.totals import count_totals
from graphreel.format.trace import Pages
from graphreel.format.values import changes_label, read_values, unpack_changes
from graphreel.model.run import Run
from support.running import TESTS

FORMAT = TESTS / "format"
FIRST = FORMAT / "version1"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_trace_of_a_version_opens_whole(version):
    paths = sorted((FORMAT / f"version{version}").glob("*.reel"))
    assert paths
    for path in paths:
        assert path.read_bytes().startswith(MAGIC + bytes([version]))
        trace = read_trace(path)
        assert all(trace.blobs.values())
        assert all(
            len(column) == len(trace.calls)
            for column in map(trace.calls.peek, DTYPES)
            if column is not None
        )
        assert not trace.calls.mask("unknown").any()
        assert (count_totals(trace), trace.header.stopped) == (trace.header.totals, "")


def test_version_1_calls_and_graphs():
    run = Run(trace := read_trace(FIRST / "pipeline.reel"))
    call = trace.calls.call(trace.calls.row_of(26))
    assert (len(trace.calls), trace.header.devices[0].name) == (39, "NVIDIA H200")
    assert (call.operation.name, call["grid_x"], call["block_x"]) == ("launch_kernel", 4, 256)
    assert trace.definitions.kernels[call["kernel"]].name == "_Z5weighPKfS0_Pfi"
    assert call["arguments"][24:] == (5000).to_bytes(4, "little")
    assert trace.source(call.row).text.strip().startswith("RUN(weigh, stream,")
    graph = run.executable(1)
    assert list(map(graph.kind, range(6))) == ["memset", "memcpy", *["kernel"] * 4]
    assert graph.dependency_lists == [[], [0], [1], [2], [2], [3, 4]]


def test_version_1_memory_code_and_values():
    trace, places = read_trace(FIRST / "pipeline.reel"), np.arange(5000, dtype="f4")
    hidden = (places % 97 - 48) / 7 * ((places % 13 + 1) / 9)
    (snapshot,), (values,) = trace.definitions.snapshots, read_values(trace)
    assert trace.image(1).startswith(b"\x7fELF")

    recorded = MemoryImage(MemoryLayout(snapshot.regions), Pages(trace), after=True)
    stepped = MemoryImage(MemoryLayout(values.regions), Pages(trace))
    for number, step in enumerate(values.steps):
        for part in range(step.parts):
            stepped.put(unpack_changes(trace.blobs[changes_label(values.call, number, part)]))
    result = snapshot.regions[-1].address
    for memory in recorded, stepped:
        found = memory.read((result, result + 20_000)).view("f4")
        assert np.array_equal(found, hidden * hidden - (hidden + 0.5))


def test_version_1_python_lines_and_blocks():
    (found,) = check_run(Run(read_trace(FIRST / "stale-pointer.reel"))).findings
    lines = {each.role: (each.call, each.source.line) for each in found.evidence}
    assert (found.code, lines["freed"], lines["launched"]) == (
        "stale-pointer",
        (158, 44),
        (161, 46),
    )


def test_version_1_verdicts_on_hip():
    run = Run(read_trace(FIRST / "hip-update.reel"))
    told = [explain_update(run, row) for row in run.executables.updates.tolist()]
    results = "SUCCESS TOPOLOGY_CHANGED SUCCESS NODE_TYPE_CHANGED PARAMETERS_CHANGED"
    assert (run.vendor, [each.result for each in told]) == ("hip", results.split())
    assert told[1].reasons[0].message == "1 scale node was added, at hip_update.c:22 (node 2)"
