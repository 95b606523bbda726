"""Predicts a runtime's verdict on an update and puts it into words, with no GPU."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphreel.analysis.updates.node_pairs import NodePairs, NodeParams
from graphreel.analysis.updates.param_diff import field_text
from graphreel.analysis.updates.plans import (
    GraphPair,
    PlanHazard,
    PlanStop,
    UpdatePlan,
    plan_update,
)
from graphreel.analysis.updates.rule_violations import Outcome, PairSteps, RuleViolations
from graphreel.analysis.updates.rules import UpdateRule
from graphreel.analysis.updates.verdict import UpdateRemark, UpdateResult, Verdict
from graphreel.analysis.updates.wording import (
    inside_text,
    numbers_text,
    origin_text,
    remark,
    short_node_text,
)
from graphreel.errors import GraphreelError
from graphreel.format.array_types import Indices
from graphreel.format.ragged import offsets_of, spans
from graphreel.model.arrays import factorize, hash_rows, indices_by_key
from graphreel.model.graph import Graph
from graphreel.model.run import run_of
from graphreel.spec import VENDORS, Vendor
from graphreel.spec.enums import INSTANTIATE_FLAGS
from graphreel.spec.releases import ReleaseRules, named_rules, newest_rules
from graphreel.text import counted


class UpdateRequest(NamedTuple):
    """An executable graph of `old`, instantiated with the flags, is updated with `new`."""

    old: Graph
    new: Graph
    flags: int = 0
    outermost: Graph | None = None
    """For an update of a child node, the graph around `old`."""


class _Violated(NamedTuple):
    """A rule that some nodes of one graph violate."""

    step: int
    rule: UpdateRule
    remark: UpdateRemark


def _node_params(graphs: Sequence[Graph], graph_indices: Indices, positions: Indices) -> NodeParams:
    """The node at each position of each graph. All the graphs share their calls."""
    starts = offsets_of([len(graph) for graph in graphs])
    nodes, attributes = starts[graph_indices] + positions, {}
    for name in dict.fromkeys(name for graph in graphs for name in graph.attributes):
        having = [index for index, graph in enumerate(graphs) if name in graph.attributes]
        words = np.concatenate([graphs[index].attributes[name] for index in having])
        hashes = np.zeros(starts[-1], np.uint64)
        own = spans(starts[having], np.diff(starts)[having])
        hashes[own] = hash_rows(*words.T) * words.any(axis=1)
        attributes[name] = hashes[nodes]
    param_rows = np.concatenate([graph.param_rows for graph in graphs])[nodes]
    return NodeParams(graphs[0].calls, param_rows, attributes, run_of(graphs[0]))


def _params_in_graphs(
    graph_pairs: Sequence[GraphPair], steps: PairSteps
) -> Iterator[tuple[Indices, NodeParams, NodeParams]]:
    """All graphs of a trace share their calls. Each one from `Graph.from_nodes` has its own."""
    sharing: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index, each in enumerate(graph_pairs):
        sharing[id(each.old.calls), id(each.new.calls)].append(index)
    steps_of_pair = indices_by_key(steps.graph_pair, len(graph_pairs))
    for indices in sharing.values():
        own = steps_of_pair.take(np.array(indices))
        yield (
            own.items,
            _node_params([graph_pairs[i].old for i in indices], own.owners, steps.old[own.items]),
            _node_params([graph_pairs[i].new for i in indices], own.owners, steps.new[own.items]),
        )


def values_text(shown: str, pairs: NodePairs, pair: int) -> str:
    """` (height 4 -> 8)`."""
    sides = [(side.calls, int(side.param_rows[pair])) for side in (pairs.old, pairs.new)]
    texts = {name: [field_text(calls, name, row) for calls, row in sides] for name in shown.split()}
    changed = [
        f"{name.replace('_', ' ')} {was} -> {now}"
        for name, (was, now) in texts.items()
        if was != now
    ]
    return f" ({', '.join(changed)})" if changed else ""


def _nodes_text(graphs: GraphPair, positions: list[int]) -> str:
    first = short_node_text(graphs.new, positions[0]) + origin_text(graphs.new, positions[:1])
    more = f" and {counted(len(positions) - 1, 'more node')}" if len(positions) > 1 else ""
    return f"{inside_text(graphs.around)}{first}{more}"


def _by_graph_pair(
    found: RuleViolations, steps: Indices
) -> Iterator[tuple[int, int, GraphPair, list[int]]]:
    """For the steps of each graph pair: the first's index, its update, the pair, the new nodes."""
    updates, graph_pairs = found.steps.update[steps], found.steps.graph_pair[steps]
    firsts, group = factorize(graph_pairs)
    members, positions = indices_by_key(group, len(firsts)), found.steps.new[steps]
    for index, first in enumerate(firsts.tolist()):
        graphs = found.graph_pairs[graph_pairs[first]]
        yield first, int(updates[first]), graphs, positions[members[index]].tolist()


