"""The first node that writes a NaN or an infinity that was not in its inputs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from graphreel.analysis.values.elements import ElementType, choose_dtype
from graphreel.analysis.values.memory import MemoryLayout, Span
from graphreel.analysis.values.stepped import StepCursor, SteppedLaunch
from graphreel.analysis.values.views import (
    BufferView,
    all_views,
    as_input,
    windows,
    written_windows,
)
from graphreel.format.array_types import Array, Bytes, Mask
from graphreel.model.dtypes import FLOATS, Dtype, words_of
from graphreel.model.guesses import is_mask_kernel, look_like_addresses
from graphreel.model.kernels import split_arguments
from graphreel.spec.frameworks import WRITTEN

NAN, POSITIVE, NEGATIVE = "NaN", "+inf", "-inf"


@dataclass(eq=False)
class NonFinite:
    """The NaNs and infinities of one buffer."""

    step: int
    view: BufferView
    typed: ElementType
    first: int
    """An element, counted from the pointer."""
    counts: dict[str, int] = field(default_factory=dict)
    rest_is_zero: bool = True

    @property
    def is_only_negative(self) -> bool:
        return set(self.counts) == {NEGATIVE}


@dataclass
class NonFiniteOrigin:
    maker: NonFinite | None = None
    carrier: tuple[NonFinite, NonFinite] | None = None
    """The first output that only passes on what an input held, and that input."""
    masks: list[int] = field(default_factory=list)
    """The steps whose -inf was taken for a mask, and those that write a constant they are given."""
    later: int = 0
    """How many later steps write some too."""


def may_hold_non_finite(content: Bytes) -> bool:
    """In every format, the top byte of a NaN or an infinity has these five bits set."""
    return bool(np.any(content & 0x7C == 0x7C))


def non_finite_masks(dtype: Dtype, bits: Array) -> dict[str, Mask]:
    sign = 1 << 8 * dtype.size - 1
    if dtype.name == "f8e4m3":
        return {NAN: bits & sign - 1 == sign - 1}
    infinity = sign - (1 << dtype.mantissa)
    masks = bits & sign - 1 > infinity, bits == infinity, bits == sign + infinity
    return dict(zip((NAN, POSITIVE, NEGATIVE), masks, strict=True))


def pointer_bytes(layout: MemoryLayout, content: Bytes) -> Mask:
    """An infinity among zeros can equal an address, but its low half is zero."""
    words = words_of(content)
    return np.repeat(layout.holds(words) & (words << 32 != 0), 8)[: len(content)]


def _scan(
    cursor: StepCursor, view: BufferView, own: Iterable[Span], given_dtype: str
) -> NonFinite | None:
    """Looks at what the step wrote in these windows, or at all of a window that it left alone."""
    found, stepped = None, cursor.stepped
    for window in own:
        content = cursor.after.read(view.absolute(window))
        if not may_hold_non_finite(content):
            continue
        mask = cursor.written(view.absolute(window))
        mask |= not mask.any()
        if not view.dtype:
            mask &= ~pointer_bytes(stepped.layout, content)
        kernel = stepped.kernel(cursor.step)
        typed = found.typed if found else None
        typed = typed or choose_dtype(content, mask, kernel, view.dtype, given_dtype)
        if not (dtype := typed.dtype).is_float:
            continue
        bits, counts = dtype.bits(content), dtype.bits(mask.view("u1")) != 0
        kinds = {name: each & counts for name, each in non_finite_masks(dtype, bits).items()}
        if (any_kind := np.logical_or.reduce(list(kinds.values()))).any():
            first = int(any_kind.argmax()) + window[0] // dtype.size
            found = found or NonFinite(cursor.step, view, typed, first)
            found.rest_is_zero &= not bits[counts & ~any_kind].any()
            for name, each in kinds.items():
                if count := int(np.count_nonzero(each)):
                    found.counts[name] = found.counts.get(name, 0) + count
    return found


def _constants(stepped: SteppedLaunch, step: int, dtype: Dtype) -> set[str]:
    """The kinds of non-finite value in the step's arguments, as `dtype` or a wider type."""
    calls, row = stepped.run.calls, stepped.row(step)
    if calls.operation(row).kind == "memset":
        return {NAN, POSITIVE, NEGATIVE}
    arguments = split_arguments(stepped.kernel(step), calls.value("arguments", row))
    kinds = set()
    for content in (np.frombuffer(each.content, "u1").copy() for each in arguments):
        words = content[: len(content) // 8 * 8].view("<i8")
        words[look_like_addresses(words) | stepped.layout.holds(words)] = 0
        for own in {dtype, FLOATS["f32"], FLOATS["f64"]} if len(content) >= 4 else {dtype}:
            # A word of a struct is an infinity only on purpose, but many are NaNs by chance.
            found = non_finite_masks(own, own.bits(content))
            is_scalar = len(content) == own.size and content[-1:].tolist() == [0x7F]
            kinds |= {name for name in found if found[name].any() and (name != NAN or is_scalar)}
    return kinds


def _is_constant(stepped: SteppedLaunch, output: NonFinite) -> bool:
    """A fill is, and so is the start value of a minimum. A sum that is clamped to +inf is not."""
    kinds = _constants(stepped, output.step, output.typed.dtype)
    return output.counts.keys() <= kinds and (output.rest_is_zero or output.is_only_negative)


class _Search:
    def __init__(self, stepped: SteppedLaunch, given_dtype: str) -> None:
        self._stepped, self._given_dtype, self._cursor = stepped, given_dtype, StepCursor(stepped)
        self.origin = NonFiniteOrigin()
        self._written: dict[int, NonFinite | None] = {}
        """By a pointer's address, what the last step that wrote there left."""
        self._pending: list[NonFinite] = []
        """Outputs with only -inf. They are masks if a reader gets finite values from them."""
        self._derived: list[tuple[BufferView, NonFinite]] = []
        """The buffers that the -inf of a pending output has reached."""

    def _inputs(self, views: list[BufferView]) -> Iterator[NonFinite]:
        for view in views:
            if view.tensor and view.tensor.access == WRITTEN:
                continue
            found = self._written.get(view.origin)
            view = as_input(self._stepped, view)
            if not found and self._stepped.holds((view.start, view.stop)):
                whole = windows(view.extent, [view.extent])
                found = _scan(self._cursor, view, whole, self._given_dtype)
            if found:
                yield found

    def _suspects(self, inputs: list[BufferView]) -> list[NonFinite]:
        return [
            source
            for view, source in self._derived
            if any(each.buffer is view.buffer and each.origin == view.origin for each in inputs)
            and source in self._pending
        ]

    def _judge(self, output: NonFinite, inputs: list[BufferView]) -> None:
        stepped, origin, suspects = self._stepped, self.origin, self._suspects(inputs)
        held = self._inputs(inputs)
        if _is_constant(stepped, output):
            origin.masks.append(output.step)
        elif output.is_only_negative:
            if suspects:
                self._derived.append((output.view, suspects[0]))
            elif output.rest_is_zero or is_mask_kernel(stepped.kernel(output.step)) or any(held):
                origin.masks.append(output.step)
            else:
                self._pending.append(output)
                self._derived.append((output.view, output))
        elif suspects:
            origin.maker = suspects[0]
        elif source := next((each for each in held if not each.is_only_negative), None):
            origin.carrier = origin.carrier or (output, source)
        else:
            origin.maker = output

    def visit(self, step: int) -> None:
        cursor = self._cursor.move_to(step)
        views = [(view, list(written_windows(cursor, view))) for view in all_views(cursor)]
        written = {v.origin: _scan(cursor, v, own, self._given_dtype) for v, own in views if own}
        outputs = list(filter(None, written.values()))
        if self.origin.maker:
            self.origin.later += any(not each.is_only_negative for each in outputs)
            return
        inputs = [view for view, own in views if not own]
        for output in outputs:
            if not self.origin.maker:
                self._judge(output, inputs)
        self._written |= written
        if written and not outputs:
            for absorbed in self._suspects([view for view, _ in views]):
                if absorbed in self._pending:
                    self._pending.remove(absorbed)
                    self.origin.masks.append(absorbed.step)

    def finish(self) -> NonFiniteOrigin:
        self.origin.maker = self.origin.maker or next(iter(self._pending), None)
        self.origin.masks = sorted(set(self.origin.masks))
        return self.origin


def find_origin(stepped: SteppedLaunch, dtype: str = "") -> NonFiniteOrigin:
    """NaN and +inf always count. -inf counts unless it acts as a mask does."""
    search = _Search(stepped, dtype)
    for step in range(len(stepped)):
        if stepped.has_values(step):
            search.visit(step)
    return search.finish()
