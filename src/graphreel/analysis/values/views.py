"""Memory as a node sees it: counted from each of its pointers, whatever the address."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from graphreel.analysis.values.memory import Span
from graphreel.analysis.values.stepped import StepCursor, SteppedLaunch, end_in_arena
from graphreel.format.values import Buffer, NodePointer
from graphreel.model.dtypes import DTYPES
from graphreel.model.facts import Facts, Tensor
from graphreel.model.labels import location_label
from graphreel.text import size_text

_LONGEST_WINDOW = 16 << 20

FindTensor = Callable[[int], Tensor | None]
"""Takes an address."""


def _no_tensor(address: int) -> None:
    return None


@dataclass(frozen=True, eq=False)
class BufferView:
    """The part of a buffer that is nearest to one pointer. Elements count from `origin`."""

    buffer: Buffer
    origin: int
    start: int
    stop: int
    role: str = ""
    """Empty for memory that no argument points into."""
    declared_dtype: str = ""
    find_tensor: FindTensor = _no_tensor

    @cached_property
    def tensor(self) -> Tensor | None:
        return self.find_tensor(max(self.origin, self.start))

    @property
    def dtype(self) -> str:
        """Empty if neither the framework nor the kernel's signature says."""
        return self.tensor.dtype if self.tensor else self.declared_dtype

    def absolute(self, window: Span) -> Span:
        return self.origin + window[0], self.origin + window[1]

    @property
    def extent(self) -> Span:
        """From the origin, as windows are."""
        return self.start - self.origin, self.stop - self.origin

    def part(self, start: int, stop: int) -> "BufferView":
        return replace(self, start=start, stop=stop)

    def moved(self, shift: int, buffer: Buffer) -> "BufferView":
        """The same part of the other run's buffer."""
        origin, start, stop = (each + shift for each in (self.origin, self.start, self.stop))
        return BufferView(buffer, origin, start, min(stop, buffer.address + buffer.size))

    def element_text(self, index: int) -> str:
        """`element 4,096`, or `element [3, 17]` of a tensor."""
        tensor = self.tensor
        if not tensor or tensor.dtype not in DTYPES or len(tensor.shape) < 2:
            return f"element {index:,}"
        dtype = DTYPES[tensor.dtype]
        rest = (self.origin - tensor.address + index * dtype.scalar.size) // dtype.size
        position = [0] * len(tensor.shape)
        axes = enumerate(zip(tensor.strides, tensor.shape, strict=False))
        for axis, (stride, length) in sorted(axes, key=lambda each: each[1], reverse=True):
            if stride and length > 1:
                position[axis], rest = divmod(rest, stride)
        is_inside = all(0 <= at < size for at, size in zip(position, tensor.shape, strict=True))
        return f"element {position}" if is_inside and not rest else f"element {index:,}"

    @property
    def memory_text(self) -> str:
        """`layers.3.mlp.down.weight bf16[512, 1408]`, or else `2 MiB at 0x7f3a1c000000`."""
        if self.buffer.symbol:
            return f"the global {self.buffer.symbol}"
        if self.tensor:
            return self.tensor.text
        return f"{size_text(self.buffer.size)} at {self.buffer.address:#x}"

    def text(self, stepped: SteppedLaunch) -> str:
        what, row = self.memory_text, stepped.allocating_row(self.buffer)
        if row is not None and not self.buffer.symbol:
            what += f", allocated at {location_label(stepped.run.trace, row)}"
        return f"{self.role} ({what})" if self.role else what


def views_of(
    buffers: Sequence[Buffer], pointers: Sequence[NodePointer], find_tensor: FindTensor = _no_tensor
) -> list[BufferView]:
    """One for each pointer. What lies before a buffer's lowest pointer belongs to that one."""
    bounds: dict[int, Span] = {}
    ordered = sorted({each.address: each for each in pointers}.items())
    taken = 0
    for index, (address, pointer) in enumerate(ordered):
        buffer = buffers[pointer.buffer]
        stop = buffer.address + buffer.size
        if index + 1 < len(ordered):
            following = ordered[index + 1][1]
            start = buffers[following.buffer].address
            stop = min(stop, start if start > address else following.address)
        bounds[address] = min(address, max(taken, buffer.address)), max(stop, address)
        taken = stop
    return [
        BufferView(buffers[p.buffer], p.address, *bounds[p.address], p.role, p.dtype, find_tensor)
        for p in pointers
    ]


def distinct_pointers(pointers: Sequence[NodePointer]) -> list[NodePointer]:
    """One for each address. A possible leftover counts only if no other leads to its buffer."""
    kept: dict[int, NodePointer] = {}
    reached: set[int] = set()
    for each in sorted(pointers, key=lambda each: (not each.is_sure, each.address)):
        if each.is_sure or each.buffer not in reached:
            kept.setdefault(each.address, each)
            reached.add(each.buffer)
    return [each for each in pointers if kept.get(each.address) is each]


def _tensors_at(stepped: SteppedLaunch, row: int) -> FindTensor:
    return partial(stepped.run.derived(Facts).tensor_at, row)


def argument_views(
    stepped: SteppedLaunch, step: int, pointers: Sequence[NodePointer] | None = None
) -> list[BufferView]:
    """By default, for all of the step's pointers."""
    if pointers is None:
        pointers = distinct_pointers(stepped.values.steps[step].pointers)
    return views_of(stepped.values.buffers, pointers, _tensors_at(stepped, stepped.row(step)))


def buffer_view(stepped: SteppedLaunch, buffer: Buffer, part: Span | None = None) -> BufferView:
    """For memory that is not reached through an argument."""
    span = part or (buffer.address, buffer.address + buffer.size)
    tensors = _tensors_at(stepped, stepped.launch_row)
    return BufferView(buffer, buffer.address, *span, find_tensor=tensors)


def view_of_address(stepped: SteppedLaunch, address: int) -> BufferView:
    buffers = stepped.buffers_in((address, address + 1))
    return buffer_view(stepped, next(buffers, Buffer(address, 1)))


def view_at(stepped: SteppedLaunch, step: int, address: int) -> BufferView:
    for view in argument_views(stepped, step):
        if view.start <= address < view.stop:
            return view
    return view_of_address(stepped, address)


def as_input(stepped: SteppedLaunch, view: BufferView) -> BufferView:
    """Only what the node can be taken to read: in an arena, other buffers lie beside it."""
    if view.tensor:
        stop = view.tensor.address + view.tensor.size
    else:
        stop = end_in_arena(stepped.pointed_addresses, view.buffer, view.origin)
    return view.part(max(view.start, view.origin), min(view.stop, stop))


def outside(spans: Iterable[Span], taken: Iterable[Span]) -> Iterator[Span]:
    """The parts of `spans` that are not taken."""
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
                    yield buffer_view(cursor.stepped, buffer, part)
            taken.append(own)


def all_views(cursor: StepCursor) -> list[BufferView]:
    """What the step points to, and whatever else it wrote."""
    views = argument_views(cursor.stepped, cursor.step)
    return [*views, *indirect_views(cursor, views)]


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


def written_windows(cursor: StepCursor, view: BufferView) -> Iterator[Span]:
    for window in windows(view.extent, relative(cursor.spans, view)):
        if cursor.written(view.absolute(window)).any():
            yield window
