"""Runs steps in any order, and knows what the device's memory holds."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from graphreel.analysis.values.memory import MemoryImage, MemoryLayout, Span, join_changes
from graphreel.format.array_types import Bytes, Indices
from graphreel.format.records import PAGE_SIZE
from graphreel.format.trace import Pages
from graphreel.format.values import CHUNK, Changes, LaunchValues
from graphreel.replay.backends.base import Backend
from graphreel.replay.protocol import ROW, SharedResults
from graphreel.replay.stepping.change_scanner import PageRuns, scanner_for
from graphreel.replay.worker.ranges import MappedRange
from graphreel.replay.worker.restore_regions import Relocation
from graphreel.replay.worker.snapshot_memory import SnapshotMemory

_GAP = 16 * CHUNK
_LONGEST_WRITE = 64 << 20
# Scanning this many pages takes about as long as one more launch.
_PAGES_PER_LAUNCH = 128


class MemoryEffect(NamedTuple):
    chunks: Indices
    old: Bytes
    new: Bytes


class Stepper:
    """On the host, all is in recorded addresses, even where the device's memory is relocated."""

    def __init__(
        self,
        backend: Backend,
        device: SnapshotMemory,
        executables: Mapping[int, int],
        values: LaunchValues,
        pages: Pages,
        progress: SharedResults,
    ) -> None:
        """The device must hold the memory before the launch."""
        self._values = values
        self.backend, self._executables, self._progress = backend, executables, progress
        self._device = device
        self.layout = layout = MemoryLayout(values.regions)
        self.initial, self.now = MemoryImage(layout, pages), MemoryImage(layout, pages)
        self.recorded = MemoryImage(layout, pages, after=True)
        self.recorded_outputs: dict[int, list[Span]] = {}
        """For each step that cannot run, what it gets from the end of the recording."""
        self.is_dirty = np.zeros(layout.chunk_count, bool)
        self._back = Relocation(
            MappedRange(device.actual(r), r.size, r.address) for r in layout.regions
        )
        self.scanner = scanner_for(backend, layout, device)
        self._whole: PageRuns = [(0, len(layout.page_region))] if layout.chunk_count else []
        self._scopes: dict[int, PageRuns] = {}
        self.scans_all_memory = False
        """If not, a step is taken to write only to the buffers that it points to."""
        self.scanner.catch_up(self._whole)
        self._adopt_globals()

    def _pages_of(self, spans: Iterable[Span]) -> PageRuns:
        runs: list[tuple[int, int]] = []
        for span in sorted(spans):
            at = self.layout.position(span)
            first, stop = at // PAGE_SIZE, -(-(at + span[1] - span[0]) // PAGE_SIZE)
            if runs and first <= runs[-1][1] + _PAGES_PER_LAUNCH:
                runs[-1] = runs[-1][0], max(runs[-1][1], stop)
            elif first < stop:
                runs.append((first, stop))
        return runs

    def _scope(self, step: int | None) -> PageRuns:
        if step is None or self.scans_all_memory:
            return self._whole
        if step not in self._scopes:
            pointed = {each.buffer for each in self._values.steps[step].pointers}
            buffers = (self._values.buffers[each] for each in pointed)
            spans = [(each.address, each.address + each.size) for each in buffers]
            self._scopes[step] = self._pages_of([*spans, *self.recorded_outputs.get(step, ())])
        return self._scopes[step]

    def _adopt_globals(self) -> None:
        """The loader has put addresses of its own in them, which must survive an undo."""
        for region in self.layout.regions:
            if region.symbol and 8 <= region.size <= 1 << 20:
                content = self._device.current(region, 0, region.size).copy()
                self._back.patch(content)
                for memory in self.initial, self.now:
                    memory.read((region.address, region.address + region.size))[:] = content

    def write(self, address: int, content: Bytes) -> None:
        """To the device alone. The next scan finds the change."""
        region = self.layout.regions[self.layout.region_at(address) or 0]
        for at in range(0, len(content), _LONGEST_WRITE):
            part = content[at : at + _LONGEST_WRITE].copy()
            self._device.relocation.patch(part[-(address + at) % 8 :])
            self._device.put(region, address + at - region.address, part)

    def fill(self, span: Span, byte: int) -> None:
        region = self.layout.regions[self.layout.region_at(span[0]) or 0]
        if region.array or self._device.is_on_host(region):
            self.write(span[0], np.broadcast_to(np.uint8(byte), span[1] - span[0]))
        else:
            address = self._device.actual(region) + span[0] - region.address
            self.backend.fill(address, span[1] - span[0], byte)

    def wait(self) -> None:
        """Raises the fault of the last step, if it had one."""
        self.backend.synchronize()

    def launch(self, step: int) -> None:
        self._progress.state[ROW] = step
        self._progress.heartbeat()
        if step in self.recorded_outputs:
            self.backend.synchronize()
            for span in self.recorded_outputs[step]:
                self.write(span[0], self.recorded.read(span))
        elif executable := self._executables.get(step):
            self.backend.call("GraphLaunch", executable, 0)

    def scan(self, step: int | None = None) -> MemoryEffect:
        """What changed since the last look, where a step can write or else anywhere."""
        chunks, new = join_changes(list(self.scanner.changes(self._scope(step))))
        if not len(chunks):
            return MemoryEffect(chunks, new, new)
        self._back.patch(new.reshape(-1))
        old = self.now.take(chunks)
        self.now.put((chunks, new))
        self.is_dirty[chunks] = True
        return MemoryEffect(chunks, old, new)

    def run(self, step: int) -> MemoryEffect:
        self.launch(step)
        return self.scan(step)

    def clear(self, span: Span, step: int) -> MemoryEffect:
        """The span is one that the step points to."""
        self.fill(span, 0)
        return self.scan(step)

    def _set(self, changes: Changes) -> None:
        self.now.put(changes)
        spans = list(self.layout.spans(changes[0], _GAP))
        for span in spans:
            self.write(span[0], self.now.read(span))
        self.scanner.catch_up(self._pages_of(spans))

    def undo(self, *effects: MemoryEffect) -> None:
        """They are the latest ones, oldest first."""
        for effect in reversed(effects):
            self._set((effect.chunks, effect.old))

    def start_over(self, steps: Iterable[int] = ()) -> None:
        """Back to the memory before the launch, and then through these steps."""
        self.scan()
        chunks = np.flatnonzero(self.is_dirty)
        self._set((chunks, self.initial.take(chunks)))
        self.is_dirty[:] = False
        for step in steps:
            self.launch(step)
        self.scan()
