"""The memory after the last node, held against the recording."""

from dataclasses import dataclass, field

import numpy as np

from graphreel.analysis.values.elements import EXACT, Tolerance, choose_dtype
from graphreel.analysis.values.memory import CHUNKS_PER_PAGE, MemoryImage, Span
from graphreel.analysis.values.node_diff import DifferingElements
from graphreel.analysis.values.stepped import StepCursor, SteppedLaunch
from graphreel.analysis.values.views import BufferView, all_views, outside, windows
from graphreel.format.array_types import Array
from graphreel.format.ragged import spans
from graphreel.format.replayed import MemoryDifference

_SHOWN_BYTES = 16


@dataclass
class FinalStateDiff:
    compared_bytes: int = 0
    differences: list[MemoryDifference] = field(default_factory=list)
    """By region, and exact."""
    first: tuple[int, DifferingElements] | None = None
    """The earliest step whose output lasts to the end and differs, beyond the tolerance."""


def final_memory(stepped: SteppedLaunch) -> MemoryImage:
    return StepCursor(stepped).move_to(len(stepped) - 1).after


def _comparable(stepped: SteppedLaunch, chunks: Array) -> list[Span]:
    """All of memory if every node ran. Else what changed, where no other node points."""
    values, layout = stepped.values, stepped.layout
    missing = [step for step in values.steps if step.outcome == "not run"]
    if not missing and not any(step.why for step in values.steps):
        recorded = np.flatnonzero(layout.numbers() != layout.numbers(after=True))
        changed = spans(recorded * CHUNKS_PER_PAGE, np.full(len(recorded), CHUNKS_PER_PAGE))
        return list(layout.spans(np.union1d(chunks, changed)))
    buffers = {id(b): b for s in missing for b in (values.buffers[p.buffer] for p in s.pointers)}
    taken = [(each.address, each.address + each.size) for each in buffers.values()]
    return list(outside(layout.spans(chunks), taken))


def _blame(
    stepped: SteppedLaunch, wrong: Array, recorded: MemoryImage, tolerance: Tolerance
) -> FinalStateDiff:
    """`wrong` are the chunks that differ."""
    layout, final, ending = stepped.layout, final_memory(stepped), FinalStateDiff()
    differs = final.take(wrong) != recorded.take(wrong)
    writers = np.full(differs.shape, -1, np.int32)
    cursor = StepCursor(stepped)
    for step in range(len(stepped)):
        chunks = cursor.move_to(step).changes[0]
        _, own, places = np.intersect1d(chunks, wrong, True, True)
        changed = cursor.changes[1][own] != cursor.before.take(chunks[own])
        writers[places] = np.where(changed & differs[places], step, writers[places])
    cursor = StepCursor(stepped)
    for step in np.unique(writers[writers >= 0]).tolist():
        rows = np.flatnonzero((writers == step).any(axis=1))
        own_spans = list(layout.spans(wrong[rows]))
        for view in all_views(cursor.move_to(step)):
            if found := _elements(cursor, view, own_spans, (recorded, final), tolerance):
                ending.first = step, found
                return ending
    return ending


def _elements(
    cursor: StepCursor,
    view: BufferView,
    own: list[Span],
    ends: tuple[MemoryImage, MemoryImage],
    tolerance: Tolerance,
) -> DifferingElements | None:
    found, kernel = None, cursor.stepped.kernel_name(cursor.step)
    for window in windows(view.extent, ((a - view.origin, b - view.origin) for a, b in own)):
        span = view.absolute(window)
        expected, actual, mask = ends[0].read(span), ends[1].read(span), cursor.written(span)
        if not mask.any():
            continue
        typed = found.typed if found else None
        typed = typed or choose_dtype(actual, mask, kernel, view.dtype, tolerance.dtype)
        dtype = typed.dtype
        one, other = dtype.bits(expected), dtype.bits(actual)
        lasts = (dtype.bits(mask.view("u1")) != 0) & (dtype.bits(cursor.after.read(span)) == other)
        if len(places := np.flatnonzero(lasts & tolerance.differs(dtype, other, one))):
            found = found or DifferingElements((view, view), typed)
            found.add(places + window[0] // dtype.size, one[places], other[places])
    return found


def compare_final_state(stepped: SteppedLaunch, tolerance: Tolerance = EXACT) -> FinalStateDiff:
    """Nothing is compared if the recording has no result, or the replay did not reach its end."""
    values, layout = stepped.values, stepped.layout
    if (values.stop and values.stop.stage == "values") or not any(r.after for r in values.regions):
        return FinalStateDiff()
    cursor = StepCursor(stepped).move_to(len(stepped) - 1)
    cursor.is_changed[cursor.changes[0]] = True
    recorded, wrong = MemoryImage(layout, stepped.pages, after=True), []
    by_region: dict[int, MemoryDifference] = {}
    compared = 0
    for span in _comparable(stepped, np.flatnonzero(cursor.is_changed)):
        if not (region := values.regions[layout.region_at(span[0]) or 0]).after:
            continue
        expected, found = recorded.read(span), cursor.after.read(span)
        compared += len(found)
        if count := int(np.count_nonzero(differs := expected != found)):
            first = int(differs.argmax()) // 8 * 8
            shown = (each[first : first + _SHOWN_BYTES].tobytes() for each in (expected, found))
            offset = span[0] + first - region.address
            new = MemoryDifference(region.address, region.size, region.symbol, 0, offset, *shown)
            by_region.setdefault(region.address, new).count += count
            wrong.append(layout.chunks_of(span))
    ending = FinalStateDiff()
    if wrong:
        ending = _blame(stepped, np.unique(np.concatenate(wrong)), recorded, tolerance)
    if all(step.outcome != "not run" and not step.why for step in values.steps):
        compared = sum(region.size for region in values.regions if region.after)
    ending.compared_bytes, ending.differences = compared, list(by_region.values())
    return ending
