"""The first screen: the findings, the run and its graphs."""

from collections.abc import Iterator
from functools import partial

from textual.app import ComposeResult

from graphreel.analysis.findings import Finding
from graphreel.report.findings import finding_lines, summary
from graphreel.report.summary import IN_FLIGHT_SHOWN, TraceSummary, in_flight_calls, summary_rows
from graphreel.text import counted
from graphreel.tui.app_access import viewer_of
from graphreel.tui.details.finding import finding_items, finding_link, finding_title
from graphreel.tui.details.graph import graph_of, group_items, preview_items
from graphreel.tui.details.sources import call_item, stack_items
from graphreel.tui.labels import source_location
from graphreel.tui.layout.groups import GraphGroup, graph_groups
from graphreel.tui.lines import joined, line, text_of
from graphreel.tui.links import AtCall, AtGraph, AtOverview, AtUpdate, Link
from graphreel.tui.marks import finding_mark, node_marks
from graphreel.tui.rows.document import Document, Item, and_more, heading, remark
from graphreel.tui.screens.view import BaseView
from graphreel.tui.state import ViewState
from graphreel.tui.widgets.pane import Pane

_GROUPS_SHOWN = 500
_TALL = 48
_LEADING = "program", "replay of", "device", "calls", "launches", "updates", "ended"


def _evidence_items(state: ViewState, finding: Finding) -> Iterator[Item]:
    run = state.run
    yield from finding_items(run, finding)
    if isinstance(at := finding_link(run, finding), AtGraph):
        graph = graph_of(run, at)
        yield heading(f"In {at.kind} {at.id}")
        yield from preview_items(run, graph, node_marks(state, graph), at.node)
    if (row := run.calls.row_of(finding.call or 0)) is not None:
        yield from stack_items(run, row, f"Stack of call {finding.call:,}")


def _unchecked_items(state: ViewState) -> Iterator[Item]:
    assert state.report
    yield Item(summary(state.report))
    yield heading("Not checked")
    yield from (Item(text, ("-", "dim")) for text in state.report.unchecked)


def _finding_items(state: ViewState, in_full: bool) -> Iterator[Item]:
    if not state.report:
        yield Item((state.check_error, "error")) if state.check_error else remark("Checking…")
        return
    for finding in state.findings:
        explain = partial(_evidence_items, state, finding)
        yield Item(finding_title(finding), finding_mark(finding).span, explain=explain)
    count = len(state.report.unchecked)
    unchecked = f"{counted(count, 'thing')} could not be checked", "dim"
    text = line(unchecked) if state.findings else joined([("No findings", "good"), unchecked])
    listed = [(f"- {each}", "dim") for each in state.report.unchecked] if in_full else []
    yield Item(text, below=listed, explain=partial(_unchecked_items, state))


def _fact_rows(state: ViewState) -> list[tuple[str, str]]:
    path = state.trace.path
    rows = list(summary_rows(TraceSummary(state.trace.header, 0, [])))
    return ([("file", str(path))] if path else []) + [row for row in rows if row[0] != "size"]


def _all_facts(state: ViewState) -> Iterator[Item]:
    run = state.run
    yield from (Item(value, (label or " ", "dim")) for label, value in _fact_rows(state))
    if not state.trace.header.complete:
        in_flight = in_flight_calls(run.trace)
        for each in in_flight[-IN_FLIGHT_SHOWN:]:
            yield call_item(run, "in flight", run.calls.row_of(each.call) or 0, each.function)
        yield from and_more(len(in_flight) - IN_FLIGHT_SHOWN, "in flight")


