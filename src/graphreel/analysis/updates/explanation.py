"""The full explanation of an update: its result, its reasons, and each vendor's prediction."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from graphreel.analysis.updates.matched_nodes import same_kind_pairs
from graphreel.analysis.updates.matching import Matching, match_graphs
from graphreel.analysis.updates.node_updates import node_rule_violations
from graphreel.analysis.updates.param_diff import aspect_name, param_differences
from graphreel.analysis.updates.plans import Around, GraphPair, UpdatePlan
from graphreel.analysis.updates.predict import (
    UpdateRequest,
    objections_to,
    predict_verdicts,
    values_text,
)
from graphreel.analysis.updates.topology_diff import (
    NodeRemark,
    fold_repeats,
    node_remark,
    topology_differences,
)
from graphreel.analysis.updates.verdict import UpdateRemark, UpdateResult, Verdict
from graphreel.analysis.updates.wording import origin_text, short_node_text
from graphreel.errors import GraphreelError
from graphreel.format.array_types import CallRows, Indices
from graphreel.format.calls import IN_FLIGHT, NOT_REPLAYED
from graphreel.model.arrays import batches_by_size, find_sorted, take_or
from graphreel.model.labels import handle_label, node_label
from graphreel.model.run import Run, recorded_release
from graphreel.spec import Vendor
from graphreel.spec.enums import RESULT, UPDATE_RESULT
from graphreel.spec.releases import ReleaseRules, Update

_COST_OF_AN_UPDATE = 500
"""Explaining an update takes as much memory as this many more nodes."""
_NO_ANSWER = {IN_FLIGHT: "IN_FLIGHT", NOT_REPLAYED: "NOT_REPLAYED"}


@dataclass(frozen=True)
class UpdateExplanation:
    row: int
    result: str
    """As recorded: a whole-graph update's verdict, else the name of the return code."""
    error_node: int
    error_from_node: int
    """As recorded: node ids, or 0."""
    own: Verdict
    """Predicted for the release that made the trace."""
    predicted: dict[Vendor, Verdict]
    """For each release in `run.predicted_rules`."""
    reasons: tuple[UpdateRemark, ...]
    """How the topology differs, and what the trace's own runtime refuses or gets wrong."""
    matching: Matching | None = None
    """Of the executable graph with the new graph, unless one node was updated."""


def rules_in_use(run: Run) -> list[ReleaseRules]:
    """The trace's own, and then the others that predictions follow."""
    return list(dict.fromkeys([run.rules, *run.predicted_rules.values()]))


def recorded_result(run: Run, row: int) -> str:
    code = int(run.calls["result"][row])
    if code == RESULT["GRAPH_EXEC_UPDATE_FAILURE"] and (
        verdict := run.calls.at("update_result", row)
    ):
        return UPDATE_RESULT.name_of(int(verdict))
    return _NO_ANSWER.get(code) or RESULT.name_of(code)


def node_number(run: Run, node_id: int) -> int | None:
    return int(run.nodes.number[node_id]) if run.nodes.graph[node_id] else None


def verdict_text(result: str, node: int | None, from_node: int | None = None) -> str:
    source = "" if from_node is None else f", from node {from_node}"
    return f"{result}" if node is None else f"{result} at node {node}{source}"


def _matched_plan(matching: Matching, plan: UpdatePlan, around: Around = ()) -> UpdatePlan:
    """A plan with the pairs of a matching, to find the faults that the runtime never reached."""
    index, (before, after) = len(plan.graph_pairs), same_kind_pairs(matching)
    plan.graph_pairs.append(GraphPair(matching.old, matching.new, around, inner=bool(around)))
    plan.steps += [(index, *pair) for pair in zip(before.tolist(), after.tolist(), strict=True)]
    if Update.IGNORES_CHILDREN not in plan.rules.update:
        for position, bodies in matching.bodies.items():
            for body in bodies:
                _matched_plan(body, plan, (*around, (matching.new, position)))
    return plan


