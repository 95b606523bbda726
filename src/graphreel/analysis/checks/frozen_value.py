"""Scalars and grids that changed with each eager launch, and that a graph then holds for good."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import argument_text, call_site_keys, cite_node, launched_text
from graphreel.analysis.faults.changing_scalars import changing_scalars, is_progression
from graphreel.analysis.faults.eager_history import EagerHistories, eager_histories, job_keys
from graphreel.analysis.findings import Finding, Severity, cite, finding
from graphreel.format.array_types import CallRows, Indices
from graphreel.format.records import Kernel
from graphreel.model.arrays import differs_from_previous, group_by, hash_rows, indices_by_key
from graphreel.model.facts import Facts
from graphreel.model.guesses import is_random_kernel, look_like_addresses
from graphreel.model.kernels import short_name
from graphreel.model.labels import node_label
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec.fields import LAUNCH_SHAPE
from graphreel.text import counted

_FEWEST_LAUNCHES = 3
_GRID = "grid_x", "grid_y", "grid_z"


class _Frozen(NamedTuple):
    node_index: int
    last_eager: int
    what: str
    """`argument 2`, or the grid's axis."""
    values: list[float]
    """As eager launches gave it, then as the node has it."""
    severity: Severity = "warning"
    is_grid: bool = False


def _scalars(
    run: Run, kernel: Kernel, nodes: CallRows, found: EagerHistories, size: int, has_buffers: bool
) -> Iterator[_Frozen]:
    before, last = (
        run.calls.padded_arguments(found.rows[:, step], size).view("<u8") for step in (-2, -1)
    )
    for index in np.flatnonzero(((before != last) & ~look_like_addresses(last)).any(axis=1)):
        history, node_index = found.rows[index], int(found.node_index[index])
        rows = np.append(history[history >= 0], nodes[node_index])
        for offset, values in changing_scalars(kernel, run.calls.padded_arguments(rows, size)):
            # A line alone also stands for the calls of a helper, which pass any values.
            if not has_buffers and not is_progression(values):
                continue
            row = int(rows[-1])
            may_be_offset = values.dtype.kind == "i" and is_random_kernel(kernel)
            may_be_offset &= "seed" not in run.derived(Facts).argument_name(row, offset).split("_")
            what = argument_text(run, row, offset)
            severity: Severity = "note" if may_be_offset else "warning"
            yield _Frozen(node_index, int(history[-1]), what, values.tolist(), severity)
            break


def _grids(run: Run, nodes: CallRows, found: EagerHistories) -> Iterator[_Frozen]:
    """Grids that grew by equal steps in the last three launches, and once more in the capture."""
    rows = np.column_stack([found.rows[:, -3:], nodes[found.node_index]])
    for axis in _GRID:
        sizes = run.calls.at(axis, rows).astype(np.int64)
        steps = np.diff(sizes, axis=1)
        grows = (rows[:, 0] >= 0) & (steps[:, 0] > 0) & (steps == steps[:, :1]).all(axis=1)
        for index in np.flatnonzero(grows).tolist():
            what = f"the grid's size in {axis[-1]}"
            node_index, values = found.node_index[index], sizes[index].tolist()
            yield _Frozen(node_index, rows[index, -2], what, values, is_grid=True)


def _of_one_kernel(
    run: Run, kernel: Kernel, nodes: CallRows, eager: CallRows, size: int
) -> Iterator[_Frozen]:
    for own, keys, has_buffers in job_keys(run, nodes, eager, size):
        rows = np.append(eager, nodes[own])
        shapes = hash_rows(*(run.calls.at(name, rows) for name in LAUNCH_SHAPE))
        alike = eager_histories(run, nodes[own], eager, hash_rows(keys, shapes))
        found = list(_scalars(run, kernel, nodes[own], alike, size, has_buffers))
        if np.any(shapes != shapes[0]):
            found += _grids(run, nodes[own], eager_histories(run, nodes[own], eager, keys))
        yield from (each._replace(node_index=own[each.node_index]) for each in found)


def _finding(run: Run, entry: int, frozen: _Frozen) -> Finding:
    nodes, trace = run.exec_nodes, run.trace
    param_row, node = int(nodes.param_row[entry]), int(nodes.node[entry])
    kernel = trace.definitions.kernels[run.calls.at("kernel", param_row)]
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
    graph, name = launched_text(run, launch), short_name(kernel)
    message = f"{graph} froze an argument of {name} that changed with each eager launch"
    advice = "if it should go on changing, keep it in device memory, or update the node each time"
    if frozen.is_grid:
        message = f"{graph} froze the grid of {name}, which grew with each eager launch"
        advice = "capture the largest size and mask the rest, or keep a graph for each size"
    return finding("frozen-value", message, evidence, advice, frozen.severity)


def _constant_entries(run: Run) -> Indices:
    """The kernel nodes that were launched many times and never changed, in their calls' order."""
    history = run.exec_nodes
    never_changed = history.is_first & np.append(history.is_first[1:], True) & history.enabled
    entries = np.flatnonzero(never_changed)
    entries = entries[run.calls.at("kernel", history.param_row[entries]) != 0]
    lifetimes = history.executable[entries], history.start[entries], history.stop[entries]
    entries = entries[run.launches.between(*lifetimes)[1] >= _FEWEST_LAUNCHES]
    entries = entries[np.argsort(history.param_row[entries], kind="stable")]
    return np.compress(differs_from_previous(history.param_row[entries]), entries)


def _frozen_entries(run: Run, entries: Indices) -> Iterator[tuple[int, _Frozen]]:
    calls, kernels = run.calls, run.trace.definitions.kernels
    nodes, eager = run.exec_nodes.param_row[entries].astype(np.int64), run.derived(eager_work)
    eager = eager[eager < nodes[-1]]
    nodes_of, eager_of = (
        indices_by_key(calls.at("kernel", rows), len(kernels)) for rows in (nodes, eager)
    )
    for kernel_id in np.flatnonzero((nodes_of.lengths > 0) & (eager_of.lengths > 1)).tolist():
        own, launches = nodes_of[kernel_id], eager[eager_of[kernel_id]]
        sizes, eager_sizes = (
            calls.lengths_at("arguments", each) for each in (nodes[own], launches)
        )
        for group in group_by(own, sizes):
            size, some = int(sizes[group[0]]), own[group]
            earlier = launches[(eager_sizes == size) & (launches < nodes[some[-1]])]
            if size and len(earlier) > 1:
                for frozen in _of_one_kernel(run, kernels[kernel_id], nodes[some], earlier, size):
                    yield int(entries[some[frozen.node_index]]), frozen


@check("frozen-value")
def frozen_values(run: Run) -> Iterator[Finding]:
    eager = run.derived(eager_work)
    if not run.calls.at("kernel", eager).any() or not len(entries := _constant_entries(run)):
        return
    if not (found := list(_frozen_entries(run, entries))):
        return
    rows = run.exec_nodes.param_row[[entry for entry, _ in found]]
    is_note = np.array([frozen.severity == "note" for _, frozen in found])
    for group in group_by(rows, call_site_keys(run, rows), is_note):
        yield replace(_finding(run, *found[group[0]]), count=len(group))
