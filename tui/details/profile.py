"""A profile's sections, and the details of one row."""

import re
from collections.abc import Iterator

from graphreel.analysis.profile.gpu_costs import layer_pattern
from graphreel.analysis.profile.run_profile import profile_run
from graphreel.analysis.profile.slowdown import gpu_time_changes
from graphreel.model.gpu_times import GpuTimes
from graphreel.model.labels import node_label
from graphreel.model.run import Run
from graphreel.report.profile.gpu import change_section
from graphreel.report.profile.sections import profile_sections
from graphreel.report.profile.tables import ProfileRow, ProfileSection
from graphreel.text import duration_text
from graphreel.tui.details.call import call_items
from graphreel.tui.details.graph import graph_of
from graphreel.tui.details.node import node_items
from graphreel.tui.lines import bar, cell, line
from graphreel.tui.links import AtCall, Link, node_link
from graphreel.tui.rows.document import Item, and_more, heading
from graphreel.tui.rows.profile import ProfileEntry
from graphreel.tui.state import ViewState

_MODULES_SHOWN = 200
_BAR_WIDTH = 12


def shown_sections(state: ViewState) -> list[ProfileSection]:
    run, other = state.run, state.other
    sections = run.derived(profile_sections)
    if other and len(run.derived(GpuTimes)) and len(other.derived(GpuTimes)):
        return [change_section(gpu_time_changes(run, other)), *sections]
    return sections


def row_link(run: Run, row: ProfileRow) -> Link | None:
    if node := row.node:
        return node_link(run, node)
    if row.module:
        inside = f"{row.module}.", f"{row.module}/"
        costs = run.derived(profile_run).modules
        own = (each for each in costs if f"{each.module}.".startswith(inside))
        return next((node_link(run, each.node) for each in own), None)
    return None if (call := run.calls.row_of(row.call)) is None else AtCall(call)


def _numbered_modules(run: Run, pattern: str) -> Iterator[Item]:
    """In the order of their numbers, so that a slow one stands out."""
    costs = run.derived(profile_run).modules
    own = [each for each in costs if each.module and layer_pattern(each.module) == pattern]
    if len(own) < 2:
        return
    yield heading(f"Each of the {len(own):,} modules")
    for each in sorted(
        own[:_MODULES_SHOWN],
        key=lambda each: [*map(int, re.findall(r"\d{1,9}", each.module or ""))],
    ):
        share = bar(each.gpu_time_ns / max(own[0].gpu_time_ns, 1), _BAR_WIDTH), "kernel"
        time = cell(duration_text(each.gpu_time_ns), 8, right=True)
        text = line(share, time, "  ", (each.module or "", "link"))
        yield Item(text, link=node_link(run, each.node), wraps=False)
    yield from and_more(len(own) - _MODULES_SHOWN, "faster ones")


def entry_items(state: ViewState, entry: ProfileEntry) -> Iterator[Item]:
    run, table, row = state.run, entry.table, entry.row
    if not table or not row:
        yield Item(entry.section.summary)
        if unchecked := run.derived(profile_run).unchecked:
            yield heading("Not measured")
            yield from (Item(each, ("-", "dim")) for each in unchecked)
        return
    headings, texts = (*table.name_headings, *table.number_headings), (*row.names, *row.numbers)
    yield from (Item(t, (h or " ", "dim")) for h, t in zip(headings, texts, strict=True) if t)
    if "*" in row.module:
        yield from _numbered_modules(run, row.module)
    if row.node and (at := node_link(run, row.node)):
        yield heading(
            f"Its slowest node: {node_label(run, row.node)}"
            if table.title.startswith("By")
            else "Node"
        )
        for graph in graph_of(run, at).walk():
            for position in (graph.node_ids == row.node).nonzero()[0].tolist():
                yield from node_items(state, at, graph, position)
    elif (call := run.calls.row_of(row.call)) is not None:
        yield heading(f"Call {row.call:,}")
        yield from call_items(state, call)
