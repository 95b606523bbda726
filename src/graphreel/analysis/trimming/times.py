"""Spans of time as users write them."""

import re
from datetime import datetime, timedelta

from graphreel.errors import GraphreelError
from graphreel.format.trace import Trace
from graphreel.text import duration_text

_SECOND = 10**9
_UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": _SECOND}
_UNITS |= {"m": 60 * _SECOND, "min": 60 * _SECOND, "h": 3600 * _SECOND}
_OFFSET = re.compile(r"(-?)(\d{1,12}(?:\.\d+)?) ?(ns|us|µs|ms|s|min|m|h)?")
_CLOCK = re.compile(r"(?:(\d{4}-\d\d-\d\d)[t ])?(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?")
_FORMS = "Write 14:03:10..14:03:12, or 1.5s..2s from the start, or -10s.. for the last ten seconds."
_LAST_SECOND = 253_370_000_000


def _end(trace: Trace) -> int:
    return int((trace.calls["start"] + trace.calls["duration"]).max(initial=0))


def _local(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(min(nanoseconds // _SECOND, _LAST_SECOND))


def _on_the_clock(trace: Trace, match: re.Match[str]) -> tuple[int, int]:
    """A time without a date is the one that lies nearest to the middle of the run."""
    date, hour, minute, second, fraction = match.groups("")
    middle = _local(trace.header.started + _end(trace) // 2)
    day = datetime.fromisoformat(date) if date else middle
    when = day.replace(hour=int(hour), minute=int(minute), second=int(second or 0))
    if not date:
        when += timedelta(days=round((middle - when) / timedelta(days=1)))
    first = int(when.timestamp()) * _SECOND + int(fraction.ljust(9, "0")) - trace.header.started
    return first, first + (10 ** (9 - len(fraction)) if second else 60 * _SECOND) - 1


def moment(trace: Trace, text: str) -> tuple[int, int]:
    """Its first and last nanosecond: 14:03 lasts a minute."""
    if match := _CLOCK.fullmatch(text):
        return _on_the_clock(trace, match)
    if not (match := _OFFSET.fullmatch(text)):
        raise ValueError(text)
    offset = round(float(match[2]) * _UNITS[match[3] or "s"])
    return (_end(trace) - offset,) * 2 if match[1] else (offset, offset)


def time_span(trace: Trace, text: str) -> tuple[int, int]:
    """The first and last nanosecond, counted like a call's `start`. Either end can be left open."""
    words = text.strip().lower()
    dashed = ".." not in words and words.count("-") == 1 and words[0] != "-"
    ends = [end.strip() for end in words.split("-" if dashed else "..")]
    try:
        if len(ends) > 2 or not any(ends):
            raise ValueError(text)
        first = moment(trace, ends[0])[0] if ends[0] else 0
        is_open = not ends[-1] or (len(ends) == 1 and words[0] == "-")
        last = max(first, _end(trace)) if is_open else moment(trace, ends[-1])[1]
    except (ValueError, OverflowError) as error:
        raise GraphreelError(f"'{text}' is not a span of time", _FORMS) from error
    if first > last:
        raise GraphreelError(f"'{text}' ends before it begins", _FORMS)
    return max(first, 0), min(last, _end(trace))


def _extent(trace: Trace) -> tuple[int, int]:
    return int(trace.calls["start"].min(initial=_end(trace))), _end(trace)


def clock_extent(trace: Trace) -> str:
    first, last = (_local(trace.header.started + each) for each in _extent(trace))
    return f"from {first} to {last}"


def extent_text(trace: Trace) -> str:
    since = " to ".join(map(duration_text, _extent(trace)))
    return f"Its calls run {clock_extent(trace)} on this machine's clock, {since} after the start."
