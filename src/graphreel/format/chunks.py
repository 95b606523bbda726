"""A finished file's columns, whole or a chunk at a time."""

import threading
from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import (
    Array,
    CallRows,
    Indices,
)
from graphreel.format.calls import DTYPES, LISTS, Column, ListPart
from graphreel.format.columns import RISING, decode_array
from graphreel.format.container import MAX_SECTION_BYTES, Sections
from graphreel.format.layout import Chunk, FileLayout, column_label
from graphreel.format.ragged import Ragged, offsets_of
from graphreel.format.validation import check_column
from graphreel.spec import CODES

CACHE_BYTES = 192 << 20
"""How much of the latest chunks stays decoded."""
# Past one row in so many, joining the chunks is cheaper than sorting the rows.
_SPARSE = 24
_LENGTH = "<u4"
_NARROWEST = {0: "u1", 1: "u1", 2: "<u2", 3: "<u4", 4: "<u4"}


def _size(column: Column) -> int:
    if isinstance(column, Ragged):
        return column.offsets.nbytes + column.items.nbytes
    return column.nbytes


class StoredColumns:
    def __init__(
        self, sections: Sections, layout: FileLayout, chunks: list[Chunk], bounds: dict[str, int]
    ) -> None:
        self._sections, self._chunks = sections, chunks
        self._codes = np.array([CODES.get(name, 0) for name in layout.operations], "<u2")
        self._bounds = bounds | {"operation": len(self._codes)}
        self._starts = offsets_of([chunk.rows for chunk in chunks])
        self._first_rows: list[int] = self._starts[:-1].tolist()
        self._stored = {name for chunk in chunks for name in chunk.columns}
        self._cache: dict[tuple[str, int, bool], Column] = {}
        self._cache_bytes, self._lock = 0, threading.Lock()

    @property
    def count(self) -> int:
        return int(self._starts[-1])

    def has(self, name: str) -> bool:
        return name in self._stored

    def _content(self, name: str, index: int, most: int) -> bytes:
        if name not in self._chunks[index].columns:
            return b""
        return self._sections.read(column_label(index, name), most)

    def _joined(self, name: str, dtype: str, edges: Indices, first: int = 0) -> Array:
        """Chunks from the first on, each of which fills the part between two edges."""
        values = np.zeros(edges[-1], dtype)
        for part_index in range(len(edges) - 1):
            part = values[edges[part_index] : edges[part_index + 1]]
            decode_array(self._content(name, first + part_index, part.nbytes), part, name in RISING)
        return values

    def _lists(self, name: str, first: int, stop: int) -> Ragged:
        starts = self._starts[first : stop + 1] - self._starts[first]
        offsets = offsets_of(self._joined(name, _LENGTH, starts, first))
        edges = offsets[starts]
        if np.diff(edges).max() * np.dtype(DTYPES[name]).itemsize > MAX_SECTION_BYTES:
            raise TraceError(f"the trace's column '{name}' is past the limit on a section's size")
        stored = f"{name}.items"
        if DTYPES[name] == "u1" and len(edges) == 2 and stored in self._chunks[first].columns:
            # Bytes are stored as they are, and can be most of a trace.
            items = np.empty(edges[1], "u1")
            if self._sections.read_into(column_label(first, stored), items.data) == len(items):
                return Ragged(offsets, items)
        items = self._joined(stored, DTYPES[name], edges, first)
        check_column(name, items, self._bounds)
        return Ragged(offsets, items)

    def _checked(self, name: str, values: Array) -> Array:
        check_column(name, values, self._bounds)
        return self._codes[values] if name == "operation" else values

    def load(self, name: str) -> Column | None:
        if name not in self._bounds and not self.has(name):
            return None
        if name in LISTS:
            return self._lists(name, 0, len(self._chunks)) if self._chunks else None
        return self._checked(name, self._joined(name, DTYPES[name], self._starts))

    def _narrow(self, name: str, index: int) -> Array:
        """One chunk's values, or its lists' lengths, in the smallest type that holds them."""
        rows, dtype = self._chunks[index].rows, _LENGTH if name in LISTS else DTYPES[name]
        content = self._content(name, index, rows * np.dtype(dtype).itemsize)
        width = len(content) // rows
        if name not in RISING and width < np.dtype(dtype).itemsize:
            dtype = _NARROWEST.get(width, dtype)
        values = np.zeros(rows, dtype)
        decode_array(content, values, name in RISING)
        return values if name in LISTS else self._checked(name, values)

    def _chunk(self, name: str, index: int, as_lists: bool = False) -> Column:
        key = name, index, as_lists
        with self._lock:
            if (part := self._cache.pop(key, None)) is None:
                part = (
                    self._lists(name, index, index + 1) if as_lists else self._narrow(name, index)
                )
                self._cache_bytes += _size(part)
            while self._cache and self._cache_bytes > CACHE_BYTES:
                self._cache_bytes -= _size(self._cache.pop(next(iter(self._cache))))
            self._cache[key] = part
        return part

    def _values(self, name: str, index: int) -> Array:
        values = self._chunk(name, index)
        assert not isinstance(values, Ragged)
        return values

    def _by_chunk(self, rows: CallRows) -> Iterator[tuple[int, Indices, Indices]]:
        """Each chunk that has some of the rows: their indices in `rows`, and in the chunk."""
        order = None
        if np.any(rows[1:] < rows[:-1]):
            indices = np.searchsorted(self._starts[1:], rows, "right")
            order = np.argsort(indices.astype(np.min_scalar_type(len(self._chunks))), kind="stable")
            rows = rows[order]
        cuts = np.searchsorted(rows, self._starts.astype(rows.dtype))
        for index in np.flatnonzero(np.diff(cuts)).tolist():
            start, stop = cuts[index : index + 2]
            requested = np.arange(start, stop) if order is None else order[start:stop]
            yield index, requested, rows[start:stop] - self._starts[index]

    def one(self, name: str, row: int) -> int:
        """A field at a row, which must exist."""
        index = bisect_right(self._first_rows, row) - 1
        value: int = self._values(name, index).item(row - self._first_rows[index])
        return value

    def at(self, name: str, rows: CallRows) -> Array:
        """A field, or a list's length, at each of some rows, which must exist."""
        dtype = np.int64 if name in LISTS else DTYPES[name]
        if not len(rows) or not (self.has(name) or name in self._bounds):
            return np.zeros(len(rows), dtype)
        first, last = np.searchsorted(self._starts[1:], (rows.min(), rows.max()), "right").tolist()
        start = int(self._starts[first])
        if first == last or len(rows) * _SPARSE > self._starts[last + 1] - start:
            parts = [self._values(name, index) for index in range(first, last + 1)]
            joined = parts[0] if first == last else np.concatenate(parts)
            return np.asarray(joined[rows - start], dtype)
        values = np.empty(len(rows), dtype)
        for index, requested, chunk_rows in self._by_chunk(rows):
            values[requested] = self._values(name, index)[chunk_rows]
        return values

    def list_parts(self, name: str, rows: CallRows) -> Iterator[ListPart]:
        for index, requested, chunk_rows in self._by_chunk(rows):
            lists = self._chunk(name, index, as_lists=True)
            assert isinstance(lists, Ragged)
            yield ListPart(requested, lists, chunk_rows)
