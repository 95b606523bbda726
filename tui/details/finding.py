"""A finding, with each line of its evidence as a link."""

from collections.abc import Iterator, Sequence
from itertools import filterfalse

from graphreel.analysis.findings import Evidence, Finding
from graphreel.model.run import Run
from graphreel.report.findings import location_text
from graphreel.tui.details.sources import source_text
from graphreel.tui.lines import Line, joined, line
from graphreel.tui.links import AtCall, AtUpdate, Link, node_link
from graphreel.tui.rows.document import Item, and_more, heading
from graphreel.tui.state import cites_reference

_MOST_SHOWN = 4


def evidence_link(run: Run, evidence: Evidence) -> Link | None:
    if cites_reference(evidence) or (row := run.calls.row_of(evidence.call)) is None:
        return None
    if row in run.executables.updates:
        return AtUpdate(row)
    return node_link(run, evidence.node, row) or AtCall(row)


def finding_link(run: Run, finding: Finding) -> Link | None:
    """A node shows the most: its details have the whole finding."""
    for evidence in filterfalse(cites_reference, finding.evidence):
        if link := node_link(run, evidence.node, run.calls.row_of(evidence.call)):
            return link
    return evidence_link(run, finding.evidence[0]) if finding.evidence else None


def finding_title(finding: Finding) -> Line:
    code, _, message = finding.headline.partition(" ")
    return line((code, finding.severity), " ", (message, "strong"))


def finding_items(run: Run, finding: Finding) -> Iterator[Item]:
    for each in finding.evidence:
        call = f"call {each.call:,}", "dim" if cites_reference(each) else "link"
        text = joined([(location_text(each), "location"), call, each.detail], "  ")
        yield Item(text, (each.role, "dim"), evidence_link(run, each), source_text(each.source))
    if finding.help:
        yield Item(finding.help, ("help", "good"))


def findings_items(run: Run, findings: Sequence[Finding]) -> Iterator[Item]:
    for finding in findings[:_MOST_SHOWN]:
        yield heading(finding_title(finding))
        yield from finding_items(run, finding)
    yield from and_more(len(findings) - _MOST_SHOWN, "findings, which Overview lists")
