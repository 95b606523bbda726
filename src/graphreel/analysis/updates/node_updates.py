"""Which updates of one node a runtime refuses, and which updates have no executable graph."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphreel.analysis.updates.node_pairs import NodePairs, NodeParams
from graphreel.analysis.updates.plans import Handling
from graphreel.analysis.updates.rules import per_node_rules, violated_rules
from graphreel.analysis.updates.verdict import UpdateResult
from graphreel.format.array_types import CallRows, Hashes, Indices
from graphreel.model.arrays import NEVER, NONE, Timeline, hash_rows, list_sums
from graphreel.model.nodes import KIND_OF_OPERATION
from graphreel.model.run import Run
from graphreel.spec.enums import NODE_KIND
from graphreel.spec.releases import ReleaseRules, Update

_CAN_BE_DISABLED = [NODE_KIND[kind] for kind in ("kernel", "memcpy", "memset")]


class NodeRuleViolation(NamedTuple):
    name: str
    text: str
    updates: Indices
    pairs: NodePairs | None = None
    shown: str = ""
    result: UpdateResult = UpdateResult.INVALID_VALUE
    varies: bool = False


def _wrong_nodes(run: Run, updates: Indices, rules: ReleaseRules) -> Iterator[NodeRuleViolation]:
    """The reasons why a node cannot be updated at all. Some have no updates."""
    calls, nodes, rows = run.calls, run.nodes, run.executables.updates[updates]
    ids, execs = calls.at("node", rows), calls.at("executable", rows)
    kinds, own_kinds = KIND_OF_OPERATION[calls["operation"][rows]], nodes.kind[ids]
    graphs, instantiated = nodes.graph[ids], run.executables.graph[execs]
    foreign = run.exec_versions.node_update_slots[updates] == NONE
    foreign |= run.graphs.root[graphs] != run.graphs.root[instantiated]
    text = "it is not a node of the graph that was instantiated"
    yield NodeRuleViolation("foreign-node", text, updates[foreign])
    removed = ~foreign & (nodes.removed[ids] < rows)
    yield NodeRuleViolation("removed-node", "it was removed from its graph", updates[removed])
    if Update.COMPARES_CHILDREN not in rules.update:
        text = "HIP cannot update a node inside a child graph"
        yield NodeRuleViolation("inner-node", text, updates[~foreign & (graphs != instantiated)])
    text = "the call is for another kind of node"
    if unchecked := Update.CHECKS_NODE_KIND not in rules.update:
        text += f". {rules.name} does not check this, so it can also succeed or crash"
    other_kind = (kinds >= 0) & (own_kinds >= 0) & (kinds != own_kinds)
    yield NodeRuleViolation("other-kind", text, updates[other_kind], varies=unchecked)
    switches = np.flatnonzero(kinds < 0)
    text = "only kernel, memcpy and memset nodes can be enabled and disabled"
    fixed = switches[~np.isin(own_kinds[switches], _CAN_BE_DISABLED)]
    yield NodeRuleViolation("unswitchable", text, updates[fixed])


def _with_other_removals(run: Run, updates: Indices) -> Indices:
    """The updates of a child node between graphs that have had different nodes removed.

    CUDA pairs their nodes by a count that includes the removed ones.
    """
    calls, nodes = run.calls, run.nodes
    updates = updates[calls.mask("update_child_node")[run.executables.updates[updates]]]
    rows, gone = run.executables.updates[updates], np.flatnonzero(nodes.removed != NEVER)
    if not len(rows) or not len(gone):
        return updates[:0]
    removals = Timeline(nodes.graph[gone], nodes.removed[gone])

    def removed_before(rows: CallRows) -> Hashes:
        found = removals.between(calls.at("source_graph", rows), 0, rows)
        return list_sums(hash_rows(nodes.number[gone[found.items]]), found.offsets)

    added = np.maximum(nodes.first_param_row[calls.at("node", rows)], 0)
    return np.compress(removed_before(rows) != removed_before(added), updates)


def _pairs(run: Run, updates: Indices, ruled_kinds: list[int]) -> tuple[Indices, NodePairs]:
    """The updates that set a node of some kinds, and their parameters beside the old ones."""
    calls = run.calls
    kinds = KIND_OF_OPERATION[calls["operation"][run.executables.updates[updates]]]
    ruled = np.isin(kinds, ruled_kinds)
    updates, kinds = updates[ruled], kinds[ruled]
    rows, slots = run.executables.updates[updates], run.exec_versions.node_update_slots[updates]
    valid = (slots >= 0) & (kinds == run.nodes.kind[calls.at("node", rows)])
    updates, rows, kinds, slots = (each[valid] for each in (updates, rows, kinds, slots))
    execs, old_rows = calls.at("executable", rows), rows
    if len(rows):
        old_rows = run.exec_nodes.param_row[run.exec_nodes.entries(execs, slots, rows - 1)]
    first_rows = run.nodes.first_param_row[calls.at("node", rows)]
    old, new = NodeParams(calls, old_rows, {}, run, first_rows), NodeParams(calls, rows, {}, run)
    inner, handling = np.zeros(len(rows), bool), np.full(len(rows), Handling.APPLIED)
    return updates, NodePairs(old, new, kinds, run.executables.flags[execs], inner, handling)


def _violations(run: Run, updates: Indices, rules: ReleaseRules) -> Iterator[NodeRuleViolation]:
    rows = run.executables.updates[updates]
    exists = run.executables.exist(run.calls.at("executable", rows), rows)
    yield NodeRuleViolation("no-executable", "does not exist at this call", updates[~exists])
    if not len(updates := updates[exists & ~run.calls.mask("update_graph")[rows]]):
        return
    yield from _wrong_nodes(run, updates, rules)
    own_rules = per_node_rules(rules)
    ruled, pairs = _pairs(run, updates, [NODE_KIND[rule.kind] for rule in own_rules if rule.kind])
    for rule, found in violated_rules(own_rules, pairs):
        some = ruled[found], pairs.take(found)
        yield NodeRuleViolation(rule.name, rule.text, *some, rule.shown, rule.result)
    if Update.COMPARES_CHILDREN in rules.update:
        yield NodeRuleViolation(
            "child-gaps",
            "its old and new graph must have had the same nodes removed from them",
            _with_other_removals(run, updates),
            result=UpdateResult.GRAPH_EXEC_UPDATE_FAILURE,
        )


def node_rule_violations(
    run: Run, updates: Indices, rules: ReleaseRules
) -> Iterator[NodeRuleViolation]:
    """`updates` index `run.executables.updates`. An update's first violation decides its result."""
    return (each for each in _violations(run, updates, rules) if len(each.updates))
