"""How two graphs differ in topology, in words."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from graphreel.analysis.updates.matching import Matching
from graphreel.analysis.updates.plans import Around
from graphreel.analysis.updates.verdict import UpdateRemark
from graphreel.analysis.updates.wording import (
    at_location,
    inside_text,
    listed,
    module_pattern,
    node_scopes,
    numbers_text,
    origin_text,
    remark,
    short_node_text,
    work_name,
)
from graphreel.model.graph import Graph
from graphreel.spec.list_items import EdgeData
from graphreel.text import counted

_FEWEST_TO_FOLD = 3


class NodeRemark(NamedTuple):
    """A remark that can come again for many nodes, as in each layer of a model."""

    remark: UpdateRemark
    pattern: Hashable
    """Equal for remarks that differ only in their node numbers."""
    node_number: int


def node_remark(
    kind: str, message: str, graph: Graph, positions: list[int], detail: Hashable = None
) -> NodeRemark:
    """It is about the first of the nodes. `detail` is what it says beyond the nodes' names."""
    names = tuple(dict.fromkeys(work_name(graph, each) for each in positions))
    scopes = tuple((each.op, module_pattern(each)) for each in node_scopes(graph, positions[:1]))
    pattern = kind, names, at_location(graph, positions[0]), scopes, detail
    number = int(graph.numbers[positions[0]])
    return NodeRemark(remark(kind, message, graph, positions), pattern, number)


def fold_repeats(remarks: Iterable[NodeRemark]) -> Iterator[UpdateRemark]:
    """Says each repeated remark once, and lists the other nodes that it holds for."""
    groups: dict[Hashable, list[NodeRemark]] = defaultdict(list)
    for each in remarks:
        groups[each.pattern].append(each)
    for first, *others in groups.values():
        if 1 + len(others) < _FEWEST_TO_FOLD:
            yield from (each.remark for each in (first, *others))
            continue
        numbers = listed([str(each.node_number) for each in others])
        yield replace(
            first.remark,
            message=f"{first.remark}; the same for {len(others):,} more nodes ({numbers})",
            nodes=tuple(node for each in (first, *others) for node in each.remark.nodes),
        )


def _added_or_removed(graph: Graph, positions: list[int], verb: str) -> Iterator[NodeRemark]:
    alike: dict[tuple[int, int, int], list[int]] = defaultdict(list)
    columns = graph.kinds, graph.values("kernel"), graph.values("stack")
    keys = zip(*(column[positions].tolist() for column in columns), strict=True)
    for position, key in zip(positions, keys, strict=True):
        alike[key].append(position)
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for some in alike.values():
        groups[work_name(graph, some[0]), at_location(graph, some[0])] += some
    for (name, _), some in groups.items():
        some.sort()
        subject = f"{counted(len(some), f'{name} node')} {'was' if len(some) == 1 else 'were'}"
        numbers = f"{'old ' if verb == 'removed' else ''}{numbers_text(graph, some)}"
        text = f"{subject} {verb}{origin_text(graph, some)} ({numbers})"
        said = remark(f"nodes-{verb}", text, graph, some)
        yield NodeRemark(said, said.message, int(graph.numbers[some[0]]))


def _edge_data_text(word: int) -> str:
    if not word:
        return "ordinary"
    data = EdgeData.unpack(word)
    port = f"from port {data.from_port}"
    return f"programmatic ({port})" if data.is_programmatic else port


def _replaced_kernels(matching: Matching, positions: list[int]) -> list[tuple[int, str]]:
    """Of some new nodes, the number and the old name of each that ran another kernel before."""
    old, new = matching.old, matching.new
    names = {now: work_name(old, matching.old_of[now] or 0) for now in positions}
    return [(new.numbers[now], was) for now, was in names.items() if was != work_name(new, now)]


