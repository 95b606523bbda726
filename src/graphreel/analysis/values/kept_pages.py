"""The trace that `bisect -o` writes. Of a large model, it leaves out the weights."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from graphreel.analysis.values.memory import Span
from graphreel.analysis.values.stepped import MERGED_GAP, SteppedLaunch, end_in_arena
from graphreel.format.array_types import Indices
from graphreel.format.lazy import LazyBlobs, select_blobs
from graphreel.format.records import PAGE_SIZE, PAGES_PER_BLOB, Region
from graphreel.format.trace import Pages, Trace
from graphreel.format.values import PAGE_LEFT_OUT, with_values
from graphreel.model.arrays import find_sorted

INPUT_BYTES_KEPT = 256 << 20


def _changed_pages(stepped: SteppedLaunch) -> Iterator[Indices]:
    """The trace's numbers of the pages that the recording or any node changed."""
    layout = stepped.layout
    is_changed = np.zeros(len(layout.page_region), bool)
    is_changed[layout.changed_pages()] = True
    steps = stepped.values.steps
    rewritten = [(address, address + size) for step in steps for address, size in step.rewritten]
    for span in *layout.spans(stepped.changed_chunks, MERGED_GAP), *rewritten:
        is_changed[layout.pages_of(span)] = True
    yield from (layout.numbers(after)[is_changed] for after in (False, True))


def _argument_spans(stepped: SteppedLaunch) -> set[Span]:
    values, pointed = stepped.values, stepped.pointed_addresses
    pointers = {(each.address, each.buffer) for step in values.steps for each in step.pointers}
    return {(at, end_in_arena(pointed, values.buffers[buffer], at)) for at, buffer in pointers}


def _kept_pages(launches: Sequence[SteppedLaunch], input_bytes: int) -> Indices:
    """What changed, and then the nodes' other buffers from the smallest up."""
    kept = {int(n) for each in launches for numbers in _changed_pages(each) for n in numbers}
    most = len(kept) + input_bytes // PAGE_SIZE
    buffers: list[Indices] = []
    for each in launches:
        numbers = each.layout.numbers()
        buffers += [numbers[each.layout.pages_of(span)] for span in _argument_spans(each)]
    for numbers in sorted(buffers, key=len):
        if len(kept) + len(new := set(numbers.tolist()) - kept) <= most:
            kept |= new
    return np.array(sorted(kept - {0, PAGE_LEFT_OUT}), np.uint32)


def _renumbered(region: Region, kept: Indices) -> Region:
    def renumber(listed: bytes) -> bytes:
        old = np.frombuffer(listed, "<u4")
        indices = find_sorted(kept, old)
        new = np.where(indices >= 0, indices + 1, PAGE_LEFT_OUT)
        return np.where(old, new, 0).astype("<u4").tobytes()

    return structs.replace(region, before=renumber(region.before), after=renumber(region.after))


def trace_with_values(
    launches: Sequence[SteppedLaunch], input_bytes: int = INPUT_BYTES_KEPT
) -> Trace:
    """With all of its memory if that is small. Otherwise, it can be read but not replayed."""
    trace, changes = launches[0].run.trace, [each.changes_alone() for each in launches]
    blob_count = sum(label.startswith("pages/") for label in trace.blobs)
    if blob_count * PAGES_PER_BLOB * PAGE_SIZE <= input_bytes:
        return with_values(trace, [each.values for each in launches], changes, trace)
    kept, pages = _kept_pages(launches, input_bytes), Pages(trace)
    groups = {
        f"pages/{index}": kept[first : first + PAGES_PER_BLOB]
        for index, first in enumerate(range(0, len(kept), PAGES_PER_BLOB))
    }
    others = [label for label in trace.blobs if not label.startswith(("pages/", "image/"))]
    own_pages = LazyBlobs(groups, lambda label: pages.read(groups[label]).data)
    blobs: ChainMap[str, bytes] = ChainMap(own_pages, select_blobs(trace.blobs, others))  # type: ignore[arg-type]
    definitions = structs.replace(trace.definitions, snapshots=[])
    smaller = replace(trace, definitions=definitions, blobs=blobs)
    values = [
        structs.replace(each.values, regions=[_renumbered(r, kept) for r in each.values.regions])
        for each in launches
    ]
    return with_values(smaller, values, changes, smaller)
