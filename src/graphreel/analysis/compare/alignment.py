"""Pairs each piece of work of one run with the work that it stands for in the other.

Names alone cannot do it: a warm-up runs the same kernels as a real step. So values come first.
Work that wrote the same rare value in both runs is an anchor, and names fill the gaps between.
"""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphreel.analysis.compare.parallel import map_in_threads
from graphreel.analysis.compare.work import DOWNLOAD, KERNEL, UPLOAD, WorkLog
from graphreel.analysis.diff.sequences import align
from graphreel.format.array_types import Hashes, Indices, Mask
from graphreel.format.ragged import spans
from graphreel.model.arrays import (
    NONE,
    find_sorted,
    group_by,
    hash_rows,
    keys_seen_once,
    take_or,
)

_Pairs = tuple[Indices, Indices]
_SMALLEST_ANCHOR = 16
"""In bytes. Smaller buffers hold counters and tokens, which are equal by chance."""
_ENOUGH_WITHOUT_WARM_UP = 0.9


@dataclass(frozen=True)
class WorkPairs:
    """`reference_works[i]` stands for `trace_works[i]`. Both rise."""

    reference: WorkLog
    trace: WorkLog
    reference_works: Indices
    trace_works: Indices

    def __len__(self) -> int:
        return len(self.trace_works)

    @cached_property
    def partner_in_trace(self) -> Indices:
        """For each work of the reference, or NONE."""
        partners = np.full(len(self.reference), NONE)
        partners[self.reference_works] = self.trace_works
        return partners

    @cached_property
    def partner_in_reference(self) -> Indices:
        partners = np.full(len(self.trace), NONE)
        partners[self.trace_works] = self.reference_works
        return partners


def _rare_values(log: WorkLog) -> tuple[Hashes, Indices]:
    """By the first bytes, which padding leaves as they are."""
    heads = np.ascontiguousarray(log.records["head"]).view("<u8")
    is_new = np.isin(log.kind, (KERNEL, UPLOAD))[log.work_of_record]
    counts = is_new & (log.sizes >= _SMALLEST_ANCHOR) & heads.any(axis=1)
    works = log.work_of_record[counts]
    return keys_seen_once(hash_rows(heads[counts, 0], heads[counts, 1], log.token[works]), works)


def _value_anchors(reference: WorkLog, trace: WorkLog) -> _Pairs:
    (keys, works), (other_keys, other_works) = map_in_threads(_rare_values, (reference, trace))
    found = find_sorted(other_keys, keys)
    partners = np.full(len(reference), NONE)
    partners[works[found != NONE]] = other_works[found[found != NONE]]
    left = np.flatnonzero(partners != NONE)
    return left, partners[left]


def _longest_rising(values: Indices) -> Indices:
    if (np.diff(values) > 0).all():
        return np.arange(len(values))
    tails: list[int] = []
    lengths = []
    for value in values.tolist():
        length = bisect_left(tails, value)
        tails[length : length + 1] = [value]
        lengths.append(length)
    chosen, wanted = [], len(tails) - 1
    for index in reversed(range(len(lengths))):
        if lengths[index] == wanted:
            chosen.append(index)
            wanted -= 1
    return np.array(chosen[::-1], np.int64)


def _by_source_lines(log: WorkLog, works: Indices, depth: int | None) -> dict[object, Indices]:
    """The works by the innermost of the user's lines that led to them."""
    rows, groups = log.param_row[works], defaultdict[object, list[Indices]](list)
    for group in group_by(works, log.run.calls.at("stack", rows)):
        stack = log.run.trace.stack(int(rows[group[0]]))
        groups[tuple([each.place for each in stack if each.is_own_line][:depth])].append(
            works[group]
        )
    return {lines: np.sort(np.concatenate(parts)) for lines, parts in groups.items() if lines}


def _download_anchors(reference: WorkLog, trace: WorkLog) -> _Pairs:
    """Results that both programs fetch equally often pair up one to one.

    Otherwise a graph that lags one step behind its input would look right, and merely shifted.
    """
    one, other = (np.flatnonzero(log.kind == DOWNLOAD) for log in (reference, trace))
    if len(one) == len(other):
        return one, other
    partners = np.full(len(reference), NONE)
    for depth in 1, None:
        own = _by_source_lines(trace, other, depth)
        for lines, works in _by_source_lines(reference, one, depth).items():
            if len(own.get(lines, ())) == len(works):
                partners[works] = own[lines]
    left = np.flatnonzero(partners != NONE)
    left = left[_longest_rising(partners[left])]
    return left, partners[left]


def _joined_anchors(values: _Pairs, downloads: _Pairs) -> _Pairs:
    agrees = np.searchsorted(downloads[0], values[0]) == np.searchsorted(downloads[1], values[1])
    left, right = (
        np.append(own[agrees], fixed) for own, fixed in zip(values, downloads, strict=True)
    )
    order = np.argsort(left, kind="stable")
    chain = order[_longest_rising(right[order])]
    return left[chain], right[chain]


