"""The memory that snapshots are restored to. `replay` and `bisect` both restore through it."""

import mmap
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import Bytes, Indices, Words
from graphreel.format.records import Region, Snapshot
from graphreel.format.trace import Trace
from graphreel.replay.backends.base import Backend, address_of
from graphreel.replay.worker.address_space import host_memory
from graphreel.replay.worker.kernels import KernelLoader
from graphreel.replay.worker.page_pipeline import (
    PART_BYTES,
    PagePipeline,
    RegionPart,
    ThreadBuffers,
    host_view,
    pinned_buffer,
    split_region,
)
from graphreel.replay.worker.ranges import MappedRange, RangeMap
from graphreel.replay.worker.restore_regions import Relocation, map_restore_regions, merge_pages
from graphreel.replay.worker.textures import MirroredArray, TextureObjects

_GlobalKey = tuple[int, str]
"""An image and a symbol."""


def page_numbers(listed: bytes) -> Indices:
    return np.frombuffer(listed, "<u4")


def has_own_address(region: Region) -> bool:
    """Whether it lies in a restore region. The others are wherever the replay finds room."""
    return not (region.symbol or region.is_pageable or region.array)


def _range_of(region: Region) -> MappedRange:
    return MappedRange(region.address, region.size, kind="pinned" if region.on_host else "device")


