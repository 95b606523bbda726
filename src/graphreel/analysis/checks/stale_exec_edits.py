"""Launches of an executable graph that an edit of its graph never reached."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.findings import Evidence, Finding, cite, finding
from graphreel.analysis.updates.applied_changes import call_sites
from graphreel.analysis.updates.evidence import cite_launches
from graphreel.analysis.updates.param_diff import params_differ
from graphreel.format.array_types import CallRows, GraphIds, Mask
from graphreel.model.arrays import (
    NEVER,
    NONE,
    Timeline,
    factorize,
    find_sorted,
    hash_rows,
    indices_by_key,
    next_rows,
    take_or,
)
from graphreel.model.labels import handle_label, node_label
from graphreel.model.nodes import KIND_OF_OPERATION, successful_rows
from graphreel.model.run import Run
from graphreel.spec.effects import Effect

_LATE_UPDATE: dict[str, Any] = {
    "severity": "warning",
    "help": "the update comes after the launch, so each launch runs the values of the step before; "
    "unless the program prepares its next step on purpose, update first",
}


def _edits(run: Run) -> tuple[CallRows, GraphIds]:
    """The rows that changed a graph after it was first used, and those graphs."""
    calls, nodes = run.calls, run.nodes
    first_use = np.full(len(run.graphs), NEVER)
    graphs, rows = _uses(run)
    np.minimum.at(first_use, graphs, rows)
    late = nodes.created[
        (nodes.created > first_use[run.graphs.root[nodes.graph]])
        & (nodes.graph != 0)
        & (nodes.cloned_from == 0)
    ]
    rows = np.sort(
        np.concatenate(
            [
                late,
                run.parameters.set_rows,
                successful_rows(calls, Effect.EDITS_TOPOLOGY | Effect.EDITS_ATTRIBUTES),
            ]
        ),
        kind="stable",
    )
    named = calls.at("node", rows)
    graphs = run.graphs.root[np.where(named, nodes.graph[named], calls.at("graph", rows))]
    after = (rows > first_use[graphs]) & (graphs != 0)
    return rows[after], graphs[after]


def _uses(run: Run) -> tuple[GraphIds, CallRows]:
    """The outermost graphs that were instantiated, updated from or copied, and those calls."""
    clones, rows = run.nodes.graph_clones, run.calls.rows(Effect.LOADS_GRAPH)
    graphs = [run.calls.at("graph", rows), run.exec_versions.graph, clones.original]
    rows = np.concatenate([rows, run.exec_versions.row, clones.row])
    return run.graphs.root[np.concatenate(graphs)], rows


def _unused_edits(run: Run) -> tuple[CallRows, GraphIds, CallRows, Mask]:
    """The edits after which the graph was not used, their graphs, and the next edits.

    The mask has those whose only use was an update that no launch followed.
    """
    rows, graphs = _edits(run)
    sets, stops = run.parameters, np.full(len(rows), NEVER)
    is_set = find_sorted(sets.set_rows, rows) >= 0
    stops[is_set] = next_rows(
        sets.set_nodes, sets.set_rows, run.calls.at("node", rows[is_set]), rows[is_set]
    )
    used_graphs, used_rows = _uses(run)
    next_uses = next_rows(used_graphs, used_rows, graphs, rows)
    unused, is_late = next_uses >= stops, np.zeros(len(rows), bool)
    if run.trace.header.complete:
        last = np.flatnonzero(~unused & (stops == NEVER))
        is_late[last] = _are_last_updates(run, next_uses[last]) & (
            next_rows(used_graphs, used_rows, graphs[last], next_uses[last]) == NEVER
        )
    else:
        # A program that edits and updates in a loop may have been stopped between the two.
        used_once = np.bincount(used_graphs, minlength=len(run.graphs))[graphs] < 2
        unused &= (stops != NEVER) | used_once
    unused |= is_late
    return rows[unused], graphs[unused], stops[unused], is_late[unused]


def _are_last_updates(run: Run, rows: CallRows) -> Mask:
    """Which calls are accepted updates after which their executable was never launched."""
    _, launches = run.launches.between(run.calls.at("executable", rows), rows, NEVER)
    mask: Mask = (find_sorted(run.executables.accepted, rows) >= 0) & (launches == 0)
    return mask


def _also_applied(run: Run, rows: CallRows, launches: CallRows) -> Mask:
    """Whether each edit set a node to what an executable had, or was given, for that node."""
    calls, nodes = run.calls, run.calls.at("node", rows)
    applied = np.zeros(len(rows), bool)
    sets = np.flatnonzero(find_sorted(run.parameters.set_rows, rows) >= 0)
    rows, nodes, launches = rows[sets], nodes[sets], launches[sets]
    updates = run.executables.accepted
    updates = updates[
        KIND_OF_OPERATION[calls["operation"][updates]] == run.nodes.kind[calls.at("node", updates)]
    ]
    timeline = Timeline(calls.at("node", updates), updates)
    before, after = (
        take_or(updates, found(nodes, rows)) for found in (timeline.latest, timeline.next)
    )
    same = (after >= 0) & (after < launches)
    # With no per-node update, the executable has what the node had when it took the graph.
    taken = take_or(
        run.exec_versions.row, run.exec_versions.current(calls.at("executable", launches), launches)
    )
    original = run.parameters.param_rows(nodes, np.minimum(taken, rows - 1))
    for others in before, after, np.where(before < taken, original, NONE):
        known = np.flatnonzero((others >= 0) & ~same)
        same[known] = ~params_differ(calls, others[known], rows[known])
    applied[sets] = same
    return applied


def _describe_edit(run: Run, row: int) -> str:
    operation, node = run.calls.operation(row), int(run.calls.at("node", row))
    if not node:
        return f"edges were {'added' if operation.name == 'add_edges' else 'removed'}"
    if operation.has(Effect.EDITS_ATTRIBUTES):
        return f"{node_label(run, node)} got new attributes"
    if operation.has(Effect.REMOVES_NODE):
        return f"{node_label(run, node)} was removed"
    verb = "was added" if run.nodes.created[node] == row else "got new parameters"
    return f"{node_label(run, node, row)} {verb}"


def _finding(
    run: Run, row: int, graph: int, version: int, copied: int, launches: Evidence, count: int
) -> Finding:
    trace, versions = run.trace, run.exec_versions
    evidence = [cite(trace, "edited", row, _describe_edit(run, row), run.calls.at("node", row))]
    advice = "update the executable from the edited graph, or set the node in the executable itself"
    if copied != NONE:
        evidence.append(cite(trace, "copied", copied, "the executable has this copy"))
        advice = "edit the clone or the child node's own graph, then update the executable"
    role, taken_at = (
        "instantiated" if versions.is_instantiation[version] else "updated",
        int(versions.row[version]),
    )
    evidence += cite(trace, role, taken_at, "before the edit" if taken_at < row else ""), launches
    executable = handle_label(run.trace, "executable", int(versions.executable[version]))
    message = f"an edit of {handle_label(run.trace, 'graph', graph)} never reached {executable}"
    return finding("stale-exec", message, evidence, help=advice, count=count)


@check("stale-exec")
def launches_after_edits(run: Run) -> Iterator[Finding]:
    if not len(run.launches):
        return
    rows, graphs, stops, is_late = _unused_edits(run)
    if not len(rows):
        return
    current = run.exec_versions.current(run.launches.executable, run.launches.row)
    launched, current = run.launches.row[current >= 0], current[current >= 0]
    timeline = Timeline(run.graphs.root[run.exec_versions.graph[current]], launched)
    first, counts = timeline.index_ranges(graphs, rows, stops)
    # An edit of the original reaches neither its clone nor its copy in a child node.
    clones = run.nodes.graph_clones
    latest = Timeline(clones.original, clones.row).latest(graphs, rows)
    of_copy = timeline.index_ranges(run.graphs.root[take_or(clones.clone, latest, 0)], rows, stops)
    direct = (counts > 0) | (latest < 0)
    first, counts = np.where(direct, first, of_copy[0]), np.where(direct, counts, of_copy[1])
    stale = np.flatnonzero(counts > 0)
    entries = timeline.order[first[stale]]
    wrong = ~_also_applied(run, rows[stale], launched[entries])
    stale, entries = stale[wrong], entries[wrong]

    sites = run.derived(call_sites)
    members = indices_by_key(
        factorize(hash_rows(sites[rows[stale]], sites[launched[entries]]))[1], 0
    )
    for group in range(len(members)):
        own = members[group]
        edit, version = stale[own[0]], current[entries[own[0]]]
        launch = int(launched[entries[own[0]]])
        launches = cite_launches(run, launch, first[stale[own]], counts[stale[own]])
        copied = NONE if direct[edit] else int(clones.row[latest[edit]])
        found = _finding(
            run, int(rows[edit]), int(graphs[edit]), int(version), copied, launches, len(own)
        )
        yield replace(found, **_LATE_UPDATE) if is_late[edit] else found
