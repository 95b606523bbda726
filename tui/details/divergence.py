"""Where two traces differ."""

from collections.abc import Iterator

from graphreel.analysis.diff.divergence import Divergence
from graphreel.analysis.findings import cite
from graphreel.model.labels import node_label
from graphreel.report.diff import DivergenceGroup, diff_summary
from graphreel.report.findings import location_text
from graphreel.tui.details.sources import source_text
from graphreel.tui.lines import Line, joined, line
from graphreel.tui.links import AtCall, AtDivergence, AtGraph, AtUpdate, node_link
from graphreel.tui.rows.document import Item, heading, remark
from graphreel.tui.state import ViewState

_CAUSES_SHOWN = 40


def divergence_title(divergence: Divergence) -> Line:
    return line((f"{divergence.kind}:", "error"), " ", (divergence.message, "strong"))


def divergence_graph(state: ViewState, divergence: Divergence) -> AtGraph | None:
    run, row = state.run, state.run.calls.row_of(divergence.call or 0)
    if row is None:
        return None
    if divergence.graph and not divergence.node and run.graphs.created[divergence.graph] >= 0:
        return AtGraph("graph", divergence.graph, row, state.node_of(divergence))
    if link := node_link(run, divergence.node, row):
        return link
    is_made = run.executables.instantiated[divergence.executable] >= 0
    return AtGraph("executable", divergence.executable, row) if is_made else None


def divergence_items(state: ViewState, index: int, linked: bool = False) -> Iterator[Item]:
    run, divergence = state.run, state.divergences[index]
    yield heading(divergence_title(divergence))
    if linked:
        yield Item((f"divergence {index + 1:,}", "link"), ("see", "dim"), AtDivergence(index))
    if (row := run.calls.row_of(divergence.call or 0)) is None:
        return
    where = line(
        (location_text(cite(run.trace, "", row)), "location"),
        "  ",
        (f"call {divergence.call:,}", "link"),
    )
    yield Item(where, ("at", "dim"), AtCall(row), source_text(run.trace.source(row)))
    if names := ", ".join(filter(None, (divergence.module, divergence.op))):
        yield Item((names, "module"), ("in", "dim"))
    if row in run.executables.updates:
        yield Item(("the old and the new graph", "link"), ("update", "dim"), AtUpdate(row, True))
    for label, node in ("node", state.node_of(divergence)), ("must follow", divergence.other_node):
        if not linked and (link := node_link(run, node, row)):
            yield Item((node_label(run, node, with_graph=True), "link"), (label, "dim"), link)
    if divergence.cause is not None:
        cause = state.divergences[divergence.cause]
        text = line((f"divergence {divergence.cause + 1:,}", "link"), f"  {cause.message}")
        yield Item(text, ("caused by", "dim"), AtDivergence(divergence.cause))


def cause_text(group: DivergenceGroup) -> Line:
    first, later = group.first, group.consequences.total()
    more = [
        (f"× {group.count:,}" if group.count > 1 else ""),
        (f"{later:,} follow from it" if later else ""),
    ]
    call = (f"call {first.call:,}", "link") if first.call else ""
    return joined([call, first.message, *((each, "dim") for each in more)], "  ")


def cause_links(state: ViewState, causes: list[DivergenceGroup]) -> list[AtDivergence]:
    indices = {id(each): index for index, each in enumerate(state.divergences)}
    return [AtDivergence(indices[id(group.first)]) for group in causes]


def comparison_items(state: ViewState, causes: list[DivergenceGroup]) -> Iterator[Item]:
    """The whole comparison in brief."""
    assert state.pair
    yield heading("The whole comparison")
    yield Item(diff_summary(state.pair.diff))
    for group, link in zip(causes[:_CAUSES_SHOWN], cause_links(state, causes), strict=False):
        yield Item(cause_text(group), (group.first.kind, "error"), link)
    if len(causes) > _CAUSES_SHOWN:
        yield remark(f"and {len(causes) - _CAUSES_SHOWN:,} more causes, which p lists")
    origins = (run.trace.header.origin for run in (state.pair.first, state.pair.second))
    for note in [
        *(label for each in origins if each for label in each.labels),
        *state.pair.diff.notes,
    ]:
        yield Item((note, "dim"), ("note", "dim"))
