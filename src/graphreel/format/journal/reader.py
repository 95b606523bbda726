"""Puts a journal's calls and definitions together as a trace."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from graphreel.format.array_types import Array, CallNumbers, CallRows, Indices
from graphreel.format.calls import Calls, Column
from graphreel.format.container import map_file
from graphreel.format.endings import STOP_SIGNALS
from graphreel.format.journal import fingerprints, frameworks, layout, snapshot_details, trigger
from graphreel.format.journal.definitions import (
    BinaryDefinition,
    BlobDefinition,
    ImageDefinition,
    JournalDefinitions,
    KernelDefinition,
    MemoryDefinition,
    NativeStackDefinition,
    NoteDefinition,
    PagesDefinition,
    PythonDefinition,
    PythonStackDefinition,
    RuntimeDefinition,
)
from graphreel.format.journal.gpu_times import attach_gpu_times
from graphreel.format.journal.part_reader import PartSlots, gather_all
from graphreel.format.journal.slots import Slots, slot_threads, view_slots
from graphreel.format.lazy import LazyBlobs
from graphreel.format.records import (
    Definitions,
    Device,
    Ending,
    Frame,
    Header,
    Kernel,
    Region,
    Runtime,
    Snapshot,
)
from graphreel.format.stacks import intern_stacks
from graphreel.format.totals import count_totals
from graphreel.format.trace import Trace
from graphreel.format.user_code import python_frames
from graphreel.format.validation import check_definitions
from graphreel.spec import FIELDS, HANDLE_KINDS

T = TypeVar("T", bound=Hashable)

# Each adds to the trace what one feature of the recorder has defined in the journal.
EXTENSIONS: list[Callable[[Trace, JournalDefinitions, Slots, memoryview], None]] = [
    trigger.attach,
    snapshot_details.attach,
    frameworks.attach,
    fingerprints.attach,
    attach_gpu_times,
]
# A process that makes calls for longer than this after a signal was not ended by that signal.
_TIME_TO_STOP = 10**9


@dataclass(eq=False, kw_only=True)
class JournalTrace(Trace):
    """With what is needed to find its source lines, which a finished trace has no use for."""

    binaries: list[BinaryDefinition]
    loaded_at: int
    """The Unix time at which the program started, or 0."""


def _stored_blobs(data: memoryview, defined: JournalDefinitions) -> LazyBlobs:
    stored: dict[str, list[ImageDefinition]] = {
        "image": defined[ImageDefinition],
        "pages": [*defined[PagesDefinition]],
    }
    parts = {
        f"{kind}/{blob.number}": data[blob.offset : blob.offset + blob.size]
        for kind, blobs in stored.items()
        for blob in blobs
        if 0 < blob.offset <= len(data) - blob.size
    }
    pieces = defaultdict(list)
    for piece in defined[BlobDefinition]:
        pieces[piece.label].append(piece.content)
    parts |= {label: memoryview(b"".join(contents)) for label, contents in pieces.items()}
    return LazyBlobs(parts, parts.__getitem__)


def _renumber(numbers: Array, defined: Mapping[int, T], none: T) -> tuple[Indices, list[T]]:
    """Indices into a list of the distinct things that the numbers stand for, `none` first."""
    known = np.array(sorted({0, *defined}))
    indices = {none: 0}
    index = [
        indices.setdefault(defined.get(number, none), len(indices)) for number in known.tolist()
    ]
    position = np.searchsorted(known, numbers, "right") - 1
    return np.where(known[position] == numbers, np.array(index)[position], 0).astype("<u4"), list(
        indices
    )


def _stacks(defined: JournalDefinitions) -> dict[int, tuple[Frame, ...]]:
    native = {
        stack.number: tuple(Frame(module=module, offset=offset) for module, offset in stack.frames)
        for stack in defined[NativeStackDefinition]
    }
    return native | {
        stack.number: tuple(python_frames(stack.frames)) for stack in defined[PythonStackDefinition]
    }


def _snapshots(
    memories: Iterable[MemoryDefinition], rows: CallRows, numbers: CallNumbers
) -> list[Snapshot]:
    regions: dict[int, dict[tuple[int, int], Region]] = {}
    last_pages: dict[int, bytes] = {}
    for memory, row in zip(memories, rows.tolist(), strict=True):
        last_pages |= {region[0]: region[-1] for region in memory.regions if region[-1]}
        if row < 0 or (memory.is_after and row not in regions):
            continue
        known = regions.setdefault(row, {})
        for address, size, on_host, symbol, image, _ in memory.regions:
            pages = last_pages.get(address, b"")
            if not memory.is_after:
                known[address, size] = Region(
                    address, size, pages, b"", bool(on_host), symbol, image
                )
            elif (address, size) in known:
                known[address, size].after = pages
    return [Snapshot(int(numbers[row]), list(regions[row].values())) for row in sorted(regions)]


def _ending(path: Path, start: layout.JournalHeader, slots: Slots) -> Ending:
    if layout.is_being_written(path):
        return Ending("running", time=max(time.time_ns() - start.unix_time, 0))
    if start.exit_code is not None:
        return Ending("exit", start.exit_code)
    requested_at = max(start.stop_requested_at - start.unix_time, 0)
    last_call = int(slots.raw["start"].max(initial=0)) - start.clock_time
    has_obeyed = start.stop_signal and last_call < requested_at + _TIME_TO_STOP
    if has_obeyed and start.killed_by in (0, start.stop_signal):
        return Ending("signal", start.stop_signal, requested=True, time=requested_at)
    if start.killed_by:
        return Ending("signal", start.killed_by, requested=start.killed_by in STOP_SIGNALS)
    return Ending()


def _header(
    path: Path, start: layout.JournalHeader, defined: JournalDefinitions, slots: Slots
) -> Header:
    process, runtimes = defined.process, defined[RuntimeDefinition]
    calls = np.bincount(slots.raw["symbol"], minlength=len(defined.schema.symbols))
    vendors = np.array([vendor for _, vendor in defined.schema.symbols], str)
    return Header(
        vendor="hip" if calls[vendors == "hip"].sum() > calls[vendors == "cuda"].sum() else "cuda",
        command=process.command.decode(errors="replace").removesuffix("\0").split("\0"),
        directory=process.directory,
        host=process.host,
        pid=process.pid,
        started=start.unix_time,
        environment=defined.environment,
        python="".join(each.version.partition(" ")[0] for each in defined[PythonDefinition][:1]),
        runtimes=[Runtime(each.vendor, each.path, each.version) for each in runtimes],
        devices=[
            Device(name, "soft" if each.is_soft else "gpu", memory, architecture)
            for each in runtimes
            for name, memory, architecture in each.devices
        ],
        ending=_ending(path, start, slots),
        run=process.run,
        stopped=start.stopped,
        keep=start.keep,
        notes=[each.text for each in defined[NoteDefinition]],
    )


def read_journal(path: Path, data: memoryview) -> Trace:
    """Native frames have only a module and an offset, as no path that a file names is opened."""
    # Calls first: if the process is running, whatever they refer to is defined by then.
    if layout.parse_header(data).keep:
        gathered = gather_all(path)
        defined = JournalDefinitions(data := map_file(path))
        return assemble_trace(path, data, PartSlots(gathered, defined.schema), defined)
    with_calls = [chunk for chunk in layout.chunks_of(data) if chunk.kind == layout.CALLS_CHUNK]
    copied = [view_slots(chunk).copy() for chunk in with_calls]
    defined = JournalDefinitions(data)
    slots = Slots(data, with_calls, copied, [*map(slot_threads, with_calls)], defined.schema)
    del copied
    return assemble_trace(path, data, slots, defined)


def assemble_trace(
    path: Path, data: memoryview, slots: Slots, defined: JournalDefinitions
) -> Trace:
    start = layout.parse_header(data)
    stack, stacks = _renumber(slots.raw["stack"], _stacks(defined), ())
    used_symbols, symbol = np.unique(slots.raw["symbol"], return_inverse=True)
    columns: dict[str, Column] = {
        "number": (call_numbers := slots.numbers),
        "operation": slots.operation,
        "symbol": symbol.astype("<u2"),
        "thread": slots.thread,
        "stack": stack,
        "start": (slots.raw["start"] - start.clock_time).clip(0, 1 << 60),
        "duration": (slots.raw["end"] - slots.raw["start"]).clip(0, 1 << 60),
        "result": slots.result,
    }
    handles = {}
    for kind in HANDLE_KINDS:
        with_ids, handles[kind] = slots.handle_columns(kind)
        columns |= with_ids

    described = {
        each.number: Kernel(each.name, each.name, each.parameters, each.image)
        for each in defined[KernelDefinition]
    }
    numbers = Calls(len(slots), slots.field)["kernel"]
    columns["kernel"], kernels = _renumber(numbers, described, Kernel())
    memories = defined[MemoryDefinition]
    frames, frame_indices = intern_stacks(stacks)
    definitions = Definitions(
        kernels=kernels,
        frames=frames,
        stacks=frame_indices,
        threads=slots.threads,
        symbols=[defined.schema.symbols[number][0] for number in used_symbols],
        snapshots=_snapshots(
            memories, slots.rows_at([each.slot for each in memories]), call_numbers
        ),
    )
    check_definitions(definitions)

    def load(name: str) -> Column | None:
        return columns.get(name) if name in columns or FIELDS[name].handle else slots.field(name)

    header = _header(path, start, defined, slots)
    calls = Calls(len(slots), load)
    if start.keep and (gap := calls.after_last_gap()):
        header.notes.append(f"--keep dropped most of the calls before call {call_numbers[gap]:,}")
    trace = JournalTrace(
        header,
        calls,
        definitions,
        handles,
        _stored_blobs(data, defined),
        path,
        binaries=defined[BinaryDefinition],
        loaded_at=defined.process.loaded_at,
    )
    for attach in EXTENSIONS:
        attach(trace, defined, slots, data)
    header.totals = count_totals(trace)
    return trace
