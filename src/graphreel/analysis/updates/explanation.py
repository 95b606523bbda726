"""All that can be said of one update."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from graphreel.analysis.updates.matching import Matching, match_graphs
from graphreel.analysis.updates.node_updates import node_rule_violations
from graphreel.analysis.updates.param_diff import aspect_name, param_differences
from graphreel.analysis.updates.plans import GraphPair, UpdatePlan
from graphreel.analysis.updates.predict import (
    UpdateRequest,
    objections_to,
    predict_verdicts,
    values_text,
)
from graphreel.analysis.updates.topology_diff import topology_differences
from graphreel.analysis.updates.verdict import RULES_OF, UpdateRemark, UpdateResult, Verdict
from graphreel.analysis.updates.wording import at_location, node_text, remark
from graphreel.errors import GraphreelError
from graphreel.format.array_types import Array
from graphreel.format.calls import IN_FLIGHT, NOT_REPLAYED
from graphreel.model.arrays import batches_by_size, find_sorted, take_or
from graphreel.model.graph import Graph
from graphreel.model.run import Run
from graphreel.spec import CODES, VENDORS, Vendor
from graphreel.spec.enums import RESULT, UPDATE_RESULT

_MOST_SUSPECTS = 10
_NODES_AN_UPDATE_COSTS = 500
_NO_ANSWER = {IN_FLIGHT: "IN_FLIGHT", NOT_REPLAYED: "NOT_REPLAYED"}


@dataclass(frozen=True)
class UpdateExplanation:
    row: int
    result: str
    """As recorded: a whole-graph update's verdict, else the name of the return code."""
    error_node: int
    error_from_node: int
    """As recorded: nodes' trace-wide names, or 0."""
    predicted: dict[Vendor, Verdict]
    reasons: tuple[UpdateRemark, ...]
    """How the structure differs, and what the trace's own runtime refuses or mishandles."""
    matching: Matching | None = None
    """Of what the executable held with what it was offered, unless one node was updated."""


def recorded_result(run: Run, row: int) -> str:
    code = int(run.calls["result"][row])
    if code == RESULT["GRAPH_EXEC_UPDATE_FAILURE"] and (
        verdict := run.calls.at("update_result", row)
    ):
        return UPDATE_RESULT.name_of(int(verdict))
    return _NO_ANSWER.get(code) or RESULT.name_of(code)


def recorded_release(run: Run) -> str:
    own = (each for each in run.trace.header.runtimes if each.vendor == run.vendor and each.version)
    return next((each.release for each in own), f"an unknown release of {run.vendor.upper()}")


def node_number(run: Run, name: int) -> int | None:
    return int(run.nodes.number[name]) if run.nodes.graph[name] else None


def verdict_text(result: str, node: int | None, from_node: int | None = None) -> str:
    source = "" if from_node is None else f", from node {from_node}"
    return f"{result}" if node is None else f"{result} at node {node}{source}"


def _matched(
    matching: Matching, plan: UpdatePlan, around: tuple[tuple[Graph, int], ...] = ()
) -> UpdatePlan:
    """The pairs that a person would make, to find the faults that the runtime never reached."""
    old, new, number = matching.old, matching.new, len(plan.levels)
    plan.levels.append(GraphPair(old, new, around, inner=bool(around)))
    retyped = set(matching.retyped)
    plan.steps += [
        (number, was, now)
        for now, was in enumerate(matching.old_of)
        if was is not None and now not in retyped
    ]
    for position, bodies in matching.bodies.items():
        for body in bodies:
            _matched(body, plan, (*around, (new, position)))
    return plan


