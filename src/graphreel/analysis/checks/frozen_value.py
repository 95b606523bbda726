"""Scalars that changed with each eager launch, and that a graph then holds for good."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import cite_node, launched_text
from graphreel.analysis.faults.changing_scalars import ChangingScalar, changing_scalars
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.format.array_types import Array
from graphreel.format.records import Kernel
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    Timeline,
    differs_from_previous,
    distinct,
    find_sorted,
    group_by,
    hash_rows,
    indices_by_key,
)
from graphreel.model.kernels import argument_label, short_name
from graphreel.model.labels import node_label
from graphreel.model.pointers import find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec.fields import LAUNCH_SHAPE
from graphreel.text import counted

_FEWEST_LAUNCHES = 3
_HISTORY = 6
_MOST_EAGER = 4096
_MOST_NODES = 4096


def _buffers(run: Run, nodes: Array, eager: Array, words: Array) -> Array:
    """For each node, a mask of its words that point to memory which outlasts a step."""
    found = find_pointers(run, nodes)
    found = found[~run.derived(Allocations).is_captured[found.allocation]]
    found = found[~may_be_padding(run, found)]
    mask = np.zeros((len(nodes), words.shape[1]), bool)
    mask[found.call_index, found.arg_offset // 8] = True
    # A word that points somewhere only in the graph is a seed's address, or a leftover.
    return mask & words[: len(eager)].any(axis=0)


def _histories(run: Run, nodes: Array, eager: Array, size: int) -> Iterator[tuple[int, Array]]:
    """Each node's place, with the last eager launches before it that had its buffers and shape."""
    rows = np.append(eager, nodes)
    words = run.calls.padded_arguments(rows, size).view("<u8")
    shapes = hash_rows(*(run.calls.at(name, rows) for name in LAUNCH_SHAPE))
    masks = _buffers(run, nodes, eager, words)
    patterns, pattern_of = np.unique(np.packbits(masks, axis=1), axis=0, return_inverse=True)
    for pattern in range(min(len(patterns), 16)):
        members = np.flatnonzero(pattern_of.ravel() == pattern)
        if not (mask := masks[members[0]]).any():
            continue
        weights = hash_rows(np.flatnonzero(mask)) | np.uint64(1)
        keys = hash_rows(shapes, (words[:, mask] * weights).sum(axis=1))
        names = find_sorted(distinct(keys), keys)
        own, timeline = names[len(eager) + members], Timeline(names[: len(eager)], eager)
        first, counts = timeline.index_ranges(own, 0, nodes[members])
        for group in group_by(nodes[members], own) if np.any(counts > 1) else ():
            # Graphs that each hold another value have been made for that value.
            if (
                counts[group[0]] < 2
                or len(distinct(run.calls.at("graph", nodes[members[group]]))) > 1
            ):
                continue
            history = eager[timeline.order[first[group[0]] :][: counts[group[0]]]]
            # A step that launches the kernel several times is compared launch by launch.
            history = history[::-1][len(group) - 1 :: len(group)][:_HISTORY][::-1]
            # A loop's own launches say more than those that set the buffers up before it.
            in_loop = run.calls.at("stack", history) == run.calls.at("stack", history[-1:])
            history = history[in_loop] if in_loop.sum() > 1 else history
            if len(history) > 1:
                yield int(members[group[0]]), history


def _finding(run: Run, entry: int, history: Array, scalar: ChangingScalar) -> Finding:
    nodes, trace = run.exec_nodes, run.trace
    param_row, node, executable = (
        int(each[entry]) for each in (nodes.param_row, nodes.node, nodes.executable)
    )
    kernel = trace.definitions.kernels[run.calls.at("kernel", param_row)]
    *before, held = (f"{value:.7g}" for value in scalar.values.tolist())
    launch, count = map(
        int, run.launches.between(executable, nodes.start[entry], nodes.stop[entry])
    )
    argument, graph = (argument_label(kernel, scalar.offset), launched_text(run, launch))
    evidence = [
        cite_node(
            run, param_row, node, f"{node_label(run, node, param_row)}, {argument}, is {held}"
        ),
        cite(trace, "changing", history[-1], f"eager launches gave it {', '.join(before)}"),
        cite(trace, "launched", launch, f"{counted(count, 'time')}, always with {held}"),
    ]
    return finding(
        "frozen-value",
        f"{graph} froze an argument of {short_name(kernel)} that changed with each eager launch",
        evidence,
        "if it should go on changing, keep it in device memory, or update the node each time",
        "warning",
    )


def _constant_entries(run: Run) -> Array:
    """The kernel nodes that were launched many times and never changed, in their calls' order."""
    history = run.exec_nodes
    never_changed = history.is_first & np.append(history.is_first[1:], True) & history.enabled
    entries = np.flatnonzero(never_changed)
    entries = entries[run.calls.at("kernel", history.param_row[entries]) != 0]
    stretches = history.executable[entries], history.start[entries], history.stop[entries]
    entries = entries[run.launches.between(*stretches)[1] >= _FEWEST_LAUNCHES]
    entries = entries[np.argsort(history.param_row[entries], kind="stable")]
    return np.compress(differs_from_previous(history.param_row[entries]), entries)


def _of_one_kernel(run: Run, kernel: Kernel, entries: Array, eager: Array) -> Iterator[Finding]:
    nodes = run.exec_nodes.param_row[entries]
    sizes = run.calls.lengths_at("arguments", nodes)
    size, alike = int(sizes[0]), sizes == sizes[0]
    entries, nodes = entries[alike], nodes[alike].astype(np.int64)
    eager = eager[eager < nodes[-1]][-_MOST_EAGER:]
    eager = eager[run.calls.lengths_at("arguments", eager) == size]
    if not size or len(eager) < 2:
        return
    for place, history in _histories(run, nodes, eager, size):
        content = run.calls.padded_arguments(np.append(history, nodes[place]), size)
        if scalar := next(changing_scalars(kernel, content), None):
            yield _finding(run, int(entries[place]), history, scalar)


@check("frozen-value")
def frozen_values(run: Run) -> Iterator[Finding]:
    if not len(entries := _constant_entries(run)):
        return
    calls, kernels = run.calls, run.trace.definitions.kernels
    nodes, eager = run.exec_nodes.param_row[entries], run.derived(eager_work)
    eager = eager[eager < nodes[-1]]
    eager = eager[calls.at("kernel", eager) != 0]
    nodes_of, eager_of = (
        indices_by_key(calls.at("kernel", rows), len(kernels)) for rows in (nodes, eager)
    )
    for name in np.flatnonzero((nodes_of.lengths > 0) & (eager_of.lengths > 1)).tolist():
        own = entries[nodes_of[name]][:_MOST_NODES]
        yield from _of_one_kernel(run, kernels[name], own, eager[eager_of[name]])
