"""What a test run leaves behind when one of its processes dies."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from graphreel.analysis.report_text import finding_lines
from graphreel.errors import GraphreelError
from graphreel.format.trace import Trace
from graphreel.gate.judging import Gate, judge_run
from graphreel.model.arrays import NEVER
from graphreel.model.marks import Ranges
from graphreel.model.run import Run
from graphreel.testing.keeping import keep_trace
from graphreel.tracer.collecting import ending_of
from graphreel.tracer.finishing import open_journal
from graphreel.tracer.sources import resolve_sources
from graphreel.tracer.supervisor import Outcome


def _last_test(trace: Trace, gate: Gate, folder: Path) -> Iterator[str]:
    ranges = Ranges(Run(trace))
    unfinished = (ranges.end == NEVER) & ~ranges.is_pushed
    tests = [each for each in unfinished.nonzero()[0] if "::" in ranges.names[ranges.name[each]]]
    if not tests:
        return
    test, begun = ranges.names[ranges.name[tests[0]]], trace.calls["number"][ranges.begin[tests[0]]]
    run = Run(resolve_sources(trace))
    yield f"graphreel: process {trace.header.pid} ended during {test}"
    for finding in judge_run(run, gate).findings:
        if max(finding.calls, default=0) >= begun:
            yield from finding_lines(finding)
    yield keep_trace(run.trace, folder, test)[1]


def salvage(
    journals: Iterable[Path], outcome: Outcome, gone: dict[Path, int], gate: Gate, folder: Path
) -> Iterator[str]:
    """The checker deletes the journals that it is done with, so these were cut short."""
    for journal in sorted(journals):
        try:
            trace = open_journal(journal)
            trace.header.ending = ending_of(trace.header, outcome, gone.get(journal))
            yield from _last_test(trace, gate, folder)
        except GraphreelError as error:
            yield f"graphreel: {error.message}"
