"""The course that an update takes on each runtime, as far as structure alone decides it."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from graphreel.analysis.updates.verdict import UpdateResult
from graphreel.model.graph import Graph
from graphreel.model.pairing import NodePairing, pair_nodes
from graphreel.spec import Vendor
from graphreel.spec.enums import NODE_KIND

# Finding whether old edges imply a new one takes a set of ancestors for each node.
_MOST_NODES_FOR_ANCESTORS = 30_000


class GraphPair(NamedTuple):
    """Two graphs that a runtime compares: the outermost ones, or two inside paired nodes."""

    old: Graph
    new: Graph
    around: tuple[tuple[Graph, int], ...] = ()
    """The new graphs and positions of the nodes around `new`, outermost first."""
    inner: bool = False
    frozen: bool = False


class PlanEvent(NamedTuple):
    """Something at a node or an edge. Positions are in the level's new graph."""

    what: str
    level: GraphPair
    node: int | None = None
    from_node: int | None = None


@dataclass
class UpdatePlan:
    vendor: Vendor
    levels: list[GraphPair] = field(default_factory=list)
    steps: list[tuple[int, int, int]] = field(default_factory=list)
    """The level, old position and new position of each pair, in the order of the visits."""
    stop: PlanEvent | None = None
    """Where the structure makes it give up, and with which result."""
    hazards: list[PlanEvent] = field(default_factory=list)

    @property
    def result(self) -> UpdateResult:
        return UpdateResult(self.stop.what) if self.stop else UpdateResult.SUCCESS

    def blamed(self, level: GraphPair, node: int | None) -> tuple[Graph, int | None]:
        """The node that the runtime names: HIP names the outermost one around the culprit."""
        return level.around[0] if self.vendor == "hip" and level.around else (level.new, node)


def _is_one_chain(graph: Graph) -> bool:
    """Whether HIP runs the graph on one stream, and so builds its kernels' packets in advance."""
    offsets, dependents = graph.dependents.offsets.tolist(), graph.dependents.items.tolist()
    return all(
        offsets[before] < offsets[before + 1] and dependents[offsets[before]] == after
        for before, after in pairwise(graph.topological_order)
    )


def _lost_edges(level: GraphPair, walked: NodePairing) -> list[tuple[int, int]]:
    """The new edges, as target and source, that the old edges do not even imply."""
    old, old_of = level.old, {now: was for was, now in walked.pairs}
    missing = [
        (now, source)
        for was, now in walked.pairs
        for had in [set(old.dependency_lists[was])]
        for source in level.new.dependency_lists[now]
        if source in old_of and old_of[source] not in had
    ]
    if not missing or len(old) > _MOST_NODES_FOR_ANCESTORS:
        return missing
    ancestors = [0] * len(old)
    for position in old.topological_order:
        for source in old.dependency_lists[position]:
            ancestors[position] |= ancestors[source] | 1 << source
    return [
        (now, source) for now, source in missing if not ancestors[old_of[now]] >> old_of[source] & 1
    ]


def _hip_hazards(level: GraphPair, walked: NodePairing) -> list[PlanEvent]:
    hazards = [PlanEvent("lost-dependency", level, *edge) for edge in _lost_edges(level, walked)]
    if len(level.old) > len(level.new):
        hazards.append(PlanEvent("child-nodes-kept", level))
    paired = {now for _, now in walked.pairs}
    unpaired = (position for position in range(len(level.new)) if position not in paired)
    return hazards + [PlanEvent("child-node-ignored", level, position) for position in unpaired]


def _follow(plan: UpdatePlan, level: GraphPair, packets: bool) -> None:
    number, walked = len(plan.levels), pair_nodes(level.old, level.new, plan.vendor, level.inner)
    plan.levels.append(level)
    packets = packets and bool(level.old.bodies) and _is_one_chain(level.old)
    for was, now in walked.pairs:
        plan.steps.append((number, was, now))
        around = (*level.around, (level.new, now)) if was in level.old.bodies else ()
        for old, new in zip(
            level.old.bodies.get(was, ()), level.new.bodies.get(now, ()), strict=False
        ):
            frozen = packets and _is_one_chain(old)
            _follow(plan, GraphPair(old, new, around, True, frozen), frozen)
            if plan.stop:
                return
    if mismatch := walked.mismatch:
        plan.stop = PlanEvent(mismatch.result, level, mismatch.node, mismatch.from_node)
        # HIP looks at a copy's direction before it counts the copy's dependencies.
        if (
            plan.vendor == "hip"
            and mismatch.result == "TOPOLOGY_CHANGED"
            and mismatch.node is not None
            and level.new.kind(mismatch.node) == "memcpy"
        ):
            plan.steps.append(
                (number, level.old.topological_order[len(walked.pairs)], mismatch.node)
            )
    elif plan.vendor == "hip":
        plan.hazards += _hip_hazards(level, walked)


def lacking_in_hip(old: Graph, new: Graph) -> str:
    """What HIP cannot express of an update, if anything. Edge data that stays is left out."""
    if new.run and new.run.vendor == "hip":
        return ""
    if any(NODE_KIND["conditional"] in each.kinds for each in (*old.walk(), *new.walk())):
        return "conditional nodes"
    before, after = (
        sum(np.count_nonzero(each.edge_data) for each in graph.walk()) for graph in (old, new)
    )
    return "edge data" if before != after and len(old) == len(new) else ""


def plan_update(old: Graph, new: Graph, vendor: Vendor, of_child: bool = False) -> UpdatePlan:
    """`of_child` is for a per-node update of a child node, whose graph is `old`."""
    plan, level = UpdatePlan(vendor), GraphPair(old, new, inner=of_child)
    if vendor == "hip" and lacking_in_hip(old, new):
        plan.stop = PlanEvent(UpdateResult.UNSUPPORTED, level)
    elif (
        vendor == "hip"
        and of_child
        and old.kinds[old.topological_order].tolist() != new.kinds[new.topological_order].tolist()
    ):
        plan.stop = PlanEvent(UpdateResult.UNKNOWN, level)
    else:
        _follow(plan, level, packets=vendor == "hip" and not of_child and _uses_packets(new))
    return plan


def _uses_packets(graph: Graph) -> bool:
    environment = graph.run.trace.header.environment if graph.run else {}
    return environment.get("DEBUG_CLR_GRAPH_PACKET_CAPTURE", "1").lower() not in ("0", "false")


def as_child_result(result: UpdateResult, vendor: Vendor) -> UpdateResult:
    """A per-node update of a child node gives a return code in place of a verdict."""
    kept = (
        UpdateResult.SUCCESS,
        UpdateResult.UNKNOWN,
        UpdateResult.UNSUPPORTED,
        UpdateResult.CRASH,
    )
    refusal = "GRAPH_EXEC_UPDATE_FAILURE" if vendor == "cuda" else "INVALID_VALUE"
    return result if result in kept else UpdateResult(refusal)
