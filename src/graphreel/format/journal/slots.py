"""A journal's calls, turned into columns without a Python object for any of them."""

from collections.abc import Sequence

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import (
    Array,
    CallNumbers,
    CallRows,
    Indices,
    Nanoseconds,
    Words,
)
from graphreel.format.calls import DTYPES, IN_FLIGHT, LISTS, Column
from graphreel.format.journal.definitions import JournalSchema
from graphreel.format.journal.handle_ids import HandleUses, assign_handle_ids
from graphreel.format.journal.layout import LENGTH_BITS, JournalChunk
from graphreel.format.ragged import Ragged, offsets_of, spans
from graphreel.spec import CODES, FIELDS, OPERATIONS
from graphreel.spec.enumeration import Enumeration
from graphreel.spec.enums import RESULT
from graphreel.spec.fields import PER_THREAD_STREAM

SLOT = np.dtype(
    [
        ("start", "<i8"),
        ("end", "<i8"),
        ("stack", "<u4"),
        ("result", "<i4"),
        ("symbol", "<u2"),
        ("operation", "<u2"),
        ("fields", "<u4"),
    ]
)
_LENGTH_MASK = (1 << LENGTH_BITS) - 1
_THREAD_SHIFT = np.uint64(32)
_ROWS_AT_ONCE = 1 << 16


