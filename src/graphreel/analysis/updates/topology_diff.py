"""How two graphs differ in structure, in words."""

from collections import defaultdict
from collections.abc import Iterator

from graphreel.analysis.updates.matching import Matching
from graphreel.analysis.updates.verdict import UpdateRemark
from graphreel.analysis.updates.wording import (
    at_location,
    inside_text,
    listed,
    node_text,
    remark,
    work_name,
)
from graphreel.model.graph import Graph
from graphreel.text import counted

_PROGRAMMATIC_TYPE = 1
Around = tuple[tuple[Graph, int], ...]


def _numbers(graph: Graph, positions: list[int]) -> str:
    numbers = listed([str(graph.numbers[position]) for position in positions])
    return f"node {numbers}" if len(positions) == 1 else f"nodes {numbers}"


def _nodes(graph: Graph, positions: list[int], verb: str) -> Iterator[UpdateRemark]:
    alike: dict[tuple[int, int], list[int]] = defaultdict(list)
    keys = zip(graph.values("kernel").tolist(), graph.values("stack").tolist(), strict=True)
    kinds, every = graph.kinds.tolist(), list(keys)
    for position in positions:
        alike[kinds[position], hash(every[position])].append(position)
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for some in alike.values():
        groups[work_name(graph, some[0]), at_location(graph, some[0])] += some
    for (name, line), some in groups.items():
        some.sort()
        subject = f"{counted(len(some), f'{name} node')} {'was' if len(some) == 1 else 'were'}"
        numbers = f"{'old ' if verb == 'removed' else ''}{_numbers(graph, some)}"
        yield remark(f"nodes-{verb}", f"{subject} {verb}{line} ({numbers})", graph, some)


def _data_text(data: int) -> str:
    if not data:
        return "ordinary"
    return f"{'programmatic, ' if data >> 16 == _PROGRAMMATIC_TYPE else ''}from port {data & 255}"


def _edges(matching: Matching) -> Iterator[UpdateRemark]:
    new = matching.new
    gained: dict[int, list[int]] = defaultdict(list)
    lost: dict[int, list[int]] = defaultdict(list)
    for edge in matching.edges:
        if edge.kind == "data":
            ends = f"{node_text(new, edge.source)} to {node_text(new, edge.target)}"
            change = f"was {_data_text(edge.old_data)}, and is now {_data_text(edge.new_data)}"
            text = f"the edge from {ends} {change}{at_location(new, edge.target)}"
            yield remark("edge-data", text, new, [edge.target, edge.source])
        elif edge.kind == "added" and not edge.implied:
            gained[edge.target].append(edge.source)
        elif not edge.implied:
            source, target = matching.new_of[edge.source], matching.new_of[edge.target]
            if source is not None and target is not None:
                lost[target].append(source)
    for target in sorted(gained.keys() | lost.keys()):
        sources = gained[target] + lost[target]
        now, before = (
            listed([node_text(new, each) for each in some[target]]) for some in (gained, lost)
        )
        node, line = node_text(new, target), at_location(new, target)
        if now and before:
            kind, text = "edge-moved", f"the edge to {node} now comes from {now}, not from {before}"
        elif now:
            kind, text = "edge-added", f"an edge was added from {now} to {node}"
        else:
            kind, text = "edge-removed", f"the edge from {before} to {node} was removed"
        yield remark(kind, text + line, new, [target, *sources])


def _order(matching: Matching) -> Iterator[UpdateRemark]:
    new, same = matching.new, "the same graph, but " if matching.same_structure else ""
    if matching.early:
        first = matching.early[0]
        later = range(first + 1, len(new))
        passed = next(
            each
            for each in later
            if (was := matching.old_of[each]) is not None and was < (matching.old_of[first] or 0)
        )
        order = (
            f"{node_text(new, first)}{at_location(new, first)}, now comes before "
            f"{node_text(new, passed)}"
        )
        text = f"{same}its nodes were created in another order: {order}"
        yield remark("creation-order", text, new, [*matching.early, passed])
    for position in matching.reordered:
        sources = listed([str(new.numbers[each]) for each in new.dependency_lists[position]], 5)
        text = (
            f"{same}{node_text(new, position)} lists its dependencies in another order ({sources})"
        )
        yield remark("dependency-order", text + at_location(new, position), new, [position])


def _own(matching: Matching) -> Iterator[UpdateRemark]:
    old, new = matching.old, matching.new
    yield from _nodes(new, matching.added, "added")
    yield from _nodes(old, matching.removed, "removed")
    for position in matching.retyped:
        was = matching.old_of[position] or 0
        kinds = f"was {old.kind(was)}{at_location(old, was)}, and is now {new.kind(position)}"
        text = (
            f"node {new.numbers[position]} changed its kind: it {kinds}{at_location(new, position)}"
        )
        yield remark("kind-changed", text, new, [position])
    yield from _edges(matching)
    yield from _order(matching)


def topology_differences(matching: Matching, around: Around = ()) -> Iterator[UpdateRemark]:
    """Every difference in nodes, edges and their order, inside inner graphs too."""
    prefix = inside_text(around)
    for each in _own(matching):
        yield UpdateRemark(each.kind, prefix + each.message, each.nodes, each.row)
    for position, bodies in matching.bodies.items():
        for body in bodies:
            yield from topology_differences(body, (*around, (matching.new, position)))
