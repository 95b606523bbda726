"""NumPy helpers for the tables of the model: look-ups, grouping, hashing and timelines."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from graphreel.errors import TraceError
from graphreel.format.array_types import Array, CallRows, Counts, Hashes, Indices, Mask
from graphreel.format.ragged import Ragged, offsets_of, spans

NONE = -1
"""No row, or no entry of a table."""
NEVER = (1 << 31) - 1
"""The row of what did not happen before the trace ended."""
MAX_EXPANSION = 150_000_000
BATCH = 1 << 17
"""Work on a whole trace goes in pieces of about this size, which keeps its scratch arrays small."""
_CACHED = 1 << 15
"""This many words stay in the processor's cache from one pass to the next."""


def batches_by_size(sizes: Counts, scale: int = 1) -> list[slice]:
    """Slices whose sizes each add up to about `scale` batches. There is at least one."""
    totals, step = np.cumsum(sizes, dtype=np.int64), BATCH * scale
    if not len(totals) or totals[-1] <= step:
        return [slice(0, len(sizes))]
    cuts = np.searchsorted(totals, np.arange(step, totals[-1], step), "right")
    return [slice(*ends) for ends in pairwise(sorted({0, *cuts.tolist(), len(sizes)}))]


def batch_slices(count: int) -> list[slice]:
    """`range(count)` in batches. There is at least one."""
    return [slice(start, min(start + BATCH, count)) for start in range(0, count or 1, BATCH)]


def batches_by_row(rows: CallRows) -> Iterator[Indices]:
    """The indices of the rows, in batches that each lie in few of a file's chunks."""
    if len(rows) <= BATCH:
        yield np.arange(len(rows))
        return
    # NumPy sorts numbers of up to 16 bits in linear time.
    order = np.argsort((rows >> 16).astype(np.int16), kind="stable")
    yield from (order[batch] for batch in batch_slices(len(rows)))


def constant_column(value: int, count: int) -> Array:
    """A column of one value, which takes no memory and cannot be written to."""
    return np.broadcast_to(np.int32(value), count)


def pack_pair(high: ArrayLike, low: ArrayLike) -> Array:
    """One number that sorts as the pair does. Both parts fit in 32 bits."""
    keys: Array = (np.asarray(high, np.int64) << 32) + np.asarray(low, np.int64)
    return keys


def take_or(values: Array, entries: Indices, missing: int = NONE) -> Array:
    """`values[entries]`, with `missing` where an entry is NONE."""
    if not len(values):
        return np.full(np.shape(entries), missing, values.dtype)
    return np.where(entries >= 0, values[entries], missing)


def find_sorted(ordered: Array, wanted: Array) -> Indices:
    """Where each wanted value is in a sorted array, or NONE."""
    if not len(ordered):
        return np.full(np.shape(wanted), NONE)
    indices = np.minimum(np.searchsorted(ordered, wanted), len(ordered) - 1)
    return np.where(ordered[indices] == wanted, indices, NONE)


