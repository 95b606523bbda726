"""What `compare` found: its findings, and one buffer as both runs had it."""

from collections.abc import Iterator
from dataclasses import replace

from graphreel.analysis.compare.results import BufferState, Comparison
from graphreel.model.run import Run
from graphreel.report.compare import comparison_lines
from graphreel.text import size_text
from graphreel.tui.details.finding import findings_items
from graphreel.tui.details.sources import source_text, stack_items
from graphreel.tui.lines import joined
from graphreel.tui.links import AtCall, Link, node_link
from graphreel.tui.rows.document import Item, heading
from graphreel.tui.rows.way_back import value_spans, when_text


def work_link(run: Run, state: BufferState) -> Link | None:
    """A node as its launch ran it, or else the call."""
    if state.node and state.launch:
        return node_link(run, state.node, int(run.launches.row[state.launch - 1]))
    return None if (row := run.calls.row_of(state.call)) is None else AtCall(row)


def verdict_items(comparison: Comparison) -> Iterator[Item]:
    yield heading("The whole comparison")
    yield from map(Item, comparison_lines(replace(comparison, findings=[])))


def _side_items(
    name: str, state: BufferState, other: BufferState, link: Link | None
) -> Iterator[Item]:
    yield heading(f"In {name}")
    yield Item((state.work, "link" if link else "text"), ("work", "dim"), link)
    where = joined(
        [(state.source.place if state.source else "", "location"), when_text(state)], "  "
    )
    yield Item(where, ("at", "dim"), below=source_text(state.source))
    memory = f"{size_text(state.size)} at {state.address:#x}", "dim"
    yield Item(joined([state.tensor, memory], "  "), ("buffer", "dim"))
    if state.first_values:
        yield Item(value_spans(state, other), ("begins", "dim"))


def step_items(run: Run, reference: Run, comparison: Comparison, index: int) -> Iterator[Item]:
    """The first difference leads with the finding, and each other step with its two sides."""
    step, is_first = comparison.way_back[index], index == len(comparison.way_back) - 1
    findings = list(findings_items(run, comparison.findings))
    yield from findings if is_first else ()
    yield from _side_items(comparison.reference.name, step.reference, step.trace, None)
    link = work_link(run, step.trace)
    yield from _side_items(comparison.trace.name, step.trace, step.reference, link)
    yield from () if is_first else findings
    yield from verdict_items(comparison)
    if (row := reference.calls.row_of(step.reference.call)) is not None:
        yield from stack_items(reference, row, f"Stack in {comparison.reference.name}")
