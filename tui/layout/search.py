"""Finds the entry that a typed number, a time of day or a "next" key means."""

import re

import numpy as np

from graphreel.analysis.trimming.times import clock_extent, moment
from graphreel.errors import GraphreelError
from graphreel.format.array_types import Indices
from graphreel.format.trace import Trace


def typed_number(text: str) -> int | None:
    """`4211`, `4,211`, `call 4,211` or `#17`."""
    match = re.fullmatch(r"(?:[a-z]+ ?|#)?([0-9][0-9,_]{0,17})", text.strip().lower())
    return int(re.sub("[,_]", "", match[1])) if match else None


def next_marked(marked: Indices, current: int, step: int) -> int | None:
    """The next or the previous of some sorted entries, round the ends."""
    if not len(marked):
        return None
    index = np.searchsorted(marked, current, "right" if step > 0 else "left") - (step < 0)
    return int(marked[index % len(marked)])


def typed_row(trace: Trace, text: str) -> int:
    """The first call from a number or a time on."""
    if not len(numbers := trace.calls["number"]):
        raise GraphreelError("the trace has no calls")
    if (number := typed_number(text)) is not None:
        if number > numbers[-1]:
            raise GraphreelError(f"the last call is {numbers[-1]:,}")
        return int(np.searchsorted(numbers, number))
    try:
        first, last = moment(trace, text.strip().lower())
    except (ValueError, OverflowError) as error:
        cause = f"'{text}' is neither a call number nor a time such as 14:03:22 or 1.5s"
        raise GraphreelError(cause) from error
    starts = trace.calls["start"]
    if last < 0 or first > starts.max():
        raise GraphreelError(f"the calls run {clock_extent(trace)}")
    return int((starts >= first).argmax())