def _suspects(run: Run, matching: Matching, named: int) -> Iterator[UpdateRemark]:
    """For a refusal that no rule accounts for: changed kernels, and the named node's changes."""
    new = matching.new
    pairs = [(was, now) for now, was in enumerate(matching.old_of) if was is not None]
    before, after = np.array(pairs, np.int64).reshape(-1, 2).T
    suspect = (matching.old.values("kernel")[before] != new.values("kernel")[after]) | (
        new.node_ids[after] == named
    )
    before, after = before[suspect], after[suspect]
    found = param_differences(run.trace, matching.old.param_rows[before], new.param_rows[after])
    for pair, aspect in sorted(zip(found.pair.tolist(), found.aspect.tolist(), strict=True))[
        :_MOST_SUSPECTS
    ]:
        now = int(after[pair])
        name = aspect_name(run.trace, aspect, int(new.param_rows[now]))
        yield remark(
            "suspect", f"{name} changed in {node_text(new, now)}{at_location(new, now)}", new, [now]
        )


def _node_refusals(run: Run, updates: Array, vendor: Vendor) -> dict[int, Verdict]:
    """By update, the verdicts on those per-node updates that a rule refuses."""
    verdicts: dict[int, Verdict] = {}
    for breach in node_rule_violations(run, updates, vendor) if len(updates) else ():
        rows = run.executables.updates[breach.updates]
        columns = breach.updates, rows, run.calls.at("node", rows)
        for pair, (update, row, node) in enumerate(np.transpose(columns).tolist()):
            values = values_text(breach.shown, breach.pairs, pair) if breach.pairs else ""
            text = f"{run.label('node', node)}: {breach.text}{values}"
            known = verdicts.get(update) or Verdict(breach.result, rules=RULES_OF[vendor])
            objections = (*known.objections, UpdateRemark(breach.name, text, (node,), row))
            verdicts[update] = replace(known, objections=objections)
    return verdicts


def _questions(run: Run, rows: Array) -> dict[int, UpdateRequest]:
    """By row, the graphs of the updates that offer one to something that can take it."""
    table, loads = run.exec_versions, find_sorted(run.exec_versions.row, rows)
    rows, loads = rows[loads >= 0], loads[loads >= 0]
    if not len(loads):
        return {}
    names = table.executable[loads]
    held, offered = (
        run.executables_at(names, rows - 1),
        table.graph_versions.at(table.graph_version[loads], rows),
    )
    flags, questions = run.executables.flags[names].tolist(), {}
    for place, (row, load) in enumerate(zip(rows.tolist(), loads.tolist(), strict=True)):
        of_child = not table.is_whole_graph[load]
        old = held[place].body_at(int(table.child_slot[load])) if of_child else held[place]
        if old is not None:
            questions[row] = UpdateRequest(old, offered[place], flags[place], of_child)
    return questions


def _verdicts(
    run: Run, updates: Array, questions: dict[int, UpdateRequest], vendor: Vendor
) -> Iterator[Verdict]:
    calls, rows, rules = run.calls, run.executables.updates[updates], RULES_OF[vendor]
    names = calls.at("executable", rows)
    exists = run.executables.exist(names, rows)
    per_node = calls["operation"][rows] != CODES["update_graph"]
    refusals = _node_refusals(run, updates[exists & per_node], vendor)
    judged = dict(zip(questions, predict_verdicts([*questions.values()], vendor), strict=True))
    for update, row, name, is_there in np.transpose([updates, rows, names, exists]).tolist():
        if not is_there:
            text = f"{run.label('executable', name)} does not exist at this call"
            missing = UpdateRemark("no-executable", text)
            yield Verdict(UpdateResult.INVALID_VALUE, rules=rules, objections=(missing,))
        elif update in refusals or row in judged:
            yield refusals.get(update) or judged[row]
        elif calls.operation(row).kind == "child":
            # A launch that was captured is a child node whose graph the trace does not have.
            yield Verdict(UpdateResult.INVALID_VALUE, rules=rules)
        else:
            yield Verdict(UpdateResult.SUCCESS, rules=rules)


