"""Reads the calls of a --keep journal from its parts, while they are written and deleted."""

import time
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec import Struct

from graphreel.errors import TraceError
from graphreel.format.array_types import Array, CallNumbers, CallRows, Indices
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
from graphreel.format.journal.slots import SLOT, Slots, slot_threads, view_slots
from graphreel.format.records import Natural

_INDEX_BITS = 40
_HIGHEST_NUMBER = 1 << 61
# `slot_id` is the lane and the index. `skipped` counts the dropped calls just before this one.
_LABEL = np.dtype([("thread", "<u4"), ("slot_id", "<i8"), ("skipped", "<i8")])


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
    retained = decode(
        Sections(path, map_file(path)).read(RETAINED_FILE), RetainedCalls, "list of older calls"
    )
    count, rest = divmod(len(retained.slots), SLOT.itemsize)
    if rest or len(retained.labels) != count * _LABEL.itemsize:
        raise TraceError(f"{path} is damaged: its columns differ in length")
    return retained


class PartSlots(Slots):
    """Each chunk was a file of its own, and calls are missing between them."""

    def __init__(self, gathered: "GatheredParts", schema: JournalSchema) -> None:
        threads = [labels["thread"] for labels in gathered.labels]
        data = memoryview(gathered.data)
        super().__init__(data, gathered.chunks, gathered.slots, threads, schema)
        self._labels = np.concatenate([np.zeros(0, _LABEL), *gathered.labels])[self._order]
        self._retained = gathered.retained

    def _list_origins(self, rows: CallRows) -> Indices:
        origins: Indices = self._first_word[rows] - self.raw["fields"][rows] // 8
        return origins

    @property
    def numbers(self) -> CallNumbers:
        most = _HIGHEST_NUMBER // (len(self) + 1)
        steps = self._labels["skipped"].clip(0, most) + 1
        later = np.searchsorted(self.raw["start"], self._retained.until, "right")
        steps[later : later + 1] += min(self._retained.skipped, most)
        return np.cumsum(steps)

    def rows_at(self, slot_ids: Sequence[int]) -> CallRows:
        known = self._labels["slot_id"]
        rows = np.flatnonzero(np.isin(known, slot_ids))
        found = dict(zip(known[rows].tolist(), rows.tolist(), strict=True))
        return np.array([found.get(slot_id, -1) for slot_id in slot_ids], np.int64)

    def keep_only(self, rows: CallRows, through: dict[int, int]) -> RetainedCalls:
        numbers, labels = self.numbers, self._labels[rows]
        edges = np.append(0, numbers[rows])
        labels["skipped"] = np.diff(edges) - 1
        until, skipped = int(self.raw["start"][-1]), int(numbers[-1] - edges[-1])
        if until <= self._retained.until:
            until, skipped = self._retained.until, skipped + self._retained.skipped
        slots, words = self.repacked(rows)
        return RetainedCalls(
            [*through.items()], until, skipped, *map(bytes, (slots, labels, words))
        )


@dataclass(frozen=True)
class _CopiedPart:
    part: JournalPart
    offset: int
    slots: Array
    threads: Array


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
        self.retained = read_retained(journal)
        self._add_retained()
        self.through = dict(self.retained.through)
        for copy in copies:
            part, slots = copy.part, copy.slots
            if until is not None:
                slots = slots[: np.searchsorted(slots["start"], until, "right")]
            if part in busy and len(slots) == len(copy.slots) and not slots["end"][-1:].all():
                slots = slots[:-1]
            self._add_part(copy, len(slots))

    def _append(self, content: bytes | memoryview) -> int:
        self.data += bytes(-len(self.data) % 8)
        self.data += content
        return len(self.data) - len(content)

    def _copy(self, part: JournalPart) -> _CopiedPart | None:
        try:
            content = map_file(part.path)
        except TraceError:
            if part.path.exists() and part.path.stat().st_size:
                raise
            return None
        if not (chunk := layout.chunk_at(content, 0)):
            return None
        slots = view_slots(chunk).copy()
        return _CopiedPart(part, self._append(content), slots, slot_threads(chunk))

    def _add(self, offset: int, slots: Array, labels: Array) -> None:
        chunk = layout.JournalChunk(layout.CALLS_CHUNK, 0, offset, len(slots), memoryview(b""))
        self.chunks.append(chunk)
        self.slots.append(slots)
        self.labels.append(labels)

    def _add_retained(self) -> None:
        slots = np.frombuffer(self.retained.slots, SLOT)
        labels = np.frombuffer(self.retained.labels, _LABEL)
        self._add(self._append(self.retained.words), slots, labels)

    def _add_part(self, copy: _CopiedPart, count: int) -> None:
        """Its first `count` calls, except those that have left it already."""
        part = copy.part
        done = self.through.get(part.lane, 0)
        first = max(done, part.first)
        wanted = slice(first - part.first, count)
        if not len(slots := copy.slots[wanted]):
            return
        labels = np.zeros(len(slots), _LABEL)
        labels["thread"], labels["skipped"][0] = copy.threads[wanted], first - done
        labels["slot_id"] = (part.lane << _INDEX_BITS) % (1 << 63) | first + np.arange(len(slots))
        self.through[part.lane] = first + len(slots)
        self._add(copy.offset, slots, labels)


def gather_all(journal: Path) -> GatheredParts:
    """A running process's threads are all cut at one moment, though they are read in turn."""
    now = time.monotonic_ns() if layout.is_being_written(journal) else None
    return GatheredParts(journal, list_parts(journal), now)
