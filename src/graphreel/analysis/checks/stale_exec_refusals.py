"""Launches of an executable graph whose update was refused."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.analysis.updates.evidence import (
    cite_launches_after,
    cite_remarks,
    explained_cases,
    next_graph_rows,
    refusal_causes,
)
from graphreel.analysis.updates.explanation import node_number, verdict_text
from graphreel.analysis.updates.param_diff import params_differ
from graphreel.analysis.updates.update_inputs import UpdateInputs
from graphreel.format.array_types import (
    CallRows,
    Indices,
    Mask,
)
from graphreel.model.arrays import (
    NONE,
    Timeline,
    factorize,
    find_sorted,
    index_within,
    next_rows,
    pack_pair,
    take_or,
)
from graphreel.model.labels import handle_label, node_label
from graphreel.model.nodes import field_at
from graphreel.model.run import Run
from graphreel.spec.enums import NODE_KIND, UPDATE_RESULT
from graphreel.spec.releases import Update


def _ran_otherwise(run: Run, entries: Indices, launches: CallRows) -> Mask:
    """Whether the work of each refused graph was done another way before the next launch."""
    table, rows, topologies = (
        run.exec_versions,
        run.exec_versions.row[entries],
        run.exec_versions.graph_versions.topology,
    )
    held = table.current(run.launches.executable, run.launches.row)
    launched, held = run.launches.row[held >= 0], held[held >= 0]
    # Another executable with this graph, or with its shape, ran in between.
    wanted = topologies[table.graph_version[entries]]
    reshaped = wanted != topologies[table.instantiated_version[entries]]
    done = reshaped & (
        next_rows(topologies[table.graph_version[held]], launched, wanted, rows) < launches
    )
    # Or one took the graph in time, and ran at all.
    taken = np.zeros(len(table), bool)
    taken[held] = True
    done |= next_rows(table.graph[taken], table.row[taken], table.graph[entries], rows) < launches
    made = taken & table.is_instantiation
    done |= (
        next_rows(topologies[table.graph_version[made]], table.row[made], wanted, rows) < launches
    )
    return np.asarray(done | _ran_eagerly(run, entries, launches))


def _ran_eagerly(run: Run, entries: Indices, launches: CallRows) -> Mask:
    """Whether as many kernels as each graph has were launched one by one, its last among them."""
    calls, rows, nodes = (
        run.calls,
        run.exec_versions.row[entries],
        run.exec_versions.graph_versions.nodes,
    )
    eager = calls.rows("launch_kernel")
    eager = eager[calls.at("node", eager) == 0]
    _, counts = Timeline(calls.at("thread", eager), eager).index_ranges(
        calls.at("thread", rows), rows, launches
    )
    indices = np.flatnonzero(run.nodes.kind[nodes.items] == NODE_KIND["kernel"])
    versions = run.exec_versions.graph_version[entries]
    first, stop = (np.searchsorted(indices, nodes.offsets[versions + end]) for end in (0, 1))
    last = take_or(nodes.items[indices], np.where(stop > first, stop - 1, NONE), 0)
    kernels = field_at(calls, "kernel", run.parameters.param_rows(last, rows))
    ran = next_rows(calls.at("kernel", eager), eager, kernels, rows) < launches
    return np.asarray((last != 0) & ran & (counts >= stop - first))


def _changes_nothing(run: Run, entries: Indices) -> Mask:
    """HIP refuses some graphs that equal what the executable holds, which does no harm."""
    if Update.NEEDS_PITCHED_MEMSET not in run.rules.update:
        return np.zeros(len(entries), bool)
    table, inputs = run.exec_versions, run.derived(UpdateInputs)
    topologies = table.graph_versions.topology
    same = table.is_whole_graph[entries] & (
        topologies[table.graph_version[entries]] == topologies[table.instantiated_version[entries]]
    )
    sizes = table.graph_versions.nodes.lengths[table.instantiated_version[entries]] * same
    owners, slots = np.repeat(np.arange(len(entries)), sizes), index_within(sizes)
    old, new = (side(entries[owners], slots)[1].param_rows for side in (inputs.old, inputs.new))
    same[owners[params_differ(run.calls, old, new)]] = False
    return np.asarray(same)


def _next_node_updates(run: Run, rows: CallRows) -> CallRows:
    """When a per-node update next corrects each refusal, or NEVER.

    One of the same node does. So does any for a whole graph, unless its topology was refused:
    then only enabling or disabling a node can.
    """
    calls, accepted = run.calls, run.executables.accepted
    exec_ids, refused = calls.at("executable", accepted), calls.at("executable", rows)
    switches = calls.mask("enable_node")[accepted]
    stops = next_rows(exec_ids[switches], accepted[switches], refused, rows)
    if (lesser := calls.at("update_result", rows) != UPDATE_RESULT["TOPOLOGY_CHANGED"]).any():
        stops[lesser] = next_rows(exec_ids, accepted, refused[lesser], rows[lesser])
    if (own := calls.at("node", rows) != 0).any():
        both = np.concatenate([accepted, rows[own]])
        keys = pack_pair(np.append(exec_ids, refused[own]), calls.at("node", both))
        slots, asked = np.split(factorize(keys)[1], [len(accepted)])
        stops[own] = next_rows(slots, accepted, asked, rows[own])
    return stops


def _ignored_refusals(run: Run) -> tuple[Indices, CallRows]:
    """The refused updates that a launch followed, and the rows that corrected them."""
    calls, executables = run.calls, run.executables
    updates = np.flatnonzero(calls["result"][executables.updates] > 0)
    rows = executables.updates[updates]
    exec_ids = calls.at("executable", rows)
    stops = np.minimum(next_graph_rows(run, rows), _next_node_updates(run, rows))
    stops = np.minimum(stops, executables.destroyed[exec_ids])
    launches, counts = run.launches.between(exec_ids, rows, stops)
    ignored = (counts > 0) & executables.exist(exec_ids, rows)
    entries = find_sorted(run.exec_versions.row, rows)
    if len(offered := np.flatnonzero(ignored & (entries >= 0))):
        handled = _ran_otherwise(run, entries[offered], launches[offered])
        ignored[offered] = ~handled & ~_changes_nothing(run, entries[offered])
    return updates[ignored], stops[ignored]


@check("stale-exec")
def launches_after_refusals(run: Run) -> Iterator[Finding]:
    if not np.any(run.calls["result"][run.executables.updates] > 0):
        return
    updates, stops = _ignored_refusals(run)
    for indices, explanation in explained_cases(run, updates):
        rows = run.executables.updates[updates[indices]]
        row = int(rows[0])
        nodes = (
            node_number(run, each) for each in (explanation.error_node, explanation.error_from_node)
        )
        executable, node = (int(run.calls.at(name, row)) for name in ("executable", "node"))
        stale = handle_label(run.trace, "executable", executable)
        subject = f"the update of {node_label(run, node)}" if node else "its update"
        yield finding(
            "stale-exec",
            f"{stale} was launched after {subject} was refused",
            [
                cite(run.trace, "refused", row, verdict_text(explanation.result, *nodes), node),
                *cite_remarks(run, "because", refusal_causes(explanation), row),
                cite_launches_after(run, rows, stops[indices]),
            ],
            help="check the update's result, and instantiate the graph again when it is refused",
            count=len(indices),
        )
