"""Opens a trace, finished or not. Nothing in the file is trusted."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.calls import DTYPES, LISTS, Calls, Column
from graphreel.format.columns import RISING, decode_array
from graphreel.format.container import MAX_SECTION_BYTES, Sections, decode, is_journal, map_file
from graphreel.format.header import decode_header
from graphreel.format.layout import MAX_CALLS, MAX_RECORD_BYTES, Chunk, Layout, column_label
from graphreel.format.ragged import Array, Ragged, offsets_of
from graphreel.format.records import Definitions
from graphreel.format.totals import count_totals
from graphreel.format.trace import Trace
from graphreel.format.validation import check_column, check_definitions, column_bounds
from graphreel.spec import CODES, HANDLE_KINDS


class _Blobs(Mapping[str, bytes]):
    def __init__(self, sections: Sections, aliases: dict[str, str]) -> None:
        self._sections = sections
        stored = [label.removeprefix("blob/") for label in sections if label.startswith("blob/")]
        self._labels = {label: label for label in stored} | aliases

    def __getitem__(self, label: str) -> bytes:
        return self._sections.read(f"blob/{self._labels[label]}")

    def __contains__(self, label: object) -> bool:
        return label in self._labels

    def __iter__(self) -> Iterator[str]:
        return iter(self._labels)

    def __len__(self) -> int:
        return len(self._labels)


class _Columns:
    def __init__(
        self, sections: Sections, layout: Layout, chunks: list[Chunk], bounds: dict[str, int]
    ) -> None:
        self._sections = sections
        self._codes = np.array([CODES.get(name, 0) for name in layout.operations], "<u2")
        self._chunks = chunks
        self._bounds = bounds | {"operation": len(self._codes)}
        self.starts = offsets_of([chunk.rows for chunk in chunks])

    def _read(self, name: str, dtype: str, edges: Array) -> Array:
        """Joins the chunks, each of which fills the places between two edges."""
        values = np.zeros(edges[-1], dtype)
        for index, chunk in enumerate(self._chunks):
            if name in chunk.columns:
                part = values[edges[index] : edges[index + 1]]
                content = self._sections.read(column_label(index, name), part.nbytes)
                decode_array(content, part, name in RISING)
        return values

    def _read_list(self, name: str) -> Ragged:
        offsets = offsets_of(self._read(name, "<u4", self.starts))
        edges = offsets[self.starts]
        if np.diff(edges).max() * np.dtype(DTYPES[name]).itemsize > MAX_SECTION_BYTES:
            raise TraceError(f"the trace's column '{name}' is past the limit on a section's size")
        return Ragged(offsets, self._read(f"{name}.items", DTYPES[name], edges))

    def load(self, name: str) -> Column | None:
        if name not in self._bounds and not any(name in chunk.columns for chunk in self._chunks):
            return None
        if name in LISTS and self._chunks:
            lists = self._read_list(name)
            check_column(name, lists.items, self._bounds)
            return lists
        if name in LISTS:
            return None
        values = self._read(name, DTYPES[name], self.starts)
        check_column(name, values, self._bounds)
        return self._codes[values] if name == "operation" else values


def _sound_chunks(sections: Sections, layout: Layout) -> list[Chunk]:
    def is_sound(numbered: tuple[int, Chunk]) -> bool:
        index, chunk = numbered
        return all(sections.is_sound(column_label(index, name)) for name in chunk.columns)

    return [chunk for _, chunk in itertools.takewhile(is_sound, enumerate(layout.chunks))]


def _read_handles(sections: Sections, layout: Layout) -> dict[str, Array]:
    handles = {kind: np.zeros(layout.handles.get(kind, 1), "<u8") for kind in HANDLE_KINDS}
    for kind in handles.keys() & layout.handles.keys():
        decode_array(sections.read(f"handles/{kind}", handles[kind].nbytes), handles[kind])
    return handles


def _read_finished(path: Path, data: memoryview) -> Trace:
    sections = Sections(path, data)
    header = decode_header(sections)
    layout = decode(sections.read("layout", MAX_RECORD_BYTES), Layout, "layout")
    if sum(chunk.rows for chunk in layout.chunks) > MAX_CALLS:
        raise TraceError(f"{path} is past the limit of {MAX_CALLS:,} calls")
    definitions = decode(sections.read("definitions", MAX_RECORD_BYTES), Definitions, "definitions")
    check_definitions(definitions)
    handles = _read_handles(sections, layout)
    chunks = _sound_chunks(sections, layout)
    columns = _Columns(sections, layout, chunks, column_bounds(definitions, handles))
    calls = Calls(int(columns.starts[-1]), columns.load)
    trace = Trace(header, calls, definitions, handles, _Blobs(sections, layout.aliases), path)
    if len(chunks) < len(layout.chunks) or not sections.is_whole:
        if layout.chunks and not chunks:
            raise TraceError(f"{path} is damaged or cut off, and none of its calls can be read")
        header.stopped = f"the file is damaged or cut off after {len(calls):,} calls"
        header.totals = count_totals(trace)
    return trace


def read_trace(path: Path) -> Trace:
    data = map_file(path)
    if is_journal(data):
        from graphreel.format.journal.reader import read_journal

        return read_journal(path, data)
    return _read_finished(path, data)