def _suspects(run: Run, matching: Matching, error_node: int) -> Iterator[NodeRemark]:
    """For a refusal that no rule explains: changed kernels, and the changes of the error node."""
    old, new, (before, after) = matching.old, matching.new, same_kind_pairs(matching)
    suspect = old.values("kernel")[before] != new.values("kernel")[after]
    suspect |= new.node_ids[after] == error_node
    before, after = before[suspect], after[suspect]
    found = param_differences(run.trace, old.param_rows[before], new.param_rows[after])
    for pair, aspect in sorted(zip(found.pair.tolist(), found.aspect.tolist(), strict=True)):
        now = int(after[pair])
        name = aspect_name(run.trace, aspect, int(new.param_rows[now]))
        text = f"{name} changed in {short_node_text(new, now)}{origin_text(new, [now])}"
        yield node_remark("suspect", text, new, [now], name)


def _node_verdicts(run: Run, updates: Indices, rules: ReleaseRules) -> dict[int, Verdict]:
    """By update, the verdicts that `node_rule_violations` decides."""
    verdicts: dict[int, Verdict] = {}
    for violation in node_rule_violations(run, updates, rules):
        rows = run.executables.updates[violation.updates]
        columns = violation.updates, rows, *(run.calls.at(f, rows) for f in ("node", "executable"))
        for pair, (update, row, node, exec_id) in enumerate(np.transpose(columns).tolist()):
            if violation.name == "no-executable":
                text = f"{handle_label(run.trace, 'executable', exec_id)} {violation.text}"
                said = UpdateRemark(violation.name, text)
            else:
                text = f"{node_label(run, node)}: {violation.text}"
                if violation.pairs:
                    text += values_text(violation.shown, violation.pairs, pair)
                said = UpdateRemark(violation.name, text, (node,), row)
            first = Verdict(violation.result, rules=rules.name, varies=violation.varies)
            known = verdicts.get(update, first)
            if violation.result != UpdateResult.SUCCESS:
                verdicts[update] = replace(known, objections=(*known.objections, said))
            elif update not in verdicts:
                verdicts[update] = replace(known, hazards=(said,))
    return verdicts


def _requests(run: Run, rows: CallRows) -> dict[int, UpdateRequest]:
    """By row, the two graphs of each update of a whole graph or of a child node."""
    versions, entries = run.exec_versions, find_sorted(run.exec_versions.row, rows)
    rows, entries = rows[entries >= 0], entries[entries >= 0]
    if not len(entries):
        return {}
    execs = versions.executable[entries]
    held = run.executables_at(execs, rows - 1)
    offered = versions.graph_versions.at(versions.graph_version[entries], rows)
    flags, requests = run.executables.flags[execs].tolist(), {}
    for index, (row, entry) in enumerate(zip(rows.tolist(), entries.tolist(), strict=True)):
        of_child = not versions.is_whole_graph[entry]
        old = held[index].body_at(int(versions.child_slot[entry])) if of_child else held[index]
        if old is not None:
            outermost = held[index] if of_child else None
            requests[row] = UpdateRequest(old, offered[index], flags[index], outermost)
    return requests


def _verdicts(
    run: Run, updates: Indices, requests: dict[int, UpdateRequest], rules: ReleaseRules
) -> Iterator[Verdict]:
    of_nodes = _node_verdicts(run, updates, rules)
    of_graphs = dict(zip(requests, predict_verdicts([*requests.values()], rules), strict=True))
    for update, row in np.transpose([updates, run.executables.updates[updates]]).tolist():
        if verdict := of_nodes.get(update) or of_graphs.get(row):
            yield verdict
        elif run.calls.operation(row).kind == "child":
            # A launch that was captured is a child node whose graph the trace does not have.
            yield Verdict(UpdateResult.INVALID_VALUE, rules=rules.name)
        else:
            yield Verdict(UpdateResult.SUCCESS, rules=rules.name)


