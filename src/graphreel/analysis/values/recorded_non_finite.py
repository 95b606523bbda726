"""The NaNs and infinities that a launch left in its recorded memory. This needs no GPU."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from graphreel.analysis.values.elements import choose_dtype
from graphreel.analysis.values.memory import MemoryImage, MemoryLayout, Span
from graphreel.analysis.values.non_finite import (
    may_hold_non_finite,
    non_finite_masks,
    pointer_bytes,
)
from graphreel.analysis.values.views import windows
from graphreel.format.records import Region
from graphreel.format.trace import Pages
from graphreel.model.address_ranges import AddressSet
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NONE
from graphreel.model.facts import Facts, Tensor
from graphreel.model.pointers import find_pointers
from graphreel.model.run import Run


@dataclass(frozen=True)
class NewNonFinite:
    """A buffer that is alive after the launch, and in which finite values became non-finite."""

    span: Span
    allocation: int
    """NONE for a device global."""
    tensor: Tensor | None
    kinds: frozenset[str]


def _live_buffers(
    run: Run, row: int, layout: MemoryLayout, changed: AddressSet
) -> Iterator[tuple[Span, int, Tensor | None]]:
    """A framework's blocks. Other memory is cut at the pointers of the launch's nodes."""
    allocations, facts = run.derived(Allocations), run.derived(Facts)
    is_live = allocations.is_block & (allocations.allocated < row) & (row < allocations.freed)
    is_live &= changed.overlaps(allocations.address, allocations.end)
    for block in np.flatnonzero(is_live & layout.holds(allocations.address)).tolist():
        start, tensor = int(allocations.address[block]), facts.tensor_of(block)
        stop = tensor.address + tensor.size if tensor else int(allocations.end[block])
        yield (start, min(stop, layout.end_of(start))), block, tensor
    graph = run.executable(int(run.calls.at("executable", row)), row)
    pointers = find_pointers(run, graph.all_param_rows())
    row_of = dict(zip(pointers.address.tolist(), pointers.row.tolist(), strict=True))
    segments = allocations.segment_at(layout.starts, np.full(len(layout.starts), row))
    has_blocks = np.append(allocations.is_cached_segment | allocations.is_graph_pool, False)
    is_own = changed.overlaps(layout.starts, layout.starts + layout.sizes) & ~has_blocks[segments]
    for index in np.flatnonzero(is_own).tolist():
        start, stop = int(layout.starts[index]), int(layout.starts[index] + layout.sizes[index])
        for span in pairwise(sorted({start, stop, *(at for at in row_of if start < at < stop)})):
            tensor = facts.tensor_at(row_of[span[0]], span[0]) if span[0] in row_of else None
            end = min(span[1], tensor.address + tensor.size) if tensor else span[1]
            yield (span[0], end), NONE if layout.regions[index].symbol else segments[index], tensor


def new_non_finite(
    run: Run, row: int, regions: list[Region], given_dtype: str = ""
) -> Iterator[NewNonFinite]:
    """`regions` are the snapshot of the launch at `row`."""
    layout, pages = MemoryLayout(regions), run.derived(_pages)
    before, after = MemoryImage(layout, pages), MemoryImage(layout, pages, after=True)
    changed = list(layout.page_spans(layout.changed_pages()))
    bounds = np.array(changed, np.int64).reshape(-1, 2).T
    for span, allocation, tensor in _live_buffers(run, row, layout, AddressSet(*bounds)):
        kinds: set[str] = set()
        relative = ((start - span[0], stop - span[0]) for start, stop in changed)
        for start, stop in windows((0, span[1] - span[0]), relative):
            old, new = (each.read((span[0] + start, span[0] + stop)) for each in (before, after))
            if not may_hold_non_finite(new[(written := old != new)]):
                continue
            if not tensor:
                written &= ~pointer_bytes(layout, new)
            known = tensor.dtype if tensor else ""
            if (dtype := choose_dtype(new, written, None, known, given_dtype).dtype).is_float:
                was = np.logical_or.reduce([*non_finite_masks(dtype, dtype.bits(old)).values()])
                is_new = ~was & (dtype.bits(written.view("u1")) != 0)
                masks = non_finite_masks(dtype, dtype.bits(new))
                kinds |= {kind for kind, mask in masks.items() if np.any(mask & is_new)}
        if kinds:
            yield NewNonFinite(span, int(allocation), tensor, frozenset(kinds))


def _pages(run: Run) -> Pages:
    return Pages(run.trace)
