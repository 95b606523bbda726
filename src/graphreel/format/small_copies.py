"""The bytes of small copies between host and device, which --keep with --memory records.

A call's `small_copies` are words. Each copy has four (address, size, whether it is a download,
age), then its bytes. A download's bytes can be read only when the program has waited for it, so
it may lie with a later call. Its age is the time between the entries of the two calls.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import Bytes
from graphreel.format.calls import Calls
from graphreel.format.ragged import Ragged

_HEAD = 4


@dataclass(frozen=True)
class SmallCopy:
    row: int
    """The copy, or the launch that has it as a node."""
    address: int
    """On the device. For a node, that of its pinned buffer."""
    content: Bytes
    is_download: bool


def _copier(calls: Calls, row: int, age: int) -> int | None:
    starts, threads = calls["start"], calls["thread"]
    if not 0 < age <= starts[row]:
        return None if age else row
    entered = int(starts[row]) - age
    alike = range(np.searchsorted(starts, entered), np.searchsorted(starts, entered, "right"))
    return next((each for each in alike if threads[each] == threads[row]), None)


def small_copies(calls: Calls) -> Iterator[SmallCopy]:
    if not isinstance(column := calls.peek("small_copies"), Ragged):
        return
    for row in np.flatnonzero(column.lengths).tolist():
        words = column[row]
        while len(words):
            address, size, is_download, age = [*words[:_HEAD].tolist(), 0, 0, 0][:_HEAD]
            content = words[_HEAD:].view("u1")[:size]
            if not size or len(content) < size:
                raise TraceError(f"a copy of call {calls['number'][row]:,} has the wrong length")
            if (copier := _copier(calls, row, age)) is not None:
                yield SmallCopy(copier, address, content, bool(is_download))
            words = words[_HEAD + -(-size // 8) :]
