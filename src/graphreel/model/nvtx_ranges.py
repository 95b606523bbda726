"""The ranges that a program marked with NVTX or ROCTX, or that a test runner marked for it."""

from functools import cached_property

import numpy as np

from graphreel.format.array_types import Array, CallRows, Indices, Mask
from graphreel.format.calls import Calls
from graphreel.model.arrays import (
    NEVER,
    NONE,
    Timeline,
    factorize,
    hash_rows,
    index_within,
    list_sums,
    pack_pair,
    take_or,
)
from graphreel.model.run import Run
from graphreel.spec.hooks import OWN_RANGES

_WHOLE_PROCESS = 0
"""The owner of started ranges. A pushed range's owner is its thread's index plus 1."""


def _pushed(calls: Calls) -> tuple[CallRows, CallRows]:
    """Each push and its pop. Every thread has a stack for each domain."""
    rows = calls.rows("push_range", "pop_range")
    if not len(rows):
        return rows, rows
    _, stacks = factorize(hash_rows(calls.at("thread", rows), calls.at("flags", rows)))
    order = np.argsort(stacks, kind="stable")
    rows, stacks = rows[order], stacks[order]
    pushes = calls.mask("push_range")[rows]
    # A pop closes the last push to its level. One too many finds none, and does no harm.
    levels = np.cumsum(np.where(pushes, 1, -1)) + ~pushes
    _, keys = factorize(pack_pair(stacks, levels + len(rows)))
    pops = Timeline(keys[~pushes], rows[~pushes]).next(keys[pushes], rows[pushes])
    return rows[pushes], take_or(rows[~pushes], pops, NEVER)


def _started(calls: Calls) -> tuple[CallRows, CallRows]:
    """Each start and the end that has its number."""
    rows = calls.rows("start_range", "end_range")
    if not len(rows):
        return rows, rows
    starts = calls.mask("start_range")[rows]
    _, keys = factorize(calls.at("value", rows))
    ends = Timeline(keys[~starts], rows[~starts]).next(keys[starts], rows[starts])
    return rows[starts], take_or(rows[~starts], ends, NEVER)


def _last_at_least(values: Array, indices: Indices, least: Array) -> Indices:
    """The last index, at or before each of `indices`, whose value is at least `least`, or NONE."""
    greatest = [values]
    while (width := 1 << len(greatest) - 1) < len(values):
        last = greatest[-1]
        greatest.append(np.append(last[:width], np.maximum(last[width:], last[:-width])))
    for level in reversed(range(len(greatest))):
        is_short = take_or(greatest[level], indices) < least
        indices = np.maximum(indices - is_short * (1 << level), NONE)
    return indices


class NvtxRanges:
    """In the order of their begins. A range holds the calls that begin and end it.

    A pushed range holds its own thread's calls, and a started one those of every thread.
    """

    def __init__(self, run: Run) -> None:
        self._calls = calls = run.calls
        self._symbols = run.trace.definitions.symbols
        pushed, started = _pushed(calls), _started(calls)
        begin, end = map(np.concatenate, zip(pushed, started, strict=True))
        order = np.argsort(begin)
        self.begin, self.end = begin[order], end[order]
        """Rows. One that was never closed ends at NEVER."""
        self.is_pushed = order < len(pushed[0])
        self.thread = calls.at("thread", self.begin)
        owners = np.where(self.is_pushed, self.thread + 1, _WHOLE_PROCESS)
        self._timeline = Timeline(owners, self.begin)
        self._ends = pack_pair(owners, self.end)[self._timeline.order]

    def __len__(self) -> int:
        return len(self.begin)

    @cached_property
    def _named(self) -> tuple[list[str], Indices]:
        if not len(self):
            return [], np.zeros(0, np.int64)
        texts = self._calls.lists_at("text", self.begin)
        first, which = factorize(
            list_sums(hash_rows(index_within(texts.lengths), texts.items), texts.offsets)
        )
        return [texts[each].tobytes().decode(errors="replace") for each in first.tolist()], which

    @property
    def names(self) -> list[str]:
        return self._named[0]

    @property
    def name_index(self) -> Indices:
        """An index into `names`."""
        return self._named[1]

    @cached_property
    def is_test(self) -> Mask:
        """Whether the pytest plugin made it, and not the program."""
        is_plugin = np.array([name == OWN_RANGES["start_range"] for name in self._symbols], bool)
        mask: Mask = is_plugin[self._calls.at("symbol", self.begin)]
        return mask

    def _open(self, owners: Indices, begun: CallRows, rows: CallRows) -> Indices:
        """Each owner's last range that began by `begun` and lasts to `rows`."""
        found = self._timeline.latest(owners, begun)
        closed = np.flatnonzero(take_or(self.end, found, NEVER) < rows)
        order = self._timeline.order
        indices, least = np.argsort(order)[found[closed]], pack_pair(owners[closed], rows[closed])
        # The rows between two marks have one answer.
        first, alike = factorize(pack_pair(indices, np.searchsorted(np.sort(self._ends), least)))
        found[closed] = take_or(order, _last_at_least(self._ends, indices[first], least[first]))[
            alike
        ]
        return found

    def _innermost(self, begun: CallRows, rows: CallRows) -> Indices:
        found = np.full(len(rows), NONE)
        if self.is_pushed.any():
            found = self._open(self._calls.at("thread", rows) + 1, begun, rows)
        if not self.is_pushed.all():
            found = np.maximum(found, self._open(np.full(len(rows), _WHOLE_PROCESS), begun, rows))
        return found

    def at(self, rows: CallRows) -> Indices:
        """Of the ranges that hold each call, the one that began last, or NONE."""
        return self._innermost(rows, rows)

    @cached_property
    def parent(self) -> Indices:
        """The range in which each one began, or NONE."""
        return self._innermost(self.begin - 1, self.begin)

    def rows(self, index: int) -> CallRows:
        """All the calls that a range holds."""
        rows = np.arange(self.begin[index], min(self.end[index] + 1, len(self._calls)))
        if self.is_pushed[index]:
            return np.compress(self._calls.at("thread", rows) == self.thread[index], rows)
        return rows
