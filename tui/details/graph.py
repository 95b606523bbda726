"""A whole graph, or a group of graphs that are alike."""

from collections.abc import Iterator

import numpy as np

from graphreel.format.array_types import GraphIds
from graphreel.model.arrays import NEVER
from graphreel.model.graph import Graph
from graphreel.model.run import Run
from graphreel.text import counted
from graphreel.tui.details.node import tally_items
from graphreel.tui.details.sources import call_item
from graphreel.tui.drawing import draw
from graphreel.tui.labels import call_label
from graphreel.tui.lines import joined
from graphreel.tui.links import AtGraph, AtUpdate
from graphreel.tui.marks import Marks, node_marks
from graphreel.tui.rows.document import Item, and_more, heading, remark
from graphreel.tui.rows.graph import GraphRows
from graphreel.tui.state import ViewState

_MEMBERS_SHOWN = 12
_ROWS_SHOWN = 48
_PREVIEW_WIDTH = 72


def graph_of(run: Run, at: AtGraph) -> Graph:
    return (run.graph if at.kind == "graph" else run.executable)(at.id, at.row)


def size_phrase(graph: Graph) -> str:
    nodes, edges = (
        sum(len(each) for each in parts)
        for parts in ([*graph.walk()], [g.edge_data for g in graph.walk()])
    )
    return f"{counted(nodes, 'node')}, {counted(edges, 'edge')}"


def preview_items(run: Run, graph: Graph, marks: Marks, node: int = 0) -> Iterator[Item]:
    """The part of the drawing around a node."""
    drawing = draw(run, graph, marks)
    slot = drawing.tree.slot_of(node)
    rows = GraphRows(drawing := drawing.showing(slot))
    rows.fit(_PREVIEW_WIDTH, _ROWS_SHOWN // 3)
    middle = rows.lines_of(drawing.outline.index_of(slot)).start if slot else 0
    start = max(middle - _ROWS_SHOWN // 4, 0) if rows.height > _ROWS_SHOWN else 0
    lines = [rows.line(y) for y in range(start, min(start + _ROWS_SHOWN, rows.height))]
    yield from (Item(each, wraps=False) for each in lines)
    if len(lines) < rows.height:
        yield remark(f"and {counted(rows.height - len(lines), 'more row')}")


def life_items(run: Run, graph_id: int) -> Iterator[Item]:
    graphs, versions = run.graphs, run.exec_versions
    if graphs.created[graph_id] >= 0:
        yield call_item(run, "created", int(graphs.created[graph_id]))
    uses = np.flatnonzero(versions.graph == graph_id)
    for version in uses[:_MEMBERS_SHOWN].tolist():
        row, executable = int(versions.row[version]), int(versions.executable[version])
        verb = (
            "instantiated"
            if versions.is_instantiation[version]
            else "accepted"
            if versions.accepted[version]
            else "refused"
        )
        text = joined([(f"executable {executable}", "link"), (call_label(run, row), "dim")], "  ")
        yield Item(text, (verb, "dim"), AtUpdate(row))
    yield from and_more(len(uses) - _MEMBERS_SHOWN, "instantiations and updates")
    if graphs.destroyed[graph_id] != NEVER:
        yield call_item(run, "destroyed", int(graphs.destroyed[graph_id]))


def group_items(state: ViewState, graph_ids: GraphIds) -> Iterator[Item]:
    run, first = state.run, int(graph_ids[0])
    graph = run.graph(first)
    yield from life_items(run, first)
    if len(graph):
        yield heading(f"Graph {first}: {size_phrase(graph)}")
        yield from preview_items(run, graph, node_marks(state, graph))
        yield heading("Nodes")
        yield from tally_items(graph, list(range(len(graph))))
    if len(others := graph_ids[1:]):
        yield heading(f"{counted(len(others), 'more graph')} with this topology, from this line")
    for graph_id in others[:_MEMBERS_SHOWN].tolist():
        made = call_label(run, int(run.graphs.created[graph_id])), "dim"
        yield Item(
            joined([(f"graph {graph_id}", "link"), made], "  "), link=AtGraph("graph", graph_id)
        )
    if len(others) > _MEMBERS_SHOWN:
        yield remark(f"and {len(others) - _MEMBERS_SHOWN:,} more; in Graph, p picks any of them")
