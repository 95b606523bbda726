"""The first screen: the findings, the run and its graphs."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from textual.app import ComposeResult

from graphreel.analysis.findings import Finding
from graphreel.format.calls import IN_FLIGHT
from graphreel.report.findings import finding_lines, summary
from graphreel.report.summary import TraceSummary, summary_rows
from graphreel.text import counted
from graphreel.tui.details.finding import finding_items, finding_place, finding_title
from graphreel.tui.details.graph import graph_of, group_items, preview_items
from graphreel.tui.details.sources import cited, stack_items
from graphreel.tui.host import host
from graphreel.tui.labels import source_location
from graphreel.tui.layout.groups import GraphGroup, graph_groups
from graphreel.tui.lines import joined, line, text_of
from graphreel.tui.links import AtCall, AtGraph, AtOverview, AtUpdate, Link
from graphreel.tui.marks import finding_mark, study_marks
from graphreel.tui.rows.document import Document, Item, aside, heading
from graphreel.tui.screens.view import BaseView
from graphreel.tui.state import ViewState
from graphreel.tui.widgets.pane import Pane

_GROUPS_SHOWN = 500
_IN_FLIGHT_SHOWN = 8
_TALL = 48
_LEADING = "program", "replay of", "device", "calls", "launches", "updates", "ended"


def _evidence_items(study: ViewState, finding: Finding) -> Iterator[Item]:
    run = study.run
    yield from finding_items(run, finding)
    if isinstance(at := finding_place(run, finding), AtGraph):
        graph = graph_of(run, at)
        yield heading(f"In {at.kind} {at.id}")
        yield from preview_items(run, graph, study_marks(study, graph), at.node)
    if (row := run.calls.row_of(finding.call or 0)) is not None:
        yield from stack_items(run, row, f"Stack of call {finding.call:,}")


def _unchecked_items(study: ViewState) -> Iterator[Item]:
    assert study.report
    yield Item(summary(study.report))
    yield heading("Not checked")
    yield from (Item(text, ("-", "dim")) for text in study.report.unchecked)


def _finding_items(study: ViewState, in_full: bool) -> Iterator[Item]:
    if not study.report:
        yield Item((study.check_error, "error")) if study.check_error else aside("Checking…")
        return
    for finding in study.findings:
        explain = partial(_evidence_items, study, finding)
        yield Item(finding_title(finding), finding_mark(finding).span, explain=explain)
    count = len(study.report.unchecked)
    unchecked = f"{counted(count, 'thing')} could not be checked", "dim"
    text = line(unchecked) if study.findings else joined([("No findings", "good"), unchecked])
    listed = [(f"- {each}", "dim") for each in study.report.unchecked] * in_full
    yield Item(text, below=listed, explain=partial(_unchecked_items, study))


def _fact_rows(study: ViewState) -> list[tuple[str, str]]:
    path = study.trace.path
    rows = list(summary_rows(TraceSummary(study.trace.header, 0, [])))
    return [("file", str(path))] * bool(path) + [row for row in rows if row[0] != "size"]


def _all_facts(study: ViewState) -> Iterator[Item]:
    run = study.run
    yield from (Item(value, (label or " ", "dim")) for label, value in _fact_rows(study))
    if not study.trace.header.complete:
        for row in np.flatnonzero(run.calls["result"] == IN_FLIGHT)[-_IN_FLIGHT_SHOWN:].tolist():
            yield cited(
                run, "in flight", row, run.trace.definitions.symbols[run.calls["symbol"][row]]
            )


def _run_items(study: ViewState, in_full: bool) -> Iterator[Item]:
    header = study.trace.header
    places: dict[str, Link] = {"calls": AtCall(), "updates": AtUpdate()}
    places["ended"] = AtCall(len(study.run.calls) - 1)
    if not header.complete and header.ending.how != "running":
        why = header.stopped or "the program did not exit by itself"
        yield Item(
            (f"The trace is incomplete: {why}.", "warning"), explain=partial(_all_facts, study)
        )
    for label, value in _fact_rows(study):
        if in_full or label.startswith(_LEADING):
            ink = "warning" if label == "updates" and header.totals.refused_updates else "text"
            yield Item(
                (value, ink),
                (label or " ", "dim"),
                places.get(label),
                explain=partial(_all_facts, study),
                wraps=False,
            )


def _group_item(study: ViewState, group: GraphGroup) -> Item:
    run, first = study.run, int(group.ids[0])
    more = f" and {len(group.ids) - 1:,} alike" * (len(group.ids) > 1)
    where = source_location(run, int(run.graphs.created[first])), "place"
    text = joined([counted(group.nodes, "node"), counted(group.launches, "launch"), where])
    explain = partial(group_items, study, group.ids)
    return Item(
        text,
        line(f"graph {first}", (more, "dim")),
        AtGraph("graph", first),
        explain=explain,
        wraps=False,
    )


def _group_items(study: ViewState) -> list[Item]:
    if not (groups := study.run.derived(graph_groups)):
        return [Item("This trace has no graphs. Calls lists what the program did.", link=AtCall())]
    shown = sorted(groups, key=lambda each: -each.launches)
    rest = f"and {counted(len(groups) - _GROUPS_SHOWN, 'more shape')}; in Graph, p picks any graph"
    return [_group_item(study, each) for each in shown[:_GROUPS_SHOWN]] + [aside(rest)] * bool(
        groups[_GROUPS_SHOWN:]
    )


class OverviewView(BaseView[AtOverview]):
    NAME = "Overview"
    start = AtOverview()

    def __init__(self) -> None:
        super().__init__()
        self.main = Pane(self._moved, self._chosen, classes="main")
        self._groups = [aside("Working…")]
        self._head, self._is_tall = 0, False

    def compose(self) -> ComposeResult:
        yield self.main
        yield self.details

    def on_resize(self) -> None:
        if self._study and self._is_tall != (self.app.size.height >= _TALL):
            self._list(self.main.cursor)

    def current_place(self) -> AtOverview:
        return AtOverview(self.main.cursor)

    def fill(self, place: AtOverview, before: ViewState | None) -> None:
        study = self.study

        def arrived(groups: list[Item]) -> None:
            self._groups = groups
            self._list(self.main.cursor)

        self._list(place.item)
        if before is not study:
            host(self).background.run(
                "groups",
                partial(_group_items, study),
                arrived,
                lambda error: arrived([Item(error.message)]),
            )

    def _list(self, cursor: int) -> None:
        study, self._is_tall = self.study, self.app.size.height >= _TALL
        head = [heading("Findings"), *_finding_items(study, self._is_tall)]
        # The cursor stays with its item when findings arrive above it.
        cursor += (len(head) - self._head) * (cursor >= self._head > 0)
        self._head = len(head)
        items = [
            *head,
            heading("Run"),
            *_run_items(study, self._is_tall),
            heading(line(("Graphs", "heading"), (f"  {dict(_fact_rows(study))['graphs']}", "dim"))),
            *self._groups,
        ]
        self.set_class(any(each.severity != "note" for each in study.findings), "has-findings")
        self.main.entitle(host(self).frame.subject)
        self.main.show(Document(items, is_spaced=self._is_tall), cursor, keep_place=cursor > 1)
        self._moved()

    @property
    def _item(self) -> Item:
        assert isinstance(self.main.rows, Document)
        return self.main.rows.items[self.main.cursor]

    @property
    def _finding(self) -> Finding | None:
        return next(iter(self.study.findings[self.main.cursor - 1 :]), None)

    def _moved(self) -> None:
        item, finding = self._item, self._finding
        title = (
            text_of(line(item.label))
            if isinstance(item.link, AtGraph) and item.link.id
            else "The run"
        )
        if self.main.cursor < self._head:
            title = f"Evidence for {finding.code}" if finding else "What was checked"
        self.details.describe(title, item.explain or list)

    def _chosen(self) -> None:
        finding = self._finding
        if place := finding_place(self.study.run, finding) if finding else self._item.link:
            host(self).frame.go(place)
        else:
            self.screen.set_focus(self.details)

    def copied_text(self) -> str:
        finding = self._finding
        return (
            "\n".join(text_of(line(each)) for each in finding_lines(finding))
            if finding
            else super().copied_text()
        )