def _by_tokens(pairs: tuple[WorkLog, WorkLog], left: Indices, right: Indices, step: int) -> _Pairs:
    tokens, other_tokens = pairs[0].token[left], pairs[1].token[right]
    # Fused kernels have no partner, and would hide the order of those that do.
    left, right = left[np.isin(tokens, other_tokens)], right[np.isin(other_tokens, tokens)]
    left, right = left[::step], right[::step]
    if not len(left):
        return left, right
    here, there = align(pairs[0].token[left], pairs[1].token[right])
    return left[here], right[there]


def _may_be_warm_up(log: WorkLog, works: Indices) -> Mask:
    """Eager kernels that the launches among these works run too."""
    is_eager = log.launch[works] == 0
    in_graphs = np.isin(log.token[works], log.token[works[~is_eager]])
    return np.asarray(is_eager & in_graphs & (log.kind[works] == KERNEL))


def _fill_gap(logs: tuple[WorkLog, WorkLog], left: Indices, right: Indices, step: int) -> _Pairs:
    """A warm-up comes before the real step, so a gap with an anchor at its end goes backwards."""
    found = _by_tokens(logs, left, right, step)
    is_warm_up = _may_be_warm_up(logs[1], right)
    if len(right) <= len(left) or not is_warm_up.any():
        return found
    without = _by_tokens(logs, left, right[~is_warm_up], step)
    in_launches = (np.count_nonzero(logs[1].launch[pairs[1]]) for pairs in (without, found))
    is_enough = len(without[0]) >= _ENOUGH_WITHOUT_WARM_UP * len(found[0])
    return without if is_enough and next(in_launches) > next(in_launches) else found


def _fill_gaps(reference: WorkLog, trace: WorkLog, left: Indices, right: Indices) -> WorkPairs:
    partners = np.full(len(reference), NONE)
    partners[left] = right
    starts, other_starts = np.append(0, left + 1), np.append(0, right + 1)
    lengths = np.append(left, len(reference)) - starts
    other_lengths = np.append(right, len(trace)) - other_starts

    # Most gaps hold the same work on both sides.
    even = np.flatnonzero(lengths == other_lengths)
    here, there = spans(starts[even], lengths[even]), spans(other_starts[even], lengths[even])
    gap_of_work = np.repeat(even, lengths[even])
    is_open = (lengths != other_lengths) & (lengths > 0) & (other_lengths > 0)
    is_open[gap_of_work[reference.token[here] != trace.token[there]]] = True
    partners[here[~is_open[gap_of_work]]] = there[~is_open[gap_of_work]]

    # A loop has the same gap in every step.
    known: dict[tuple[bytes, bytes, bytes, int], _Pairs] = {}
    for gap in np.flatnonzero(is_open).tolist():
        start, other_start, step = starts[gap], other_starts[gap], -1 if gap < len(left) else 1
        here, there = start + np.arange(lengths[gap]), other_start + np.arange(other_lengths[gap])
        tokens = reference.token[here].tobytes(), trace.token[there].tobytes()
        if (key := (*tokens, (trace.launch[there] > 0).tobytes(), step)) not in known:
            here, there = _fill_gap((reference, trace), here, there, step)
            known[key] = here - start, there - other_start
        partners[known[key][0] + start] = known[key][1] + other_start
    paired = np.flatnonzero(partners != NONE)
    return WorkPairs(reference, trace, paired, partners[paired])


def _nodes_left_out(pairs: WorkPairs) -> Indices:
    trace = pairs.trace
    return np.flatnonzero((trace.launch > 0) & (pairs.partner_in_reference == NONE))


def _hashes_of(log: WorkLog, downloads: Indices) -> Hashes:
    return take_or(log.records["hash"], log.record_offsets[downloads], 0)


def pair_work(reference: WorkLog, trace: WorkLog) -> WorkPairs:
    values, downloads = _value_anchors(reference, trace), _download_anchors(reference, trace)
    pairs = _fill_gaps(reference, trace, *_joined_anchors(values, downloads))
    # Wrong work can compute what the reference does in another step, as after a warm-up that moves
    # the state on. Values then pair it with that step, and leave nodes over before a wrong result.
    left_out = _nodes_left_out(pairs)
    differing = np.flatnonzero(
        _hashes_of(reference, downloads[0]) != _hashes_of(trace, downloads[1])
    )
    shifted = np.intersect1d(np.searchsorted(downloads[1], left_out), differing)
    if not len(shifted):
        return pairs
    is_kept = ~np.isin(np.searchsorted(downloads[1], values[1]), shifted)
    anchors = _joined_anchors((values[0][is_kept], values[1][is_kept]), downloads)
    by_names = _fill_gaps(reference, trace, *anchors)
    return by_names if len(_nodes_left_out(by_names)) < len(left_out) else pairs
