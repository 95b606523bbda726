"""What changed with each eager launch of a kernel or copy, up to the one that was captured."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from graphreel.analysis.evidence_text import (
    argument_text,
    pointer_text,
)
from graphreel.analysis.faults.changing_scalars import (
    changing_scalars,
    is_progression,
    may_be_addresses,
)
from graphreel.analysis.faults.eager_history import (
    EagerHistories,
    eager_histories,
    job_keys,
    line_keys,
)
from graphreel.analysis.findings import Severity
from graphreel.format.array_types import CallRows
from graphreel.format.records import Kernel
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import factorize, group_by, hash_rows, indices_by_key
from graphreel.model.facts import Facts
from graphreel.model.guesses import is_random_kernel, look_like_philox_offsets
from graphreel.model.pointers import find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.spec.fields import LAUNCH_SHAPE

_GRID = "grid_x", "grid_y", "grid_z"


class Frozen(NamedTuple):
    node_index: int
    last_eager: int
    what: str
    """`argument 2`, or the grid's axis."""
    values: list[float]
    """As eager launches gave it, then as the node has it."""
    severity: Severity = "warning"
    kind: Literal["scalar", "grid", "pointer"] = "scalar"


def _scalars(
    run: Run, kernel: Kernel, nodes: CallRows, found: EagerHistories, size: int, has_buffers: bool
) -> Iterator[Frozen]:
    before, last = (
        run.calls.padded_arguments(found.rows[:, step], size).view("<u8") for step in (-2, -1)
    )
    for index in np.flatnonzero(((before != last) & ~may_be_addresses(kernel, last)).any(axis=1)):
        history, node_index = found.rows[index], int(found.node_index[index])
        rows = np.append(history[history >= 0], nodes[node_index])
        for offset, values in changing_scalars(kernel, run.calls.padded_arguments(rows, size)):
            # A line alone also stands for the calls of a helper, which pass any values.
            if not has_buffers and not is_progression(values):
                continue
            row = int(rows[-1])
            may_be_offset = values.dtype.kind == "i" and is_random_kernel(kernel)
            may_be_offset &= "seed" not in run.derived(Facts).argument_name(row, offset).split("_")
            if may_be_offset and look_like_philox_offsets(values):
                continue
            what = argument_text(run, row, offset)
            severity: Severity = "note" if may_be_offset else "warning"
            yield Frozen(node_index, int(history[-1]), what, values.tolist(), severity)
            break


def _grids(run: Run, nodes: CallRows, found: EagerHistories) -> Iterator[Frozen]:
    """Grids that grew by equal steps in the last three launches, and once more in the capture."""
    rows = np.column_stack([found.rows[:, -3:], nodes[found.node_index]])
    for axis in _GRID:
        sizes = run.calls.at(axis, rows).astype(np.int64)
        steps = np.diff(sizes, axis=1)
        grows = (rows[:, 0] >= 0) & (steps[:, 0] > 0) & (steps == steps[:, :1]).all(axis=1)
        for index in np.flatnonzero(grows).tolist():
            what = f"the grid's size in {axis[-1]}"
            node_index, values = found.node_index[index], sizes[index].tolist()
            yield Frozen(node_index, rows[index, -2], what, values, kind="grid")


def _of_one_kernel(
    run: Run, kernel: Kernel, nodes: CallRows, eager: CallRows, size: int
) -> Iterator[Frozen]:
    for own, keys, has_buffers in job_keys(run, nodes, eager, size):
        rows = np.append(eager, nodes[own])
        shapes = hash_rows(*(run.calls.at(name, rows) for name in LAUNCH_SHAPE))
        alike = eager_histories(run, nodes[own], eager, hash_rows(keys, shapes))
        found = list(_scalars(run, kernel, nodes[own], alike, size, has_buffers))
        if np.any(shapes != shapes[0]):
            found += _grids(run, nodes[own], eager_histories(run, nodes[own], eager, keys))
        yield from (each._replace(node_index=own[each.node_index]) for each in found)


def frozen_arguments(run: Run, nodes: CallRows, eager: CallRows) -> Iterator[Frozen]:
    """The scalars and grids of kernels. `nodes` and `eager` are in call order."""
    calls, kernels = run.calls, run.trace.definitions.kernels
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
                    yield frozen._replace(node_index=some[frozen.node_index])


def frozen_pointers(run: Run, nodes: CallRows, eager: CallRows) -> Iterator[Frozen]:
    """Pointers that one line moved through one buffer by equal steps, as in `cache[position]`."""
    rows = np.append(eager, nodes)
    work = (run.calls.at(name, rows) for name in ("kernel", "operation"))
    history = eager_histories(run, nodes, eager, hash_rows(line_keys(run, rows), *work))
    is_long = history.rows[:, -3] >= 0
    node_index = history.node_index[is_long]
    rows = np.column_stack([history.rows[is_long, -3:], nodes[node_index]])
    found = find_pointers(run, rows.ravel())
    keys = hash_rows(found.call_index // 4, found.arg_offset, found.allocation)
    _, slot = factorize(keys)
    slots = indices_by_key(slot, 0)
    indices = slots.take(np.flatnonzero(slots.lengths == 4)).items.reshape(-1, 4)
    steps = np.diff(found.address[indices], axis=1)
    indices = indices[(steps[:, 0] != 0) & (steps == steps[:, :1]).all(axis=1)]
    for own in indices[~may_be_padding(run, found[indices[:, -1]])]:
        last, start = own[-1], run.derived(Allocations).address[found.allocation[own[0]]]
        yield Frozen(
            node_index[found.call_index[last] // 4],
            found.row[own[-2]],
            f"the offset of {pointer_text(run, found, last)} in its buffer",
            (found.address[own] - start).tolist(),
            kind="pointer",
        )
