"""Compares the memory after the last node with what the recording has after the launch."""

from dataclasses import dataclass, field

import numpy as np

from graphreel.analysis.values.differing_elements import DifferingElements, ViewComparison
from graphreel.analysis.values.elements import EXACT, Tolerance
from graphreel.analysis.values.memory import CHUNKS_PER_PAGE, MemoryImage, Span
from graphreel.analysis.values.stepped import StepCursor, SteppedLaunch, final_memory
from graphreel.analysis.values.views import all_views, outside, relative, windows
from graphreel.format.array_types import Indices
from graphreel.format.replayed import MemoryDifference

_SHOWN_BYTES = 16


@dataclass
class FinalStateDiff:
    compared_bytes: int = 0
    differences: list[MemoryDifference] = field(default_factory=list)
    """By region, without any tolerance."""
    first: tuple[int, DifferingElements] | None = None
    """The earliest step whose output lasts to the end and differs, beyond the tolerance."""


def _has_all_run(stepped: SteppedLaunch) -> bool:
    return all(step.outcome != "not run" and not step.why for step in stepped.values.steps)


def _comparable(stepped: SteppedLaunch, chunks: Indices) -> list[Span]:
    """If every node ran, all that either side changed. Else only what no skipped node points to."""
    values, layout = stepped.values, stepped.layout
    if _has_all_run(stepped):
        return list(
            layout.page_spans(np.union1d(chunks // CHUNKS_PER_PAGE, layout.changed_pages()))
        )
    missing = (step for step in values.steps if step.outcome == "not run")
    buffers = (values.buffers[n] for n in {p.buffer for step in missing for p in step.pointers})
    taken = [(each.address, each.address + each.size) for each in buffers]
    return list(outside(layout.spans(chunks), taken))


def _first_writer(
    stepped: SteppedLaunch,
    wrong: Indices,
    ends: tuple[MemoryImage, MemoryImage],
    tolerance: Tolerance,
) -> tuple[int, DifferingElements] | None:
    """`wrong` are the chunks that differ between the recorded end and the replayed end."""
    differs = ends[0].take(wrong) != ends[1].take(wrong)
    writers = np.full(differs.shape, -1, np.int32)
    cursor = StepCursor(stepped)
    for step in range(len(stepped)):
        chunks = cursor.move_to(step).changes[0]
        _, own, indices = np.intersect1d(chunks, wrong, True, True)
        changed = cursor.changes[1][own] != cursor.before.take(chunks[own])
        writers[indices] = np.where(changed & differs[indices], step, writers[indices])
    cursor = StepCursor(stepped)
    for step in np.unique(writers[writers >= 0]).tolist():
        own_spans = list(stepped.layout.spans(wrong[(writers == step).any(axis=1)]))
        for view in all_views(cursor.move_to(step)):
            comparison = ViewComparison(ends, (view, view), stepped.kernel(step), tolerance)
            for window in windows(view.extent, relative(own_spans, view)):
                span = view.absolute(window)
                lasts = cursor.after.read(span) == ends[1].read(span)
                comparison.add(window, cursor.written(span) & lasts)
            if comparison.found:
                return step, comparison.found
    return None


def compare_final_state(stepped: SteppedLaunch, tolerance: Tolerance = EXACT) -> FinalStateDiff:
    """Nothing is compared if the recording has no result, or the replay did not reach its end."""
    values, layout, diff = stepped.values, stepped.layout, FinalStateDiff()
    if (values.stop and values.stop.stage == "values") or not any(r.after for r in values.regions):
        return diff
    if values.ends_as_recorded and all(step.outcome != "not run" for step in values.steps):
        return FinalStateDiff(sum(region.size for region in values.regions if region.after))
    final, changed = final_memory(stepped), stepped.changed_chunks
    recorded, wrong = MemoryImage(layout, stepped.pages, after=True), []
    by_region: dict[int, MemoryDifference] = {}
    for span in _comparable(stepped, changed):
        if not (region := values.regions[layout.region_at(span[0]) or 0]).after:
            continue
        expected, found = recorded.read(span), final.read(span)
        diff.compared_bytes += len(found)
        if count := int(np.count_nonzero(differs := expected != found)):
            first = int(differs.argmax()) // 8 * 8
            shown = (each[first : first + _SHOWN_BYTES].tobytes() for each in (expected, found))
            offset = span[0] + first - region.address
            new = MemoryDifference(region.address, region.size, region.symbol, 0, offset, *shown)
            by_region.setdefault(region.address, new).count += count
            wrong.append(layout.chunks_of(span))
    if wrong:
        chunks = np.unique(np.concatenate(wrong))
        diff.first = _first_writer(stepped, chunks, (recorded, final), tolerance)
    if _has_all_run(stepped):
        diff.compared_bytes = sum(region.size for region in values.regions if region.after)
    diff.differences = list(by_region.values())
    return diff
