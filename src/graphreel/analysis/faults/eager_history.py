"""For kernel nodes, the eager launches that did the same job in the steps before the capture."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import CallRows, Hashes, Indices, Mask
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    NONE,
    Timeline,
    batches_by_size,
    distinct,
    factorize,
    find_sorted,
    hash_rows,
    index_within,
    indices_by_key,
    take_or,
)
from graphreel.model.pointers import find_pointers, may_be_padding
from graphreel.model.run import Run

_STEPS = 6


class EagerHistories(NamedTuple):
    node_index: Indices
    """Into the nodes that were asked about."""
    rows: CallRows
    """For each of those the last launches, oldest first, and NONE where there are fewer."""


def buffer_masks(run: Run, nodes: CallRows, size: int) -> Mask:
    """For each node, which words of its arguments point to memory that outlasts a step."""
    found = find_pointers(run, nodes)
    found = found[~run.derived(Allocations).is_captured[found.allocation]]
    found = found[~may_be_padding(run, found)]
    masks = np.zeros((len(nodes), (size + 7) // 8), bool)
    masks[found.call_index, found.arg_offset // 8] = True
    return masks


def _word_batches(run: Run, rows: CallRows, size: int) -> Iterator[Hashes]:
    for batch in batches_by_size(np.full(len(rows), size // 8 + 1), scale=8):
        yield run.calls.padded_arguments(rows[batch], size).view("<u8")


def _buffer_keys(run: Run, rows: CallRows, size: int, mask: Mask) -> Hashes:
    weights = hash_rows(np.flatnonzero(mask)) | np.uint64(1)
    parts = [(words[:, mask] * weights).sum(axis=1) for words in _word_batches(run, rows, size)]
    return np.concatenate(parts)


def line_keys(run: Run, rows: CallRows) -> Hashes:
    """Equal for calls from the same line of the user's code, whoever called that."""
    stacks = run.calls.at("stack", rows)
    first, stack_index = factorize(stacks)
    frames = map(run.trace.source_of, stacks[first].tolist())
    lines: dict[object, int] = {}
    keys = [lines.setdefault(frame or object(), len(lines)) for frame in frames]
    return np.array(keys, np.uint64)[stack_index]


def job_keys(
    run: Run, nodes: CallRows, eager: CallRows, size: int
) -> Iterator[tuple[Indices, Hashes, bool]]:
    """Sets of nodes, each with keys for the eager launches and then for those nodes.

    Launches do the same job if they have the same buffers. Where all of a node's buffers are new
    in each step, they do if they come from the same line. The last value tells which it is.
    """
    # A word that points somewhere only in the graph is a seed's address, or a leftover.
    is_used = np.any([words.any(axis=0) for words in _word_batches(run, eager, size)], axis=0)
    masks = buffer_masks(run, nodes, size) & is_used
    weights = hash_rows(np.arange(masks.shape[1]))
    members = indices_by_key(factorize((masks * weights).sum(axis=1))[1], 0)
    for own in map(members.__getitem__, range(len(members))):
        rows, mask = np.append(eager, nodes[own]), masks[own[0]]
        keys = _buffer_keys(run, rows, size, mask) if mask.any() else line_keys(run, rows)
        yield own, keys, bool(mask.any())


def eager_histories(run: Run, nodes: CallRows, eager: CallRows, keys: Hashes) -> EagerHistories:
    """`keys` are those of the eager launches, then those of the nodes. Both are in call order."""
    jobs = find_sorted(distinct(keys), keys)
    own, timeline = jobs[len(eager) :], Timeline(jobs[: len(eager)], eager)
    first_node, job_index = factorize(own)
    # Graphs that each hold another value have been made for that value.
    graphs = run.calls.at("graph", nodes)
    is_shared = np.bincount(job_index, graphs != graphs[first_node][job_index]) > 0
    # A step that launches the kernel several times is compared launch by launch.
    members = indices_by_key(job_index, 0)
    position, per_step = np.empty(len(own), np.int64), members.lengths[job_index]
    position[members.items] = index_within(members.lengths)
    first, counts = timeline.index_ranges(own, 0, nodes[first_node][job_index])
    indices = (first + counts + position)[:, None] - per_step[:, None] * np.arange(_STEPS, 0, -1)
    indices = np.where(indices >= first[:, None], indices, NONE)
    kept = np.flatnonzero((indices[:, -2] >= 0) & ~is_shared[job_index])
    rows = take_or(eager[timeline.order], indices[kept])
    # A loop's own launches say more than those that set the buffers up before it.
    stacks = run.calls.at("stack", rows)
    in_loop = (stacks == stacks[:, -1:]) & (rows >= 0)
    is_loop = in_loop.sum(axis=1, keepdims=True) > 1
    return EagerHistories(kept, np.sort(np.where(in_loop | ~is_loop, rows, NONE), axis=1))