def prediction_agrees(run: Run, row: int, predicted: Verdict) -> bool:
    """Whether the recording bears a prediction for its own vendor out, or cannot tell."""
    if run.calls["result"][row] < 0:
        return True
    nodes = [int(run.calls.at(name, row)) for name in ("error_node", "error_from_node")]
    expected = predicted.error_node, predicted.error_from_node
    # A runtime can name a node of its own, and the older CUDA call reports no from-node.
    told = [bool(run.nodes.graph[nodes[0]]) or not nodes[0], bool(run.nodes.graph[nodes[1]])]
    same = (
        node_number(run, node) == number
        for node, number, known in zip(nodes, expected, told, strict=True)
        if known
    )
    return recorded_result(run, row) == predicted.result and (
        predicted.result == UpdateResult.SUCCESS or all(same)
    )


def explain_update(run: Run, row: int) -> UpdateExplanation:
    """Explains the call at a row. It takes time in proportion to the two graphs."""
    if (update := int(find_sorted(run.executables.updates, np.array(row)))) < 0:
        raise GraphreelError(f"call {run.calls.at('number', row):,} is no update")
    return next(explain_updates(run, np.array([update])))


def explain_updates(run: Run, updates: Array) -> Iterator[UpdateExplanation]:
    """`updates` index `run.executables.updates`, each once. Many at a time cost far less each."""
    table, loads = (
        run.exec_versions,
        find_sorted(run.exec_versions.row, run.executables.updates[updates]),
    )
    lengths = table.graph_versions.nodes.lengths
    sizes = take_or(lengths, take_or(table.instantiated_version, loads), 0) + take_or(
        lengths, take_or(table.graph_version, loads), 0
    )
    for batch in batches_by_size(sizes + _NODES_AN_UPDATE_COSTS):
        yield from _explanations(run, updates[batch])


def _explanations(run: Run, updates: Array) -> Iterator[UpdateExplanation]:
    rows = run.executables.updates[updates]
    questions = _questions(run, rows)
    verdicts = zip(*(_verdicts(run, updates, questions, each) for each in VENDORS), strict=True)
    matchings = {row: match_graphs(each.old, each.new) for row, each in questions.items()}
    structural = {row: list(topology_differences(each)) for row, each in matchings.items()}
    reshaped = [row for row, reasons in structural.items() if reasons and run.calls["result"][row]]
    plans = [_matched(matchings[row], UpdatePlan(run.vendor)) for row in reshaped]
    flags = [questions[row].flags for row in reshaped]
    unreached = dict(zip(reshaped, objections_to(plans, flags), strict=True))
    for row, each in zip(rows.tolist(), verdicts, strict=True):
        predicted, reasons = dict(zip(VENDORS, each, strict=True)), structural.get(row, [])
        if run.calls["result"][row]:
            reasons += [*predicted[run.vendor].objections, *unreached.get(row, ())]
        yield _explanation(run, row, predicted, matchings.get(row), reasons)


def _explanation(
    run: Run,
    row: int,
    predicted: dict[Vendor, Verdict],
    matching: Matching | None,
    reasons: list[UpdateRemark],
) -> UpdateExplanation:
    own, code = predicted[run.vendor], int(run.calls["result"][row])
    if code > 0 and matching and not reasons:
        reasons += _suspects(run, matching, int(run.calls.at("error_node", row)))
    if prediction_agrees(run, row, own):
        reasons += own.hazards
    else:
        expected = verdict_text(own.result, own.error_node, own.error_from_node)
        text = (
            f"the rules of {own.rules} predict {expected};"
            f" the recording, made on {recorded_release(run)}, overrules them"
        )
        reasons.append(UpdateRemark("mispredicted", text))
    nodes = (
        int(run.calls.at(name, row)) if code else 0 for name in ("error_node", "error_from_node")
    )
    unique = {reason.message: reason for reason in reasons}
    return UpdateExplanation(
        row,
        recorded_result(run, row),
        next(nodes),
        next(nodes),
        predicted,
        tuple(unique.values()),
        matching,
    )
