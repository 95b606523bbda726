"""Scalars, grids and pointers that changed with each eager launch, and that a graph holds fixed."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import call_site_keys, cite_node, launched_text
from graphreel.analysis.faults.changing_arguments import Frozen, frozen_arguments, frozen_pointers
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.format.array_types import Indices
from graphreel.model.arrays import (
    differs_from_previous,
    distinct,
    group_by,
)
from graphreel.model.labels import node_label, work_label
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.text import counted

_FEWEST_LAUNCHES = 3
_WORDING = {
    "scalar": (
        "an argument of {} that changed with each eager launch",
        "if it should go on changing, keep it in device memory, or update the node each time",
    ),
    "grid": (
        "the grid of {}, which grew with each eager launch",
        "capture the largest size and mask the rest, or keep a graph for each size",
    ),
    "pointer": (
        "a pointer of {} that moved on with each eager launch",
        "if it should go on moving, keep the index in device memory, or update the node each time",
    ),
}


def _finding(run: Run, entry: int, frozen: Frozen) -> Finding:
    nodes, trace = run.exec_nodes, run.trace
    param_row, node = int(nodes.param_row[entry]), int(nodes.node[entry])
    *before, held = (
        f"{value:.7g}" if type(value) is float else str(value) for value in frozen.values
    )
    lifetime = nodes.executable[entry], nodes.start[entry], nodes.stop[entry]
    launch, count = map(int, run.launches.between(*lifetime))
    detail = f"{node_label(run, node, param_row)}, {frozen.what}, is {held}"
    evidence = [
        cite_node(run, param_row, node, detail),
        cite(trace, "changing", frozen.last_eager, f"eager launches gave it {', '.join(before)}"),
        cite(trace, "launched", launch, f"{counted(count, 'time')}, always with {held}"),
    ]
    what, advice = _WORDING[frozen.kind]
    message = f"{launched_text(run, launch)} froze {what.format(work_label(trace, param_row))}"
    return finding("frozen-value", message, evidence, advice, frozen.severity)


def _constant_entries(run: Run) -> Indices:
    """The nodes that were launched many times and never changed, in their calls' order."""
    history = run.exec_nodes
    never_changed = history.is_first & np.append(history.is_first[1:], True) & history.enabled
    entries = np.flatnonzero(never_changed)
    lifetimes = history.executable[entries], history.start[entries], history.stop[entries]
    entries = entries[run.launches.between(*lifetimes)[1] >= _FEWEST_LAUNCHES]
    entries = entries[np.argsort(history.param_row[entries], kind="stable")]
    return np.compress(differs_from_previous(history.param_row[entries]), entries)


@check("frozen-value")
def frozen_values(run: Run) -> Iterator[Finding]:
    eager = run.derived(eager_work)
    eager = eager[run.calls.at("executable", eager) == 0]
    if not len(eager) or not len(entries := _constant_entries(run)):
        return
    nodes = run.exec_nodes.param_row[entries].astype(np.int64)
    if len(eager := eager[eager < nodes[-1]]) < 2:
        return
    found = [*frozen_arguments(run, nodes, eager), *frozen_pointers(run, nodes, eager)]
    indices = np.array([each.node_index for each in found], np.int64)
    is_note = np.array([each.severity == "note" for each in found], bool)
    for group in group_by(nodes[indices], call_site_keys(run, nodes[indices]), is_note):
        first = _finding(run, int(entries[indices[group[0]]]), found[group[0]])
        yield replace(first, count=len(distinct(indices[group])))
