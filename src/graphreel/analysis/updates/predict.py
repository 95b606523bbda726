"""Predicts a runtime's verdict on one update, with no GPU."""

from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import NamedTuple

from graphreel.analysis.updates.node_pairs import NodePairs
from graphreel.analysis.updates.param_diff import field_text
from graphreel.analysis.updates.plans import (
    GraphPair,
    PlanEvent,
    UpdatePlan,
    as_child_result,
    lacking_in_hip,
    plan_update,
)
from graphreel.analysis.updates.rule_violations import RuleViolation, RuleViolations
from graphreel.analysis.updates.verdict import RULES_OF, UpdateRemark, UpdateResult, Verdict
from graphreel.analysis.updates.wording import at_location, inside_text, listed, node_text, remark
from graphreel.errors import GraphreelError
from graphreel.model.graph import Graph
from graphreel.spec import VENDORS, Vendor
from graphreel.spec.enums import INSTANTIATE_FLAGS
from graphreel.text import counted

DEVICE_LAUNCH = INSTANTIATE_FLAGS["DEVICE_LAUNCH"]


class UpdateRequest(NamedTuple):
    """An executable of `old`, instantiated with the flags, is offered `new`."""

    old: Graph
    new: Graph
    flags: int = 0
    of_child: bool = False


def values_text(shown: str, pairs: NodePairs, pair: int) -> str:
    """` (height 4 -> 8)`."""
    sides = [(side.calls, int(side.holders[pair])) for side in (pairs.old, pairs.new)]
    texts = {name: [field_text(calls, name, row) for calls, row in sides] for name in shown.split()}
    changed = [
        f"{name.replace('_', ' ')} {was} -> {now}"
        for name, (was, now) in texts.items()
        if was != now
    ]
    return f" ({', '.join(changed)})" if changed else ""


def _nodes_text(level: GraphPair, positions: list[int]) -> str:
    more = f" and {counted(len(positions) - 1, 'more node')}" if len(positions) > 1 else ""
    first = f"{node_text(level.new, positions[0])}{at_location(level.new, positions[0])}"
    return f"{inside_text(level.around)}{first}{more}"


def _breach_remark(breach: RuleViolation) -> UpdateRemark:
    nodes, rule = _nodes_text(breach.level, breach.positions), breach.rule
    message = f"{nodes}: {rule.text}{values_text(rule.shown, breach.pairs, breach.first)}"
    return remark(rule.name, message, breach.level.new, breach.positions)


def _spot_remarks(spots: list[PlanEvent]) -> Iterator[UpdateRemark]:
    groups: dict[tuple[str, int], list[PlanEvent]] = {}
    for spot in spots:
        groups.setdefault((spot.what, id(spot.level)), []).append(spot)
    for (what, _), alike in groups.items():
        level, first = alike[0].level, alike[0]
        positions = [spot.node for spot in alike if spot.node is not None]
        if first.from_node is not None:
            more = f", and {counted(len(alike) - 1, 'more edge')} with it" if len(alike) > 1 else ""
            text = (
                f"{_nodes_text(level, positions[:1])}: HIP keeps the old edges, so it does not wait"
                f" for {node_text(level.new, first.from_node)}{more}"
            )
        elif positions:
            text = f"{_nodes_text(level, positions)}: HIP keeps the old node, of another kind"
        else:
            gone = counted(len(level.old) - len(level.new), "node")
            text = (
                f"{inside_text(level.around)}HIP goes on running {gone} that the child graph "
                "has lost"
            )
        yield remark(what, text, level.new, positions)