class SnapshotMemory:
    """Has room for all that some snapshots hold, for as long as the worker runs."""

    def __init__(
        self,
        trace: Trace,
        backend: Backend,
        snapshots: Sequence[Snapshot],
        node_memory: Iterable[tuple[int, int]] = (),
        relocate: bool = False,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        """`node_memory` is what allocation nodes had. Their kernels use a restore region."""
        self._trace, self._backend = trace, backend
        self.pipeline = PagePipeline(trace, backend, heartbeat)
        regions = {
            (each.address, each.size, each.on_host, each.is_pageable, each.symbol): each
            for snapshot in snapshots
            for each in snapshot.regions
        }.values()
        self._ranges = [_range_of(each) for each in regions if has_own_address(each)]
        self.device_addresses = {each.address for each in self._ranges if each.kind == "device"}
        self._ranges += [MappedRange(*each) for each in node_memory]
        self.restore_regions = map_restore_regions(backend, self._ranges, relocate)
        self.is_relocated = any(each.is_moved for each in self.restore_regions)
        self.globals: dict[_GlobalKey, MappedRange] = {}
        self.pageable = RangeMap()
        self._host_buffers: list[Bytes] = []
        self._allocate_pageable(each for each in regions if each.is_pageable)
        self._arrays: dict[tuple[int, bytes], MirroredArray] = {}
        self._restored_arrays: dict[int, MirroredArray] = {}
        handles = (each.handle for one in snapshots for each in one.textures if each.resource)
        # This comes before any array is made, since an array can take a handle too.
        self._textures = TextureObjects(backend, max(handles, default=0), self._texture_memory)
        self._loader_words: dict[_GlobalKey, tuple[Indices, Words]] = {}
        self._second_modules: dict[int, int] = {}

    def _allocate_pageable(self, regions: Iterable[Region]) -> None:
        """Only copy nodes use it, and their addresses can be translated."""
        for pages in merge_pages(map(_range_of, regions), lambda _: mmap.PAGESIZE):
            self._host_buffers.append(host_memory(pages.size))
            pages.actual, pages.backed = address_of(self._host_buffers[-1]), pages.size
            self.pageable.add(pages)

    def pin_pageable(self) -> None:
        """Lets kernels read it. The runtime then treats copies of it by other rules."""
        for pages in self.pageable:
            self._backend.pin(pages.actual, pages.size)

    def locate_global(self, region: Region, kernels: KernelLoader) -> None:
        """Finds a device global in the replay's own module."""
        if (key := (region.image, region.symbol)) in self.globals:
            return
        address, size = self._backend.find_global(kernels.module(region.image), region.symbol)
        if size < region.size:
            raise TraceError(
                f"the global {region.symbol} is larger in the trace than in its module"
            )
        self.globals[key] = MappedRange(region.address, region.size, address, region.size)
        if region.size >= 8:
            self._find_loader_words(region, address)

    def _find_loader_words(self, region: Region, address: int) -> None:
        """Words that differ between two loads of one image are addresses that the loader set."""
        own, other = np.zeros((2, region.size // 8), np.uint64)
        self._backend.read(address, own)
        if not own.any():
            return
        if region.image not in self._second_modules:
            image = self._trace.image(region.image) or b""
            self._second_modules[region.image] = self._backend.load_module(image)
        second, _ = self._backend.find_global(self._second_modules[region.image], region.symbol)
        self._backend.read(second, other)
        indices = np.flatnonzero(own != other)
        self._loader_words[region.image, region.symbol] = indices, own[indices]

    @cached_property
    def relocation(self) -> Relocation:
        """Valid once all globals are located."""
        ranges = (
            MappedRange(each.address, each.size, self._translate(each.address))
            for each in self._ranges
        )
        return Relocation([*ranges, *self.globals.values()])

    def _translate(self, address: int) -> int:
        around = self.restore_regions.find(address)
        return around.translate(address) if around else 0

    def _array(self, region: Region) -> MirroredArray:
        if (key := (region.address, region.array)) not in self._arrays:
            self._arrays[key] = MirroredArray.create(self._backend, region)
        return self._arrays[key]

    def _texture_memory(self, address: int) -> int:
        if array := self._restored_arrays.get(address):
            return array.handle
        around = (each for each in self.globals.values() if each.address <= address < each.end)
        return next((each.translate(address) for each in around), 0) or self._translate(address)

    def actual(self, region: Region) -> int:
        """Where the region starts in the replay."""
        if region.symbol:
            return self.globals[region.image, region.symbol].actual
        if region.array:
            return self._array(region).mirror
        around = (self.pageable if region.is_pageable else self.restore_regions).find(
            region.address
        )
        return around.translate(region.address) if around else region.address

    def is_on_host(self, region: Region) -> bool:
        around = self.restore_regions.find(region.address) if has_own_address(region) else None
        return region.is_pageable or bool(around and around.kind == "pinned")

    def expected(self, part: RegionPart, buffers: ThreadBuffers) -> Bytes:
        """The part's recorded bytes, with the addresses that the replay has."""
        region, content = part.region, buffers.read(part)
        self.relocation.patch(content[-region.address % 8 :])
        if loader_words := self._loader_words.get((region.image, region.symbol)):
            indices, words = loader_words[0] - part.offset // 8, loader_words[1]
            is_here = (indices >= 0) & (indices < len(content) // 8)
            content[: len(content) // 8 * 8].view("<u8")[indices[is_here]] = words[is_here]
        return content

    def _write(self, region: Region, offset: int, content: Bytes) -> None:
        address = self.actual(region) + offset
        if self.is_on_host(region):
            host_view(address, len(content))[:] = content
        else:
            self._backend.write(address, content)

    def _upload(self, part: RegionPart, buffers: ThreadBuffers) -> None:
        region = part.region
        is_zeros = part.size == PART_BYTES and not part.page_numbers.any()
        if is_zeros and has_own_address(region) and not self.is_on_host(region):
            self._backend.fill(self.actual(region) + part.offset, part.size)
        else:
            self._write(region, part.offset, self.expected(part, buffers))

    def restore(self, snapshot: Snapshot, parts: Iterable[RegionPart] | None = None) -> None:
        """Puts back the memory before a launch. If `parts` are given, the rest is there already."""
        if parts is None:
            lists = ((each, page_numbers(each.before)) for each in snapshot.regions)
            parts = (
                part
                for region, numbers in lists
                for part in split_region(region, numbers, np.ones(len(numbers), bool))
            )
        arrays = (each for each in snapshot.regions if each.array)
        self._restored_arrays = {each.address: self._array(each) for each in arrays}
        self.pipeline.map(self._upload, parts)
        for array in self._restored_arrays.values():
            array.copy(self._backend, to_mirror=False)
        self._textures.restore(snapshot.textures)

    def read_arrays(self) -> None:
        """Brings the mirrors of the CUDA arrays up to date, since kernels can write to surfaces."""
        for array in self._restored_arrays.values():
            array.copy(self._backend, to_mirror=True)

    def put(self, region: Region, offset: int, content: Bytes) -> None:
        self._write(region, offset, content)
        if region.array:
            self._array(region).copy(self._backend, to_mirror=False)

    @cached_property
    def _download_buffer(self) -> Bytes:
        return pinned_buffer(self._backend, 2 * PART_BYTES)

    def current(self, region: Region, offset: int, size: int, buffer: Bytes | None = None) -> Bytes:
        """What the region holds now. Without a `buffer`: up to 8 MiB, until the next call."""
        address = self.actual(region) + offset
        if self.is_on_host(region):
            return host_view(address, size)
        content = (self._download_buffer if buffer is None else buffer)[:size]
        self._backend.read(address, content)
        return content
