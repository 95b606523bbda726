"""Gathers the calls of a --keep journal from its parts, while they are written and deleted."""

import time
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import Struct

from graphreel.errors import TraceError
from graphreel.format.array_types import Array
from graphreel.format.container import (
    FILE_END,
    FILE_START,
    Sections,
    decode,
    encode,
    map_file,
    pack_section,
)
from graphreel.format.journal import layout
from graphreel.format.journal.definitions import JournalSchema
from graphreel.format.journal.parts import RETAINED_FILE, JournalPart, list_parts, parts_folder
from graphreel.format.journal.slots import SLOT, Slots, view_slots
from graphreel.format.records import Natural

_INDEX_BITS = 40
_HIGHEST_NUMBER = 1 << 61
# `place` is the lane and the index. `skipped` counts the dropped calls just before this one.
_LABEL = np.dtype([("thread", "<u4"), ("place", "<i8"), ("skipped", "<i8")])


class RetainedCalls(Struct):
    """What remains of the calls that have left the parts."""

    through: list[tuple[Natural, Natural]] = []
    """For each lane that has a part, how many of its calls have left."""
    until: Natural = 0
    """When the last of them was entered."""
    skipped: Natural = 0
    """The dropped calls after the last one that remains."""
    slots: bytes = b""
    labels: bytes = b""
    words: bytes = b""

    def to_bytes(self) -> bytes:
        return b"".join((FILE_START, pack_section(RETAINED_FILE, encode(self)), FILE_END))


def read_retained(journal: Path) -> RetainedCalls:
    if not (path := parts_folder(journal) / RETAINED_FILE).exists():
        return RetainedCalls()
    kept = decode(
        Sections(path, map_file(path)).read(RETAINED_FILE), RetainedCalls, "list of older calls"
    )
    count, rest = divmod(len(kept.slots), SLOT.itemsize)
    if rest or len(kept.labels) != count * _LABEL.itemsize:
        raise TraceError(f"{path} is damaged: its columns differ in length")
    return kept


class PartSlots(Slots):
    """Each chunk was a file of its own, and calls are missing between them."""

    def __init__(self, gathered: "GatheredParts", schema: JournalSchema) -> None:
        super().__init__(memoryview(gathered.data), gathered.chunks, gathered.slots, schema)
        self._labels = np.concatenate([np.zeros(0, _LABEL), *gathered.labels])[self._order]
        self._kept = gathered.kept

    def _list_origins(self, rows: Array) -> Array:
        origins: Array = self._first_word[rows] - self.raw["fields"][rows] // 8
        return origins

    @property
    def numbers(self) -> Array:
        most = _HIGHEST_NUMBER // (len(self) + 1)
        steps = self._labels["skipped"].clip(0, most) + 1
        later = np.searchsorted(self.raw["start"], self._kept.until, "right")
        steps[later : later + 1] += min(self._kept.skipped, most)
        return np.cumsum(steps)

    def rows_at(self, places: Sequence[int]) -> Array:
        known = self._labels["place"]
        rows = np.flatnonzero(np.isin(known, places))
        found = dict(zip(known[rows].tolist(), rows.tolist(), strict=True))
        return np.array([found.get(place, -1) for place in places], np.int64)

    def keep_only(self, rows: Array, through: dict[int, int]) -> RetainedCalls:
        numbers, labels = self.numbers, self._labels[rows]
        edges = np.append(0, numbers[rows])
        labels["skipped"] = np.diff(edges) - 1
        until, skipped = int(self.raw["start"][-1]), int(numbers[-1] - edges[-1])
        if until <= self._kept.until:
            until, skipped = self._kept.until, skipped + self._kept.skipped
        slots, words = self.repacked(rows)
        return RetainedCalls(
            [*through.items()], until, skipped, *map(bytes, (slots, labels, words))
        )


class GatheredParts:
    """The older calls, and those of some parts that were entered by the time `until`."""

    def __init__(
        self,
        journal: Path,
        parts: Sequence[JournalPart],
        until: int | None,
        busy: Container[JournalPart] = (),
    ) -> None:
        """The last call of a `busy` part is left out if it has not returned."""
        self.data = bytearray()
        self.chunks: list[layout.JournalChunk] = []
        self.slots: list[Array] = []
        self.labels: list[Array] = []
        # The newest first, since they matter most and the process may be deleting them fast.
        copies = [copy for part in reversed(parts) if (copy := self._copy(part))][::-1]
        # Last, since whatever `record` has deleted by now is in here.
        self.kept = read_retained(journal)
        self._add_kept()
        self.through = dict(self.kept.through)
        for part, chunk, slots in copies:
            if until is not None:
                slots = slots[: np.searchsorted(slots["start"], until, "right")]
            if part in busy and len(slots) == chunk.used and not slots["end"][-1:].all():
                slots = slots[:-1]
            self._add_part(part, chunk, slots)

    def _append(self, content: bytes | memoryview) -> int:
        self.data += bytes(-len(self.data) % 8)
        self.data += content
        return len(self.data) - len(content)

    def _copy(self, part: JournalPart) -> tuple[JournalPart, layout.JournalChunk, Array] | None:
        try:
            content = map_file(part.path)
        except TraceError:
            if part.path.exists() and part.path.stat().st_size:
                raise
            return None
        if not (chunk := layout.chunk_at(content, 0)):
            return None
        slots = view_slots(chunk).copy()
        return part, replace(chunk, offset=self._append(content), content=memoryview(b"")), slots

    def _add(self, thread: int, offset: int, slots: Array, labels: Array) -> None:
        chunk = layout.JournalChunk(layout.CALLS_CHUNK, thread, offset, len(slots), memoryview(b""))
        self.chunks.append(chunk)
        self.slots.append(slots)
        self.labels.append(labels)

    def _add_kept(self) -> None:
        offset = self._append(self.kept.words)
        slots, labels = (
            np.frombuffer(self.kept.slots, SLOT),
            np.frombuffer(self.kept.labels, _LABEL),
        )
        order = np.argsort(labels["thread"], kind="stable")
        threads, firsts = np.unique(labels["thread"][order], return_index=True)
        for thread, rows in zip(threads.tolist(), np.split(order, firsts[1:]), strict=False):
            self._add(thread, offset, slots[rows], labels[rows])

    def _add_part(self, part: JournalPart, chunk: layout.JournalChunk, slots: Array) -> None:
        done = self.through.get(part.lane, 0)
        first = max(done, part.first)
        if not len(slots := slots[first - part.first :]):
            return
        labels = np.zeros(len(slots), _LABEL)
        labels["thread"], labels["skipped"][0] = chunk.thread, first - done
        labels["place"] = (part.lane << _INDEX_BITS) % (1 << 63) | first + np.arange(len(slots))
        self.through[part.lane] = first + len(slots)
        self._add(chunk.thread, chunk.offset, slots, labels)


def gather_all(journal: Path) -> GatheredParts:
    """A running process's threads are all cut at one moment, though they are read in turn."""
    now = time.monotonic_ns() if layout.is_being_written(journal) else None
    return GatheredParts(journal, list_parts(journal), now)
