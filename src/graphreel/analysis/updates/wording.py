"""Nodes of a `Graph` in words."""

from collections.abc import Sequence

from graphreel.analysis.updates.verdict import UpdateRemark
from graphreel.model.graph import Graph
from graphreel.model.labels import work_label


def work_name(graph: Graph, position: int) -> str:
    """A kernel's short name, or the node's kind."""
    if graph.run is None:
        return graph.kind(position).replace("_", " ")
    return work_label(graph.run.trace, int(graph.param_rows[position]))


def node_text(graph: Graph, position: int) -> str:
    return f"node {graph.numbers[position]} ({work_name(graph, position)})"


def node_location(graph: Graph, position: int) -> str:
    """The line that described a node, or "" if there is none."""
    frame = graph.run.trace.source(int(graph.param_rows[position])) if graph.run else None
    return frame.place if frame else ""


def at_location(graph: Graph, position: int) -> str:
    return f", at {line}" if (line := node_location(graph, position)) else ""


def inside_text(around: Sequence[tuple[Graph, int]]) -> str:
    return "".join(f"inside {node_text(graph, position)}: " for graph, position in around)


def listed(words: Sequence[str], most: int = 3) -> str:
    """`a, b and c`, or `a, b, c and 5 more`."""
    if len(words) > most + 1:
        return f"{', '.join(words[:most])} and {len(words) - most:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def remark(kind: str, message: str, graph: Graph, positions: Sequence[int]) -> UpdateRemark:
    if graph.run is None or not positions:
        return UpdateRemark(kind, message)
    names = tuple(graph.node_ids[list(positions)].tolist())
    return UpdateRemark(kind, message, names, int(graph.param_rows[positions[0]]))