def view_slots(chunk: JournalChunk) -> Array:
    return np.frombuffer(chunk.content, SLOT, min(chunk.used, len(chunk.content) // SLOT.itemsize))


def slot_threads(chunk: JournalChunk) -> Array:
    """The system's id of the thread that wrote each slot."""
    count = len(view_slots(chunk))
    threads, first_slots = np.array(chunk.threads(), "<u4").T
    bounds = np.maximum.accumulate(first_slots.clip(0, count))
    return np.repeat(threads, np.diff(bounds, append=count))


def _number_threads(threads: Array, starts: Nanoseconds) -> tuple[list[int], Indices]:
    """The threads in order of their first calls, and each slot's index among them."""
    firsts = np.flatnonzero(np.append(True, threads[1:] != threads[:-1])[: len(threads)])
    by_time = firsts[np.argsort(starts[firsts], kind="stable")]
    ordered = dict.fromkeys(threads[by_time].tolist())
    index_of = {thread: index for index, thread in enumerate(ordered)}
    indices = np.array([index_of[thread] for thread in threads[firsts].tolist()], "<u4")
    return list(ordered), np.repeat(indices, np.diff(firsts, append=len(threads)))


class Slots:
    """The calls of all threads, in order of entry."""

    def __init__(
        self,
        data: memoryview,
        chunks: Sequence[JournalChunk],
        copied: Sequence[Array],
        threads: Sequence[Array],
        schema: JournalSchema,
    ) -> None:
        self._words = np.frombuffer(data, "<u8", len(data) // 8)
        self._schema = schema
        counts = [len(each) for each in copied]
        slots = np.concatenate([np.zeros(0, SLOT), *copied])
        order = np.argsort(slots["start"], kind="stable")
        self.raw = {name: slots[name][order] for name in SLOT.names or ()}
        chunk = np.repeat(np.arange(len(chunks), dtype="<u4"), counts)[order]
        all_threads = np.concatenate([np.zeros(0, "<u4"), *threads])
        self.threads, thread = _number_threads(all_threads, slots["start"])
        self.thread = thread[order]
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

    def rows_at(self, slot_ids: Sequence[int]) -> CallRows:
        """The row of each call that a definition names, or -1. An id is an offset in the file."""
        if not len(slot_ids) or not len(self):
            return np.full(len(slot_ids), -1)
        chunk = np.searchsorted(self._slot_offsets, slot_ids, "right") - 1
        index = self._slot_starts[chunk] + (slot_ids - self._slot_offsets[chunk]) // SLOT.itemsize
        is_slot = (chunk >= 0) & (index < self._slot_starts[chunk + 1])
        return np.where(is_slot, np.argsort(self._order)[np.where(is_slot, index, 0)], -1)

    @property
    def numbers(self) -> CallNumbers:
        return np.arange(1, len(self) + 1)

    @property
    def operation(self) -> Array:
        codes: Array = self._codes[self.raw["operation"]]
        return codes

    @property
    def result(self) -> Array:
        results = self._vendor_neutral(self.raw["result"].copy(), RESULT)
        return np.where(self.raw["end"] == 0, IN_FLIGHT, results).astype("<i4")

    def _vendor_neutral(self, values: Array, enum: Enumeration) -> Array:
        rows = np.flatnonzero(self._is_hip[self.raw["symbol"]] & (values != 0))
        numbers, inverse = np.unique(values[rows], return_inverse=True)
        codes = [enum.from_vendor(number, "hip") % (1 << 63) for number in numbers.tolist()]
        values[rows] = np.array(codes, "<i8")[inverse]
        return values

    def _words_of(self, name: str) -> tuple[CallRows, Words]:
        """The rows in which the field is not zero, and its word in each."""
        positions = np.full(len(self._schema.operations), -1, "<i2")
        for code in self._present:
            if name in (fields := self._schema.operations[code][1][:256]):
                positions[code] = fields.index(name)
        if not np.any(positions >= 0):
            return np.zeros(0, "<i8"), np.zeros(0, "<u8")
        position = positions[self.raw["operation"]]
        rows = np.flatnonzero(position >= 0)
        words = self._words[self._first_word[rows] + position[rows]]
        is_set = words != 0
        return rows[is_set], words[is_set]

    def _list_origins(self, rows: CallRows) -> Indices:
        """The word from which each call's lists count."""
        return np.zeros((), "<i8")

    def repacked(self, rows: CallRows) -> tuple[Array, Words]:
        """Some calls' slots, and their fields and lists as the words of one chunk."""
        operations, slots = self._schema.operations, np.zeros(len(rows), SLOT)
        for name, column in self.raw.items():
            slots[name] = column[rows]
        lists = ([name in LISTS for name in fields] for _, fields in operations)
        are_lists = Ragged.from_lists(lists, bool).take(slots["operation"])
        fields = self._words[spans(self._first_word[rows], are_lists.lengths)]
        slots["fields"] = 8 * are_lists.offsets[:-1]
        positions = np.flatnonzero(are_lists.items & (fields != 0))
        starts = (fields[positions] >> LENGTH_BITS).astype("<i8")
        starts += self._list_origins(rows[are_lists.owners[positions]])
        sizes = (fields[positions] & _LENGTH_MASK).astype("<i8")
        counts = (sizes + 7) // 8
        fields[positions] = (len(fields) + offsets_of(counts)[:-1]) << LENGTH_BITS | sizes
        return slots, np.append(fields, self._words.take(spans(starts, counts), mode="clip"))

    def _list(self, name: str, rows: CallRows, words: Words) -> Ragged:
        item = np.dtype("<u8" if FIELDS[name].width == 8 else "u1")
        source = self._words.view(item)
        starts = (words >> LENGTH_BITS).astype("<i8") + self._list_origins(rows)
        starts *= 8 // item.itemsize
        counts = (words & _LENGTH_MASK).astype("<i8") // item.itemsize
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
        return self._vendor_neutral(values, enum) if enum else values

    def _handle_uses(self, name: str, rows: CallRows, raw: Words) -> HandleUses:
        operation = self._codes[self.raw["operation"][rows]]
        creates = np.array([name in each.created for each in OPERATIONS])[operation]
        at_return = np.array([name in each.returned for each in OPERATIONS])[operation] | creates
        start, end = self.raw["start"][rows], self.raw["end"][rows]
        if FIELDS[name].handle == "stream":
            thread = self.thread[rows].astype("<u8") << _THREAD_SHIFT
            raw = np.where(raw == PER_THREAD_STREAM, raw | thread, raw)
        return HandleUses(raw, np.where(at_return, np.maximum(start, end), start), creates)

    def handle_columns(self, kind: str) -> tuple[dict[str, Column], Words]:
        """The columns that hold one kind of handle, and the raw value of each id."""
        wanted = (name for name, field in FIELDS.items() if field.handle == kind)
        columns = {name: column for name in wanted if (column := self.field(name)) is not None}
        if not columns:
            return {}, np.zeros(1, "<u8")
        positions, uses = [], []
        for name, column in columns.items():
            items = column.items if isinstance(column, Ragged) else column
            positions.append(position := np.flatnonzero(items))
            rows = column.owners[position] if isinstance(column, Ragged) else position
            uses.append(self._handle_uses(name, rows, items[position]))
        ids, raw = assign_handle_ids(uses)
        for (name, column), position, found in zip(columns.items(), positions, ids, strict=True):
            items = np.zeros(len(column.items if isinstance(column, Ragged) else column), "<i4")
            items[position] = found
            columns[name] = Ragged(column.offsets, items) if isinstance(column, Ragged) else items
        if kind == "stream":
            raw[raw.astype("<u4") == PER_THREAD_STREAM] = PER_THREAD_STREAM
        return columns, raw
