"""Which nodes a runtime visits in an update, as far as the two topologies alone decide it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import NamedTuple

import numpy as np

from graphreel.analysis.updates.verdict import UpdateResult
from graphreel.model.ancestors import ancestor_bitsets
from graphreel.model.graph import Graph
from graphreel.model.pairing import NodePairing, pair_by_creation, pair_nodes
from graphreel.spec.enums import INSTANTIATE_FLAGS, NODE_KIND
from graphreel.spec.releases import Feature, ReleaseRules, Update

_SOURCES_AT_ONCE = 4096
_FEATURE_OF_KIND = {"conditional": Feature.CONDITIONAL_NODES, "memory_ops": Feature.MEMORY_OP_NODES}
Around = tuple[tuple[Graph, int], ...]
"""The new graphs and the positions of the nodes around an inner graph, outermost first."""


class Handling(IntEnum):
    """What a runtime does with the new parameters of a graph's nodes."""

    APPLIED = 0
    PREBUILT = 1
    """It checks and stores them, but launches some kinds from packets that it built earlier."""
    IGNORED = 2
    RECHECKED = 3
    """It checks the old parameters again. The pair's new node is the child node around them."""


class GraphPair(NamedTuple):
    """Two graphs that a runtime compares: the outermost ones, or two inside paired nodes."""

    old: Graph
    new: Graph
    around: Around = ()
    inner: bool = False
    handling: Handling = Handling.APPLIED


class PlanStop(NamedTuple):
    """Where an update fails. Nodes are positions in the new graph of `graphs`."""

    result: UpdateResult
    graphs: GraphPair
    node: int | None = None
    from_node: int | None = None
    lacking: Feature | None = None
    """For UNSUPPORTED, what the runtime does not have."""


class PlanHazard(NamedTuple):
    """A change of topology that the runtime accepts and does not apply."""

    kind: str
    graphs: GraphPair
    node: int
    """A position in the old graph for `child-nodes-kept`, and else in the new."""
    from_node: int | None = None


@dataclass
class UpdatePlan:
    rules: ReleaseRules
    of_child: bool = False
    """Whether it is a per-node update of a child node."""
    graph_pairs: list[GraphPair] = field(default_factory=list)
    steps: list[tuple[int, int, int]] = field(default_factory=list)
    """For each pair of nodes in the order of the visits: the graph pair, and the two positions."""
    stop: PlanStop | None = None
    hazards: list[PlanHazard] = field(default_factory=list)


def _is_one_chain(graph: Graph) -> bool:
    """Whether HIP runs the graph on one stream."""
    offsets, dependents = graph.dependents.offsets.tolist(), graph.dependents.items.tolist()
    return all(
        offsets[before] < offsets[before + 1] and dependents[offsets[before]] == after
        for before, after in pairwise(graph.topological_order)
    )


def _nearest_work(graph: Graph, bits: dict[int, int]) -> dict[int, int]:
    """Adds to the bits of nodes, for each empty node, those of the nodes that it passes on."""
    nearest, is_empty = dict(bits), (graph.kinds == NODE_KIND["empty"]).tolist()
    for node in graph.topological_order:
        if is_empty[node]:
            passed_on = (nearest.get(each, 0) for each in graph.dependency_lists[node])
            nearest[node] = reduce(or_, passed_on, 0)
    return nearest


def _lost_edges(graphs: GraphPair, pairing: NodePairing) -> list[tuple[int, int]]:
    """The new dependencies, as target and source, for which the old graph has no path.

    Nothing can race with an empty node, so only the nodes before and after one count.
    """
    old, new, old_of = graphs.old, graphs.new, {now: was for was, now in pairing.pairs}
    added = [
        (now, source)
        for was, now in pairing.pairs
        for had in [set(old.dependency_lists[was])]
        for source in new.dependency_lists[now]
        if source in old_of and old_of[source] not in had
    ]
    if not added:
        return []
    work = set(np.flatnonzero(new.kinds != NODE_KIND["empty"]).tolist()) & old_of.keys()
    edges = added + [
        (now, source)
        for now in old_of
        for source in new.dependency_lists[now]
        if not (now in work and source in work)
    ]
    sources = sorted({source for _, source in edges} & work)
    lost: dict[tuple[int, int], int] = {}
    for start in range(0, len(sources), _SOURCES_AT_ONCE):
        some = sources[start : start + _SOURCES_AT_ONCE]
        among = [old_of[source] for source in some]
        ancestors = ancestor_bitsets(old.dependency_lists, old.topological_order, among)
        needed = _nearest_work(new, {source: 1 << bit for bit, source in enumerate(some)})
        for now, source in edges:
            if now in work and (missing := needed.get(source, 0) & ~ancestors[old_of[now]]):
                lost.setdefault((now, source), some[missing.bit_length() - 1])
    return list(dict.fromkeys((edge[0], lost[edge]) for edge in edges if edge in lost))


def _unpaired_work(graph: Graph, paired: set[int]) -> list[int]:
    works = np.flatnonzero(graph.kinds != NODE_KIND["empty"]).tolist()
    return [position for position in works if position not in paired]


def _hazards(graphs: GraphPair, pairing: NodePairing) -> Iterator[PlanHazard]:
    """Of a runtime that keeps the old topology, whatever the new one is."""
    yield from (PlanHazard("lost-dependency", graphs, *e) for e in _lost_edges(graphs, pairing))
    if graphs.inner:
        kept = _unpaired_work(graphs.old, {was for was, _ in pairing.pairs})
        ignored = _unpaired_work(graphs.new, {now for _, now in pairing.pairs})
        replaced = set(ignored)
        yield from (PlanHazard("child-nodes-kept", graphs, n) for n in kept if n not in replaced)
        yield from (PlanHazard("child-node-ignored", graphs, node) for node in ignored)


