"""The first node that writes a NaN or an infinity that was not in its inputs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from graphreel.analysis.values.elements import FLOATS, Dtype, ElementType, choose_dtype, words_of
from graphreel.analysis.values.memory import Span
from graphreel.analysis.values.stepped import StepCursor, SteppedLaunch
from graphreel.analysis.values.views import BufferView, all_views, windows, written_windows
from graphreel.format.array_types import Array
from graphreel.model.kernels import split_arguments

NAN, POSITIVE, NEGATIVE = "NaN", "+inf", "-inf"
_MASKING = re.compile("mask|tri[ul]|where", re.IGNORECASE)


@dataclass(eq=False)
class NonFinite:
    """Those of one buffer."""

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


def _may_hold_any(content: Array) -> bool:
    """In each format, the top 16 bits of such a number have all of these set."""
    halves = FLOATS["f16"].bits(content)
    return bool(np.any(halves & 0x7C00 == 0x7C00))


def _kinds(dtype: Dtype, bits: Array) -> dict[str, Array]:
    sign = 1 << 8 * dtype.size - 1
    infinity = sign - (1 << dtype.mantissa)
    kinds = bits & sign - 1 > infinity, bits == infinity, bits == sign + infinity
    return dict(zip((NAN, POSITIVE, NEGATIVE), kinds, strict=True))


def _are_pointers(stepped: SteppedLaunch, content: Array) -> Array:
    """For each byte. A lone infinity among zeros can equal an address, but has no low half."""
    words = words_of(content)
    return np.repeat(stepped.layout.holds(words) & (words << 32 != 0), 8)[: len(content)]


def _scan(
    cursor: StepCursor, view: BufferView, own: Iterator[Span], given: str
) -> NonFinite | None:
    """Looks at what the step wrote in these windows, or at all of a window that it left alone."""
    found = None
    for window in own:
        content = cursor.after.read(view.absolute(window))
        if not _may_hold_any(content):
            continue
        mask = cursor.written(view.absolute(window))
        mask |= not mask.any()
        if not view.dtype:
            mask &= ~_are_pointers(cursor.stepped, content)
        kernel = cursor.stepped.kernel_name(cursor.step)
        typed = found.typed if found else choose_dtype(content, mask, kernel, view.dtype, given)
        if not (dtype := typed.dtype).is_float:
            continue
        bits, counts = dtype.bits(content), dtype.bits(mask.view("u1")) != 0
        kinds = {name: each & counts for name, each in _kinds(dtype, bits).items()}
        if (any_kind := np.logical_or.reduce(list(kinds.values()))).any():
            first = int(any_kind.argmax()) + window[0] // dtype.size
            found = found or NonFinite(cursor.step, view, typed, first)
            found.rest_is_zero &= not bits[counts & ~any_kind].any()
            for name, each in kinds.items():
                if count := int(np.count_nonzero(each)):
                    found.counts[name] = found.counts.get(name, 0) + count
    return found


def _constants(stepped: SteppedLaunch, step: int, dtype: Dtype) -> set[str]:
    """The kinds among the step's scalars, in the output's type or a wider one."""
    calls, row = stepped.run.calls, stepped.row(step)
    if calls.operation(row).kind == "memset":
        return {NAN, POSITIVE, NEGATIVE}
    kernel = stepped.run.trace.definitions.kernels[calls["kernel"][row]]
    arguments = split_arguments(kernel, calls.value("arguments", row))
    kinds = set()
    for content in (np.frombuffer(each.content, "u1").copy() for each in arguments):
        words = content[: len(content) // 8 * 8].view("<i8")
        words[(words >> 40 == 0x7F) | stepped.layout.holds(words)] = 0
        for own in {dtype, FLOATS["f32"], FLOATS["f64"]}:
            # Any word of a struct is an infinity only on purpose, but many are NaNs by chance.
            found = _kinds(own, own.bits(content)) if own is dtype or len(content) >= 4 else {}
            is_scalar = len(content) == own.size and content[-1:].tolist() == [0x7F]
            kinds |= {name for name in found if found[name].any() and (name != NAN or is_scalar)}
    return kinds


def _is_constant(stepped: SteppedLaunch, output: NonFinite) -> bool:
    """A fill, or the start of a search for a minimum. A sum with a bound of +inf is not."""
    kinds = _constants(stepped, output.step, output.typed.dtype)
    return output.counts.keys() <= kinds and (output.rest_is_zero or output.is_only_negative)


class _Search:
    def __init__(self, stepped: SteppedLaunch, given: str) -> None:
        self._stepped, self._given, self._cursor = stepped, given, StepCursor(stepped)
        self.origin = NonFiniteOrigin()
        self._pending: list[NonFinite] = []
        """Outputs with -inf alone. They are masks if a reader gets finite values from them."""
        self._tainted: list[tuple[BufferView, NonFinite]] = []

    def _inputs(self, views: list[BufferView]) -> Iterator[NonFinite]:
        for view in views:
            whole = windows(view.extent, [(0, view.extent[1])])
            if found := _scan(self._cursor, view, whole, self._given):
                yield found

    def _suspects(self, inputs: list[BufferView]) -> list[NonFinite]:
        return [
            source
            for view, source in self._tainted
            if any(each.buffer is view.buffer and each.origin == view.origin for each in inputs)
            and source in self._pending
        ]

    def _judge(self, output: NonFinite, inputs: list[BufferView]) -> None:
        stepped, origin, suspects = self._stepped, self.origin, self._suspects(inputs)
        if _is_constant(stepped, output):
            origin.masks.append(output.step)
            return
        held = list(self._inputs(inputs))
        if output.is_only_negative:
            if suspects:
                self._tainted.append((output.view, suspects[0]))
            elif held or output.rest_is_zero or _MASKING.search(stepped.kernel_name(output.step)):
                origin.masks.append(output.step)
            else:
                self._pending.append(output)
                self._tainted.append((output.view, output))
        elif suspects:
            origin.maker = suspects[0]
        elif sources := [each for each in held if NAN in each.counts or POSITIVE in each.counts]:
            origin.carrier = origin.carrier or (output, sources[0])
        else:
            origin.maker = output

    def visit(self, step: int) -> None:
        cursor = self._cursor.move_to(step)
        views = [(view, list(written_windows(cursor, view))) for view in all_views(cursor)]
        found = (_scan(cursor, view, iter(own), self._given) for view, own in views)
        outputs = list(filter(None, found))
        if self.origin.maker:
            self.origin.later += any(not each.is_only_negative for each in outputs)
            return
        inputs = [view for view, own in views if not own]
        for output in outputs:
            if not self.origin.maker:
                self._judge(output, inputs)
        if not outputs and len(inputs) < len(views):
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
