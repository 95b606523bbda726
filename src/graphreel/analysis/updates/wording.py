"""Nodes of a `Graph` in words."""

import re
from collections.abc import Iterable, Sequence

from graphreel.analysis.updates.verdict import UpdateRemark
from graphreel.format.records import Scope
from graphreel.model import labels
from graphreel.model.graph import Graph
from graphreel.model.run import run_of
from graphreel.model.scopes import CallScopes, module_text


def work_name(graph: Graph, position: int) -> str:
    """A kernel's short name, or the node's kind."""
    if graph.run is None:
        return graph.kind(position).replace("_", " ")
    return labels.work_label(graph.run.trace, int(graph.param_rows[position]))


def short_node_text(graph: Graph, position: int) -> str:
    """`node 31 (mul_kernel)`. It holds for the same node in every step of a program."""
    return labels.node_text(graph.numbers[position], work_name(graph, position))


def node_text(graph: Graph, position: int) -> str:
    """`node 31 (mul_kernel, aten::mul in layers.4.mlp)`."""
    if (run := run_of(graph)) is None:
        return short_node_text(graph, position)
    work = labels.scoped_work_label(run, int(graph.param_rows[position]))
    return labels.node_text(graph.numbers[position], work)


def node_location(graph: Graph, position: int) -> str:
    """The source line that described a node, or "" if there is none."""
    frame = graph.run.trace.source(int(graph.param_rows[position])) if graph.run else None
    return frame.place if frame else ""


def at_location(graph: Graph, position: int) -> str:
    return f", at {location}" if (location := node_location(graph, position)) else ""


def module_pattern(scope: Scope) -> str:
    """`layers.*.mlp` for `layers.4.mlp`."""
    return re.sub(r"(?<![^. ])\d+(?![^. ])", "*", module_text(scope))


def scopes_text(scopes: Iterable[Scope]) -> str:
    """`aten::mul in layers.*.mlp`, or nothing. NVTX ranges are left out: many name the step."""
    unique = dict.fromkeys(scopes)
    ops, modules, patterns = (
        list(dict.fromkeys(filter(None, map(text_of, unique))))
        for text_of in (lambda scope: scope.op or scope.backward, module_text, module_pattern)
    )
    where = listed(modules if len(modules) == len(patterns) else patterns)
    return " ".join(filter(None, (listed(ops), where and f"in {where}")))


def node_scopes(graph: Graph, positions: Sequence[int]) -> list[Scope]:
    if (run := run_of(graph)) is None:
        return []
    indices = run.derived(CallScopes).indices(graph.param_rows[list(positions)])
    return [run.trace.definitions.scopes[index] for index in dict.fromkeys(indices.tolist())]


def origin_text(graph: Graph, positions: Sequence[int]) -> str:
    """`, at model.py:88, aten::mul in layers.*.mlp`, for nodes from one source line."""
    scopes = scopes_text(node_scopes(graph, positions))
    return at_location(graph, positions[0]) + (f", {scopes}" if scopes else "")


def inside_text(around: Sequence[tuple[Graph, int]]) -> str:
    return "".join(f"inside {short_node_text(graph, position)}: " for graph, position in around)


def listed(words: Sequence[str], most: int = 3) -> str:
    """`a, b and c`, or `a, b, c and 5 more`."""
    if len(words) > most + 1:
        return f"{', '.join(words[:most])} and {len(words) - most:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def numbers_text(graph: Graph, positions: Sequence[int]) -> str:
    """`node 3`, or `nodes 3, 5 and 8`."""
    numbers = listed([str(number) for number in graph.numbers[list(positions)].tolist()])
    return f"node {numbers}" if len(positions) == 1 else f"nodes {numbers}"


def remark(kind: str, message: str, graph: Graph, positions: Sequence[int]) -> UpdateRemark:
    if graph.run is None or not positions:
        return UpdateRemark(kind, message)
    node_ids = tuple(graph.node_ids[list(positions)].tolist())
    return UpdateRemark(kind, message, node_ids, int(graph.param_rows[positions[0]]))