def prediction_agrees(run: Run, row: int, predicted: Verdict) -> bool:
    """Whether the recorded result is the predicted one, or the call never returned."""
    if run.calls["result"][row] < 0:
        return True
    if recorded_result(run, row) != predicted.result:
        return False
    node, from_node = (int(run.calls.at(name, row)) for name in ("error_node", "error_from_node"))
    # A runtime can name a node of its own, and the older CUDA call reports no from-node.
    is_runtimes_own = node and not run.nodes.graph[node]
    return predicted.result == UpdateResult.SUCCESS or (
        bool(is_runtimes_own or node_number(run, node) == predicted.error_node)
        and node_number(run, from_node) in (None, predicted.error_from_node)
    )


def explain_update(run: Run, row: int) -> UpdateExplanation:
    """Explains the call at a row. It takes time in proportion to the two graphs."""
    if (update := int(find_sorted(run.executables.updates, np.array(row)))) < 0:
        raise GraphreelError(f"call {run.calls.at('number', row):,} is not an update")
    return next(explain_updates(run, np.array([update])))


def explain_updates(run: Run, updates: Indices) -> Iterator[UpdateExplanation]:
    """`updates` index `run.executables.updates`, each once. Many at a time cost far less each."""
    versions = run.exec_versions
    entries = find_sorted(versions.row, run.executables.updates[updates])
    old_sizes, new_sizes = (
        take_or(versions.graph_versions.nodes.lengths, take_or(graphs, entries), 0)
        for graphs in (versions.instantiated_version, versions.graph_version)
    )
    for batch in batches_by_size(old_sizes + new_sizes + _COST_OF_AN_UPDATE):
        yield from _explanations(run, updates[batch])


def _explanations(run: Run, updates: Indices) -> Iterator[UpdateExplanation]:
    rows, results, releases = (
        run.executables.updates[updates],
        run.calls["result"],
        rules_in_use(run),
    )
    requests = _requests(run, rows)
    verdicts = zip(*(_verdicts(run, updates, requests, each) for each in releases), strict=True)
    matchings = {row: match_graphs(each.old, each.new) for row, each in requests.items()}
    differences = {row: list(topology_differences(each)) for row, each in matchings.items()}
    reshaped = [row for row, reasons in differences.items() if reasons and results[row]]
    plans = [_matched_plan(matchings[row], UpdatePlan(run.rules)) for row in reshaped]
    flags = [requests[row].flags for row in reshaped]
    unreached = dict(zip(reshaped, objections_to(plans, flags, run.rules), strict=True))
    for row, each in zip(rows.tolist(), verdicts, strict=True):
        by_release, reasons = dict(zip(releases, each, strict=True)), differences.get(row, [])
        if results[row]:
            reasons += [*by_release[run.rules].objections, *unreached.get(row, ())]
        yield _explanation(run, row, by_release, matchings.get(row), reasons)


def _explanation(
    run: Run,
    row: int,
    verdicts: dict[ReleaseRules, Verdict],
    matching: Matching | None,
    reasons: list[UpdateRemark],
) -> UpdateExplanation:
    own, code = verdicts[run.rules], int(run.calls["result"][row])
    node, from_node = (
        int(run.calls.at(name, row)) if code else 0 for name in ("error_node", "error_from_node")
    )
    if own.varies or prediction_agrees(run, row, own):
        later = list(own.hazards)
    else:
        expected = verdict_text(own.result, own.error_node, own.error_from_node)
        text = f"the rules of {own.rules} predict {expected}, but {recorded_release(run)} gave"
        later = [UpdateRemark("mispredicted", f"{text} the result above")]
    if code > 0 and matching and not reasons and not own.varies:
        reasons += fold_repeats(_suspects(run, matching, node))
    unique = tuple({reason.message: reason for reason in reasons + later}.values())
    predicted = {vendor: verdicts[rules] for vendor, rules in run.predicted_rules.items()}
    result = recorded_result(run, row)
    return UpdateExplanation(row, result, node, from_node, own, predicted, unique, matching)
