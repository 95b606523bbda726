"""Finds the entry that a typed number, a time of day or a "next" key means."""

import re
from datetime import datetime, timedelta

import numpy as np

from graphreel.errors import GraphreelError
from graphreel.format.ragged import Array
from graphreel.format.trace import Trace

_TIME = re.compile(r"(?:(\d{4})-(\d\d)-(\d\d)[ Tt])?(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?")


def typed_number(text: str) -> int | None:
    """`4211`, `4,211`, `call 4,211` or `#17`."""
    match = re.fullmatch(r"(?:[a-z]+ ?|#)?([0-9][0-9,_]{0,17})", text.strip().lower())
    return int(re.sub("[,_]", "", match[1])) if match else None


def following(marked: Array, current: int, step: int) -> int | None:
    """The next or the previous of some sorted entries, round the ends."""
    if not len(marked):
        return None
    place = np.searchsorted(marked, current, "right" if step > 0 else "left") - (step < 0)
    return int(marked[place % len(marked)])


def _row_at_time(trace: Trace, match: re.Match[str]) -> int:
    started, starts = trace.header.started, trace.calls["start"]
    first, last = (
        datetime.fromtimestamp((started + int(each)) // 10**9)
        for each in (starts.min(), starts.max())
    )
    hour, minute, second = (int(each or 0) for each in match.group(4, 5, 6))
    moment = first.replace(hour=hour, minute=minute, second=second)
    if match[1]:
        moment = moment.replace(*(int(each) for each in match.group(1, 2, 3)))  # type: ignore[arg-type]
    length = timedelta(seconds=1 if match[6] else 60)
    if not match[1] and moment + length <= first:
        moment += timedelta(days=1)
    if moment + length <= first or moment > last:
        raise GraphreelError(f"the calls were made from {first} to {last}")
    wanted = int(moment.timestamp()) * 10**9 + int((match[7] or "").ljust(9, "0")) - started
    later = starts >= wanted
    return int(later.argmax()) if later.any() else len(starts) - 1


def typed_row(trace: Trace, text: str) -> int:
    """The first call from a number or a local time on."""
    if not len(numbers := trace.calls["number"]):
        raise GraphreelError("the trace has no calls")
    if (number := typed_number(text)) is not None:
        if number > numbers[-1]:
            raise GraphreelError(f"the last call is {numbers[-1]:,}")
        return int(np.searchsorted(numbers, number))
    if match := _TIME.fullmatch(text.strip()):
        try:
            return _row_at_time(trace, match)
        except (ValueError, OverflowError) as error:
            raise GraphreelError(f"'{text}' is no time of day: {error}") from error
    raise GraphreelError(f"'{text}' is neither a call number nor a time such as 14:03:22")
