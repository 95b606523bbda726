"""What a test run leaves behind when one of its processes dies."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from graphreel.analysis.gate.rules import Gate, apply_gate
from graphreel.errors import GraphreelError
from graphreel.format.trace import Trace
from graphreel.model.arrays import NEVER
from graphreel.model.nvtx_ranges import NvtxRanges
from graphreel.model.run import Run
from graphreel.pytest_plugin.artifacts import keep_trace
from graphreel.report.findings import finding_lines
from graphreel.tracer.finish_journal import open_journal
from graphreel.tracer.finish_run import ending_of
from graphreel.tracer.source_lines import resolve_sources
from graphreel.tracer.supervisor import ProgramExit


def _last_test(trace: Trace, gate: Gate, folder: Path) -> Iterator[str]:
    ranges = NvtxRanges(Run(trace))
    unfinished = (ranges.end == NEVER) & ~ranges.is_pushed
    tests = [
        each for each in unfinished.nonzero()[0] if "::" in ranges.names[ranges.name_index[each]]
    ]
    if not tests:
        return
    test, begun = (
        ranges.names[ranges.name_index[tests[0]]],
        trace.calls["number"][ranges.begin[tests[0]]],
    )
    run = Run(resolve_sources(trace))
    yield f"graphreel: process {trace.header.pid} ended during {test}"
    for finding in apply_gate(run, gate).findings:
        if max(finding.calls, default=0) >= begun:
            yield from finding_lines(finding)
    yield keep_trace(run.trace, folder, test)[1]


def crash_report_lines(
    journals: Iterable[Path], outcome: ProgramExit, gone: dict[Path, int], gate: Gate, folder: Path
) -> Iterator[str]:
    """The checker deletes the journals that it is done with, so these were cut short."""
    for journal in sorted(journals):
        try:
            trace = open_journal(journal)
            trace.header.ending = ending_of(trace.header, outcome, gone.get(journal))
            yield from _last_test(trace, gate, folder)
        except GraphreelError as error:
            yield f"graphreel: {error.message}"
