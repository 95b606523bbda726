"""The NaNs and infinities in a buffer."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from graphreel.analysis.values.elements import ElementType, choose_dtype
from graphreel.analysis.values.memory import MemoryLayout, Span
from graphreel.analysis.values.stepped import StepCursor, SteppedLaunch
from graphreel.analysis.values.views import (
    BufferView,
)
from graphreel.format.array_types import Array, Bytes, Mask
from graphreel.model.dtypes import FLOATS, Dtype, words_of
from graphreel.model.guesses import look_like_addresses
from graphreel.model.kernels import split_arguments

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
    stop: int = 0
    """The address after the last."""
    source: "NonFinite | None" = None
    """The input that held some before the launch, if the step only passes them on."""

    @property
    def address(self) -> int:
        return self.view.origin + self.first * self.typed.dtype.size

    @property
    def stands_among_zeros(self) -> bool:
        size = self.view.tensor.size if self.view.tensor else self.view.stop - self.view.origin
        return self.rest_is_zero and sum(self.counts.values()) * self.typed.dtype.size < size

    @property
    def is_only_negative(self) -> bool:
        return set(self.counts) == {NEGATIVE}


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


def scan_view(
    cursor: StepCursor,
    view: BufferView,
    own: Iterable[Span],
    given_dtype: str,
    before: bool = False,
) -> NonFinite | None:
    """Looks at what the step wrote in these windows, or at all that they held `before` it."""
    found, stepped, memory = None, cursor.stepped, cursor.before if before else cursor.after
    for window in own:
        content = memory.read(view.absolute(window))
        if not may_hold_non_finite(content):
            continue
        mask = np.ones(len(content), bool) if before else cursor.written(view.absolute(window))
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
            last = len(any_kind) - int(any_kind[::-1].argmax())
            found.stop = view.origin + window[0] + last * dtype.size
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


def is_constant(stepped: SteppedLaunch, output: NonFinite) -> bool:
    """A fill is, and so is the start value of a minimum. A sum that is clamped to +inf is not."""
    kinds = _constants(stepped, output.step, output.typed.dtype)
    return output.counts.keys() <= kinds and (output.rest_is_zero or output.is_only_negative)
