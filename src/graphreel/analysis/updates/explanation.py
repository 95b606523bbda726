"""All that can be said of one update."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphreel.analysis.updates.changes import aspect_name, differences
from graphreel.analysis.updates.matching import Matching, match_graphs
from graphreel.analysis.updates.node_rules import node_breaches
from graphreel.analysis.updates.plans import Level, Plan
from graphreel.analysis.updates.prediction import judge, objections_to, values_text
from graphreel.analysis.updates.reasons import structural_reasons
from graphreel.analysis.updates.verdict import RULES_OF, Remark, UpdateResult, Verdict
from graphreel.analysis.updates.wording import at, node_text, remark
from graphreel.errors import GraphreelError
from graphreel.format.calls import IN_FLIGHT, NOT_REPLAYED
from graphreel.model.arrays import find
from graphreel.model.graph import Graph
from graphreel.model.run import Run
from graphreel.spec import VENDORS, Vendor
from graphreel.spec.enums import RESULT, UPDATE_RESULT

_MOST_SUSPECTS = 10
_NO_ANSWER = {IN_FLIGHT: "IN_FLIGHT", NOT_REPLAYED: "NOT_REPLAYED"}


@dataclass(frozen=True)
class Explanation:
    row: int
    result: str
    """As recorded: a whole-graph update's verdict, else the name of the return code."""
    error_node: int
    error_from_node: int
    """As recorded: nodes' trace-wide names, or 0."""
    predicted: dict[Vendor, Verdict]
    reasons: tuple[Remark, ...]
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
    return int(run.nodes.index[name]) if run.nodes.graph[name] else None


def verdict_text(result: str, node: int | None, from_node: int | None = None) -> str:
    source = "" if from_node is None else f", from node {from_node}"
    return f"{result}" if node is None else f"{result} at node {node}{source}"


def _matched(matching: Matching, plan: Plan, around: tuple[tuple[Graph, int], ...] = ()) -> Plan:
    """The pairs that a person would make, to find the faults that the runtime never reached."""
    old, new, number = matching.old, matching.new, len(plan.levels)
    plan.levels.append(Level(old, new, around, inner=bool(around)))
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


def _suspects(run: Run, matching: Matching, named: int) -> Iterator[Remark]:
    """For a refusal that no rule accounts for: changed kernels, and the named node's changes."""
    new = matching.new
    pairs = [(was, now) for now, was in enumerate(matching.old_of) if was is not None]
    before, after = np.array(pairs, np.int64).reshape(-1, 2).T
    suspect = (matching.old.values("kernel")[before] != new.values("kernel")[after]) | (
        new.nodes[after] == named
    )
    before, after = before[suspect], after[suspect]
    found = differences(run.trace, matching.old.holders[before], new.holders[after])
    for pair, aspect in sorted(zip(found.pair.tolist(), found.aspect.tolist(), strict=True))[
        :_MOST_SUSPECTS
    ]:
        now = int(after[pair])
        name = aspect_name(run.trace, aspect, int(new.holders[now]))
        yield remark(
            "suspect", f"{name} changed in {node_text(new, now)}{at(new, now)}", new, [now]
        )


def _node_refusal(run: Run, update: int, vendor: Vendor) -> Verdict | None:
    row = int(run.executables.updates[update])
    node = int(run.calls.at("node", row))
    breaches, remarks = list(node_breaches(run, np.array([update]), vendor)), []
    for breach in breaches:
        values = values_text(breach.shown, breach.pairs) if breach.pairs else ""
        text = f"{run.label('node', node)}: {breach.text}{values}"
        remarks.append(Remark(breach.name, text, (node,), row))
    if not breaches:
        return None
    return Verdict(breaches[0].result, rules=RULES_OF[vendor], objections=tuple(remarks))


def _graphs(run: Run, row: int) -> tuple[Graph, Graph] | None:
    loads = run.loads
    if (load := int(find(loads.row, np.array(row)))) < 0:
        return None
    whole = run.executable(int(loads.executable[load]), row - 1)
    old = whole if loads.is_whole[load] else whole.body_at(int(loads.child_slot[load]))
    return None if old is None else (old, loads.versions.at(int(loads.version[load]), row))


def _verdict(run: Run, update: int, graphs: tuple[Graph, Graph] | None, vendor: Vendor) -> Verdict:
    row, rules = int(run.executables.updates[update]), RULES_OF[vendor]
    executable, operation = run.calls["executable"][row : row + 1], run.calls.operation(row)
    if not run.executables.exist(executable, np.array([row]))[0]:
        missing = Remark(
            "no-executable",
            f"{run.label('executable', int(executable[0]))} does not exist at this call",
        )
        return Verdict(UpdateResult.INVALID_VALUE, rules=rules, objections=(missing,))
    per_node = operation.name != "update_graph"
    if per_node and (refusal := _node_refusal(run, update, vendor)):
        return refusal
    if graphs:
        return judge(*graphs, vendor, int(run.executables.flags[executable[0]]), of_child=per_node)
    # A launch that was captured is a child node whose graph the trace does not have.
    result = UpdateResult.INVALID_VALUE if operation.kind == "child" else UpdateResult.SUCCESS
    return Verdict(result, rules=rules)


def agrees(run: Run, row: int, predicted: Verdict) -> bool:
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


def explain_update(run: Run, row: int) -> Explanation:
    """Explains the call at a row. It takes time in proportion to the two graphs."""
    if (update := int(find(run.executables.updates, np.array(row)))) < 0:
        raise GraphreelError(f"call {run.calls.at('number', row):,} is no update")
    graphs = _graphs(run, row)
    predicted = {vendor: _verdict(run, update, graphs, vendor) for vendor in VENDORS}
    own, code = predicted[run.vendor], int(run.calls["result"][row])
    matching = match_graphs(*graphs) if graphs else None
    reasons = list(structural_reasons(matching)) if matching else []
    if code:
        reasons += own.objections
    if code and matching and (reasons != list(own.objections)):
        flags = int(run.executables.flags[run.calls.at("executable", row)])
        reasons += objections_to(_matched(matching, Plan(run.vendor)), flags)
    if code > 0 and matching and not reasons:
        reasons += _suspects(run, matching, int(run.calls.at("error_node", row)))
    if agrees(run, row, own):
        reasons += own.hazards
    else:
        expected = verdict_text(own.result, own.error_node, own.error_from_node)
        text = (
            f"the rules of {own.rules} predict {expected};"
            f" the recording, made on {recorded_release(run)}, overrules them"
        )
        reasons.append(Remark("mispredicted", text))
    nodes = (
        int(run.calls.at(name, row)) if code else 0 for name in ("error_node", "error_from_node")
    )
    unique = {reason.message: reason for reason in reasons}
    return Explanation(
        row,
        recorded_result(run, row),
        next(nodes),
        next(nodes),
        predicted,
        tuple(unique.values()),
        matching,
    )