def _violations_by_update(found: RuleViolations) -> dict[int, list[_Violated]]:
    """Each list is in the order of the runtime's visits."""
    lists: dict[int, list[_Violated]] = defaultdict(list)
    for rule, steps, pairs in found.violations:
        for first, update, graphs, positions in _by_graph_pair(found, steps):
            values = values_text(rule.shown, pairs, first)
            message = f"{_nodes_text(graphs, positions)}: {rule.text}{values}"
            said = remark(rule.name, message, graphs.new, positions)
            lists[update].append(_Violated(int(steps[first]), rule, said))
    for each in lists.values():
        each.sort(key=lambda violated: violated.step)
    return lists


def _half_applied_by_update(found: RuleViolations) -> dict[int, list[UpdateRemark]]:
    lists: dict[int, list[UpdateRemark]] = defaultdict(list)
    for _, update, graphs, done in _by_graph_pair(found, found.applied_before_refusal()):
        have = "already have their" if len(done) > 1 else "already has its"
        nodes = f"{inside_text(graphs.around)}{numbers_text(graphs.new, done)}"
        text = f"{nodes} {have} new parameters, and the other nodes still have their old ones"
        lists[update].append(remark("half-applied", text, graphs.new, done))
    return lists


def _hazard_remarks(hazards: list[PlanHazard]) -> Iterator[UpdateRemark]:
    groups: dict[tuple[str, int], list[PlanHazard]] = defaultdict(list)
    for hazard in hazards:
        groups[hazard.kind, id(hazard.graphs)].append(hazard)
    for (kind, _), alike in groups.items():
        graphs, source, positions = alike[0].graphs, alike[0].from_node, [e.node for e in alike]
        if source is not None:
            more = f" (and {counted(len(alike) - 1, 'more edge')})" if len(alike) > 1 else ""
            text = (
                f"{_nodes_text(graphs, positions[:1])}: HIP keeps the old edges, so it does not"
                f" wait for {short_node_text(graphs.new, source)}{more}"
            )
        elif kind == "child-node-ignored":
            text = f"{_nodes_text(graphs, positions)}: HIP never runs it, and keeps the old nodes"
        else:
            nodes, positions = counted(len(positions), "node"), []
            text = f"HIP goes on running {nodes} that the child graph no longer has"
            text = inside_text(graphs.around) + text
        yield remark(kind, text, graphs.new, positions)


def _stop_remark(stop: PlanStop, rules: ReleaseRules) -> UpdateRemark | None:
    """What a comparison of the two topologies would not tell."""
    if stop.lacking:
        return UpdateRemark("unsupported", f"{rules.name} has no {stop.lacking}")
    texts = {
        UpdateResult.CRASH: f"{rules.name} usually crashes when a child graph has gained a node",
        UpdateResult.PARAMETERS_CHANGED: (
            f"{rules.name} reads it as a node of the old kind, so its answer can vary"
        ),
    }
    if stop.node is None or stop.result not in texts:
        return None
    message = f"{_nodes_text(stop.graphs, [stop.node])}: {texts[stop.result]}"
    return remark("child-misread", message, stop.graphs.new, [stop.node])


