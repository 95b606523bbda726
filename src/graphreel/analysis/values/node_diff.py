"""The nodes whose values differ between two replays."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from graphreel.analysis.values.differing_elements import (
    DifferingElements,
    ViewComparison,
    ViewPair,
)
from graphreel.analysis.values.elements import EXACT, Tolerance
from graphreel.analysis.values.memory import Span
from graphreel.analysis.values.node_pairing import ViewMatcher, pair_steps
from graphreel.analysis.values.stepped import StepCursor, SteppedLaunch, final_memory
from graphreel.analysis.values.views import (
    BufferView,
    all_views,
    as_input,
    outside,
    relative,
    windows,
    written_windows,
)
from graphreel.text import counted


@dataclass
class NodeDifference:
    steps: tuple[int, int]
    outputs: list[DifferingElements]
    inputs: list[DifferingElements]
    """The buffers that it points to and does not write, if they differed before the launch."""
    has_all_inputs: bool = True
    """False if a trace with values has left out a large input."""


@dataclass
class ExtraOutput:
    """A result of the launch that a node writes in only one of the two traces."""

    side: int
    step: int
    view: BufferView
    size: int
    """The bytes that it writes."""
    elements: DifferingElements | None
    """None if the other trace has no such buffer."""


@dataclass
class ValueDiff:
    sides: tuple[SteppedLaunch, SteppedLaunch]
    tolerance: Tolerance
    first: NodeDifference | None = None
    extra: ExtraOutput | None = None
    """It is looked for only if all paired nodes agree."""
    differing: list[int] = field(default_factory=list)
    """Steps of the first side, as are `compared`."""
    compared: list[int] = field(default_factory=list)
    compared_bytes: int = 0
    differing_bytes: int = 0
    notes: list[str] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)
    """Outputs that could differ unseen."""


def _common_extent(views: ViewPair) -> Span:
    (start, stop), (other_start, other_stop) = views[0].extent, views[1].extent
    return max(start, other_start), min(stop, other_stop)


class _StepComparer:
    def __init__(self, diff: ValueDiff) -> None:
        self._diff, self.matcher = diff, ViewMatcher(*diff.sides)
        self._cursors = StepCursor(diff.sides[0]), StepCursor(diff.sides[1])
        self.unmatched: tuple[dict[int, list[BufferView]], ...] = {}, {}
        """For each side and step, the outputs that the other side's step does not have."""
        self.shared: tuple[set[Span], set[Span]] = set(), set()
        """For each side, the outputs that were compared."""

    def _comparison(self, views: ViewPair) -> ViewComparison:
        one, other = self._cursors
        kernel = one.stepped.kernel(one.step)
        return ViewComparison((one.after, other.after), views, kernel, self._diff.tolerance)

    def _output(self, views: ViewPair) -> DifferingElements | None:
        """A byte counts if either side wrote it. The rest is padding, or was left over."""
        cursors, comparison = self._cursors, self._comparison(views)
        spans = [span for n in (0, 1) for span in relative(cursors[n].spans, views[n])]
        for window in windows(_common_extent(views), spans):
            if not all(cursors[n].stepped.holds(views[n].absolute(window)) for n in (0, 1)):
                label = cursors[0].stepped.label(cursors[0].step)
                self._diff.missed.append(f"an output of {label}, which only one file holds")
                continue
            mask, other = (cursors[n].written(views[n].absolute(window)) for n in (0, 1))
            mask |= other
            self._diff.compared_bytes += int(np.count_nonzero(mask))
            comparison.add(window, mask)
            for shared, view in zip(self.shared, views, strict=True) if mask.any() else ():
                shared.add(view.absolute(window))
        return comparison.found

    def _is_input(self, views: ViewPair) -> bool:
        """Whether both steps only read it, and it is from before the launch."""
        if not views[0].role or views[0].buffer.is_temporary:
            return False
        for cursor, view in zip(self._cursors, views, strict=True):
            if view.start >= view.stop or any(written_windows(cursor, view)):
                return False
            if cursor.is_changed[cursor.stepped.layout.chunks_of((view.start, view.stop))].all():
                return False
        return True

    def _add_inputs(self, found: NodeDifference, pairs: list[ViewPair]) -> None:
        one, other = self._diff.sides
        for whole in filter(self._is_input, pairs):
            views = as_input(one, whole[0]), as_input(other, whole[1])
            extent, comparison = _common_extent(views), self._comparison(views)
            if not one.holds(views[0].absolute(extent)) or not other.holds(
                views[1].absolute(extent)
            ):
                found.has_all_inputs = False
                continue
            for window in windows(extent, [extent]):
                comparison.add(window, np.ones(window[1] - window[0], bool))
            if comparison.found:
                found.inputs.append(comparison.found)

    def _overhang(self, views: ViewPair, side: int) -> Iterator[BufferView]:
        """What a step wrote past the end of the other side's buffer."""
        view, common = views[side], views[side].absolute(_common_extent(views))
        for start, stop in outside([(view.start, view.stop)], [common]):
            part = view.part(start, stop)
            if any(written_windows(self._cursors[side], part)):
                yield part

    def compare(self, steps: tuple[int, int], with_inputs: bool) -> NodeDifference | None:
        for cursor, step in zip(self._cursors, steps, strict=True):
            cursor.move_to(step)
        pairs, unmatched = self.matcher.views(self._cursors)
        for side, views in enumerate(unmatched):
            uneven = (pair for pair in pairs if pair[0].extent != pair[1].extent)
            if own := [*views, *(part for pair in uneven for part in self._overhang(pair, side))]:
                self.unmatched[side][steps[side]] = own
        if not (outputs := list(filter(None, map(self._output, pairs)))):
            return None
        found = NodeDifference(steps, outputs, [])
        if with_inputs:
            self._add_inputs(found, pairs)
        return found


