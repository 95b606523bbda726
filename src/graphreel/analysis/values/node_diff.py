"""The nodes whose values differ between two replays."""

from dataclasses import dataclass, field

import numpy as np

from graphreel.analysis.values.elements import (
    EXACT,
    ElementType,
    Tolerance,
    choose_dtype,
    is_rounding,
    words_of,
)
from graphreel.analysis.values.memory import Span
from graphreel.analysis.values.node_pairing import ViewMatcher, ViewPair, pair_steps
from graphreel.analysis.values.stepped import StepCursor, SteppedLaunch
from graphreel.analysis.values.views import relative, windows, written_windows
from graphreel.format.array_types import Array
from graphreel.text import counted

MOST_ELEMENTS = 4096
_MOST_INPUT_BYTES = 1 << 30

Cursors = tuple[StepCursor, StepCursor]


@dataclass
class DifferingElements:
    """The elements of one buffer that differ."""

    views: ViewPair
    typed: ElementType
    count: int = 0
    largest: float = 0.0
    """The widest gap. It is infinite where only one side is finite."""
    is_rounding: bool = True
    first: list[tuple[int, float, float]] = field(default_factory=list)
    """The index and both values of up to MOST_ELEMENTS. Indices count from the pointer."""

    def add(self, indices: Array, one: Array, other: Array, scale: float = 0.0) -> None:
        """Takes the elements' bits."""
        dtype, room = self.typed.dtype, MOST_ELEMENTS - len(self.first)
        one, other = dtype.numbers(one), dtype.numbers(other)
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.abs(one.astype(float) - other)
        gaps = np.where(np.isnan(gaps), np.where(np.isnan(one) == np.isnan(other), 0, np.inf), gaps)
        self.count += len(indices)
        self.largest = max(self.largest, float(gaps.max(initial=0)))
        self.is_rounding &= is_rounding(dtype, one, other, scale)
        self.first += zip(*(each[:room].tolist() for each in (indices, one, other)), strict=True)

    def text(self, sides: tuple[str, str]) -> str:
        dtype, (index, one, other) = self.typed.dtype, self.first[0]
        verb = "differs," if self.count == 1 else "differ, the first"
        gap = f"; up to {self.largest:.3g} apart" if self.count > 1 else ""
        return (
            f"{counted(self.count, 'value')} {verb} at element {index:,}: as {self.typed}, "
            f"{dtype.text(one)} in {sides[0]} and {dtype.text(other)} in {sides[1]}{gap}"
        )


@dataclass
class NodeDifference:
    steps: tuple[int, int]
    outputs: list[DifferingElements]
    inputs: list[DifferingElements]
    """What it points to and leaves alone, where that differed before the launch."""


@dataclass
class ValueDiff:
    sides: tuple[SteppedLaunch, SteppedLaunch]
    tolerance: Tolerance
    first: NodeDifference | None = None
    differing: list[int] = field(default_factory=list)
    """Steps of the first side, as are `compared`."""
    compared: list[int] = field(default_factory=list)
    compared_bytes: int = 0
    differing_bytes: int = 0
    notes: list[str] = field(default_factory=list)


def _are_pointers(cursors: Cursors, contents: list[Array]) -> Array:
    """For each byte, whether both sides have an address there. Addresses differ between runs."""
    words = [words_of(each) for each in contents]
    both = words[0] != words[1]
    for cursor, own in zip(cursors, words, strict=True):
        both[both] = cursor.stepped.layout.holds(own[both])
    return np.repeat(both, 8)[: len(contents[0])]


