"""Writes a trace to a file."""

import os
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np
import xxhash

from graphreel.files import output_file
from graphreel.format.calls import DTYPES, Calls, Column
from graphreel.format.columns import RISING, encode_array
from graphreel.format.container import (
    BLOB_PREFIX,
    FILE_END,
    FILE_START,
    encode,
    framed,
    pack_section,
    section_parts,
)
from graphreel.format.layout import CHUNK_ROWS, Chunk, FileLayout, column_label
from graphreel.format.lazy import compressed_blob, zero_copy_reader
from graphreel.format.ragged import Ragged
from graphreel.format.records import PAGE_SIZE, PAGES_PER_BLOB
from graphreel.format.totals import count_totals
from graphreel.format.trace import Trace
from graphreel.spec import OPERATIONS

_THREADS = min(16, os.cpu_count() or 1)
_FLUSHED_AT_ONCE = 32 << 20
# Entropy coding saves a fifth of a model's weights, and costs a second per GiB at each reading.
_MOST_SMALL_PAGE_BLOBS = (2 << 30) // (PAGES_PER_BLOB * PAGE_SIZE)


def _parts(name: str, column: Column, start: int, stop: int) -> Iterator[tuple[str, bytes]]:
    if isinstance(column, Ragged):
        offsets = column.offsets[start : stop + 1]
        if offsets[0] < offsets[-1]:
            yield name, encode_array(np.diff(offsets).astype("<u4"))
            items = column.items[offsets[0] : offsets[-1]].astype(DTYPES[name], copy=False)
            yield f"{name}.items", encode_array(items)
    elif column[start:stop].any():
        values = column[start:stop].astype(DTYPES[name], copy=False)
        yield name, encode_array(values, name in RISING)


def _pack_calls(calls: Calls) -> list[tuple[Chunk, list[bytes]]]:
    starts = range(0, len(calls), CHUNK_ROWS)
    chunks: list[tuple[Chunk, list[bytes]]] = [
        (Chunk(min(CHUNK_ROWS, len(calls) - start), []), []) for start in starts
    ]
    for name in DTYPES:
        if (column := calls.peek(name)) is None:
            continue
        for index, (chunk, sections) in enumerate(chunks):
            for part, content in _parts(name, column, starts[index], starts[index] + chunk.rows):
                chunk.columns.append(part)
                sections.append(pack_section(column_label(index, part), content))
    return chunks


def _equal_images(trace: Trace) -> dict[str, str]:
    first: dict[int, str] = {}
    aliases = {}
    for label in trace.blobs:
        if label.startswith("image/"):
            original = first.setdefault(xxhash.xxh3_128_intdigest(trace.blobs[label]), label)
            if original != label:
                aliases[label] = original
    return aliases


def _write_blobs(file: BinaryIO, trace: Trace, labels: Iterator[str]) -> None:
    """They can add up to many GiB, so few wait in memory, and the disk starts on them at once."""
    read = zero_copy_reader(trace.blobs)
    is_large = sum(label.startswith("pages/") for label in trace.blobs) > _MOST_SMALL_PAGE_BLOBS

    def pack(label: str) -> tuple[bytes, bytes]:
        if stored := compressed_blob(trace.blobs, label):
            return framed(BLOB_PREFIX + label, stored)
        return section_parts(BLOB_PREFIX + label, read(label), quick=is_large)

    with ThreadPoolExecutor(_THREADS) as pool, ThreadPoolExecutor(1) as flusher:
        waiting = deque(pool.submit(pack, label) for label in islice(labels, 2 * _THREADS))
        flushed = 0
        while waiting:
            waiting.extend(pool.submit(pack, label) for label in islice(labels, 1))
            file.writelines(waiting.popleft().result())
            if (size := file.tell() - flushed) > _FLUSHED_AT_ONCE and sys.platform == "linux":
                # On pages that are not on the disk yet, this advice starts their writing.
                flusher.submit(
                    os.posix_fadvise, file.fileno(), flushed, size, os.POSIX_FADV_DONTNEED
                )
                flushed += size
        flusher.shutdown(cancel_futures=True)


def write_trace(trace: Trace, path: Path, force: bool = False) -> None:
    header = msgspec.structs.replace(trace.header, totals=count_totals(trace))
    chunks = _pack_calls(trace.calls)
    layout = FileLayout(
        operations=[operation.name for operation in OPERATIONS],
        chunks=[chunk for chunk, _ in chunks],
        handles={kind: len(values) for kind, values in trace.handles.items()},
        aliases=_equal_images(trace),
    )
    with output_file(path, force) as file:
        file.write(FILE_START)
        file.write(pack_section("header", encode(header)))
        file.write(pack_section("layout", encode(layout)))
        file.write(pack_section("definitions", encode(trace.definitions)))
        for kind, values in trace.handles.items():
            file.write(pack_section(f"handles/{kind}", encode_array(values)))
        for _, sections in chunks:
            file.writelines(sections)
        _write_blobs(file, trace, (label for label in trace.blobs if label not in layout.aliases))
        file.write(FILE_END)
