"""Nodes that use their graph's memory, but are not between its allocation and its free node."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import call_site_keys, cite_allocation_node, pointer_text
from graphreel.analysis.faults.run_failure import explained_calls
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.format.array_types import Indices, Mask
from graphreel.model.allocations import Allocations
from graphreel.model.ancestors import ancestor_bitsets
from graphreel.model.arrays import NEVER, NONE, distinct, find_sorted, group_by
from graphreel.model.graph import Graph
from graphreel.model.labels import handle_label, node_label
from graphreel.model.pointers import (
    FREED,
    Pointers,
    find_pointers,
    is_whole_argument,
    may_be_padding,
)
from graphreel.model.run import Run
from graphreel.spec.enums import NODE_KIND

_MOST_GRAPHS = 4096


def _pointers_by_position(run: Run, graph: Graph, owned: Indices) -> tuple[Pointers, Indices]:
    """A node of an inner graph takes the position of the node that holds that graph."""
    positions, param_rows = [np.arange(len(graph))], [graph.param_rows]
    for position, bodies in graph.bodies.items():
        for inner in (each for body in bodies for each in body.walk()):
            positions.append(np.full(len(inner), position))
            param_rows.append(inner.param_rows)
    found = find_pointers(
        run, np.concatenate(param_rows), run.derived(Allocations).addresses_of(owned)
    )
    found = found[~may_be_padding(run, found)]
    return found, np.concatenate(positions)[found.call_index]


def _are_old_pointers(run: Run, found: Pointers, frees: Mask) -> Mask:
    """A struct's padding and unused slots keep old pointers, also after their free."""
    freed_at = np.full(len(run.derived(Allocations)), NEVER)
    freed_at[found.allocation[frees]] = found.row[frees]
    return np.asarray(~is_whole_argument(run, found) & (freed_at[found.allocation] < found.row))


def _candidates(run: Run, found: Pointers, owned: Indices) -> list[int]:
    """A bit for each allocation that a pointer may mean. Several can take turns at an address."""
    allocations, bits = run.derived(Allocations), [0] * len(found)
    points = np.zeros_like(found.row), found.address, found.address + 1
    pairs = run.limits.overlaps(points, allocations.ranges_of(owned), "uses of allocation nodes")
    for index, bit in zip(*(each.tolist() for each in pairs), strict=True):
        bits[index] |= 1 << bit
    return bits


def _misplaced_users(run: Run, graph: Graph, executable: int) -> Iterator[Finding]:
    alloc_nodes = np.flatnonzero(graph.kinds == NODE_KIND["alloc"])
    owned = find_sorted(run.derived(Allocations).allocated, graph.param_rows[alloc_nodes])
    alloc_nodes, owned = alloc_nodes[owned >= 0], owned[owned >= 0]
    found, positions = _pointers_by_position(run, graph, owned)
    frees = found.arg_offset == FREED
    free_nodes = dict(zip(found.allocation[frees].tolist(), positions[frees].tolist(), strict=True))
    used = ~frees & ~_are_old_pointers(run, found, frees)
    found, positions = found[used], positions[used]

    # Bit i of each set stands for the allocation owned[i].
    freeing = [free_nodes.get(allocation, NONE) for allocation in owned.tolist()]
    never_freed = sum(1 << bit for bit, position in enumerate(freeing) if position == NONE)
    dependents = [graph.dependents[position].tolist() for position in range(len(graph))]
    after = ancestor_bitsets(graph.dependency_lists, graph.topological_order, alloc_nodes.tolist())
    before = ancestor_bitsets(dependents, graph.topological_order[::-1], freeing)
    for index, meant in enumerate(_candidates(run, found, owned)):
        made = meant & after[positions[index]]
        if meant and not made & (before[positions[index]] | never_freed):
            allocation = int(owned[(made or meant).bit_length() - 1])
            free_position = free_nodes.get(allocation) if made else None
            yield _misplaced(
                run, graph, executable, found[np.array([index])], allocation, free_position
            )


def _misplaced(
    run: Run,
    graph: Graph,
    executable: int,
    use: Pointers,
    allocation: int,
    free_position: int | None,
) -> Finding:
    row, label = int(use.row[0]), handle_label(run.trace, "graph", graph.id)
    node = int(run.calls.at("node", row))
    user = f"{node_label(run, node, row)}, {pointer_text(run, use, 0)}"
    evidence = [cite(run.trace, "used", row, user, node), cite_allocation_node(run, allocation)]
    message = f"a node of {label} uses memory without depending on the node that allocates it"
    advice = "add an edge from the allocation node to this one"
    if free_position is not None:
        free_node = int(graph.node_ids[free_position])
        detail = (
            f"{node_label(run, free_node)}, which does not depend on node {run.nodes.number[node]}"
        )
        evidence.insert(
            0, cite(run.trace, "freed", graph.param_rows[free_position], detail, free_node)
        )
        message = f"{label} can free memory before a node that uses it has run"
        advice = "make the free depend on every user: in a capture, join their streams first"
    explains = explained_calls(
        run, np.array([executable]), np.array([0]), np.array([len(run.calls)])
    )
    return finding("graph-memory", message, evidence, advice, explains=explains)


@check("graph-memory")
def misplaced_users(run: Run) -> Iterator[Finding]:
    if not run.derived(Allocations).is_from_alloc_node.any():
        return
    history, versions = run.exec_nodes, run.exec_versions
    exec_ids = distinct(history.executable[run.nodes.kind[history.node] == NODE_KIND["alloc"]])
    made = run.executables.instantiated[exec_ids]
    topologies = versions.graph_versions.topology[
        versions.graph_version[versions.instantiation[exec_ids]]
    ]
    groups, seen = (group_by(made, call_site_keys(run, made), topologies), set())
    for group in islice(groups, _MOST_GRAPHS):
        executable = int(exec_ids[group[0]])
        for found in _misplaced_users(
            run, run.executable(executable, int(made[group[0]])), executable
        ):
            if (key := (found.message, found.source)) not in seen:
                seen.add(key)
                yield found
    if next(groups, None) is not None:
        run.limits.report("different graphs with allocation nodes", _MOST_GRAPHS)
