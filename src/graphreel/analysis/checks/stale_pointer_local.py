"""Launches whose nodes point to a local variable of a function that has returned."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import call_site_keys, cite_node, later_text, launched_text
from graphreel.analysis.faults.run_failure import explained_calls
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.format.array_types import Array
from graphreel.model.arrays import distinct, factorize, find_sorted, group_by
from graphreel.model.labels import node_label
from graphreel.model.run import Run

_MOST_VARIABLES, _MOST_STATES = 256, 16
_VERBS = {"source": "reads", "destination": "writes", "user_data": "passes its host function"}


def _first_use(run: Run, launches: Array, address: int) -> tuple[int, int, str] | None:
    """A launch, and the entry and field with the address. The recorder does not know which nodes
    are disabled, or which one an update has replaced."""
    calls, history = run.calls, run.exec_nodes
    names = calls.at("executable", launches)
    examples, _ = factorize(run.executables.last_changes(names, launches))
    for row in launches[examples[:_MOST_STATES]].tolist():
        entries = history.at(int(names[0]), row)
        entries = entries[history.enabled[entries] & (history.param_row[entries] >= 0)]
        for field in _VERBS:
            if len(own := entries[calls.at(field, history.param_row[entries]) == address]):
                return row, int(own[0]), field
    return None


def _finding(run: Run, launches: Array, entry: int, field: str) -> Finding:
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
    if not run.calls.has("dead_locals"):
        return
    dead = run.calls.lists_at("dead_locals", run.launches.row)
    rows, names = run.launches.row[dead.owners], run.launches.executable[dead.owners]
    known = np.flatnonzero(run.executables.exist(names, rows))
    rows, names, addresses = rows[known], names[known], dead.items[known]
    places = find_sorted(distinct(addresses), addresses)
    by_site: dict[int, tuple[list[Array], int, str]] = {}
    for group in islice(group_by(rows, names, places), _MOST_VARIABLES):
        if use := _first_use(run, rows[group], int(addresses[group[0]])):
            first, entry, field = use
            site = int(call_site_keys(run, run.exec_nodes.param_row[[entry]])[0])
            by_site.setdefault(site, ([], entry, field))[0].append(
                rows[group][rows[group] >= first]
            )
    for launches, entry, field in by_site.values():
        yield _finding(run, distinct(np.concatenate(launches)), entry, field)
