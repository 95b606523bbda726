"""Scalars that changed with each eager launch, and that a graph then holds for good."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphreel.analysis import citing
from graphreel.analysis.checks.registry import check
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.format.ragged import Array
from graphreel.format.records import Kernel
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import Timeline, distinct, find, grouped, mixed, run_starts
from graphreel.model.kernels import argument_at, argument_label, parameter_types, short_name
from graphreel.model.labels import node_label
from graphreel.model.ordering import eager_work
from graphreel.model.pointers import LARGE_STRUCT, are_doubtful, pointers
from graphreel.model.run import Run
from graphreel.text import counted

_FEWEST_LAUNCHES = 3
_HISTORY = 6
_MOST_EAGER = 4096
_MOST_NODES = 4096
_WIDE = {"double", "long", "long long", "unsigned long", "unsigned long long"}
_SHAPE = ("grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z")
_RANDOM = re.compile("rand|philox|rng|dropout|distribution|bernoulli|threefry|noise|sampl", re.I)


class _Scalar(NamedTuple):
    offset: int
    values: Array
    """As eager launches gave it, then as the node has it."""


def _argument_bytes(run: Run, rows: Array, size: int) -> Array:
    column = run.calls.lists("arguments")
    content = np.zeros((len(rows), -(-size // 8) * 8), "u1")
    content[:, :size] = sliding_window_view(column.items, size)[column.offsets[rows]]
    return content


def _is_plausible(values: Array) -> bool:
    sizes = np.abs(values[values != 0].astype(float))
    if values.dtype.kind == "i":
        return bool(np.all(sizes < 1 << 28))
    return bool(np.all((sizes > 1e-15) & (sizes < 1e12)))


def _readings(kernel: Kernel, offset: int, total: int) -> tuple[list[str], int]:
    """The types that a scalar at the offset could have, and the size of the struct around it."""
    if kernel.parameters is None:
        return ["<i4", "<f4"], total
    if not (found := argument_at(kernel, offset)):
        return [], 0
    size, name = kernel.parameters[found[0] - 1][1], parameter_types(kernel)[found[0] - 1]
    if name.endswith("*") or size - found[1] < 4:
        return [], 0
    if name in _WIDE or size == 4:
        return ([] if found[1] else ["<i4", "<f4"] if size == 4 else ["<i8", "<f8"]), 0
    is_wide = offset % 8 == 0 and size - found[1] >= 8
    return ["<i8", "<i4", "<f4", "<f8"] if is_wide else ["<i4", "<f4"], size


def _changing_scalars(kernel: Kernel, content: Array) -> Iterator[_Scalar]:
    """`content` has the arguments of the eager launches, and last those of the node."""
    words = content.view("<u8")
    is_address = ((words >> 32 > 0x100) & (words >> 48 == 0)).any(axis=0)
    changes = (words[1:-1] != words[:-2]).all(axis=0)
    for word in np.flatnonzero(changes & ~is_address).tolist():
        for offset in (8 * word, 8 * word + 4):
            types, around = _readings(kernel, offset, content.shape[1])
            for dtype in map(np.dtype, types):
                values = content[:, offset : offset + dtype.itemsize].copy().view(dtype)[:, 0]
                if not _is_plausible(values):
                    continue
                if _keeps_changing(kernel, values) and _is_no_padding(values, around):
                    yield _Scalar(offset, values)
                if values.any():
                    break


def _keeps_changing(kernel: Kernel, values: Array) -> bool:
    """Whether no value came twice. Only a long run of them excuses a capture with the last one."""
    run = values[:-1] if len(values) > 3 and values[-1] == values[-2] else values
    if len(set(run.tolist())) < len(run):
        return False
    if values.dtype.kind != "i":
        return True
    # Philox advances by whole counters, which are four numbers each.
    steps = np.diff(values)
    is_offset = values.itemsize == 8 and np.all((steps >= 0) & (steps % 4 == 0))
    return not is_offset and not _RANDOM.search(kernel.demangled or kernel.name)


def _is_no_padding(values: Array, around: int) -> bool:
    """A struct's unused bytes change too, so the larger it is, the more regular a run must be."""
    steps = np.diff(values)
    if not around:
        return True
    if not np.all(steps >= 0) and not np.all(steps <= 0):
        return False
    # The heap of a program at a fixed address lies below 4 GiB, so its pointers pass for numbers.
    bits = values.view(f"<u{values.itemsize}")
    if not np.any(bits & 7) and np.any(bits & 0xFFFF) and bits.max() >> 22:
        return False
    if around <= LARGE_STRUCT:
        return True
    if values.dtype.kind == "i" or not np.all(values * values[0] > 0):
        return False
    # Old readings of a clock rise too, but never by exactly one step or one factor.
    growth = np.diff(np.log(np.abs(values.astype(float))))
    return any(
        each[0] and np.allclose(each, each[0], rtol=1e-4, atol=0) for each in (steps, growth)
    )


