"""Writes a trace to a file."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import xxhash

from graphreel.files import output_file
from graphreel.format.calls import DTYPES, Calls, Column
from graphreel.format.columns import RISING, encode_array
from graphreel.format.container import FILE_END, FILE_START, encode, pack_section
from graphreel.format.layout import CHUNK_ROWS, Chunk, Layout, column_label
from graphreel.format.ragged import Ragged
from graphreel.format.totals import count_totals
from graphreel.format.trace import Trace
from graphreel.spec import OPERATIONS

_THREADS = min(8, len(os.sched_getaffinity(0)))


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


def _in_parallel(work: Callable[[str], bytes], labels: Iterable[str]) -> Iterator[bytes]:
    """Like `Executor.map`, but with few results waiting, since they can add up to many GiB."""
    with ThreadPoolExecutor(_THREADS) as pool:
        waiting: deque[Future[bytes]] = deque()
        for label in labels:
            waiting.append(pool.submit(work, label))
            if len(waiting) > 2 * _THREADS:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def write_trace(trace: Trace, path: Path, force: bool = False) -> None:
    header = msgspec.structs.replace(trace.header, totals=count_totals(trace))
    chunks = _pack_calls(trace.calls)
    layout = Layout(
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
        file.writelines(
            _in_parallel(
                lambda label: pack_section(f"blob/{label}", trace.blobs[label]),
                (label for label in trace.blobs if label not in layout.aliases),
            )
        )
        file.write(FILE_END)