def _later_users(stepped: SteppedLaunch, step: int, span: Span) -> Iterator[int]:
    for later in filter(stepped.has_values, stepped.downstream(step)):
        pointers = stepped.values.steps[later].pointers
        if any(each.is_sure and span[0] <= each.address < span[1] for each in pointers):
            yield later


def _extra_outputs(
    diff: ValueDiff, comparer: _StepComparer, side: int, unpaired: list[int]
) -> Iterator[ExtraOutput]:
    """What a later node uses is judged by that node's output: libraries differ in scratch data."""
    stepped, finals, unmatched = diff.sides[side], None, comparer.unmatched[side]
    cursor = StepCursor(stepped)
    for step in sorted({*unmatched, *unpaired}):
        cursor.move_to(step)
        for view in unmatched.get(step) or all_views(cursor):
            own = list(written_windows(cursor, view))
            if not own or view.buffer.is_temporary:
                continue
            start, stop = min(view.start, view.origin), view.absolute(own[-1])[1]
            users = set(_later_users(stepped, step, (start, stop)))
            is_shared = any(start < last and first < stop for first, last in comparer.shared[side])
            if users.difference(unpaired) or (users and not is_shared):
                continue
            masks = [cursor.written(view.absolute(window)) for window in own]
            size = sum(map(np.count_nonzero, masks))
            partner = comparer.matcher.partner(side, view)
            if not partner or partner.extent[1] < own[-1][1]:
                yield ExtraOutput(side, step, view, size, None)
                continue
            finals = finals or (final_memory(diff.sides[0]), final_memory(diff.sides[1]))
            pair = (partner, view) if side else (view, partner)
            comparison = ViewComparison(finals, pair, stepped.kernel(step), diff.tolerance)
            for window, mask in zip(own, masks, strict=True):
                comparison.add(window, mask)
            diff.compared_bytes += size
            if comparison.found:
                yield ExtraOutput(side, step, view, size, comparison.found)


def _judge_unmatched(
    diff: ValueDiff, comparer: _StepComparer, pairs: list[tuple[int, int]]
) -> None:
    for side, (stepped, name) in enumerate(zip(diff.sides, ("first", "second"), strict=True)):
        paired = {pair[side] for pair in pairs}
        alone = [n for n in range(len(stepped)) if n not in paired and stepped.has_values(n)]
        if alone:
            what = f"{counted(len(alone), 'node')} that only the {name} trace has"
            diff.notes.append(f"the scratch data of {what}, from {stepped.label(alone[0])} on")
        if diff.compared and not diff.first and not diff.extra:
            diff.extra = next(_extra_outputs(diff, comparer, side, alone), None)
    if count := sum(len(views) for side in comparer.unmatched for views in side.values()):
        diff.notes.append(f"{counted(count, 'buffer')} that a node writes in only one trace")


def compare_steps(
    one: SteppedLaunch, other: SteppedLaunch, tolerance: Tolerance = EXACT
) -> ValueDiff:
    """Steps run after their dependencies, so all dependencies of the first that differs agree."""
    diff, pairs = ValueDiff((one, other), tolerance), pair_steps(one, other)
    comparer = _StepComparer(diff)
    for steps in pairs:
        if one.has_values(steps[0]) and other.has_values(steps[1]):
            diff.compared.append(steps[0])
            if found := comparer.compare(steps, with_inputs=not diff.first):
                diff.first = diff.first or found
                diff.differing.append(steps[0])
                diff.differing_bytes += sum(e.count * e.typed.dtype.size for e in found.outputs)
    _judge_unmatched(diff, comparer, pairs)
    if diff.extra and (elements := diff.extra.elements):
        diff.differing_bytes = elements.count * elements.typed.dtype.size
    diff.differing_bytes = min(diff.differing_bytes, diff.compared_bytes)
    return diff


def node_difference(diff: ValueDiff, step: int, tolerance: Tolerance) -> NodeDifference | None:
    """The elements that differ after any one step of the first side."""
    if (partner := dict(pair_steps(*diff.sides)).get(step)) is None or step not in diff.compared:
        return None
    comparer = _StepComparer(ValueDiff(diff.sides, tolerance))
    return comparer.compare((step, partner), with_inputs=True)
