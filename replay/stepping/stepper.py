"""Runs steps in any order, and knows what the device's memory holds."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from graphreel.analysis.values.memory import (
    CHUNKS_PER_PAGE,
    MemoryImage,
    MemoryLayout,
    Span,
    join_changes,
)
from graphreel.format.array_types import Bytes, Indices
from graphreel.format.records import PAGE_SIZE, Snapshot
from graphreel.format.trace import Pages
from graphreel.format.values import CHUNK, Changes, LaunchValues
from graphreel.replay.backends.base import Backend
from graphreel.replay.protocol import ROW, SharedResults
from graphreel.replay.stepping.change_scanner import ChangeScanner, PageRuns, scanner_for
from graphreel.replay.worker.page_pipeline import RegionPart, split_region
from graphreel.replay.worker.ranges import MappedRange
from graphreel.replay.worker.restore_regions import Relocation
from graphreel.replay.worker.snapshot_memory import SnapshotMemory

_GAP = 16 * CHUNK
_LONGEST_WRITE = 64 << 20
# Scanning this many pages takes about as long as one more launch.
_PAGES_PER_LAUNCH = 128
# Up to here, writing chunks from the host's copy is quicker than decompressing pages again.
_FEW_PAGES = 64

Alterations = Mapping[int, Callable[[], None]]
"""What to do before each of some steps."""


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
        snapshot: Snapshot,
        executables: Mapping[int, int],
        values: LaunchValues,
        pages: Pages,
        progress: SharedResults,
        previous: "Stepper | None" = None,
    ) -> None:
        device.restore(snapshot)
        self._values = values
        self.backend, self._executables, self._progress = backend, executables, progress
        self._device, self._snapshot, self._is_at_end = device, snapshot, False
        self.layout = layout = MemoryLayout(values.regions)
        self.initial, self.now = MemoryImage(layout, pages), MemoryImage(layout, pages)
        self.recorded = MemoryImage(layout, pages, after=True)
        self.recorded_outputs: dict[int, list[Span]] = {}
        """For each step that cannot run, what it gets from the end of the recording."""
        self.is_dirty = np.zeros(layout.chunk_count, bool)
        """For each chunk, whether it may differ from the memory before the launch."""
        self._is_altered = np.zeros(len(layout.page_region), bool)
        self._latest_parts: tuple[object, list[RegionPart]] = None, []
        self._device_shifts = [
            None if r.array or device.is_on_host(r) else device.actual(r) - r.address
            for r in layout.regions
        ]
        """For each region of plain device memory, how far it lies from its recorded address."""
        self._back = Relocation(
            MappedRange(device.actual(r), r.size, r.address) for r in layout.regions
        )
        self._ranges = [(device.actual(each), each.size) for each in layout.regions]
        self.scanner: ChangeScanner
        if previous and previous._ranges == self._ranges:
            self.scanner = previous.scanner
        else:
            if previous:
                previous.scanner.close()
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
            if region.symbol and region.size >= 8:
                span = region.address, region.address + region.size
                content = self._device.current(region, 0, region.size, np.empty(region.size, "u1"))
                self._back.patch(content)
                if not np.array_equal(content, self.now.read(span)):
                    self.now.read(span)[:] = content
                    self.alter_start(span, content)

    def write(self, address: int, content: Bytes) -> None:
        """To the device alone. The next scan finds the change."""
        region = self.layout.regions[self.layout.region_at(address) or 0]
        self.is_dirty[self.layout.chunk_slice((address, address + len(content)))] = True
        for at in range(0, len(content), _LONGEST_WRITE):
            part = content[at : at + _LONGEST_WRITE].copy()
            self._device.relocation.patch(part[-(address + at) % 8 :])
            self._device.put(region, address + at - region.address, part)

    def fill(self, span: Span, byte: int) -> None:
        index = self.layout.region_at(span[0]) or 0
        if (shift := self._device_shifts[index]) is None:
            self.write(span[0], np.broadcast_to(np.uint8(byte), span[1] - span[0]))
        else:
            self.backend.fill(span[0] + shift, span[1] - span[0], byte)
            self.is_dirty[self.layout.chunk_slice(span)] = True

    def launch(self, step: int) -> None:
        self._progress.state[ROW] = step
        self._progress.heartbeat()
        self._is_at_end = False
        if step in self.recorded_outputs:
            self.backend.synchronize()
            for span in self.recorded_outputs[step]:
                self.write(span[0], self.recorded.read(span))
        elif executable := self._executables.get(step):
            self.backend.call("GraphLaunch", executable, 0)

    def scan(self, step: int | None = None) -> MemoryEffect:
        """What changed since the last look, where a step can write or else anywhere."""
        return self._scan(self._scope(step))

    def _scan(self, scope: PageRuns) -> MemoryEffect:
        chunks, new = join_changes(list(self.scanner.changes(scope)))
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

    def _parts_of(self, page_indices: bytes, after: bool) -> list[RegionPart]:
        pages = np.frombuffer(page_indices, np.int64)
        layout, parts = self.layout, list[RegionPart]()
        numbers, is_wanted = layout.numbers(after), np.zeros(len(layout.page_region), bool)
        is_wanted[pages] = True
        for index in np.unique(layout.page_region[pages]).tolist():
            own = slice(*layout.first_page[index : index + 2])
            parts += split_region(layout.regions[index], numbers[own], is_wanted[own])
        return parts

    def _upload_pages(self, pages: Indices, after: bool = False) -> None:
        """From the trace, on every core. Repeated runs mostly restore the same pages."""
        if self._latest_parts[0] != (key := (pages.astype(np.int64).tobytes(), after)):
            self._latest_parts = key, self._parts_of(*key)
        self._device.restore(self._snapshot, self._latest_parts[1])

    def _restore_device(self) -> tuple[Indices, Indices]:
        """Returns the chunks that came from `initial`, and the pages that came from the trace."""
        chunks = np.flatnonzero(self.is_dirty)
        pages = np.unique(chunks // CHUNKS_PER_PAGE)
        pages = pages[~self._is_altered[pages]] if len(pages) > _FEW_PAGES else pages[:0]
        chunks = chunks[~np.isin(chunks // CHUNKS_PER_PAGE, pages)]
        if len(pages):
            self._upload_pages(pages)
        for span in self.layout.spans(chunks, _GAP):
            self.write(span[0], self.initial.read(span))
        return chunks, pages

    def alter_start(self, span: Span, content: Bytes | int) -> None:
        """From now on, the launch starts with this in place of what was recorded."""
        self.initial.read(span)[:] = content
        self._is_altered[self.layout.pages_of(span)] = True

    def start_over(self, steps: Iterable[int] = ()) -> None:
        """Back to the memory before the launch, and then through these steps."""
        self.scan()
        chunks, pages = self._restore_device()
        self.now.put((chunks, self.initial.take(chunks)))
        self.now.reload(pages)
        spans = *self.layout.spans(chunks, _GAP), *self.layout.page_spans(pages)
        self.scanner.catch_up(self._pages_of(spans))
        self.is_dirty[:] = self._is_at_end = False
        for step in steps:
            self.launch(step)
        self.scan()

    def run_steps(self, stop: int, alterations: Alterations) -> None:
        for index, step in enumerate(self._values.steps[:stop]):
            if index in alterations:
                alterations[index]()
            if step.outcome in ("ran", "recorded"):
                self.launch(index)
                # A fault shows only at a wait, and belongs to this step.
                self.backend.synchronize()

    def rerun(self, alterations: Alterations, within: Iterable[Span] | None = None) -> MemoryEffect:
        """Runs the whole launch again. Returns how it ends otherwise than the last scan saw it.

        Nothing but that difference leaves the device, so this is quick at any size.
        """
        self._restore_device()
        self.run_steps(len(self._values.steps), alterations)
        self._is_at_end = not alterations
        return self._scan(self._whole if within is None else self._pages_of(within))

    def go_to_end(self) -> None:
        """Of a run without alterations."""
        if not self._is_at_end:
            self.scan()
            self.rerun({})

    def ends_as_recorded(self) -> bool:
        """To be called at the end of a pass. The device then holds the end of the recording."""
        layout = self.layout
        dirty = np.unique(np.flatnonzero(self.is_dirty) // CHUNKS_PER_PAGE)
        has_end = np.array([bool(each.after) for each in layout.regions], bool)
        pages = np.union1d(dirty, layout.changed_pages())
        self._upload_pages(pages[has_end[layout.page_region[pages]]], after=True)
        self._is_at_end = not len(self.scan().chunks)
        return self._is_at_end