def _verdict(
    plan: UpdatePlan, outcome: Outcome, violated: list[_Violated], half_applied: list[UpdateRemark]
) -> Verdict:
    refusals = [each for each in violated if each.rule.result != UpdateResult.SUCCESS]
    objections = [each.remark for each in refusals]
    reached = [each for each in violated if not refusals or each.step < refusals[0].step]
    varies = any(each.rule.varies for each in [*reached, *refusals[:1]])
    if plan.stop and (said := _stop_remark(plan.stop, plan.rules)):
        objections.append(said)
        varies |= not refusals and not plan.stop.lacking
    hazards = half_applied
    if outcome.result == UpdateResult.SUCCESS:
        hazards = [*_hazard_remarks(plan.hazards), *(each.remark for each in violated)]
    node, from_node = (
        None if outcome.graph is None or position is None else int(outcome.graph.numbers[position])
        for position in (outcome.node, outcome.from_node)
    )
    inside = tuple(int(outer.numbers[position]) for outer, position in outcome.around)
    remarks = tuple(objections), tuple(hazards)
    return Verdict(outcome.result, node, from_node, plan.rules.name, inside, *remarks, varies)


def _test(rules: ReleaseRules, plans: Sequence[UpdatePlan], flags: Sequence[int]) -> RuleViolations:
    own_plans = np.arange(len(plans))
    return RuleViolations(rules, plans, own_plans, np.array(flags, np.uint64), _params_in_graphs)


def objections_to(
    plans: Sequence[UpdatePlan], flags: Sequence[int], rules: ReleaseRules
) -> list[list[UpdateRemark]]:
    """For each plan, every rule that refuses one of its pairs of nodes."""
    violated = _violations_by_update(_test(rules, plans, flags)) if plans else {}
    return [
        [each.remark for each in violated[update] if each.rule.result != UpdateResult.SUCCESS]
        for update in range(len(plans))
    ]


def predict_verdicts(requests: Sequence[UpdateRequest], rules: ReleaseRules) -> list[Verdict]:
    if not requests:
        return []
    plans = [
        plan_update(old, new, rules, flags, outermost) for old, new, flags, outermost in requests
    ]
    found = _test(rules, plans, [each.flags for each in requests])
    violated, half_applied = _violations_by_update(found), _half_applied_by_update(found)
    return [
        _verdict(plans[update], found.outcomes[outcome], violated[update], half_applied[update])
        for update, outcome in enumerate(found.outcome_of_update.tolist())
    ]


def predict_update(
    old: Graph,
    new: Graph,
    vendor: Vendor = "cuda",
    flags: int | str = 0,
    version: str | None = None,
) -> Verdict:
    """What a runtime answers when an executable graph of `old` is updated with `new`.

    `flags` are the instantiation's: a number, or names such as "USE_NODE_PRIORITY". `version` is a
    release of that vendor, such as "6.4". The default is the newest one that was measured.
    """
    known = next((each for each in VENDORS if each == str(vendor).lower()), None)
    if known is None:
        raise GraphreelError(f"unknown vendor {vendor!r}", f"Known: {', '.join(VENDORS)}")
    if not isinstance(old, Graph) or not isinstance(new, Graph):
        raise TypeError("predict_update takes two graphs: make them with Graph.from_nodes")
    if isinstance(flags, str):
        names = set(flags.upper().replace("|", " ").split())
        if unknown := names - INSTANTIATE_FLAGS.codes.keys():
            known_flags = ", ".join(INSTANTIATE_FLAGS.codes)
            raise GraphreelError(f"unknown flag {min(unknown)!r}", f"Known: {known_flags}")
        flags = sum(INSTANTIATE_FLAGS[name] for name in names)
    rules = newest_rules(known) if version is None else named_rules(known, version)
    return predict_verdicts([UpdateRequest(old, new, flags)], rules)[0]
