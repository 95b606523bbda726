"""The memory before a recent launch of a --keep recording: a snapshot, and later uploads."""

import dataclasses
from collections import ChainMap

import numpy as np
from msgspec.structs import replace

from graphreel.format.array_types import Bytes
from graphreel.format.records import PAGE_SIZE, PAGES_PER_BLOB, Region
from graphreel.format.small_copies import small_copies
from graphreel.format.trace import Pages, Trace


def with_pages(trace: Trace, pages: dict[str, bytes]) -> Trace:
    return dataclasses.replace(trace, blobs=ChainMap(pages, trace.blobs))  # type: ignore[arg-type]


def with_uploads(
    trace: Trace, regions: list[Region], since: int, row: int
) -> tuple[list[Region], dict[str, bytes]]:
    """The regions after the uploads between two launches, and blobs with their new pages."""
    numbers = [np.frombuffer(each.before, "<u4").copy() for each in regions]
    stored, changed = Pages(trace), dict[tuple[int, int], Bytes]()
    for copy in small_copies(trace.calls):
        if copy.is_download or not since < copy.row <= row:
            continue
        for index, region in enumerate(regions):
            start = copy.address - region.address
            if not 0 <= start <= region.size - len(copy.content):
                continue
            cuts = np.arange(-start % PAGE_SIZE or PAGE_SIZE, len(copy.content), PAGE_SIZE)
            for piece in np.split(copy.content, cuts):
                page, at = divmod(start, PAGE_SIZE)
                if (index, page) not in changed:
                    changed[index, page] = stored.read(numbers[index][page : page + 1])
                changed[index, page][at : at + len(piece)] = piece
                start += len(piece)

    listed = (
        each.before + each.after for one in trace.definitions.snapshots for each in one.regions
    )
    first_group = int(np.frombuffer(b"".join(listed), "<u4").max(initial=0)) // PAGES_PER_BLOB + 1
    for number, (index, page) in enumerate(changed, first_group * PAGES_PER_BLOB + 1):
        numbers[index][page] = number
    pages = [each.tobytes() for each in changed.values()]
    blobs = {
        f"pages/{group}": b"".join(pages[at : at + PAGES_PER_BLOB])
        for group, at in enumerate(range(0, len(pages), PAGES_PER_BLOB), first_group)
    }
    pairs = zip(regions, numbers, strict=True)
    return [replace(region, before=own.tobytes()) for region, own in pairs], blobs
