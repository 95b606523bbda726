"""Launches whose nodes point to a local variable of a function that has returned."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import call_site_keys, cite_node, later_text, launched_text
from graphreel.analysis.faults.run_failure import explained_calls
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.format.array_types import CallRows
from graphreel.model.arrays import Timeline, distinct, find_sorted, group_by, hash_rows
from graphreel.model.labels import node_label
from graphreel.model.node_pointers import launched_entries
from graphreel.model.run import Run

_VERBS = {"source": "reads", "destination": "writes", "user_data": "passes its host function"}


def _finding(run: Run, launches: CallRows, entry: int, field: str) -> Finding:
    launch, param_row = int(launches[0]), int(run.exec_nodes.param_row[entry])
    node, address = int(run.exec_nodes.node[entry]), run.calls.value(field, param_row)
    launched = node_label(run, node, param_row) + later_text(len(launches) - 1, "launch")
    evidence = [
        cite_node(run, param_row, node, f"with {address:#x}, which is on the stack"),
        cite(run.trace, "launched", launch, launched, node),
    ]
    what = "a local variable of a function that has returned"
    return finding(
        "stale-pointer",
        f"{launched_text(run, launch)} {_VERBS[field]} {what}",
        evidence,
        "a node keeps the address, not the value: use memory that lives as long as the graph",
        explains=explained_calls(run, run.calls.at("executable", launches), launches, launches + 1),
    )


@check("stale-pointer")
def dead_locals(run: Run) -> Iterator[Finding]:
    """The recorder lists dead variables, but does not know which nodes are disabled or replaced."""
    if not run.calls.has("dead_locals"):
        return
    dead, history = run.calls.lists_at("dead_locals", run.launches.row), run.exec_nodes
    keys = hash_rows(run.launches.executable[dead.owners], dead.items)
    variables, rows = distinct(keys), run.launches.row[dead.owners]
    timeline, entries = Timeline(find_sorted(variables, keys), rows), run.derived(launched_entries)
    for field in _VERBS:
        addresses = run.calls.at(field, history.param_row[entries])
        variable = find_sorted(variables, hash_rows(history.executable[entries], addresses))
        own, variable = entries[variable >= 0], variable[variable >= 0]
        lifetimes = variable, history.start[own], history.stop[own]
        first, counts = timeline.index_ranges(*lifetimes)
        hits = np.flatnonzero(counts)
        sites = call_site_keys(run, history.param_row[own[hits]])
        for group in group_by(rows[timeline.order[first[hits]]], sites):
            events = timeline.between(*(each[hits[group]] for each in lifetimes)).items
            yield _finding(run, distinct(rows[events]), int(own[hits[group[0]]]), field)