def differs_from_previous(ordered: Array) -> Mask:
    """A mask of the values that differ from the one before."""
    starts = np.ones(len(ordered), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts


def distinct(values: Array) -> Array:
    """The values, sorted, each once. NumPy's own hashes them, which is many times slower."""
    ordered = np.sort(values)
    return ordered[differs_from_previous(ordered)]


def keys_seen_once(keys: Array, items: Array) -> tuple[Array, Array]:
    """The keys that stand only once, sorted, and their items."""
    order = np.argsort(keys)
    keys = keys[order]
    is_first = differs_from_previous(keys)
    is_alone = is_first & np.append(is_first[1:], True)[: len(keys)]
    return keys[is_alone], items[order[is_alone]]


def factorize(values: Array) -> tuple[Indices, Indices]:
    """The first index of each distinct value, in order, and for each value which one it is."""
    known = distinct(values)
    if 4 * len(known) > len(values):
        classes = np.empty(len(values), np.int64)
        order = np.argsort(values)
        classes[order] = np.cumsum(differs_from_previous(values[order])) - 1
    else:
        classes = np.searchsorted(known, values)
    first = np.empty(len(known), np.int64)
    first[classes[::-1]] = np.arange(len(values) - 1, -1, -1)
    order = np.argsort(first)
    renamed = np.empty_like(order)
    renamed[order] = np.arange(len(order))
    return first[order], renamed[classes]


def group_by(order_by: Array, *keys: Array) -> Iterator[Indices]:
    """The indices that have equal keys, a group at a time. Both follow `order_by`."""
    hashes = hash_rows(*keys)
    order = np.lexsort((order_by, hashes))
    starts = np.flatnonzero(differs_from_previous(hashes[order]))
    stops = np.append(starts[1:], len(order))
    for group in np.argsort(order_by[order[starts]], kind="stable"):
        yield order[starts[group] : stops[group]]


def indices_by_key(keys: Array, count: int) -> Ragged:
    """For each key below `count`, the indices that hold it, in order."""
    lengths = np.bincount(keys, minlength=count)
    # NumPy sorts numbers of up to 16 bits in linear time.
    narrow = keys.astype(np.uint16) if len(lengths) <= 1 << 16 else keys
    return Ragged.from_lengths(lengths, np.argsort(narrow, kind="stable"))


def index_within(lengths: Counts) -> Indices:
    """`range(length)` for each length, end to end."""
    return spans(np.zeros(len(lengths), np.int64), lengths)


def check_node_limit(lengths: Counts) -> None:
    """A small trace can instantiate a large graph very often. Refuses what memory cannot hold."""
    if lengths.sum(dtype=np.int64) > MAX_EXPANSION:
        raise TraceError(
            f"the trace's graphs and their copies are past the limit of {MAX_EXPANSION:,} nodes",
            "Record a shorter run.",
        )


def hash_rows(*columns: ArrayLike) -> Hashes:
    """A 64-bit hash of each row of the columns."""
    shape = np.broadcast(*columns).shape
    state = np.zeros(shape, np.uint64)
    if len(shape) != 1 or shape[0] <= _CACHED:
        return _mix(state, columns)
    whole = np.broadcast_arrays(*columns)
    for start in range(0, len(state), _CACHED):
        _mix(state[start : start + _CACHED], [each[start : start + _CACHED] for each in whole])
    return state


def _mix(state: Hashes, columns: Sequence[ArrayLike]) -> Hashes:
    for column in columns:
        state += np.asarray(column).astype(np.uint64, copy=False)
        state += np.uint64(0x9E3779B97F4A7C15)
        state *= np.uint64(0xBF58476D1CE4E5B9)
        state ^= state >> np.uint64(29)
    state *= np.uint64(0x94D049BB133111EB)
    state ^= state >> np.uint64(32)
    return state


def list_sums(values: Array, offsets: Indices) -> Array:
    """The sum of each list, modulo 2**64."""
    totals = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(values, out=totals[1:], dtype=np.uint64)
    return np.diff(totals[offsets])


def chain_ends(links: Indices) -> tuple[Indices, Counts]:
    """Where each chain of links ends, and after how many steps. An end links to itself."""
    ends = links.copy()
    steps = (links != np.arange(len(links))).astype(np.int64)
    moving = np.flatnonzero(steps)
    for _ in range(len(links).bit_length()):
        moving = moving[steps[ends[moving]] > 0]
        steps[moving] += steps[ends[moving]]
        ends[moving] = ends[ends[moving]]
    return ends, steps


class Timeline:
    """Events, each of one key at one row. Answers are indices into the arrays that it was given."""

    def __init__(self, keys: Array, rows: CallRows) -> None:
        packed = pack_pair(keys, rows)
        self.order = np.argsort(packed, kind="stable").astype(np.int32)
        """The events by key, then by row."""
        self._packed = packed[self.order]

    def _event(self, indices: Indices, keys: ArrayLike) -> Indices:
        if not len(self.order):
            return np.full(np.shape(indices), NONE)
        inside = np.clip(indices, 0, len(self.order) - 1)
        found = (inside == indices) & (self._packed[inside] >> 32 == keys)
        return np.where(found, self.order[inside], np.int64(NONE))

    def _position(self, keys: ArrayLike, rows: ArrayLike) -> Indices:
        return np.asarray(np.searchsorted(self._packed, pack_pair(keys, rows)))

    def latest(self, keys: ArrayLike, rows: ArrayLike) -> Indices:
        """Each key's last event at or before the row, or NONE."""
        return self._event(self._position(keys, np.asarray(rows, np.int64) + 1) - 1, keys)

    def next(self, keys: ArrayLike, rows: ArrayLike) -> Indices:
        """Each key's first event after the row, or NONE."""
        return self._event(self._position(keys, np.asarray(rows, np.int64) + 1), keys)

    def index_ranges(
        self, keys: ArrayLike, starts: ArrayLike, stops: ArrayLike
    ) -> tuple[Indices, Counts]:
        """Where in `order` each key's events from start up to stop begin, and their count."""
        first = self._position(keys, starts)
        return first, np.maximum(self._position(keys, stops) - first, 0)

    def between(self, keys: ArrayLike, starts: ArrayLike, stops: ArrayLike) -> Ragged:
        """Each key's events from start up to stop."""
        first, counts = self.index_ranges(keys, starts, stops)
        check_node_limit(counts)
        return Ragged.from_lengths(counts, self.order[spans(first, counts)])


def next_rows(keys: Array, rows: CallRows, wanted: Array, after: CallRows) -> CallRows:
    """The first of `rows` that has each wanted key and comes after each row, or NEVER."""
    return take_or(rows, Timeline(keys, rows).next(wanted, after), NEVER)


def next_in(ordered: CallRows, rows: CallRows) -> CallRows:
    """The first of some sorted rows that is at or after each row, or NEVER."""
    # With the same type on both sides, NumPy does not copy the long array.
    indices = np.searchsorted(ordered, np.minimum(rows, NEVER).astype(ordered.dtype))
    return take_or(ordered, np.where(indices < len(ordered), indices, NONE), NEVER).astype(np.int64)


def members_alive_at(
    members: Ragged, starts: CallRows, stops: CallRows, keys: Array, rows: CallRows
) -> Ragged:
    """For each key and row, the key's members that are alive at that row, in their order."""
    firsts = members.offsets[keys]
    sizes = members.offsets[keys + 1] - firsts
    if sizes.sum() <= 2 * len(members.items) + BATCH:
        counts, kept = [], []
        for batch in batches_by_size(sizes):
            items = members.items[spans(firsts[batch], sizes[batch])]
            when = np.repeat(rows[batch], sizes[batch])
            lives = (starts[items] <= when) & (when < stops[items])
            counts.append(np.diff(offsets_of(lives)[offsets_of(sizes[batch])]))
            kept.append(items[lives])
        return Ragged.from_lengths(np.concatenate(counts), np.concatenate(kept))
    # Keys are asked about many times, and most of their members may be dead each time.
    wanted = distinct(keys)
    candidates = members.take(wanted)
    items = candidates.items
    owners = np.repeat(wanted, candidates.lengths)
    asked = Timeline(keys, rows).between(owners, starts[items], stops[items])
    answers = indices_by_key(asked.items, len(keys))
    return Ragged(answers.offsets, np.repeat(items, asked.lengths)[answers.items])
