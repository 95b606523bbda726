"""The elements of one buffer that differ between two runs."""

from dataclasses import dataclass, field

import numpy as np

from graphreel.analysis.values.elements import ElementType, Tolerance, choose_dtype, is_rounding
from graphreel.analysis.values.memory import MemoryImage, Span
from graphreel.analysis.values.views import BufferView
from graphreel.format.array_types import Array, Bytes, Indices, Mask
from graphreel.format.records import Kernel
from graphreel.model.dtypes import words_of
from graphreel.text import counted

MAX_ELEMENTS_KEPT = 4096

ViewPair = tuple[BufferView, BufferView]


@dataclass
class DifferingElements:
    views: ViewPair
    typed: ElementType
    count: int = 0
    largest: float = 0.0
    """The largest difference. It is infinite where only one side is finite."""
    is_rounding: bool = True
    first: list[tuple[int, float, float]] = field(default_factory=list)
    """The index and both values of the first elements. Indices count from the pointer."""

    def add(self, indices: Indices, one: Array, other: Array, scale: float = 0.0) -> None:
        """Takes the elements' bits."""
        dtype, room = self.typed.dtype, MAX_ELEMENTS_KEPT - len(self.first)
        one, other = dtype.numbers(one), dtype.numbers(other)
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.abs(one.astype(float) - other)
        gaps = np.where(np.isnan(gaps), np.where(np.isnan(one) == np.isnan(other), 0, np.inf), gaps)
        self.count += len(indices)
        self.largest = max(self.largest, float(gaps.max(initial=0)))
        self.is_rounding &= is_rounding(dtype, one, other, scale)
        self.first += zip(*(each[:room].tolist() for each in (indices, one, other)), strict=True)

    def count_text(self, count: int | None = None) -> str:
        """`12 values differ, the first at element 4,096`."""
        count = count or self.count
        verb = "differs," if count == 1 else "differ, the first"
        return f"{counted(count, 'value')} {verb} at {self.views[0].element_text(self.first[0][0])}"

    @property
    def is_one_side_non_finite(self) -> bool:
        return bool(np.isinf(self.largest))

    def text(self, sides: tuple[str, str]) -> str:
        return f"{self.count_text()}: {self.values_text(sides)}"

    def values_text(self, sides: tuple[str, str]) -> str:
        dtype, (_, one, other) = self.typed.dtype, self.first[0]
        gap = f"; up to {self.largest:.3g} apart" if self.count > 1 else ""
        return (
            f"as {self.typed}, "
            f"{dtype.text(one)} in {sides[0]} and {dtype.text(other)} in {sides[1]}{gap}"
        )


@dataclass
class ViewComparison:
    """Compares the same buffer in two memories, a window at a time."""

    memories: tuple[MemoryImage, MemoryImage]
    views: ViewPair
    kernel: Kernel
    tolerance: Tolerance
    found: DifferingElements | None = None

    def _are_pointers(self, contents: list[Bytes]) -> Mask:
        """For each byte, whether both sides have an address there. Those differ between runs."""
        words = [words_of(each) for each in contents]
        both = words[0] != words[1]
        for memory, own in zip(self.memories, words, strict=True):
            both[both] = memory.layout.holds(own[both])
        return np.repeat(both, 8)[: len(contents[0])]

    def add(self, window: Span, mask: Mask) -> None:
        """Compares the bytes that `mask` marks."""
        views, tolerance = self.views, self.tolerance
        contents = [self.memories[n].read(views[n].absolute(window)) for n in (0, 1)]
        if not np.any(mask & (contents[0] != contents[1])):
            return
        if self.memories[0].layout is not self.memories[1].layout:
            mask = mask & ~self._are_pointers(contents)
        if self.found:
            typed = self.found.typed
        else:
            # Either side can be all zeros, which fit any type.
            fuller = max(contents, key=lambda each: np.count_nonzero(each[mask]))
            known = views[0].dtype or views[1].dtype
            typed = choose_dtype(fuller, mask, self.kernel, known, tolerance.dtype)
        dtype = typed.dtype
        one, other = map(dtype.bits, contents)
        counts = dtype.bits(mask.view("u1")) != 0
        if len(indices := np.flatnonzero(counts & tolerance.differs(dtype, one, other))):
            self.found = self.found or DifferingElements(views, typed)
            sizes = np.abs(dtype.numbers(one[counts][:MAX_ELEMENTS_KEPT]).astype(float))
            first = window[0] // dtype.size
            self.found.add(first + indices, one[indices], other[indices], float(np.median(sizes)))