class _Comparer:
    def __init__(self, diff: ValueDiff) -> None:
        self._diff, self._matcher = diff, ViewMatcher(*diff.sides)
        self._cursors = StepCursor(diff.sides[0]), StepCursor(diff.sides[1])
        self.strangers = 0

    def _add(
        self, found: DifferingElements | None, views: ViewPair, at: Span, mask: Array
    ) -> DifferingElements | None:
        """Compares the bytes of a window that `mask` marks."""
        cursors, tolerance = self._cursors, self._diff.tolerance
        contents = [cursors[n].after.read(views[n].absolute(at)) for n in (0, 1)]
        if not np.any(mask & (contents[0] != contents[1])):
            return found
        mask = mask & ~_are_pointers(cursors, contents)
        kernel, declared = cursors[0].stepped.kernel_name(cursors[0].step), views[0].dtype
        typed = found.typed if found else None
        if not typed:
            # Either side can be all zeros, which fit any type.
            fuller = max(contents, key=lambda each: np.count_nonzero(each[mask]))
            typed = choose_dtype(fuller, mask, kernel, declared, tolerance.dtype)
        dtype = typed.dtype
        one, other = map(dtype.bits, contents)
        counts = dtype.bits(mask.view("u1")) != 0
        places = np.flatnonzero(counts & tolerance.differs(dtype, one, other))
        if len(places):
            found = found or DifferingElements(views, typed)
            sizes = np.abs(dtype.numbers(one[counts][:MOST_ELEMENTS]).astype(float))
            indices = places + at[0] // dtype.size
            found.add(indices, one[places], other[places], float(np.median(sizes)))
        return found

    def _extent(self, views: ViewPair) -> Span:
        (start, stop), (other_start, other_stop) = views[0].extent, views[1].extent
        return max(start, other_start), min(stop, other_stop)

    def _output(self, views: ViewPair) -> DifferingElements | None:
        """A byte counts if either side wrote it. The rest is padding, or was left over."""
        cursors, found = self._cursors, None
        spans = [span for n in (0, 1) for span in relative(cursors[n].spans, views[n])]
        for window in windows(self._extent(views), spans):
            mask, other = (cursors[n].written(views[n].absolute(window)) for n in (0, 1))
            mask |= other
            self._diff.compared_bytes += int(np.count_nonzero(mask))
            found = self._add(found, views, window, mask)
        return found

    def _input(self, views: ViewPair) -> DifferingElements | None:
        cursors, found, extent = self._cursors, None, self._extent(views)
        if not views[0].role or views[0].buffer.is_temporary or extent[1] > _MOST_INPUT_BYTES:
            return None
        for cursor, view in zip(cursors, views, strict=True):
            own = view.start, view.stop
            if any(written_windows(cursor, view)) or own[0] == own[1]:
                return None
            if cursor.is_changed[cursor.stepped.layout.chunks_of(own)].all():
                return None
        for window in windows(extent, [(0, extent[1])]):
            found = self._add(found, views, window, np.ones(window[1] - window[0], bool))
        return found

    def compare(self, steps: tuple[int, int], with_inputs: bool) -> NodeDifference | None:
        for cursor, step in zip(self._cursors, steps, strict=True):
            cursor.move_to(step)
        pairs, strangers = self._matcher.views(self._cursors)
        self.strangers += strangers
        if not (outputs := list(filter(None, map(self._output, pairs)))):
            return None
        inputs = list(filter(None, map(self._input, pairs))) if with_inputs else []
        return NodeDifference(steps, outputs, inputs)


def _note_gaps(diff: ValueDiff, pairs: list[tuple[int, int]], strangers: int) -> None:
    for side, (stepped, name) in enumerate(zip(diff.sides, ("first", "second"), strict=True)):
        paired = {pair[side] for pair in pairs}
        alone = [n for n in range(len(stepped)) if n not in paired and stepped.has_values(n)]
        if alone:
            what = f"{counted(len(alone), 'node')} that only the {name} trace has"
            diff.notes.append(f"{what}, from {stepped.label(alone[0])} on")
    if strangers:
        diff.notes.append(f"{counted(strangers, 'output')} with no twin in the other trace")


def compare_steps(
    one: SteppedLaunch, other: SteppedLaunch, tolerance: Tolerance = EXACT
) -> ValueDiff:
    """Steps run after all that they wait for, so all upstream of the first that differs agrees."""
    diff, pairs = ValueDiff((one, other), tolerance), pair_steps(one, other)
    comparer = _Comparer(diff)
    for steps in pairs:
        if one.has_values(steps[0]) and other.has_values(steps[1]):
            diff.compared.append(steps[0])
            if found := comparer.compare(steps, with_inputs=not diff.first):
                diff.first = diff.first or found
                diff.differing.append(steps[0])
                diff.differing_bytes += sum(e.count * e.typed.dtype.size for e in found.outputs)
    diff.differing_bytes = min(diff.differing_bytes, diff.compared_bytes)
    _note_gaps(diff, pairs, comparer.strangers)
    return diff


def node_difference(diff: ValueDiff, step: int, tolerance: Tolerance) -> NodeDifference | None:
    """The elements that differ after any one step of the first side."""
    if (partner := dict(pair_steps(*diff.sides)).get(step)) is None or step not in diff.compared:
        return None
    return _Comparer(ValueDiff(diff.sides, tolerance)).compare((step, partner), with_inputs=True)