def _inner_handling(rules: ReleaseRules, child: Graph, prebuilds: bool) -> Handling:
    if Update.IGNORES_CHILDREN in rules.update:
        return Handling.IGNORED
    return Handling.PREBUILT if prebuilds and _is_one_chain(child) else Handling.APPLIED


def _recheck_memsets(plan: UpdatePlan, child: Graph, new: Graph, child_node: int) -> None:
    for graph in child.walk():
        if memsets := np.flatnonzero(graph.kinds == NODE_KIND["memset"]).tolist():
            plan.steps += [(len(plan.graph_pairs), was, child_node) for was in memsets]
            plan.graph_pairs.append(GraphPair(graph, new, handling=Handling.RECHECKED))


def _visit(plan: UpdatePlan, graphs: GraphPair, prebuilds: bool) -> None:
    """`prebuilds` is whether the runtime can have built packets for child graphs in here."""
    old, new, rules, index = graphs.old, graphs.new, plan.rules, len(plan.graph_pairs)
    plan.graph_pairs.append(graphs)
    if graphs.handling == Handling.IGNORED:
        pairing = pair_by_creation(old, new)
    else:
        pairing = pair_nodes(old, new, rules, graphs.inner)
    for was, now in pairing.pairs:
        plan.steps.append((index, was, now))
        if was not in old.bodies:
            continue
        around = (*graphs.around, (new, now))
        for old_body, new_body in zip(old.bodies[was], new.bodies.get(now, ()), strict=False):
            handling = _inner_handling(rules, old_body, prebuilds)
            if handling == Handling.IGNORED and graphs.handling != Handling.IGNORED:
                _recheck_memsets(plan, old_body, new, now)
            inner = GraphPair(old_body, new_body, around, True, handling)
            _visit(plan, inner, handling == Handling.PREBUILT)
            if plan.stop:
                return
    compares_edges = Update.PAIRS_FROM_SINKS in rules.update
    if mismatch := pairing.mismatch:
        result, node, from_node = mismatch
        plan.stop = PlanStop(UpdateResult(result), graphs, node, from_node)
        # HIP looks at a copy's direction before it counts the copy's dependencies.
        miscounted = not compares_edges and result == UpdateResult.TOPOLOGY_CHANGED
        if miscounted and node is not None and new.kind(node) == "memcpy":
            plan.steps.append((index, old.topological_order[len(pairing.pairs)], node))
    elif not compares_edges:
        plan.hazards += _hazards(graphs, pairing)


def _lacking_feature(old: Graph, new: Graph, rules: ReleaseRules, flags: int) -> Feature | None:
    """What the runtime cannot express of an update. Edge data that does not change is left out."""
    if flags & INSTANTIATE_FLAGS["DEVICE_LAUNCH"] and Feature.DEVICE_LAUNCH in rules.lacks:
        return Feature.DEVICE_LAUNCH
    kinds = {kind for each in (*old.walk(), *new.walk()) for kind in each.kinds.tolist()}
    for kind, feature in _FEATURE_OF_KIND.items():
        if feature in rules.lacks and NODE_KIND[kind] in kinds:
            return feature
    if Feature.EDGE_DATA not in rules.lacks or len(old) != len(new):
        return None
    before, after = (
        sum(np.count_nonzero(each.edge_data) for each in graph.walk()) for graph in (old, new)
    )
    return Feature.EDGE_DATA if before != after else None


def _prebuilds_children(graph: Graph, rules: ReleaseRules) -> bool:
    environment = graph.run.trace.header.environment if graph.run else {}
    setting = environment.get("DEBUG_CLR_GRAPH_PACKET_CAPTURE", "1").lower()
    if not (rules.prebuilt_kinds and graph.bodies) or setting in ("0", "false"):
        return False
    strict = Update.PREBUILDS_ONLY_WITHOUT_BRANCHES in rules.update
    return all(map(_is_one_chain, graph.walk() if strict else [graph]))


def _launch_order_kinds(graph: Graph) -> list[int]:
    kinds: list[int] = graph.kinds[graph.topological_order].tolist()
    return kinds


def plan_update(
    old: Graph, new: Graph, rules: ReleaseRules, flags: int = 0, outermost: Graph | None = None
) -> UpdatePlan:
    """`flags` are the instantiation's. In an update of a child node, `old` lies in `outermost`."""
    of_child = outermost is not None
    plan, graphs = UpdatePlan(rules, of_child), GraphPair(old, new, inner=of_child)
    # A release that made the trace has all that is in it, even if its nearest rules do not.
    made_it = new.run is not None and new.run.rules == rules
    if lacking := None if made_it else _lacking_feature(old, new, rules, flags):
        plan.stop = PlanStop(UpdateResult.UNSUPPORTED, graphs, lacking=lacking)
    elif (
        of_child
        and Update.COMPARES_CHILDREN not in rules.update
        and _launch_order_kinds(old) != _launch_order_kinds(new)
    ):
        plan.stop = PlanStop(UpdateResult.UNKNOWN, graphs)
    else:
        around = [old] if outermost is None else [old, outermost]
        _visit(plan, graphs, all(_prebuilds_children(each, rules) for each in around))
    return plan
