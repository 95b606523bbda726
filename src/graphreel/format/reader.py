"""Opens a trace, finished or not. Nothing in the file is trusted."""

import itertools
from pathlib import Path

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import Array
from graphreel.format.calls import Calls
from graphreel.format.chunks import StoredColumns
from graphreel.format.columns import decode_array
from graphreel.format.container import BLOB_PREFIX, Sections, is_journal
from graphreel.format.file_access import OpenFile
from graphreel.format.layout import MAX_CALLS, Chunk, FileLayout, column_label
from graphreel.format.lazy import LazyBlobs
from graphreel.format.records import Definitions, Header
from graphreel.format.totals import count_totals
from graphreel.format.trace import Trace
from graphreel.format.user_lines import with_user_lines
from graphreel.format.validation import check_definitions, column_bounds
from graphreel.spec import HANDLE_KINDS

_LARGEST_COPIED_JOURNAL = 1 << 30


def _blobs(sections: Sections, aliases: dict[str, str]) -> LazyBlobs:
    stored = [
        label.removeprefix(BLOB_PREFIX)
        for label in sections.labels
        if label.startswith(BLOB_PREFIX)
    ]

    def section_of(label: str) -> str:
        return BLOB_PREFIX + aliases.get(label, label)

    return LazyBlobs(
        [*stored, *aliases],
        lambda label: sections.read(section_of(label)),
        lambda label: sections.compressed(section_of(label)),
    )


def _intact_chunks(sections: Sections, layout: FileLayout) -> list[Chunk]:
    def is_sound(numbered: tuple[int, Chunk]) -> bool:
        index, chunk = numbered
        return all(sections.is_intact(column_label(index, name)) for name in chunk.columns)

    return [chunk for _, chunk in itertools.takewhile(is_sound, enumerate(layout.chunks))]


def _read_handles(sections: Sections, layout: FileLayout) -> dict[str, Array]:
    handles = {kind: np.zeros(layout.handles.get(kind, 1), "<u8") for kind in HANDLE_KINDS}
    for kind in filter(handles.__contains__, layout.handles):
        decode_array(sections.read(f"handles/{kind}", handles[kind].nbytes), handles[kind])
    return handles


def _read_finished(path: Path, file: OpenFile) -> Trace:
    sections = Sections(path, file)
    header = sections.record("header", Header)
    layout = sections.record("layout", FileLayout)
    if sum(chunk.rows for chunk in layout.chunks) > MAX_CALLS:
        raise TraceError(f"{path} is past the limit of {MAX_CALLS:,} calls")
    definitions = sections.record("definitions", Definitions)
    check_definitions(definitions)
    handles = _read_handles(sections, layout)
    chunks = _intact_chunks(sections, layout)
    columns = StoredColumns(sections, layout, chunks, column_bounds(definitions, handles))
    calls = Calls(columns.count, columns.load, columns if len(chunks) > 1 else None)
    trace = Trace(header, calls, definitions, handles, _blobs(sections, layout.aliases), path)
    if len(chunks) < len(layout.chunks) or not sections.is_whole:
        if layout.chunks and not chunks:
            raise TraceError(f"{path} is damaged or cut off, and none of its calls can be read")
        header.stopped = f"the file is damaged or cut off after {len(calls):,} calls"
        header.totals = count_totals(trace)
    return trace


def read_trace(path: Path) -> Trace:
    file = OpenFile(path)
    if not is_journal(file):
        return with_user_lines(_read_finished(path, file))
    from graphreel.format.journal.layout import is_being_written
    from graphreel.format.journal.reader import read_journal

    # A copy is safe from whatever happens to the file later. It could tear while a process writes.
    can_copy = len(file) <= _LARGEST_COPIED_JOURNAL and not is_being_written(path)
    return read_journal(path, memoryview(file[:]) if can_copy else file.mapped())
