"""Memory as a node sees it: from each of its pointers, whatever the address."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from graphreel.analysis.values.memory import Span
from graphreel.analysis.values.stepped import StepCursor, SteppedLaunch
from graphreel.format.values import Buffer, NodePointer

_LONGEST_WINDOW = 16 << 20


@dataclass(frozen=True, eq=False)
class BufferView:
    """The part of a buffer that is nearest to one pointer. Elements count from `origin`."""

    buffer: Buffer
    origin: int
    start: int
    stop: int
    role: str = ""
    """Empty for memory that no argument points into."""
    dtype: str = ""

    def absolute(self, window: Span) -> Span:
        return self.origin + window[0], self.origin + window[1]

    @property
    def extent(self) -> Span:
        """From the origin, as windows are."""
        return self.start - self.origin, self.stop - self.origin

    def text(self, stepped: SteppedLaunch) -> str:
        what = stepped.buffer_text(self.buffer)
        return f"{self.role} ({what})" if self.role else what


def views_of(buffers: Sequence[Buffer], pointers: Sequence[NodePointer]) -> list[BufferView]:
    """One for each pointer. What lies before a buffer's lowest pointer belongs to that one."""
    bounds: dict[int, Span] = {}
    ordered = sorted({each.address: each for each in pointers}.items())
    taken = 0
    for place, (address, pointer) in enumerate(ordered):
        buffer = buffers[pointer.buffer]
        stop = buffer.address + buffer.size
        if place + 1 < len(ordered):
            following = ordered[place + 1][1]
            start = buffers[following.buffer].address
            stop = min(stop, start if start > address else following.address)
        bounds[address] = min(address, max(taken, buffer.address)), max(stop, address)
        taken = stop
    return [
        BufferView(buffers[each.buffer], each.address, *bounds[each.address], each.role, each.dtype)
        for each in pointers
    ]


def outside(spans: Iterable[Span], taken: Iterable[Span]) -> Iterator[Span]:
    holes = sorted(taken)
    for start, stop in spans:
        for first, last in holes:
            if first < stop and start < last:
                if start < first:
                    yield start, first
                start = last
        if start < stop:
            yield start, stop


def indirect_views(cursor: StepCursor, known: Iterable[BufferView]) -> Iterator[BufferView]:
    """What else the step wrote: through a pointer in memory, to a global, or out of bounds."""
    for span in outside(cursor.spans, ((each.start, each.stop) for each in known)):
        taken: list[Span] = []
        for buffer in cursor.stepped.buffers_in(span) if cursor.written(span).any() else ():
            own = max(span[0], buffer.address), min(span[1], buffer.address + buffer.size)
            for part in outside([own], taken):
                if cursor.written(part).any():
                    yield BufferView(buffer, buffer.address, *part)
            taken.append(own)


def windows(extent: Span, spans: Iterable[Span]) -> Iterator[Span]:
    """The spans' parts within the extent, in whole words from the origin, and none too long."""
    low, high = -(-extent[0] // 8) * 8, extent[1]
    for start, stop in sorted(spans):
        start, stop = max(start // 8 * 8, low), min(-(-stop // 8) * 8, high)
        for at in range(start, stop, _LONGEST_WINDOW):
            yield at, min(at + _LONGEST_WINDOW, stop)
        low = max(low, stop)


def relative(spans: Iterable[Span], view: BufferView) -> list[Span]:
    own = ((start, stop) for start, stop in spans if start < view.stop and view.start < stop)
    return [(start - view.origin, stop - view.origin) for start, stop in own]


def distinct_pointers(pointers: Sequence[NodePointer]) -> list[NodePointer]:
    """One for each address, and a doubtful one only where no other leads to its buffer."""
    kept: dict[int, NodePointer] = {}
    reached: set[int] = set()
    for each in sorted(pointers, key=lambda each: (not each.is_sure, each.address)):
        if each.is_sure or each.buffer not in reached:
            kept.setdefault(each.address, each)
            reached.add(each.buffer)
    return [each for each in pointers if kept.get(each.address) is each]


def all_views(cursor: StepCursor) -> list[BufferView]:
    """What the step points to, and whatever else it wrote."""
    pointers = distinct_pointers(cursor.stepped.values.steps[cursor.step].pointers)
    views = views_of(cursor.stepped.values.buffers, pointers)
    return [*views, *indirect_views(cursor, views)]


def written_windows(cursor: StepCursor, view: BufferView) -> Iterator[Span]:
    for window in windows(view.extent, relative(cursor.spans, view)):
        if cursor.written(view.absolute(window)).any():
            yield window