def _stop_remarks(stop: PlanEvent) -> Iterator[UpdateRemark]:
    """What a diff of the graphs would not tell."""
    level = stop.level
    if stop.what == UpdateResult.UNSUPPORTED:
        yield UpdateRemark("unsupported", f"HIP has no {lacking_in_hip(level.old, level.new)}")
    elif stop.node is not None and stop.what in (
        UpdateResult.CRASH,
        UpdateResult.PARAMETERS_CHANGED,
    ):
        text = "HIP crashes when a child graph has gained a node"
        if stop.what != UpdateResult.CRASH:
            text = "HIP reads it as a node of the old kind, so its answer can vary"
        yield remark(
            "child-misread", f"{_nodes_text(level, [stop.node])}: {text}", level.new, [stop.node]
        )


def _half_applied(level: GraphPair, done: list[int]) -> UpdateRemark:
    """HIP applies each pair as it visits it, and takes nothing back when it refuses a later one."""
    numbers = listed([str(level.new.numbers[position]) for position in done])
    subject = f"nodes {numbers} have their" if len(done) > 1 else f"node {numbers} has its"
    text = f"{inside_text(level.around)}{subject} new parameters already, and the rest their old"
    return remark("half-applied", text, level.new, done)


def objections_to(plans: Sequence[UpdatePlan], flags: Sequence[int]) -> list[list[UpdateRemark]]:
    """For each plan, every rule that its pairs of nodes break."""
    return [
        [_breach_remark(each) for each in breaches if each.rule.result != UpdateResult.SUCCESS]
        for breaches in RuleViolations(plans, flags).of_plan
    ]


def predict_verdicts(questions: Sequence[UpdateRequest], vendor: Vendor) -> list[Verdict]:
    plans = [plan_update(each.old, each.new, vendor, each.of_child) for each in questions]
    found = RuleViolations(plans, [each.flags for each in questions])
    return [_verdict(questions[number], plan, found, number) for number, plan in enumerate(plans)]


def _verdict(
    question: UpdateRequest, plan: UpdatePlan, found: RuleViolations, number: int
) -> Verdict:
    vendor, rules, of_child = plan.vendor, RULES_OF[plan.vendor], question.of_child
    if vendor == "hip" and question.flags & DEVICE_LAUNCH:
        lacking = UpdateRemark("unsupported", "HIP cannot instantiate a graph for device launch")
        return Verdict(UpdateResult.UNSUPPORTED, rules=rules, objections=(lacking,))
    breaches = found.of_plan[number]
    refusals = [breach for breach in breaches if breach.rule.result != UpdateResult.SUCCESS]
    objections = [*map(_breach_remark, refusals), *(_stop_remarks(plan.stop) if plan.stop else ())]
    stop, visited = plan.stop, len(plan.steps)
    if refusals:
        first = refusals[0]
        stop, visited = PlanEvent(first.rule.result, first.level, first.positions[0]), first.step
    if stop is None:
        hazards = (*_spot_remarks(plan.hazards), *map(_breach_remark, breaches))
        return Verdict(UpdateResult.SUCCESS, rules=rules, hazards=hazards)

    result = UpdateResult(stop.what)
    answers = result not in (UpdateResult.CRASH, UpdateResult.UNSUPPORTED)
    applied = found.applied(number, visited) if vendor == "hip" and answers else ()
    hazards = tuple(starmap(_half_applied, applied))
    graph, node = plan.blamed(stop.level, stop.node)
    if of_child or not answers or node is None:
        result = as_child_result(result, vendor) if of_child else result
        return Verdict(result, rules=rules, objections=tuple(objections), hazards=hazards)
    around = stop.level.around if graph is stop.level.new else ()
    return Verdict(
        result,
        int(graph.numbers[node]),
        None if stop.from_node is None else int(graph.numbers[stop.from_node]),
        rules,
        tuple(int(outer.numbers[position]) for outer, position in around),
        tuple(objections),
        hazards,
    )


def predict_update(
    old: Graph, new: Graph, vendor: Vendor = "cuda", flags: int | str = 0
) -> Verdict:
    """What a runtime answers when an executable of `old` is offered `new`.

    `flags` are the instantiation's: a number, or names such as "USE_NODE_PRIORITY".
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
    return predict_verdicts([UpdateRequest(old, new, flags)], known)[0]