def _buffers(run: Run, nodes: Array, eager: Array, words: Array) -> Array:
    """For each node, a mask of its words that point to memory which outlasts a step."""
    found = pointers(run, nodes)
    found = found[~run.derived(Allocations).is_captured[found.allocation]]
    found = found[~are_doubtful(run, found)]
    mask = np.zeros((len(nodes), words.shape[1]), bool)
    mask[found.owner, found.place // 8] = True
    # A word that points somewhere only in the graph is a seed's address, or a leftover.
    return mask & words[: len(eager)].any(axis=0)


def _histories(run: Run, nodes: Array, eager: Array, size: int) -> Iterator[tuple[int, Array]]:
    """Each node's place, with the last eager launches before it that had its buffers and shape."""
    rows = np.append(eager, nodes)
    words = _argument_bytes(run, rows, size).view("<u8")
    shapes = mixed(*(run.calls[name][rows] for name in _SHAPE))
    masks = _buffers(run, nodes, eager, words)
    patterns, pattern_of = np.unique(np.packbits(masks, axis=1), axis=0, return_inverse=True)
    for pattern in range(min(len(patterns), 16)):
        members = np.flatnonzero(pattern_of.ravel() == pattern)
        if not (mask := masks[members[0]]).any():
            continue
        weights = mixed(np.flatnonzero(mask)) | np.uint64(1)
        keys = mixed(shapes, (words[:, mask] * weights).sum(axis=1))
        names = find(distinct(keys), keys)
        own, timeline = names[len(eager) + members], Timeline(names[: len(eager)], eager)
        first, counts = timeline.ranges(own, 0, nodes[members])
        for group in citing.repeats(nodes[members], own) if np.any(counts > 1) else ():
            # Graphs that each hold another value have been made for that value.
            if counts[group[0]] < 2 or len(distinct(run.calls["graph"][nodes[members[group]]])) > 1:
                continue
            history = eager[timeline.order[first[group[0]] :][: counts[group[0]]]]
            # A step that launches the kernel several times is compared launch by launch.
            history = history[::-1][len(group) - 1 :: len(group)][:_HISTORY][::-1]
            # A loop's own launches say more than those that set the buffers up before it.
            in_loop = run.calls["stack"][history] == run.calls["stack"][history[-1:]]
            history = history[in_loop] if in_loop.sum() > 1 else history
            if len(history) > 1:
                yield int(members[group[0]]), history


def _finding(run: Run, entry: int, history: Array, scalar: _Scalar) -> Finding:
    contents, trace = run.contents, run.trace
    holder, node, executable = (
        int(each[entry]) for each in (contents.holder, contents.node, contents.executable)
    )
    kernel = trace.definitions.kernels[run.calls["kernel"][holder]]
    *before, held = (f"{value:.7g}" for value in scalar.values.tolist())
    launch, count = map(
        int, run.launches.between(executable, contents.start[entry], contents.stop[entry])
    )
    argument, graph = argument_label(kernel, scalar.offset), citing.launched_text(run, launch)
    evidence = [
        citing.cite_node(
            run, holder, node, f"{node_label(run, node, holder)}, {argument}, is {held}"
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


@check("frozen-value")
def frozen_values(run: Run) -> Iterator[Finding]:
    calls, contents, kernels = run.calls, run.contents, run.trace.definitions.kernels
    eager = run.derived(eager_work)
    eager = eager[calls["kernel"][eager] != 0]
    never_changed = contents.is_first & np.append(contents.is_first[1:], True) & contents.enabled
    entries = np.flatnonzero(never_changed & (calls["kernel"][contents.holder] != 0))
    _, counts = run.launches.between(
        *(each[entries] for each in (contents.executable, contents.start, contents.stop))
    )
    entries = entries[counts >= _FEWEST_LAUNCHES]
    entries = entries[np.argsort(contents.holder[entries], kind="stable")]
    entries = entries[run_starts(contents.holder[entries])]
    if not len(entries):
        return
    eager = eager[eager < contents.holder[entries[-1]]]
    nodes_of = grouped(calls["kernel"][contents.holder[entries]], len(kernels))
    eager_of = grouped(calls["kernel"][eager], len(kernels))
    offsets = calls.lists("arguments").offsets
    for kernel in np.flatnonzero((nodes_of.lengths > 0) & (eager_of.lengths > 1)).tolist():
        own, rows = entries[nodes_of[kernel]][:_MOST_NODES], eager[eager_of[kernel]]
        nodes = contents.holder[own].astype(np.int64)
        size, rows = (
            int(offsets[nodes[0] + 1] - offsets[nodes[0]]),
            rows[rows < nodes[-1]][-_MOST_EAGER:],
        )
        own, rows = (
            own[offsets[nodes + 1] - offsets[nodes] == size],
            rows[offsets[rows + 1] - offsets[rows] == size],
        )
        nodes = contents.holder[own].astype(np.int64)
        for place, history in _histories(run, nodes, rows, size) if size and len(rows) > 1 else ():
            content = _argument_bytes(run, np.append(history, nodes[place]), size)
            if scalar := next(_changing_scalars(kernels[kernel], content), None):
                yield _finding(run, int(own[place]), history, scalar)