def _edges(matching: Matching) -> Iterator[NodeRemark]:
    new = matching.new
    gained: dict[int, list[int]] = defaultdict(list)
    lost: dict[int, list[int]] = defaultdict(list)
    for edge in matching.edges:
        if edge.kind == "data":
            ends = f"{short_node_text(new, edge.source)} to {short_node_text(new, edge.target)}"
            was, now = _edge_data_text(edge.old_data), _edge_data_text(edge.new_data)
            text = f"the edge from {ends} was {was}, and is now {now}"
            replaced = _replaced_kernels(matching, [edge.source, edge.target])
            text += "".join(f" (node {number} was {name})" for number, name in replaced)
            text += origin_text(new, [edge.target])
            detail = was, now, *(name for _, name in replaced)
            yield node_remark("edge-data", text, new, [edge.target, edge.source], detail)
        elif edge.kind == "added" and not edge.implied:
            gained[edge.target].append(edge.source)
        elif not edge.implied:
            source, target = matching.new_of[edge.source], matching.new_of[edge.target]
            if source is not None and target is not None:
                lost[target].append(source)
    for target in sorted(gained.keys() | lost.keys()):
        sources = gained[target] + lost[target]
        now, was = (
            listed([short_node_text(new, each) for each in some[target]]) for some in (gained, lost)
        )
        node = short_node_text(new, target)
        if now and was:
            kind, text = "edge-moved", f"the edge to {node} now comes from {now}, not from {was}"
        elif now:
            kind, text = "edge-added", f"an edge was added from {now} to {node}"
        else:
            kind, text = "edge-removed", f"the edge from {was} to {node} was removed"
        yield node_remark(kind, text + origin_text(new, [target]), new, [target, *sources])


def _order(matching: Matching) -> Iterator[NodeRemark]:
    new, old_of = matching.new, matching.old_of
    same = "the same graph, but " if matching.same_structure else ""
    if matching.early:
        first = matching.early[0]
        passed = next(
            each
            for each in range(first + 1, len(new))
            if (was := old_of[each]) is not None and was < (old_of[first] or 0)
        )
        text = (
            f"{same}its nodes were created in another order: {short_node_text(new, first)}"
            f"{origin_text(new, [first])}, now comes before {short_node_text(new, passed)}"
        )
        said = remark("creation-order", text, new, [*matching.early, passed])
        yield NodeRemark(said, text, int(new.numbers[first]))
    for position in matching.reordered:
        sources = listed([str(new.numbers[each]) for each in new.dependency_lists[position]], 5)
        text = f"{same}{short_node_text(new, position)} lists its dependencies in another order"
        text += f" ({sources}){origin_text(new, [position])}"
        yield node_remark("dependency-order", text, new, [position])


def _own_differences(matching: Matching) -> Iterator[NodeRemark]:
    old, new = matching.old, matching.new
    yield from _added_or_removed(new, matching.added, "added")
    yield from _added_or_removed(old, matching.removed, "removed")
    for position in matching.retyped:
        was = matching.old_of[position] or 0
        before = old.kind(was) + at_location(old, was)
        text = f"node {new.numbers[position]} changed its kind: it was {before}, and is now"
        text += f" {new.kind(position)}{origin_text(new, [position])}"
        yield node_remark("kind-changed", text, new, [position], before)
    yield from _edges(matching)
    yield from _order(matching)


def _inner_differences(matching: Matching, around: Around) -> Iterator[NodeRemark]:
    """Those in many child graphs fold too, under the numbers of the outermost child nodes."""
    for position, bodies in matching.bodies.items():
        inner = (*around, (matching.new, position))
        outermost = int(inner[0][0].numbers[inner[0][1]])
        for body in bodies:
            for each in fold_repeats(_own_differences(body)):
                said = replace(each, message=inside_text(inner) + each.message)
                yield NodeRemark(said, (len(inner), each.message), outermost)
            yield from _inner_differences(body, inner)


def topology_differences(matching: Matching) -> Iterator[UpdateRemark]:
    """Every difference in nodes, edges and their order, inside inner graphs too."""
    yield from fold_repeats(_own_differences(matching))
    yield from fold_repeats(_inner_differences(matching, ()))
