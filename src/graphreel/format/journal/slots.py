"""A journal's calls, turned into columns without a Python object for any of them."""

from collections.abc import Sequence

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.calls import DTYPES, IN_FLIGHT, Column
from graphreel.format.journal.definitions import Schema
from graphreel.format.journal.layout import LENGTH_BITS, SLOT, JournalChunk
from graphreel.format.journal.naming import Mentions, name_handles
from graphreel.format.ragged import Array, Ragged, spans
from graphreel.spec import CODES, FIELDS, OPERATIONS
from graphreel.spec.enumeration import Enumeration
from graphreel.spec.enums import RESULT
from graphreel.spec.fields import PER_THREAD_STREAM

_SLOT = np.dtype(SLOT)
_THREAD_SHIFT = np.uint64(32)
_ROWS_AT_ONCE = 1 << 16


def copy_slots(chunk: JournalChunk) -> Array:
    count = min(chunk.used, len(chunk.content) // _SLOT.itemsize)
    return np.frombuffer(chunk.content, _SLOT, count).copy()


class Slots:
    """The calls of all threads, in order of entry."""

    def __init__(
        self,
        data: memoryview,
        chunks: Sequence[JournalChunk],
        copied: Sequence[Array],
        schema: Schema,
    ) -> None:
        self._words = np.frombuffer(data, "<u8", len(data) // 8)
        self._schema = schema
        counts = [len(each) for each in copied]
        slots = np.concatenate([np.zeros(0, _SLOT), *copied])
        order = np.argsort(slots["start"], kind="stable")
        self.raw = {name: slots[name][order] for name, _ in SLOT}
        chunk = np.repeat(np.arange(len(chunks), dtype="<u4"), counts)[order]
        self.threads = list(dict.fromkeys(each.thread for each in chunks))
        places = {thread: place for place, thread in enumerate(self.threads)}
        self.thread = np.array([places[each.thread] for each in chunks], "<u4")[chunk]
        offsets = np.array([each.offset for each in chunks], "<i8")
        self._first_word = (offsets[chunk] + self.raw["fields"]) // 8
        self._slot_offsets = np.array([each.content_offset for each in chunks], "<i8")
        self._slot_starts = np.cumsum([0, *counts])
        self._order = order
        self._check()
        self._present = np.flatnonzero(np.bincount(self.raw["operation"])).tolist()
        self._is_hip = np.array([vendor == "hip" for _, vendor in schema.symbols], bool)
        self._codes = np.array([CODES.get(name, 0) for name, _ in schema.operations], "<u2")

    def __len__(self) -> int:
        return len(self._order)

    def _check(self) -> None:
        operations, symbols = self._schema.operations, self._schema.symbols
        if not len(self):
            return
        if self.raw["operation"].max() >= len(operations) or self.raw["symbol"].max() >= len(
            symbols
        ):
            raise TraceError("the journal is damaged: a call names an unknown function")
        counts = np.array([len(fields) for _, fields in operations])[self.raw["operation"]]
        if (self._first_word + counts).max() > len(self._words):
            raise TraceError("the journal is cut off inside its calls")

    def rows_at(self, slot_offsets: Sequence[int]) -> Array:
        """The row of the slot at each offset in the file, or -1."""
        if not slot_offsets or not len(self):
            return np.full(len(slot_offsets), -1)
        chunk = np.searchsorted(self._slot_offsets, slot_offsets, "right") - 1
        index = (
            self._slot_starts[chunk] + (slot_offsets - self._slot_offsets[chunk]) // _SLOT.itemsize
        )
        is_slot = (chunk >= 0) & (index < self._slot_starts[chunk + 1])
        return np.where(is_slot, np.argsort(self._order)[np.where(is_slot, index, 0)], -1)

    @property
    def operation(self) -> Array:
        codes: Array = self._codes[self.raw["operation"]]
        return codes

    @property
    def result(self) -> Array:
        results = self._neutral(self.raw["result"].copy(), RESULT)
        return np.where(self.raw["end"] == 0, IN_FLIGHT, results).astype("<i4")

    def _neutral(self, values: Array, enum: Enumeration) -> Array:
        rows = np.flatnonzero(self._is_hip[self.raw["symbol"]] & (values != 0))
        numbers, inverse = np.unique(values[rows], return_inverse=True)
        codes = [enum.from_vendor(number, "hip") % (1 << 63) for number in numbers.tolist()]
        values[rows] = np.array(codes, "<i8")[inverse]
        return values

    def _words_of(self, name: str) -> tuple[Array, Array]:
        """The rows in which the field is not zero, and its word in each."""
        places = np.full(len(self._schema.operations), -1, "<i2")
        for code in self._present:
            if name in (fields := self._schema.operations[code][1][:256]):
                places[code] = fields.index(name)
        if not np.any(places >= 0):
            return np.zeros(0, "<i8"), np.zeros(0, "<u8")
        place = places[self.raw["operation"]]
        rows = np.flatnonzero(place >= 0)
        words = self._words[self._first_word[rows] + place[rows]]
        is_set = words != 0
        return rows[is_set], words[is_set]

    def _list(self, name: str, rows: Array, words: Array) -> Ragged:
        item = np.dtype("<u8" if FIELDS[name].width == 8 else "u1")
        source = self._words.view(item)
        starts = (words >> LENGTH_BITS).astype("<i8") * (8 // item.itemsize)
        counts = (words & (1 << LENGTH_BITS) - 1).astype("<i8") // item.itemsize
        # A running process may have put a list beyond what was mapped.
        counts[starts + counts > len(source)] = 0
        if counts.sum() > len(source):
            raise TraceError("the journal is damaged: its lists overlap")
        lengths = np.zeros(len(self), "<i8")
        lengths[rows] = counts
        parts = [
            source[spans(starts[at : at + _ROWS_AT_ONCE], counts[at : at + _ROWS_AT_ONCE])]
            for at in range(0, len(rows), _ROWS_AT_ONCE)
        ]
        return Ragged.from_lengths(lengths, np.concatenate(parts))

    def field(self, name: str) -> Column | None:
        """A column as the process wrote it: handles are still raw."""
        rows, words = self._words_of(name)
        if not len(rows):
            return None
        if FIELDS[name].is_list:
            return self._list(name, rows, words)
        values = np.zeros(len(self), "<u8" if FIELDS[name].handle else DTYPES[name])
        values[rows] = words
        enum = FIELDS[name].enum
        return self._neutral(values, enum) if enum else values

    def _mentions(self, name: str, rows: Array, raw: Array) -> Mentions:
        operation = self._codes[self.raw["operation"][rows]]
        creates = np.array([name in each.created for each in OPERATIONS])[operation]
        at_return = np.array([name in each.returned for each in OPERATIONS])[operation] | creates
        start, end = self.raw["start"][rows], self.raw["end"][rows]
        if FIELDS[name].handle == "stream":
            thread = self.thread[rows].astype("<u8") << _THREAD_SHIFT
            raw = np.where(raw == PER_THREAD_STREAM, raw | thread, raw)
        return Mentions(raw, np.where(at_return, np.maximum(start, end), start), creates)

    def named(self, kind: str) -> tuple[dict[str, Column], Array]:
        """The columns that hold one kind of handle, and the raw value of each name."""
        wanted = (name for name, field in FIELDS.items() if field.handle == kind)
        columns = {name: column for name in wanted if (column := self.field(name)) is not None}
        if not columns:
            return {}, np.zeros(1, "<u8")
        places, mentions = [], []
        for name, column in columns.items():
            items = column.items if isinstance(column, Ragged) else column
            places.append(place := np.flatnonzero(items))
            rows = column.owners[place] if isinstance(column, Ragged) else place
            mentions.append(self._mentions(name, rows, items[place]))
        names, raw = name_handles(mentions)
        for (name, column), place, found in zip(columns.items(), places, names, strict=True):
            items = np.zeros(len(column.items if isinstance(column, Ragged) else column), "<i4")
            items[place] = found
            columns[name] = Ragged(column.offsets, items) if isinstance(column, Ragged) else items
        if kind == "stream":
            raw[raw.astype("<u4") == PER_THREAD_STREAM] = PER_THREAD_STREAM
        return columns, raw
