"""Nodes that use their own graph's allocation, and are not between its two nodes."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from graphreel.analysis import evidence_text
from graphreel.analysis.checks.registry import check
from graphreel.analysis.faults.run_failure import explained_calls
from graphreel.analysis.findings import Finding, Unchecked, cite, finding
from graphreel.format.array_types import Array
from graphreel.model.address_ranges import RangeOverlaps
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, distinct, find_sorted, group_by
from graphreel.model.graph import Graph
from graphreel.model.labels import node_label
from graphreel.model.pointers import (
    FREED,
    Pointers,
    find_pointers,
    is_whole_argument,
    may_be_padding,
)
from graphreel.model.run import Run
from graphreel.spec.enums import NODE_KIND

_MOST_GRAPHS = 256
_MOST_PAIRS = 5_000_000


def _spread(marks: dict[int, int], order: list[int], sources: list[list[int]]) -> list[int]:
    """For each node, the bits of the marked nodes from which it can be reached."""
    reached = [0] * len(sources)
    for position in order:
        for source in sources[position]:
            reached[position] |= reached[source] | marks.get(source, 0)
    return reached


def _pointers_by_position(run: Run, graph: Graph, owned: Array) -> tuple[Pointers, Array]:
    """A node of an inner graph takes the position of the node that holds that graph."""
    positions, holders = [np.arange(len(graph))], [graph.param_rows]
    for position, bodies in graph.bodies.items():
        for inner in (each for body in bodies for each in body.walk()):
            positions.append(np.full(len(inner), position))
            holders.append(inner.param_rows)
    found = find_pointers(
        run, np.concatenate(holders), run.derived(Allocations).addresses_of(owned)
    )
    found = found[~may_be_padding(run, found)]
    return found, np.concatenate(positions)[found.call_index]


def _are_leftovers(run: Run, found: Pointers, frees: Array) -> Array:
    """A struct's padding and unused slots keep old pointers, also after their free."""
    freed_at = np.full(len(run.derived(Allocations)), NEVER)
    freed_at[found.allocation[frees]] = found.row[frees]
    return np.asarray(~is_whole_argument(run, found) & (freed_at[found.allocation] < found.row))


def _candidates(run: Run, found: Pointers, owned: Array) -> list[int]:
    """A bit for each allocation that a pointer may mean. Several can take turns at an address."""
    allocations, bits = run.derived(Allocations), [0] * len(found)
    spots = 0 * owned, allocations.address[owned], allocations.end[owned]
    pairs = RangeOverlaps((0 * found.row, found.address, found.address + 1), spots).pairs(
        _MOST_PAIRS
    )
    for index, place in zip(*(each.tolist() for each in pairs), strict=True):
        bits[index] |= 1 << place
    return bits


def _misplaced_users(run: Run, graph: Graph, executable: int) -> Iterator[Finding]:
    makers = np.flatnonzero(graph.kinds == NODE_KIND["alloc"])
    owned = find_sorted(run.derived(Allocations).allocated, graph.param_rows[makers])
    makers, owned = makers[owned >= 0], owned[owned >= 0]
    found, positions = _pointers_by_position(run, graph, owned)
    frees = found.arg_offset == FREED
    freers = dict(zip(found.allocation[frees].tolist(), positions[frees].tolist(), strict=True))
    used = ~frees & ~_are_leftovers(run, found, frees)
    found, positions = found[used], positions[used]

    making = {position: 1 << place for place, position in enumerate(makers.tolist())}
    freeing = {freers[a]: 1 << place for place, a in enumerate(owned.tolist()) if a in freers}
    dependents = [graph.dependents[position].tolist() for position in range(len(graph))]
    after = _spread(making, graph.topological_order, graph.dependency_lists)
    before, never_freed = (
        _spread(freeing, graph.topological_order[::-1], dependents),
        ~sum(freeing.values()),
    )
    for index, meant in enumerate(_candidates(run, found, owned)):
        made = meant & after[positions[index]]
        if meant and not made & (before[positions[index]] | never_freed):
            allocation = int(owned[(made or meant).bit_length() - 1])
            freer = freers.get(allocation) if made else None
            yield _misplaced(run, graph, executable, found[np.array([index])], allocation, freer)


def _misplaced(
    run: Run, graph: Graph, executable: int, use: Pointers, allocation: int, freer: int | None
) -> Finding:
    row, name = int(use.row[0]), run.label("graph", graph.id)
    node = int(run.calls.at("node", row))
    user = f"{node_label(run, node, row)}, {evidence_text.pointer_text(run, use, 0)}"
    evidence = [
        cite(run.trace, "used", row, user, node),
        evidence_text.cite_allocation_node(run, allocation),
    ]
    message = f"a node of {name} uses memory without depending on the node that allocates it"
    advice = "add an edge from the allocation node to this one"
    if freer is not None:
        free_node = int(graph.node_ids[freer])
        detail = (
            f"{node_label(run, free_node)}, which does not depend on node {run.nodes.number[node]}"
        )
        evidence.insert(0, cite(run.trace, "freed", graph.param_rows[freer], detail, free_node))
        message = f"{name} can free memory before a node that uses it has run"
        advice = "make the free depend on every user: in a capture, join their streams first"
    explains = explained_calls(
        run, np.array([executable]), np.array([0]), np.array([len(run.calls)])
    )
    return finding("graph-memory", message, evidence, advice, explains=explains)


@check("graph-memory")
def misplaced_users(run: Run) -> Iterator[Finding | Unchecked]:
    if not run.derived(Allocations).is_from_alloc_node.any():
        return
    contents, loads = run.exec_nodes, run.exec_versions
    names = distinct(contents.executable[run.nodes.kind[contents.node] == NODE_KIND["alloc"]])
    made = run.executables.instantiated[names]
    shapes = loads.graph_versions.topology[loads.graph_version[loads.instantiation[names]]]
    groups, seen = (group_by(made, evidence_text.call_site_keys(run, made), shapes), set())
    for group in islice(groups, _MOST_GRAPHS):
        name = int(names[group[0]])
        for found in _misplaced_users(run, run.executable(name, int(made[group[0]])), name):
            if (place := (found.message, found.source)) not in seen:
                seen.add(place)
                yield found
    if next(groups, None) is not None:
        yield Unchecked(f"allocation nodes in graphs past the first {_MOST_GRAPHS} shapes")
