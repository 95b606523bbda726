"""Where a recorded address leads in the replay. None reaches the runtime as it stands."""

import mmap

import numpy as np

from graphreel.format.array_types import Bytes, CallRows
from graphreel.format.calls import Calls
from graphreel.replay.backends.base import Backend, RuntimeCallError, address_of
from graphreel.replay.worker.caller import Skip
from graphreel.replay.worker.ranges import MappedRange, RangeMap
from graphreel.spec.enums import MEMORY_TYPE, RESULT

_ALIGNMENT = 256
_SMALLEST_SCRATCH = 2 << 20
_LARGEST_SCRATCH = 1 << 38


def host_memory(size: int) -> Bytes:
    """Zeros at a page's start, which cost nothing until they are touched."""
    no_reserve = 0x4000
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | no_reserve), "u1")


class AddressSpace:
    def __init__(self, calls: Calls, backend: Backend, last_launch: CallRows) -> None:
        self._backend, self._last_launch = backend, last_launch.data
        self._results, self._nodes = calls["result"].data, calls["node"].data
        self.allocations, self.reservations = RangeMap(), RangeMap()
        self.restore_regions = RangeMap()
        """Memory that snapshots are restored to. It outlives the program's own allocations."""
        self.device_addresses: set[int] = set()
        """Where the snapshots' device allocations start. One can lie in a pinned region."""
        self.globals = RangeMap()
        """Device globals that snapshots hold. One can share a page with a restore region."""
        self.pageable = RangeMap()
        """The pageable memory that snapshots hold."""
        self._recorded_ranges = RangeMap()
        """The reverse, for what nodes touch: here `actual` is the recorded address."""
        self._scratch: dict[tuple[str, bool, int], int] = {}
        self.host_buffers: list[Bytes] = []
        """Host memory that the runtime may still touch."""
        frees = calls.where(lambda op: op.frees and not op.marks) & (calls["node"] == 0)
        self._free_rows = np.flatnonzero(frees & (calls["result"] == 0))
        self._free_starts = calls["address"][self._free_rows]
        self._free_ends = self._free_starts + np.maximum(calls["size"][self._free_rows], 1)
        self._freed_at: dict[MappedRange, int] = {}

    def _is_freed_before(self, allocation: MappedRange, row: int, launch: int) -> bool:
        if allocation not in self._freed_at:
            later = slice(np.searchsorted(self._free_rows, row), None)
            hits = self._free_starts[later] <= allocation.address
            hits &= allocation.address < self._free_ends[later]
            rows = self._free_rows[later][hits]
            self._freed_at[allocation] = int(rows[0]) if len(rows) else len(self._results)
        return self._freed_at[allocation] < launch

    def _holds(self, allocation: MappedRange, address: int, extent: int, row: int) -> bool:
        """Whether the bytes exist for as long as the call or its node needs them."""
        launch = self._last_launch[row]
        if allocation.kind == "graph" and not self._nodes[row]:
            return False
        part: MappedRange | None = allocation
        while part and part.backed and not (launch and self._is_freed_before(part, row, launch)):
            if address + extent <= part.address + part.backed:
                return True
            following = self.allocations.find(part.end) if part.kind == "mapped" else None
            part = following if following and following.actual == part.translate(part.end) else None
        return False

    def scratch(self, kind: str, extent: int, is_source: bool = False) -> int:
        """Memory of a kind (device, pinned or pageable) that stands for no recorded memory."""
        size = max(_SMALLEST_SCRATCH, 1 << (extent + _ALIGNMENT).bit_length())
        if (key := (kind, is_source, size)) not in self._scratch:
            too_large = Skip("skipped", "it uses more memory than the replay can allocate for it")
            if size > _LARGEST_SCRATCH:
                raise too_large
            try:
                self._scratch[key] = self._allocate(kind, size)
            except (RuntimeCallError, OSError) as error:
                raise too_large from error
            self._recorded_ranges.remove(self._scratch[key], size)
        return self._scratch[key]

    def _allocate(self, kind: str, size: int) -> int:
        if kind == "pageable":
            self.host_buffers.append(host_memory(size))
            return address_of(self.host_buffers[-1])
        backend = self._backend
        with backend.relaxed():
            if kind == "pinned":
                return backend.allocate_pinned(size)
            if not self.restore_regions:
                return backend.allocate(size)
            # Of the same sort as the restore regions, so that an update may move a copy to one.
            address = backend.reserve(0, size)
            backend.map_new_memory(address, size)
            return address

    def resolve(
        self, address: int, extent: int, declared: int, row: int, is_source: bool, skipped: int = 0
    ) -> int:
        """An address at which `extent` bytes may be touched, of which the first `skipped` are not.

        `declared` is a MEMORY_TYPE.
        """
        found = self.allocations.find(address)
        region = self.globals.find(address) or self.restore_regions.find(address)
        if region and found and (found.kind == "pinned") != (region.kind == "pinned"):
            region = (
                region
                if found.kind != "pinned" and found.address in self.device_addresses
                else None
            )
        if region and address + extent <= region.end and (found or self._last_launch[row]):
            return self._translate(region, address, row)
        if found and self._holds(found, address, extent, row):
            return self._translate(found, address, row)
        pageable = self.pageable.find(address + skipped) if self._last_launch[row] else None
        if pageable and not found and address + extent <= pageable.end:
            return self._translate(pageable, address, row)
        if not address or self._results[row] == RESULT["INVALID_VALUE"]:
            return 0
        if found:
            kind = "pinned" if found.kind == "pinned" else "device"
        else:
            kind = "device" if declared == MEMORY_TYPE["DEVICE"] else "pageable"
        return self.scratch(kind, extent, is_source) + address % _ALIGNMENT

    def _translate(self, mapped: MappedRange, address: int, row: int) -> int:
        if self._nodes[row]:
            reverse = mapped.actual, mapped.backed, mapped.address
            known = self._recorded_ranges.find(mapped.actual)
            if not known or (known.address, known.size, known.actual) != reverse:
                self._recorded_ranges.add(MappedRange(*reverse))
        return mapped.translate(address)

    def recorded_address(self, actual: int) -> int:
        """The recorded address that one of the replay's stands for, or 0."""
        origin = self._recorded_ranges.find(actual)
        return origin.translate(actual) if origin else 0
