"""What each runtime makes of updates of one node."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphreel.analysis.updates.node_pairs import NodePairs, NodeParams
from graphreel.analysis.updates.rules import NODE_RULES, violated_rules
from graphreel.analysis.updates.verdict import UpdateResult
from graphreel.format.array_types import Array
from graphreel.model.arrays import NEVER, NONE, Timeline, hash_rows, list_sums
from graphreel.model.nodes import KIND_OF_OPERATION
from graphreel.model.run import Run
from graphreel.spec import Vendor
from graphreel.spec.enums import NODE_KIND

_SWITCHABLE = [NODE_KIND[kind] for kind in ("kernel", "memcpy", "memset")]
_RULED = [NODE_KIND[kind] for kind in ("memcpy", "memset")]


class NodeRuleViolation(NamedTuple):
    name: str
    text: str
    updates: Array
    pairs: NodePairs | None = None
    shown: str = ""
    result: UpdateResult = UpdateResult.INVALID_VALUE


def _wrong_nodes(run: Run, updates: Array, vendor: Vendor) -> Iterator[tuple[str, str, Array]]:
    """Why a node cannot be updated at all: each reason's kind and text, and a mask of updates."""
    calls, nodes, rows = run.calls, run.nodes, run.executables.updates[updates]
    names, executables = calls.at("node", rows), calls.at("executable", rows)
    kinds, own_kinds = KIND_OF_OPERATION[calls["operation"][rows]], nodes.kind[names]
    graphs, origin = nodes.graph[names], run.executables.graph[executables]
    foreign = (run.exec_versions.node_update_slots[updates] == NONE) | (
        run.graphs.root[graphs] != run.graphs.root[origin]
    )
    yield (
        "foreign-node",
        "it is no node of the graph that the executable was instantiated from",
        foreign,
    )
    yield "removed-node", "it was removed from its graph", ~foreign & (nodes.removed[names] < rows)
    if vendor == "hip":
        yield (
            "inner-node",
            "HIP cannot update a node inside a child graph",
            ~foreign & (graphs != origin),
        )
    yield (
        "other-kind",
        "the call is for another kind of node"
        + (
            ", which HIP does not check, so it can also succeed or crash" if vendor == "hip" else ""
        ),
        (kinds >= 0) & (own_kinds >= 0) & (kinds != own_kinds),
    )
    fixed = np.flatnonzero(kinds < 0)
    unswitchable = np.zeros(len(rows), bool)
    unswitchable[fixed] = ~np.isin(own_kinds[fixed], _SWITCHABLE)
    yield (
        "unswitchable",
        "only kernel, memcpy and memset nodes can be enabled and disabled",
        unswitchable,
    )


def _with_other_gaps(run: Run, updates: Array) -> Array:
    """The updates of a child node between graphs that have lost different nodes.

    CUDA pairs their nodes by a count that runs on over removed ones.
    """
    calls, nodes, rows = run.calls, run.nodes, run.executables.updates[updates]
    updates = updates[calls.mask("update_child_node")[rows]]
    rows, gone = run.executables.updates[updates], np.flatnonzero(nodes.removed != NEVER)
    if not len(rows) or not len(gone):
        return updates[:0]
    removals = Timeline(nodes.graph[gone], nodes.removed[gone])

    def gaps(rows: Array) -> Array:
        found = removals.between(calls.at("source_graph", rows), 0, rows)
        return list_sums(hash_rows(nodes.number[gone[found.items]]), found.offsets)

    return np.compress(
        gaps(rows) != gaps(np.maximum(nodes.first_param_row[calls.at("node", rows)], 0)), updates
    )


def _pairs(run: Run, updates: Array) -> tuple[Array, NodePairs]:
    """The updates whose parameters some rule looks at, and those beside what they replace."""
    calls, rows = run.calls, run.executables.updates[updates]
    kinds = KIND_OF_OPERATION[calls["operation"][rows]]
    places = np.flatnonzero(np.isin(kinds, _RULED))
    rows, kinds, slots = (
        rows[places],
        kinds[places],
        run.exec_versions.node_update_slots[updates[places]],
    )
    executables = calls.at("executable", rows)
    sound = (
        (slots >= 0)
        & (kinds == run.nodes.kind[calls.at("node", rows)])
        & run.executables.exist(executables, rows)
    )
    places, rows, kinds, slots, executables = (
        each[sound] for each in (places, rows, kinds, slots, executables)
    )
    old = (
        run.exec_nodes.param_row[run.exec_nodes.entries(executables, slots, rows - 1)]
        if len(rows)
        else rows
    )
    never = np.zeros(len(rows), bool)
    sides = NodeParams(calls, old, {}, run), NodeParams(calls, rows, {}, run)
    return updates[places], NodePairs(
        *sides, kinds, run.executables.flags[executables], never, never
    )


def node_rule_violations(run: Run, updates: Array, vendor: Vendor) -> Iterator[NodeRuleViolation]:
    """`updates` index `run.executables.updates`. An earlier breach decides the result."""
    for kind, text, mask in _wrong_nodes(run, updates, vendor):
        if mask.any():
            yield NodeRuleViolation(kind, text, updates[mask])
    ruled, pairs = _pairs(run, updates)
    for rule, found in violated_rules(NODE_RULES[vendor], pairs):
        yield NodeRuleViolation(rule.name, rule.text, ruled[found], pairs.take(found), rule.shown)
    if vendor == "cuda" and len(found := _with_other_gaps(run, updates)):
        text = "its old and new graph must have had the same nodes removed from them"
        yield NodeRuleViolation(
            "child-gaps", text, found, result=UpdateResult.GRAPH_EXEC_UPDATE_FAILURE
        )