def _run_items(state: ViewState, in_full: bool) -> Iterator[Item]:
    header = state.trace.header
    links: dict[str, Link] = {"calls": AtCall(), "updates": AtUpdate()}
    links["ended"] = AtCall(len(state.run.calls) - 1)
    if not header.complete and header.ending.how != "running":
        why = header.stopped or "the program did not exit by itself"
        yield Item(
            (f"The trace is incomplete: {why}.", "warning"), explain=partial(_all_facts, state)
        )
    for label, value in _fact_rows(state):
        if in_full or label.startswith(_LEADING):
            style = "warning" if label == "updates" and header.totals.refused_updates else "text"
            yield Item(
                (value, style),
                (label or " ", "dim"),
                links.get(label),
                explain=partial(_all_facts, state),
                wraps=False,
            )


def _group_item(state: ViewState, group: GraphGroup) -> Item:
    run, first = state.run, int(group.ids[0])
    more = f" and {len(group.ids) - 1:,} alike" if len(group.ids) > 1 else ""
    where = source_location(run, int(run.graphs.created[first])), "location"
    text = joined([counted(group.nodes, "node"), counted(group.launches, "launch"), where])
    explain = partial(group_items, state, group.ids)
    return Item(
        text,
        line(f"graph {first}", (more, "dim")),
        AtGraph("graph", first),
        explain=explain,
        wraps=False,
    )


def _group_items(state: ViewState) -> list[Item]:
    if not (groups := state.run.derived(graph_groups)):
        return [Item("This trace has no graphs. Calls lists what the program did.", link=AtCall())]
    shown = sorted(groups, key=lambda each: -each.launches)
    items = [_group_item(state, each) for each in shown[:_GROUPS_SHOWN]]
    return [*items, *and_more(len(groups) - _GROUPS_SHOWN, "topologies; in Graph, p picks any")]


class OverviewView(BaseView[AtOverview]):
    NAME = "Overview"
    start = AtOverview()

    def __init__(self) -> None:
        super().__init__()
        self.main = Pane(self._moved, self._chosen, classes="main")
        self._groups = [remark("Working…")]
        self._head, self._is_tall = 0, False

    def compose(self) -> ComposeResult:
        yield self.main
        yield self.details

    def on_resize(self) -> None:
        if self._state and self._is_tall != (self.app.size.height >= _TALL):
            self._list(self.main.cursor)

    def current_link(self) -> AtOverview:
        return AtOverview(self.main.cursor)

    def fill(self, link: AtOverview, before: ViewState | None) -> None:
        state = self.state

        def arrived(groups: list[Item]) -> None:
            self._groups = groups
            self._list(self.main.cursor)

        self._list(link.item)
        if before is not state:
            viewer_of(self).background.run(
                "groups",
                partial(_group_items, state),
                arrived,
                lambda error: arrived([Item(error.message)]),
            )

    def _list(self, cursor: int) -> None:
        state, self._is_tall = self.state, self.app.size.height >= _TALL
        head = [heading("Findings"), *_finding_items(state, self._is_tall)]
        # The cursor stays with its item when findings arrive above it.
        if cursor >= self._head > 0:
            cursor += len(head) - self._head
        self._head = len(head)
        items = [
            *head,
            heading("Run"),
            *_run_items(state, self._is_tall),
            heading(line(("Graphs", "heading"), (f"  {dict(_fact_rows(state))['graphs']}", "dim"))),
            *self._groups,
        ]
        self.set_class(any(each.severity != "note" for each in state.findings), "has-findings")
        self.main.set_titles(viewer_of(self).main_screen.subject)
        self.main.show(Document(items, is_spaced=self._is_tall), cursor, keep_offset=cursor > 1)
        self._moved()

    @property
    def _item(self) -> Item:
        assert isinstance(self.main.rows, Document)
        return self.main.rows.items[self.main.cursor]

    @property
    def _finding(self) -> Finding | None:
        return next(iter(self.state.findings[self.main.cursor - 1 :]), None)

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
        if link := finding_link(self.state.run, finding) if finding else self._item.link:
            viewer_of(self).main_screen.go(link)
        else:
            self.screen.set_focus(self.details)

    def copied_text(self) -> str:
        finding = self._finding
        return (
            "\n".join(text_of(line(each)) for each in finding_lines(finding))
            if finding
            else super().copied_text()
        )
